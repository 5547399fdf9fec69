"""Shortens logs from the front, whatever form they come in."""

import json
from typing import Any

LOG_CHARACTERS = 50_000


def keep_end(logs: Any, room: int = LOG_CHARACTERS) -> Any:
    """The logs as they are if they fit, else their end with a note."""
    size = _size(logs)
    if size <= room:
        return logs
    end = _end_of(logs, room)
    note = f"The first {size - _size(end):,} of {size:,} characters were cut. This is the end of the logs."
    return {"truncated": True, "note": note, "logs": end}


def _end_of(value: Any, room: int) -> Any:
    if _size(value) <= room:
        return value
    if isinstance(value, str):
        return "".join(_last_items(list(value[-room:]), room - 2, overhead=-2))
    if isinstance(value, list):
        return _last_items(value, room - 2, overhead=1) or [_end_of(item, room - 2) for item in value[-1:]]
    if isinstance(value, dict):
        # Small fields stay whole, and the large ones, such as stdout and stderr, share what is left.
        kept: dict[str, Any] = {}
        room -= _size(dict.fromkeys(value, 0)) - len(value)
        for key in sorted(value, key=lambda key: _size(value[key])):
            kept[key] = _end_of(value[key], room // (len(value) - len(kept)))
            room -= _size(kept[key])
        return {key: kept[key] for key in value}
    return value


def _last_items(items: list[Any], room: int, overhead: int) -> list[Any]:
    """`overhead` is what an item takes beyond its own JSON: a comma more, or its quotes less."""
    for index in reversed(range(len(items))):
        room -= _size(items[index]) + overhead
        if room < 0:
            return items[index + 1 :]
    return items


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")))

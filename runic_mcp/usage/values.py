"""Takes typed values out of other programs' JSON. A value of the wrong kind is None, never a guess.

Dates are kept as ISO 8601 text in UTC, to the second, and compared as epoch seconds.
"""

import json
import re
from datetime import UTC, datetime
from typing import Any

_LARGEST_EXACT_NUMBER = 2**53
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_json(data: bytes) -> Any:
    """Raises ValueError, which never quotes the data. NaN is let in, so that it costs one value and not the file."""
    try:
        return json.loads(data)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_name(value: Any) -> str | None:
    """Another program's name for a field, if it is plain enough to be repeated in a warning."""
    return value if isinstance(value, str) and re.fullmatch(r"[A-Za-z_]{1,40}", value) else None


def as_number(value: Any) -> float | None:
    # NaN fails the comparison too.
    return value if type(value) in (int, float) and abs(value) <= _LARGEST_EXACT_NUMBER else None


def as_flag(value: Any) -> bool | None:
    return value if isinstance(value, bool) else None


def as_text(value: Any) -> str | None:
    return value if isinstance(value, str) and not _SURROGATE.search(value) else None


def as_date(value: Any) -> str | None:
    try:
        return from_epoch(to_epoch(value)) if isinstance(value, str) else None
    except ValueError:
        return None


def to_epoch(date: str) -> float:
    moment = datetime.fromisoformat(date.strip())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def from_epoch(seconds: float | None) -> str | None:
    """None for a number that is no date."""
    if seconds is None:
        return None
    try:
        moment = datetime.fromtimestamp(seconds, UTC)
    except (ValueError, OverflowError, OSError):
        return None
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")

"""One module for each program that knows a quota, and here what they share. None uses the network or a credential.

A reader maps its program's fields to ours, passes them through `make_reading`, and returns a `ReadResult`. To have
`usage refresh` run a new one, add it to `_LOCAL_READERS` in `collect.py`.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from runic_mcp.usage.checks import checked, left_out
from runic_mcp.usage.readings import Reading, Window, label_for, with_warnings
from runic_mcp.usage.schema import PROVIDER, select
from runic_mcp.usage.values import as_name, as_number, from_epoch


class ReadResult(NamedTuple):
    provider: str
    reading: Reading | None = None
    """It may hold no numbers, and only say that there was an error or that something was left out."""
    message: str = ""
    """Why there are no numbers, or what to do. Unlike a reading's warnings, it never reaches a client."""
    is_failure: bool = False
    """The source is damaged or cannot be read. One that is merely absent is no failure."""
    false_dates: frozenset[str] = frozenset()
    """The dates under which the source repeats old numbers. A stored reading with such a date is no reading."""


def make_window(percent: Any, minutes: Any, resets_at: Any, name: str | None = None) -> Window | None:
    """The reset is in epoch seconds or ISO 8601. `name` says what the limit applies to, such as one model."""
    if percent is None:
        return None
    label = ", ".join(filter(None, (label_for(as_number(minutes)), name))) or None
    reset = None if resets_at == 0 else from_epoch(as_number(resets_at)) or resets_at
    return {"usedPercent": percent, "windowMinutes": minutes, "resetsAt": reset, "label": label}


def make_reading(reader: str, fields: dict[str, Any], errors: list[str], warnings: Iterable[str] = ()) -> Reading:
    """The part of the fields that may be shown. Each value of the wrong type is added to `errors`."""
    reading = select(PROVIDER, fields, errors)
    return checked(with_warnings(reading, [*(left_out("a value", error) for error in errors), *warnings]), reader)


def local_fields(provider: str, taken_at: str | None) -> dict[str, Any]:
    return {"id": provider, "updatedAt": taken_at, "source": "local", "hasError": False}


def model_in(key: str) -> str | None:
    """The name in a key of Claude's such as `seven_day_sonnet`."""
    name = key.removeprefix("seven_day_")
    return name.replace("_", " ").title() if name != key and as_name(name) else None

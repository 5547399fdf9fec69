"""What every reader gives back."""

from typing import Any, NamedTuple

from runic_mcp.usage.allowed import PROVIDER, keep
from runic_mcp.usage.readings import Reading, Window, has_numbers, label_for
from runic_mcp.usage.values import as_number


class Finding(NamedTuple):
    provider: str
    reading: Reading | None = None
    message: str = ""
    """Why there is no reading, or what it lacks."""
    is_failure: bool = False
    """The source is damaged or cannot be read. One that is merely absent is no failure."""


def make_window(percent: Any, minutes: Any, resets_at: Any) -> Window | None:
    if percent is None:
        return None
    label = label_for(as_number(minutes))
    return {"usedPercent": percent, "windowMinutes": minutes, "resetsAt": resets_at, "label": label}


def make_local_reading(provider: str, taken_at: str | None, faults: list[str], **fields: Any) -> Reading | None:
    """None unless it has a date and a number."""
    entry = {"id": provider, "updatedAt": taken_at, "source": "local", "hasError": False} | fields
    reading: Reading = keep(PROVIDER, entry, faults)
    return reading if "updatedAt" in reading and has_numbers(reading) else None

"""What Claude Code gives its status-line command. It has no date, and an idle session resends its old numbers."""

import os
import time
from contextlib import suppress
from typing import Any

from runic_mcp.store.home import Home
from runic_mcp.usage.dates import from_epoch, to_epoch
from runic_mcp.usage.merged import read_merged
from runic_mcp.usage.readers.finding import make_local_reading, make_window
from runic_mcp.usage.readings import FIVE_HOURS, WEEK, Reading, Window, windows_of
from runic_mcp.usage.stored import StoredReadings
from runic_mcp.usage.values import as_number, as_text, at

_READER = "claude-statusline"
_PROVIDER_ID = "claude"
# The next turn sends the numbers again, so a busy lock is not worth a late line.
_LOCK_WAIT_SECONDS = 0.5
# Sources round the time of one and the same reset in different ways.
_SAME_RESET_SECONDS = 120


def reading_in(status: Any) -> Reading | None:
    limits = at(status, "rate_limits")
    resets = {key: as_number(at(limits, key, "resets_at")) or None for key in ("five_hour", "seven_day")}

    def window(key: str, minutes: int) -> Window | None:
        return make_window(at(limits, key, "used_percentage"), minutes, from_epoch(resets[key]))

    # The numbers are no younger than the conversation's last message, or than a reset that they have not seen.
    taken_at = min(moment for moment in (time.time(), _last_activity(status), *resets.values()) if moment)
    return make_local_reading(
        _PROVIDER_ID,
        from_epoch(taken_at),
        faults=[],
        primary=window("five_hour", FIVE_HOURS),
        secondary=window("seven_day", WEEK),
    )


def record(home: Home, reading: Reading) -> None:
    """Store the reading only if its numbers show that it was taken after those we have."""
    # Most calls bring nothing new, and end here without the lock.
    if _is_news(home, StoredReadings.read(home), reading):
        with StoredReadings.editing(home, _LOCK_WAIT_SECONDS) as stored:
            if _is_news(home, stored, reading):
                stored.record(_READER, reading)


def _last_activity(status: Any) -> float | None:
    with suppress(OSError, ValueError):
        return os.stat(as_text(at(status, "transcript_path")) or "").st_mtime
    return None


def _is_news(home: Home, stored: StoredReadings, reading: Reading) -> bool:
    earlier = (stored.last(_READER, _PROVIDER_ID), read_merged(home).providers.get(_PROVIDER_ID))
    return all(_is_ahead(reading, known) for known in earlier if known)


def _is_ahead(reading: Reading, known: Reading) -> bool:
    """The shortest window that differs decides, so a change of plan or account holds us back five hours at most."""
    has_new_window = False
    for window in windows_of(reading).values():
        alike = (other for other in windows_of(known).values() if other.get("windowMinutes") == window["windowMinutes"])
        counterpart = next(alike, None)
        if counterpart is None:
            has_new_window = True
        elif lead := _lead(window, counterpart):
            return lead > 0
    return has_new_window


def _lead(window: Window, other: Window) -> float:
    """Above zero if `window` is the later of the two. Until a window resets, its use only grows."""
    if "resetsAt" in window and "resetsAt" in other:
        gap = to_epoch(window["resetsAt"]) - to_epoch(other["resetsAt"])
        if abs(gap) > _SAME_RESET_SECONDS:
            return gap
    return float(window["usedPercent"] - other["usedPercent"])

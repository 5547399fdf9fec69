"""A reading is one provider's entry, in the snapshot's shape. It carries the date at which its source took it."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

from runic_mcp.usage.values import to_epoch

Reading = dict[str, Any]
Window = dict[str, Any]

WINDOW_KEYS = ("primary", "secondary", "tertiary")
FIVE_HOURS = 300
WEEK = 10080

_NUMBER_KEYS = (*WINDOW_KEYS, "extraWindows", "creditsRemaining", "balance", "extraUsage")
_CLOCK_SKEW_SECONDS = 3600
# Sources round the time of one and the same reset in different ways.
_SAME_RESET_SECONDS = 120


def windows_of(reading: Reading) -> dict[str, Window]:
    return {key: reading[key] for key in WINDOW_KEYS if key in reading}


def all_windows(reading: Reading) -> list[Window]:
    return [*windows_of(reading).values(), *reading.get("extraWindows", ())]


def with_warnings(reading: Reading, warnings: Iterable[str]) -> Reading:
    unique = list(dict.fromkeys([*reading.get("warnings", ()), *warnings]))
    return reading | {"warnings": unique} if unique else reading


def has_numbers(reading: Reading) -> bool:
    return any(key in reading for key in _NUMBER_KEYS)


def has_expired(window: Window, now: float) -> bool:
    return "resetsAt" in window and to_epoch(window["resetsAt"]) <= now


def date_of(reading: Reading) -> str | None:
    return reading.get("updatedAt") or reading.get("creditsUpdatedAt")


def time_of(reading: Reading) -> float:
    date = date_of(reading)
    return to_epoch(date) if date else -math.inf


def is_dated_ahead(reading: Reading) -> bool:
    return time_of(reading) > time.time() + _CLOCK_SKEW_SECONDS


def newest(readings: Iterable[Reading]) -> Reading:
    """The first wins a tie."""
    return max(readings, key=recency)


def recency(reading: Reading) -> tuple[bool, bool, float]:
    # A date from a wrong clock would otherwise shut out every true reading until that day came.
    is_credible = date_of(reading) is not None and not is_dated_ahead(reading)
    return has_numbers(reading), is_credible, time_of(reading)


def paired_windows(reading: Reading, other: Reading) -> Iterator[tuple[Window, Window | None]]:
    """Each window of the reading, with the same window of the other reading if it has one."""
    by_length = {label_for(window.get("windowMinutes")): window for window in reversed(windows_of(other).values())}
    by_label = {window.get("label"): window for window in other.get("extraWindows", ())}
    for window in windows_of(reading).values():
        yield window, by_length.get(label_for(window.get("windowMinutes")))
    for window in reading.get("extraWindows", ()):
        yield window, by_label.get(window.get("label"))


def reset_gap(window: Window, other: Window) -> float | None:
    """How much later the first window resets. Zero for the same reset, and None unless both have one."""
    if "resetsAt" not in window or "resetsAt" not in other:
        return None
    gap = to_epoch(window["resetsAt"]) - to_epoch(other["resetsAt"])
    return gap if abs(gap) > _SAME_RESET_SECONDS else 0


def is_ahead(reading: Reading, other: Reading) -> bool:
    """Whether the numbers alone show that the reading is the later one. The first window that differs decides.

    This holds for one account on one plan, where use only grows until a window resets.
    """
    has_new_window = False
    for window, counterpart in paired_windows(reading, other):
        if counterpart is None or ("resetsAt" in window and "resetsAt" not in counterpart):
            has_new_window = True
        elif lead := reset_gap(window, counterpart) or window["usedPercent"] - counterpart["usedPercent"]:
            return bool(lead > 0)
    return has_new_window


def label_for(minutes: float | None) -> str | None:
    """A window's name by its length, which Codex may give a minute short."""
    if minutes is None or minutes <= 0:
        return None
    hours = round(minutes / 60)
    if not hours or abs(minutes - hours * 60) > 1:
        return f"{minutes:g}-minute"
    if hours % 24:
        return f"{hours}-hour"
    return {1: "Daily", 7: "Weekly"}.get(hours // 24, f"{hours // 24}-day")

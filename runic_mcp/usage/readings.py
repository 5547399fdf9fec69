"""A reading is one provider's entry, in the snapshot's shape. It carries the date at which its source took it."""

import math
import time
from collections.abc import Iterable
from typing import Any

from runic_mcp.usage.dates import to_epoch

Reading = dict[str, Any]
Window = dict[str, Any]

WINDOW_KEYS = ("primary", "secondary", "tertiary")
FIVE_HOURS = 300
WEEK = 10080

_NUMBER_KEYS = (*WINDOW_KEYS, "creditsRemaining", "balance", "extraUsage")
_CLOCK_SKEW_SECONDS = 3600


def windows_of(reading: Reading) -> dict[str, Window]:
    return {key: reading[key] for key in WINDOW_KEYS if key in reading}


def has_numbers(reading: Reading) -> bool:
    return any(key in reading for key in _NUMBER_KEYS)


def has_expired(window: Window, now: float) -> bool:
    return "resetsAt" in window and to_epoch(window["resetsAt"]) <= now


def date_of(reading: Reading) -> str | None:
    return reading.get("updatedAt") or reading.get("creditsUpdatedAt")


def newest(readings: Iterable[Reading]) -> Reading:
    """The first wins a tie."""
    return max(readings, key=_recency)


def _recency(reading: Reading) -> tuple[bool, bool, float]:
    date = date_of(reading)
    taken = to_epoch(date) if date else -math.inf
    # A date from a wrong clock would otherwise shut out every true reading until that day came.
    is_credible = date is not None and taken <= time.time() + _CLOCK_SKEW_SECONDS
    return has_numbers(reading), is_credible, taken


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

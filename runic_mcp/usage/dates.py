"""Dates are kept as ISO 8601 text in UTC, to the second, and compared as epoch seconds."""

from datetime import UTC, datetime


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

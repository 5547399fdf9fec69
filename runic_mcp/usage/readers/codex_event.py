"""One line of a Codex log, in the three layouts that Codex has used."""

from typing import Any

from runic_mcp.usage.dates import from_epoch, to_epoch
from runic_mcp.usage.readers.finding import make_local_reading, make_window
from runic_mcp.usage.readings import Reading, Window
from runic_mcp.usage.values import as_date, as_number, at, parse_json

PROVIDER_ID = "codex"

NEEDLE = b'used_percent"'
"""In every line that has a window. Where a conversation quotes such a line, the closing quote is escaped."""


def reading_in(line: bytes) -> Reading | None:
    try:
        event = parse_json(line)
    except ValueError:
        return None  # Codex is still writing it, or was stopped while it did.
    limits, taken_at = at(event, "payload", "rate_limits"), as_date(at(event, "timestamp"))
    is_token_count = (at(event, "type"), at(event, "payload", "type")) == ("event_msg", "token_count")
    if not is_token_count or taken_at is None or at(limits, "limit_id") not in (None, "codex"):
        return None
    balance = _balance(at(limits, "credits"))
    return make_local_reading(
        PROVIDER_ID,
        taken_at,
        faults=[],
        primary=_window(limits, "primary", taken_at),
        secondary=_window(limits, "secondary", taken_at),
        creditsRemaining=balance,
        creditsUpdatedAt=None if balance is None else taken_at,
    )


def _window(limits: Any, key: str, taken_at: str) -> Window | None:
    window = at(limits, key)
    if window is None:
        return make_window(at(limits, f"{key}_used_percent"), at(limits, f"{key}_window_minutes"), None)
    resets_at, resets_in = as_number(at(window, "resets_at")), as_number(at(window, "resets_in_seconds"))
    if resets_at is None and resets_in is not None:
        resets_at = to_epoch(taken_at) + resets_in
    return make_window(at(window, "used_percent"), at(window, "window_minutes"), from_epoch(resets_at))


def _balance(credits: Any) -> float | None:
    # Without credits, or with no limit to them, the balance is a placeholder.
    if at(credits, "has_credits") is not True or at(credits, "unlimited"):
        return None
    try:
        return as_number(float(str(at(credits, "balance"))))
    except ValueError:
        return None

"""One line of a Codex log, in the three layouts that Codex has used."""

from contextlib import suppress
from typing import Any

from runic_mcp.usage.checks import CODEX_LOGS, left_out
from runic_mcp.usage.dates import to_epoch
from runic_mcp.usage.readers.finding import local_fields, make_reading, make_window
from runic_mcp.usage.readings import Reading, Window, has_numbers
from runic_mcp.usage.values import as_date, as_name, as_number, as_text, at, parse_json

PROVIDER_ID = "codex"

NEEDLES = (b'used_percent"', b'has_credits"')
"""Every line with a window or credits has one. Where a conversation quotes such a line, the last quote is escaped."""


def reading_in(line: bytes) -> Reading | None:
    """One line's reading, in any of the three layouts that Codex has used.

    Only the account's general limit gives `primary` and `secondary`. A line may also hold just credits, or just
    the windows of one model.
    """
    try:
        event = parse_json(line)
    except ValueError:
        return None  # Codex is still writing it, or was stopped while it did.
    limits, taken_at = at(event, "payload", "rate_limits"), as_date(at(event, "timestamp"))
    if (at(event, "type"), at(event, "payload", "type")) != ("event_msg", "token_count") or taken_at is None:
        return None
    fields = local_fields(PROVIDER_ID, taken_at)
    warnings: list[str] = []
    is_general = at(limits, "limit_id") in (None, "codex")
    name = None if is_general else as_text(at(limits, "limit_name"))
    windows = {key: window for key in ("primary", "secondary") if (window := _window(limits, key, taken_at, name))}
    if is_general:
        balance = _balance(at(limits, "credits"), warnings)
        # Without windows, the date alone says that the credits are gone.
        has_news = balance is not None or (not windows and at(limits, "credits") is not None)
        fields |= windows | {"creditsRemaining": balance, "creditsUpdatedAt": taken_at if has_news else None}
        if (left := as_number(at(limits, "individual_limit", "remaining_percent"))) is not None:
            reset = at(limits, "individual_limit", "resets_at")
            fields["extraWindows"] = [make_window(100 - left, None, reset, "Spend limit")]
    elif name:
        fields["extraWindows"] = [window | {"updatedAt": taken_at} for window in windows.values()]
    elif windows:
        what = f"the limit {as_name(at(limits, 'limit_id')) or 'with another id'}"
        warnings.append(left_out(what, "what it applies to is not known"))
    reading = make_reading(CODEX_LOGS, fields, [], warnings)
    return reading if has_numbers(reading) or reading.keys() & {"creditsUpdatedAt", "warnings"} else None


def _window(limits: Any, key: str, taken_at: str, name: str | None) -> Window | None:
    window = at(limits, key)
    if window is None:
        return make_window(at(limits, f"{key}_used_percent"), at(limits, f"{key}_window_minutes"), None)
    resets_at, resets_in = at(window, "resets_at"), as_number(at(window, "resets_in_seconds"))
    if resets_at is None and resets_in is not None:
        resets_at = to_epoch(taken_at) + resets_in
    return make_window(at(window, "used_percent"), at(window, "window_minutes"), resets_at, name)


def _balance(credits: Any, warnings: list[str]) -> float | None:
    # Without credits, or with no limit to them, the balance is a placeholder.
    if at(credits, "has_credits") is not True or at(credits, "unlimited") or at(credits, "balance") is None:
        return None
    with suppress(ValueError):
        if (balance := as_number(float(str(credits["balance"])))) is not None:
            return balance
    warnings.append(left_out("credits.balance", "it is not a number"))
    return None

"""The limits that Claude Code last fetched, which it keeps in `.claude.json` beside the account's details."""

import os
from pathlib import Path
from typing import Any

from runic_mcp.errors import RunicError
from runic_mcp.store.files import read_if_present
from runic_mcp.store.home import Home
from runic_mcp.usage.checks import CLAUDE_CACHE, EARLIEST_EPOCH, left_out
from runic_mcp.usage.readers import ReadResult, local_fields, make_reading, make_window, model_in
from runic_mcp.usage.readings import FIVE_HOURS, WEEK, Window, has_numbers
from runic_mcp.usage.values import as_name, as_number, as_object, as_text, at, from_epoch, parse_json

_PROVIDER_ID = "claude"
_FIX = "Open /usage in Claude Code, or set up `runic mcp usage statusline`."
# The two general windows, by their key and by their kind in `limits`.
_MINUTES = {"five_hour": FIVE_HOURS, "session": FIVE_HOURS, "seven_day": WEEK, "weekly_all": WEEK}


def read(home: Home) -> ReadResult:
    path = Path(os.path.expanduser(os.environ.get("CLAUDE_CONFIG_DIR") or "~")) / ".claude.json"
    try:
        data = read_if_present(path)
        if data is None:
            message = f"There is no {path}. If Claude Code keeps it elsewhere, set CLAUDE_CONFIG_DIR."
            return ReadResult(_PROVIDER_ID, message=message)
        return _read_cache(parse_json(data), path)
    except RunicError as error:
        return ReadResult(_PROVIDER_ID, message=str(error), is_failure=True)
    except ValueError as error:
        message = f"{path} is damaged: {error}. Claude Code may be writing it, so try again."
        return ReadResult(_PROVIDER_ID, message=message, is_failure=True)


def _read_cache(document: Any, path: Path) -> ReadResult:
    cache = at(document, "cachedUsageUtilization")
    owner, signed_in = at(cache, "accountUuid"), at(document, "oauthAccount", "accountUuid")
    if owner and signed_in and owner != signed_in:
        return ReadResult(_PROVIDER_ID, message=f"The limits in {path} are another account's. {_FIX}")
    seconds = (as_number(at(cache, "fetchedAtMs")) or 0) / 1000
    taken_at = from_epoch(seconds) if seconds >= EARLIEST_EPOCH else None
    unknown_form = f"Some limits in {path} are in a form that is not known. {_FIX}"
    if cache and not taken_at:
        warning = left_out("the limits in Claude Code's cache", "fetchedAtMs must be a date in milliseconds")
        return ReadResult(
            _PROVIDER_ID, {"id": _PROVIDER_ID, "hasError": True, "warnings": [warning]}, unknown_form, True
        )

    errors: list[str] = []
    warnings: list[str] = []
    utilization = as_object(at(cache, "utilization"))
    windows = _windows(utilization, warnings)
    fields = local_fields(_PROVIDER_ID, taken_at) | {
        "primary": windows.pop("5-hour", None),
        "secondary": windows.pop("Weekly", None),
        "tertiary": windows.pop("Weekly, Opus", None),
        "extraWindows": list(windows.values()),
        "extraUsage": _extra_usage(utilization.get("extra_usage"), warnings),
    }
    reading = make_reading(CLAUDE_CACHE, fields, errors, warnings)
    if errors:
        return ReadResult(_PROVIDER_ID, reading | {"hasError": not has_numbers(reading)}, unknown_form, is_failure=True)
    if has_numbers(reading) or "warnings" in reading:
        return ReadResult(_PROVIDER_ID, reading)
    return ReadResult(_PROVIDER_ID, message=f"{path} holds no limits. {_FIX}")


def _windows(utilization: dict[str, Any], warnings: list[str]) -> dict[str, Window]:
    """By label. A window may be given twice: under a key of its own, and in `limits`."""
    windows: list[Window | None] = []
    for key, entry in utilization.items():
        percent, reset = at(entry, "utilization"), at(entry, "resets_at")
        if key in _MINUTES or model_in(key):
            windows.append(make_window(percent, _MINUTES.get(key, WEEK), reset, model_in(key)))
        elif key != "extra_usage" and (percent or reset):
            warnings.append(left_out(as_name(key) or "a limit"))
    limits = utilization.get("limits") or []
    for index, entry in enumerate(limits if isinstance(limits, list) else [limits]):
        kind, name = as_name(at(entry, "kind")) or "", _scope_name(at(entry, "scope"))
        if (kind == "weekly_scoped" and name) or (kind in _MINUTES and not at(entry, "scope")):
            windows.append(make_window(at(entry, "percent"), _MINUTES.get(kind, WEEK), at(entry, "resets_at"), name))
        else:
            warnings.append(left_out(f"limits[{index}] ({kind or 'no kind'})", "what it applies to is not known"))
    by_label: dict[str, Window] = {}
    for window in filter(None, windows):
        by_label.setdefault(window["label"], window)
    return by_label


def _scope_name(scope: Any) -> str:
    """The model, the product or both that a limit applies to. Empty if a part of the scope has no name."""
    parts = [part for part in as_object(scope).values() if part is not None]
    names = [(as_text(at(part, "display_name") or at(part, "id") or part) or "").strip() for part in parts]
    return ", ".join(names) if all(names) else ""


def _extra_usage(extra: Any, warnings: list[str]) -> dict[str, Any] | None:
    used, limit = as_number(at(extra, "used_credits")), as_number(at(extra, "monthly_limit"))
    if not (used or at(extra, "is_enabled")):
        return None
    # The amounts are in the currency's smallest unit, such as cents.
    places = at(extra, "decimal_places")
    if used is None or places not in range(5):
        warnings.append(left_out("extra_usage", "its amount or unit is not known"))
        return None
    return {
        "used": used / 10**places,
        "limit": limit / 10**places if limit else None,
        "currencyCode": at(extra, "currency"),
        "period": "Monthly",
        "isEnabled": at(extra, "is_enabled"),
    }

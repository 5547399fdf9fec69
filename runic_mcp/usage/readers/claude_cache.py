"""The limits that Claude Code last fetched, which it keeps in `.claude.json` beside the account's details."""

import os
from pathlib import Path
from typing import Any

from runic_mcp.errors import RunicError
from runic_mcp.store.files import read_if_present
from runic_mcp.store.home import Home
from runic_mcp.usage.allowed import summary
from runic_mcp.usage.dates import from_epoch
from runic_mcp.usage.readers.finding import Finding, make_local_reading, make_window
from runic_mcp.usage.readings import FIVE_HOURS, WEEK, Window
from runic_mcp.usage.values import as_number, at, parse_json

_PROVIDER_ID = "claude"
_FIX = "Open /usage in Claude Code, or set up `runic mcp usage statusline`."


def read(home: Home) -> Finding:
    path = Path(os.path.expanduser(os.environ.get("CLAUDE_CONFIG_DIR") or "~")) / ".claude.json"
    try:
        data = read_if_present(path)
        if data is None:
            message = f"There is no {path}. If Claude Code keeps it elsewhere, set CLAUDE_CONFIG_DIR."
            return Finding(_PROVIDER_ID, message=message)
        return _finding_in(parse_json(data), path)
    except RunicError as error:
        return Finding(_PROVIDER_ID, message=str(error), is_failure=True)
    except ValueError as error:
        message = f"{path} is damaged: {error}. Claude Code may be writing it, so try again."
        return Finding(_PROVIDER_ID, message=message, is_failure=True)


def _finding_in(document: Any, path: Path) -> Finding:
    cache = at(document, "cachedUsageUtilization")
    owner, signed_in = at(cache, "accountUuid"), at(document, "oauthAccount", "accountUuid")
    if owner and signed_in and owner != signed_in:
        return Finding(_PROVIDER_ID, message=f"The limits in {path} are another account's. {_FIX}")
    milliseconds = as_number(at(cache, "fetchedAtMs"))
    taken_at = from_epoch(milliseconds / 1000) if milliseconds else None
    faults = ["fetchedAtMs must be a date in milliseconds"] if cache and not taken_at else []
    opus = _window(cache, "seven_day_opus", WEEK)
    reading = make_local_reading(
        _PROVIDER_ID,
        taken_at,
        faults,
        primary=_window(cache, "five_hour", FIVE_HOURS),
        secondary=_window(cache, "seven_day", WEEK),
        tertiary=opus and opus | {"label": "Weekly, Opus"},
    )
    if faults:
        message = f"The limits in {path} are in a form that is not known: {summary(faults)}. {_FIX}"
        return Finding(_PROVIDER_ID, reading, message, is_failure=True)
    return Finding(_PROVIDER_ID, reading, "" if reading else f"{path} holds no limits. {_FIX}")


def _window(cache: Any, key: str, minutes: int) -> Window | None:
    window = at(cache, "utilization", key)
    return make_window(at(window, "utilization"), minutes, at(window, "resets_at"))

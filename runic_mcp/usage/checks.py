"""Decides what a number means. One that is impossible, or whose meaning is unknown, is left out and named.

Every reading passes through `checked`, both when it is new and when it is read from a file, so that a value
that is already stored is held to the same rules. Checking a reading twice changes nothing.
"""

import re
import time
from typing import Any

from runic_mcp.usage.readings import WINDOW_KEYS, Reading, Window, windows_of, with_warnings
from runic_mcp.usage.values import to_epoch

CODEX_LOGS = "codex-logs"
CLAUDE_CACHE = "claude-cache"
CLAUDE_STATUSLINE = "claude-statusline"
CODEXBAR = "codexbar"
APP = "app"

# Use can pass a limit, but not tenfold.
_MAX_PERCENT = 1000
_MAX_WINDOW_MINUTES = 10 * 366 * 24 * 60
# These give a reset as a bare number, which can be in the wrong unit or the wrong field.
_EPOCH_READERS = (CODEX_LOGS, CLAUDE_STATUSLINE)
EARLIEST_EPOCH = 10**9

# With no limit, CodexBar's `used` is a remaining balance for these providers, and money spent for some others.
_BALANCE_PROVIDERS = ("devin", "factory", "minimax", "neuralwatt", "opencodego", "zenmux")
_BALANCE_PERIOD = r"(?i)balance|prepaid"
_SPEND_PERIOD = r"(?i)spend|day|daily|week|month|year|time|billing|period|cycle"
# For these, CodexBar describes a balance in a window that is at 0% until the money is gone, and then at 100%.
_PLACEHOLDER_PROVIDERS = ("deepseek", "venice")
_GEMINI_MODELS = {"primary": "Pro", "secondary": "Flash", "tertiary": "Flash Lite"}


def checked(reading: Reading, reader: str) -> Reading:
    """The reading, which has passed the allow-list, with a warning in place of each value that cannot be shown."""
    warnings: list[str] = []
    result = _check_account(reading, reading["id"], reader, warnings)
    if accounts := reading.get("otherAccounts"):
        result["otherAccounts"] = [_check_account(account, reading["id"], reader, warnings) for account in accounts]
    return with_warnings(result, warnings)


def left_out(what: str, why: str = "its meaning is not known") -> str:
    return f"Left out {what}: {why}."


def _check_account(reading: Reading, provider: str, reader: str, warnings: list[str]) -> Reading:
    result = dict(reading)
    for key, window in windows_of(reading).items():
        result[key] = _check_window(window, key, reader, warnings)
    extra = (_check_window(window, "extra", reader, warnings) for window in reading.get("extraWindows", ()))
    result["extraWindows"] = [window for window in extra if window] or None
    result = {key: value for key, value in result.items() if value is not None}
    if reader == CODEXBAR:
        result |= _codexbar_windows(result, provider)
    if reader in (CODEXBAR, APP) and "extraUsage" in result and result["extraUsage"].get("limit", 0) <= 0:
        result |= _cost_without_limit(result.pop("extraUsage"), result, provider, reader, warnings)
    return result


def _check_window(window: Window, key: str, reader: str, warnings: list[str]) -> Window | None:
    name = f"the {window.get('label') or key} window"
    if not 0 <= window["usedPercent"] <= _MAX_PERCENT:
        warnings.append(left_out(name, f"its usedPercent is not between 0 and {_MAX_PERCENT}"))
        return None
    window = dict(window)
    if not 0 < window.get("windowMinutes", 1) <= _MAX_WINDOW_MINUTES and window.pop("windowMinutes") != 0:
        warnings.append(left_out(f"the length of {name}", "no window is that long"))
    if reader in _EPOCH_READERS and "resetsAt" in window:
        # Twice the window's length leaves room for a wrong clock.
        latest = time.time() + 2 * 60 * window.get("windowMinutes", _MAX_WINDOW_MINUTES)
        if not EARLIEST_EPOCH <= to_epoch(window["resetsAt"]) <= latest:
            del window["resetsAt"]
            warnings.append(left_out(f"the reset time of {name}", "it lies outside the window"))
    return window


def _codexbar_windows(reading: Reading, provider: str) -> dict[str, Window]:
    windows = windows_of(reading)
    if provider == "gemini" and windows.keys() & WINDOW_KEYS[1:]:
        # All three are a day long, and older versions of CodexBar do not name them.
        return {key: {"label": _GEMINI_MODELS[key]} | window for key, window in windows.items()}
    if provider in _PLACEHOLDER_PROVIDERS:
        return {
            key: window | {"hasKnownLimit": False}
            for key, window in windows.items()
            if window["usedPercent"] in (0, 100) and not window.keys() & {"windowMinutes", "resetsAt"}
        }
    return {}


def _cost_without_limit(
    cost: dict[str, Any], reading: Reading, provider: str, reader: str, warnings: list[str]
) -> Reading:
    """The keys that stand for a cost whose `used` may be money spent, money left, or a placeholder."""
    period = cost.get("period", "")
    if reader == APP:
        # The app has a key of its own for balances, so its costs are spending unless they say otherwise.
        if "balance" not in period.lower() or cost.keys() & {"balance", "apiCredits"} or "balance" in reading:
            return {"extraUsage": cost}
    elif provider in _BALANCE_PROVIDERS or re.search(_BALANCE_PERIOD, period):
        if cost["used"] not in (0, cost.get("balance", cost["used"])):
            warnings.append(left_out("providerCost.used"))
    elif re.search(_SPEND_PERIOD, period):
        return {"extraUsage": {key: value for key, value in cost.items() if key != "limit"}}
    else:
        if cost["used"] or "balance" not in cost:
            warnings.append(left_out("providerCost.used", "with no limit, it could be money spent or money left"))
        if "balance" not in cost:
            return {}
    currency = {"currency": cost["currencyCode"]} if "currencyCode" in cost else {}
    return {"balance": {"available": cost.get("balance", cost["used"])} | currency}

"""What the built-in tools and the view report. They read the stored data as it is, and refresh nothing."""

import sys
import time
from typing import Any

from runic_mcp.errors import RunicError, did_you_mean, shorten
from runic_mcp.store.home import Home
from runic_mcp.usage.dates import to_epoch
from runic_mcp.usage.merged import read_merged
from runic_mcp.usage.readings import Reading, Window, has_expired, windows_of

Report = dict[str, Any]

_INTERVAL_SECONDS = {"oneMinute": 60, "twoMinutes": 120, "fiveMinutes": 300, "fifteenMinutes": 900}
_OTHER_INTERVAL_SECONDS = 600
_ALWAYS_FRESH_SECONDS = 900


class NoUsageData(RunicError):
    """Nothing is stored, and nothing is damaged."""

    def __init__(self) -> None:
        app = ", or open the Runic app" if sys.platform == "darwin" else ""
        super().__init__(
            "There is no usage data yet. Run `runic mcp usage refresh` to read it from Codex and Claude Code"
            f"{app}. `runic mcp help usage` shows the other ways."
        )


def limits_report(home: Home, provider: str | None) -> Report:
    header, readings, warnings = _read(home)
    if wanted := (provider or "").strip():
        known = [reading["id"] for reading in readings]
        readings = [reading for reading in readings if reading["id"].lower() == wanted.lower()]
        if not readings:
            missing = f"There is no usage data for {shorten(wanted)!r}.{did_you_mean(wanted, known)}"
            raise RunicError(" ".join([missing, f"Known providers: {', '.join(known) or 'none'}.", *warnings]))
    now = time.time()
    providers = [_limits(reading, now) for reading in readings]
    return _report({"generatedAt": header["generatedAt"]}, providers, warnings + _warnings_in(readings))


def health_report(home: Home) -> Report:
    header, readings, warnings = _read(home)
    now = time.time()
    providers = [_health(reading, header, now) for reading in readings]
    return _report(_aged(header, now), providers, warnings + _warnings_in(readings))


def full_report(home: Home) -> Report:
    """Both reports in one, from a single look at the files."""
    header, readings, warnings = _read(home)
    now = time.time()
    providers = [_limits(reading, now) | _health(reading, header, now) for reading in readings]
    return _report(_aged(header, now), providers, warnings + _warnings_in(readings))


def stored_data_problems(home: Home) -> list[str]:
    """Each damaged usage file, with its fix."""
    return read_merged(home).warnings


def _read(home: Home) -> tuple[Report, list[Reading], list[str]]:
    header, providers, warnings = read_merged(home)
    if header is None:
        raise RunicError("\n".join(warnings)) if warnings else NoUsageData()
    return header, list(providers.values()), warnings


def _report(header: Report, providers: list[Report], warnings: list[str]) -> Report:
    # A warning holds a path, in which bytes that are not UTF-8 stand as lone surrogates.
    readable = [warning.encode(errors="replace").decode() for warning in warnings]
    return header | {"providers": providers} | ({"warnings": readable} if warnings else {})


def _warnings_in(readings: list[Reading]) -> list[str]:
    return [f"{reading['id']}: {warning}" for reading in readings for warning in reading.get("warnings", ())]


def _limits(reading: Reading, now: float) -> Report:
    def marked(window: Window) -> Window:
        return window | {"expired": True} if has_expired(window, now) else window

    limits = reading | {key: marked(window) for key, window in windows_of(reading).items()}
    if "extraWindows" in reading:
        limits["extraWindows"] = [marked(window) for window in reading["extraWindows"]]
    if "otherAccounts" in reading:
        limits["otherAccounts"] = [_limits(account, now) for account in reading["otherAccounts"]]
    limits.pop("warnings", None)
    return limits


def _aged(header: Report, now: float) -> Report:
    return {"generatedAt": header["generatedAt"], "snapshotAgeSeconds": _age(header["generatedAt"], now)} | header


def _health(reading: Reading, header: Report, now: float) -> Report:
    interval = _INTERVAL_SECONDS.get(header.get("refreshFrequency", ""), _OTHER_INTERVAL_SECONDS)
    fresh_seconds = max(3 * interval, _ALWAYS_FRESH_SECONDS)
    age, credits_age = _age(reading.get("updatedAt"), now), _age(reading.get("creditsUpdatedAt"), now)
    has_credits = "creditsRemaining" in reading or credits_age is not None
    health = {
        "id": reading["id"],
        "updatedAt": reading.get("updatedAt"),
        "ageSeconds": age,
        "stale": age is None or age > fresh_seconds,
        "creditsUpdatedAt": reading.get("creditsUpdatedAt"),
        "creditsAgeSeconds": credits_age,
        "creditsStale": (credits_age is None or credits_age > fresh_seconds) if has_credits else None,
        "creditsHasError": reading.get("creditsHasError"),
        "source": reading.get("source"),
        "hasError": reading.get("hasError", False),
    }
    return {key: value for key, value in health.items() if value is not None}


def _age(date: str | None, now: float) -> int | None:
    return None if date is None else max(0, int(now - to_epoch(date)))

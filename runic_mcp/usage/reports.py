"""What the built-in tools and `usage` report: the app's snapshot and our own readings as one. Nothing is refreshed."""

import sys
import time
from typing import Any, NamedTuple

from runic_mcp.errors import RunicError, did_you_mean, shorten
from runic_mcp.store.home import Home
from runic_mcp.usage.readers.snapshot import read_snapshot
from runic_mcp.usage.readings import (
    Reading,
    Window,
    all_windows,
    date_of,
    has_expired,
    is_dated_ahead,
    newest,
    recency,
    reset_gap,
    time_of,
    windows_of,
    with_warnings,
)
from runic_mcp.usage.store import UsageStore
from runic_mcp.usage.values import to_epoch

Report = dict[str, Any]

_INTERVAL_SECONDS = {"oneMinute": 60, "twoMinutes": 120, "fiveMinutes": 300, "fifteenMinutes": 900}
_OTHER_INTERVAL_SECONDS = 600
_ALWAYS_FRESH_SECONDS = 900

_WITHOUT_THE_APP = {"refreshFrequency": "manual", "refreshStatus": "Refreshed by `runic mcp usage`"}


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


class MergedReadings(NamedTuple):
    header: dict[str, Any] | None
    """The snapshot's keys other than `providers`. None when neither file gave anything."""
    providers: dict[str, Reading]
    warnings: list[str]
    """One for each damaged file, with its fix. It does not hide the other file."""


def read_merged(home: Home) -> MergedReadings:
    warnings: list[str] = []
    header, ours, written_at = None, [], None
    try:
        header = read_snapshot(home, warnings)
    except RunicError as error:
        warnings.append(str(error))
    try:
        stored = UsageStore.read(home)
        ours, written_at = stored.readings(), stored.generated_at
    except RunicError as error:
        warnings.append(str(error))

    by_provider: dict[str, list[Reading]] = {}
    for reading in [*(header.pop("providers") if header else ()), *ours]:
        by_provider.setdefault(reading["id"], []).append(reading)
    if written_at and any(newest(by_provider[reading["id"]]) is reading for reading in ours):
        header = header or {"generatedAt": written_at, **_WITHOUT_THE_APP}
        header["generatedAt"] = max(header["generatedAt"], written_at)
    return MergedReadings(
        header, {provider: _combine(readings) for provider, readings in by_provider.items()}, warnings
    )


def _combine(readings: list[Reading]) -> Reading:
    """The newest reading, and what only an older one knows: other accounts, and extra windows of the same account."""
    best, *older = sorted(readings, key=recency, reverse=True)
    combined = with_warnings(best, ["It is dated in the future, so its age is unknown."] * is_dated_ahead(best))
    for reading in older:
        is_same_account = _share_a_reset(best, reading)
        if is_same_account:
            labels = {window.get("label") for window in all_windows(combined)}
            date = {"updatedAt": date_of(reading)} if date_of(reading) else {}
            for window in reading.get("extraWindows", ()):
                if date and window.get("label") not in labels and not has_expired(window, time.time()):
                    combined = combined | {"extraWindows": [*combined.get("extraWindows", ()), date | window]}
        if accounts := reading.get("otherAccounts"):
            first = {key: value for key, value in reading.items() if key not in ("id", "otherAccounts", "warnings")}
            combined = combined | {"otherAccounts": [{"account": 1} | first, *accounts]}
        if is_same_account or accounts or time_of(reading) >= time_of(best):
            combined = with_warnings(combined, reading.get("warnings", ()))
    return combined


def _share_a_reset(reading: Reading, other: Reading) -> bool:
    """No reading names its account, but two accounts seldom reset at the same minute."""
    return any(
        reset_gap(window, theirs) == 0 for window in windows_of(reading).values() for theirs in all_windows(other)
    )

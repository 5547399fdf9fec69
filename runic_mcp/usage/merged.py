"""The snapshot and our own readings as one: for each provider, the newest reading."""

import time
from typing import Any, NamedTuple

from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home
from runic_mcp.usage.readings import (
    Reading,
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
from runic_mcp.usage.snapshot import read_snapshot
from runic_mcp.usage.stored import StoredReadings

_WITHOUT_THE_APP = {"refreshFrequency": "manual", "refreshStatus": "Refreshed by `runic mcp usage`"}


class Merged(NamedTuple):
    header: dict[str, Any] | None
    """The snapshot's keys other than `providers`. None when neither file gave anything."""
    providers: dict[str, Reading]
    warnings: list[str]
    """One for each damaged file, with its fix. It does not hide the other file."""


def read_merged(home: Home) -> Merged:
    warnings: list[str] = []
    header, ours, written_at = None, [], None
    try:
        header = read_snapshot(home, warnings)
    except RunicError as error:
        warnings.append(str(error))
    try:
        stored = StoredReadings.read(home)
        ours, written_at = stored.readings(), stored.generated_at
    except RunicError as error:
        warnings.append(str(error))

    by_provider: dict[str, list[Reading]] = {}
    for reading in [*(header.pop("providers") if header else ()), *ours]:
        by_provider.setdefault(reading["id"], []).append(reading)
    if written_at and any(newest(by_provider[reading["id"]]) is reading for reading in ours):
        header = header or {"generatedAt": written_at, **_WITHOUT_THE_APP}
        header["generatedAt"] = max(header["generatedAt"], written_at)
    return Merged(header, {provider: _combine(readings) for provider, readings in by_provider.items()}, warnings)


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

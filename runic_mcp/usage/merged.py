"""The snapshot and our own readings as one: for each provider, the newest reading."""

from typing import Any, NamedTuple

from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home
from runic_mcp.usage.readings import Reading, newest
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

    providers: dict[str, Reading] = {}
    for reading in [*(header.pop("providers") if header else ()), *ours]:
        providers[reading["id"]] = newest([providers.get(reading["id"], reading), reading])
    if written_at and any(providers[reading["id"]] is reading for reading in ours):
        header = header or {"generatedAt": written_at, **_WITHOUT_THE_APP}
        header["generatedAt"] = max(header["generatedAt"], written_at)
    return Merged(header, providers, warnings)

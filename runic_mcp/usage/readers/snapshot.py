"""`mcp-state.json`, which the Runic app writes and we only read."""

from typing import Any

from runic_mcp.errors import RunicError
from runic_mcp.store.files import read_if_present
from runic_mcp.store.home import Home
from runic_mcp.usage.checks import APP, checked
from runic_mcp.usage.schema import SNAPSHOT, select, summarize
from runic_mcp.usage.values import as_number, at, parse_json

SCHEMA_VERSION = 1

_FIX = "Refresh in the Runic app to write it again, or delete it."


def read_snapshot(home: Home, warnings: list[str]) -> dict[str, Any] | None:
    """The allowed part of the snapshot. A bad value is left out with a warning; a bad file raises."""
    data = read_if_present(home.snapshot)
    if data is None:
        return None
    try:
        document = parse_json(data)
    except ValueError as error:
        raise _damaged(home, error) from None
    version = as_number(at(document, "schemaVersion"))
    if version is not None and version > SCHEMA_VERSION:
        raise RunicError(
            f"{home.snapshot} has schemaVersion {version}, from a newer Runic app; "
            f"this runic-mcp reads version {SCHEMA_VERSION}. Upgrade runic-mcp."
        )
    if version != SCHEMA_VERSION:
        raise _damaged(home, f"it must be an object whose schemaVersion is the number {SCHEMA_VERSION}")
    errors: list[str] = []
    snapshot: dict[str, Any] | None = select(SNAPSHOT, document, errors)
    if snapshot is None or (errors and not snapshot["providers"]):
        raise _damaged(home, summarize(errors))
    if errors:
        warnings.append(f"Part of {home.snapshot} is damaged and was left out: {summarize(errors)}. {_FIX}")
    return snapshot | {"providers": [checked(reading, APP) for reading in snapshot["providers"]]}


def _damaged(home: Home, reason: object) -> RunicError:
    return RunicError(f"{home.snapshot} is damaged: {reason}. {_FIX}")

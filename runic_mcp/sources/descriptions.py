"""Remembers what a worker said of each Python package, so that listing starts no process."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from runic_mcp.errors import RunicError
from runic_mcp.model import Description, Package, PythonCode
from runic_mcp.sources.manifest import as_description
from runic_mcp.stamps import Stamp, stamp
from runic_mcp.store.files import write_atomically
from runic_mcp.store.home import Home

# Servers with different granted variables see different revisions of one package.
_REVISIONS_KEPT = 8


class _Entry(NamedTuple):
    revision: str
    file: Stamp
    outcome: Description | str
    installed: str


class Descriptions:
    """Holds, for a revision of a package, its description or the reason why it failed to load."""

    def __init__(self, home: Home) -> None:
        self.folder = home.cache / "descriptions"
        """Its stamp changes whenever any process stores a description."""
        self._latest: dict[str, _Entry] = {}

    def get(self, package: Package) -> Description | str | None:
        known, path = self._latest.get(package.id), self._path(package)
        known = known if known and _holds(known, package) else None
        file = stamp(str(path))
        if not known or known.file != file:
            with suppress(OSError, ValueError, LookupError, TypeError):
                stored = _as_entry(package, file, json.loads(path.read_bytes()))
                if _holds(stored, package):
                    known = self._latest[package.id] = stored
        return known.outcome if known else None

    def put(self, package: Package, outcome: dict[str, Any] | str) -> None:
        """Keep a worker's description, or the reason for its failure."""
        record, path = {"outcome": outcome, "installed": _installed(package)}, self._path(package)
        with suppress(OSError, RunicError):  # In a read-only home, this process still remembers.
            write_atomically(path, json.dumps(record).encode())
            for outdated in sorted(self._paths(package.id), key=lambda other: other.stat().st_mtime_ns)[
                :-_REVISIONS_KEPT
            ]:
                outdated.unlink()
        self._latest[package.id] = _as_entry(package, stamp(str(path)), record)

    def forget(self, package_id: str) -> None:
        for path in self._paths(package_id):
            path.unlink(missing_ok=True)

    def _path(self, package: Package) -> Path:
        return self.folder / f"{package.id}.{package.revision}.json"

    def _paths(self, package_id: str) -> list[Path]:
        return list(self.folder.glob(f"{package_id}.*.json"))


def _as_entry(package: Package, file: Stamp, record: dict[str, Any]) -> _Entry:
    outcome = record["outcome"]
    known = outcome if isinstance(outcome, str) else as_description(outcome, from_code=True)
    return _Entry(package.revision, file, known, record["installed"])


def _holds(entry: _Entry, package: Package) -> bool:
    """A failure stands only until something is installed, which may be the module that was missing."""
    is_failure = isinstance(entry.outcome, str)
    return entry.revision == package.revision and not (is_failure and entry.installed != _installed(package))


def _installed(package: Package) -> str:
    assert isinstance(package.program, PythonCode)
    return repr([stamp(entry) for entry in package.program.import_path])

"""Remembers what a worker said of each Python package, so that listing starts no process."""

import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from runic_mcp.errors import RunicError
from runic_mcp.model import Description, Package, PythonCode
from runic_mcp.sources.manifest import as_description
from runic_mcp.stamps import stamp
from runic_mcp.store.files import write_atomically
from runic_mcp.store.home import Home

# Servers with different granted variables see different revisions of one package.
_REVISIONS_KEPT = 8


class Descriptions:
    """Holds, for a revision of a package, its description or the reason why it failed to load."""

    def __init__(self, home: Home) -> None:
        self._folder = home.cache / "descriptions"
        self._latest: dict[str, tuple[str, Description | str]] = {}

    def get(self, package: Package) -> Description | str | None:
        key, known = self._latest.get(package.id, ("", None))
        if key == package.revision:
            return known
        failure_key = _failure_key(package)
        if key == failure_key:
            return known
        for key in (package.revision, failure_key):
            with suppress(OSError, ValueError, LookupError, TypeError):
                return self._remember(package, key, json.loads(self._path(package, key).read_bytes()))
        return None

    def put(self, package: Package, outcome: dict[str, Any] | str) -> None:
        """Keep a worker's description, or the reason for its failure."""
        keys = [package.revision, _failure_key(package)]
        key, opposite = reversed(keys) if isinstance(outcome, str) else keys
        self._remember(package, key, outcome)
        with suppress(OSError, RunicError):  # In a read-only home, this process still remembers.
            path = self._path(package, key)
            write_atomically(path, json.dumps(outcome).encode())
            self._path(package, opposite).unlink(missing_ok=True)
            by_age = sorted(path.parent.glob("*.json"), key=lambda entry: entry.stat().st_mtime_ns)
            for outdated in by_age[:-_REVISIONS_KEPT]:
                outdated.unlink()

    def forget(self, package_id: str) -> None:
        shutil.rmtree(self._folder / package_id, ignore_errors=True)

    def _remember(self, package: Package, key: str, outcome: dict[str, Any] | str) -> Description | str:
        known = outcome if isinstance(outcome, str) else as_description(outcome, from_code=True)
        self._latest[package.id] = key, known
        return known

    def _path(self, package: Package, key: str) -> Path:
        return self._folder / package.id / f"{key}.json"


def _failure_key(package: Package) -> str:
    """A failure stands only until something is installed, which may be the module that was missing."""
    assert isinstance(package.program, PythonCode)
    facts = [package.revision, [stamp(entry) for entry in package.program.import_path]]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

"""Remembers what each resident package said it offers, so that listing starts no process.

A failure never replaces a description, so one process's bad luck takes nothing from another. It is kept beside them,
for commands that would otherwise start a broken package each time they list it.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from runic_mcp.errors import RunicError
from runic_mcp.model import Broken, Json, Offer, Package, Ready, Stamp, Stamps, Undescribed
from runic_mcp.sources.manifest import offer_of_description
from runic_mcp.store.files import stamp, take_stamps, write_atomically
from runic_mcp.store.home import Home

# Servers with different granted variables see different revisions of one package.
_FILES_KEPT = 16
_UNREADABLE = OSError, ValueError, LookupError, TypeError, AttributeError


class Descriptions:
    def __init__(self, home: Home) -> None:
        self.folder = home.cache / "descriptions"
        """Its stamp changes whenever any process stores something."""
        # By package id. They also stand in for the files where the cache is read-only or has been deleted.
        self._offers: dict[str, tuple[str, Stamp, Offer]] = {}
        self.from_own_sessions: set[str] = set()
        """The ids whose live session here has the last word, whatever another server's session says."""
        self._failures: dict[str, Json] = {}

    def state_of(self, package: Package) -> Ready | Broken | Undescribed:
        """The state of an enabled package."""
        if offer := self._offer(package):
            return Ready(offer)
        failure = self._failure(package)
        if failure is None:
            return Undescribed()
        if offer := self.earlier_offer(package):
            return Ready(offer, is_provisional=True)
        return Broken(failure)

    def stamps_of(self, package: Package) -> Stamps:
        """Of the files that decide its state, besides the folder."""
        path, known = self._path(package, "json"), self._offers.get(package.id)
        if known and known[0] == package.revision:
            return {str(path): known[1]}
        return take_stamps([path, self._path(package, "failure")]) | package.program.dependencies()

    def earlier_offer(self, package: Package) -> Offer | None:
        """What the same code offered under other settings. What it said of those settings is left out."""
        with suppress(OSError):
            for path in _newest_first(self.folder.glob(f"{package.id}.{package.code_revision}.*.json")):
                with suppress(*_UNREADABLE):
                    return offer_of_description(json.loads(path.read_bytes()) | {"settingsProblems": []})
        return None

    def put(self, package: Package, description: Json) -> None:
        path = self._path(package, "json")
        with suppress(*_UNREADABLE):
            if json.loads(path.read_bytes()) == description and self._offers[package.id][1] == stamp(str(path)):
                return
        self._write(package, path, description)
        self._offers[package.id] = package.revision, stamp(str(path)), offer_of_description(description)

    def put_failure(self, package: Package, reason: str) -> None:
        record = self._failures[package.id] = {"reason": reason, "conditions": _conditions(package)}
        path = self._path(package, "failure")
        with suppress(*_UNREADABLE):
            if json.loads(path.read_bytes()) == record:
                return
        self._write(package, path, record)

    def forget(self, package_id: str) -> None:
        for path in self.folder.glob(f"{package_id}.*"):
            path.unlink(missing_ok=True)

    def _offer(self, package: Package) -> Offer | None:
        path = self._path(package, "json")
        file, known = stamp(str(path)), self._offers.get(package.id)
        is_own = known and known[0] == package.revision and package.id in self.from_own_sessions
        if file and not is_own and (not known or known[:2] != (package.revision, file)):
            with suppress(*_UNREADABLE):
                offer = offer_of_description(json.loads(path.read_bytes()))
                known = self._offers[package.id] = package.revision, file, offer
        return known[2] if known and known[0] == package.revision else None

    def _failure(self, package: Package) -> str | None:
        records = [self._failures.get(package.id)]
        with suppress(*_UNREADABLE):
            records.append(json.loads(self._path(package, "failure").read_bytes()))
        for record in records:
            with suppress(*_UNREADABLE):
                if record and record["conditions"] == _conditions(package):
                    return str(record["reason"])
        return None

    def _write(self, package: Package, path: Path, record: Json) -> None:
        with suppress(OSError, RunicError):
            write_atomically(path, json.dumps(record).encode())
            for outdated in _newest_first(self.folder.glob(f"{package.id}.*"))[_FILES_KEPT:]:
                outdated.unlink()

    def _path(self, package: Package, suffix: str) -> Path:
        return self.folder / f"{package.id}.{package.revision}.{suffix}"


def _conditions(package: Package) -> str:
    """A failure stands only until something is installed, which may be the missing module, or a limit is changed."""
    return repr([package.revision, package.program.dependencies(), sorted(package.limits.items())])


def _newest_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)

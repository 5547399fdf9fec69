"""Keeps a source's last scan in the cache, so that a command need not read and check hundreds of packages again."""

import os
import pickle
import sys
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

from runic_mcp.errors import RunicError
from runic_mcp.model import Found, Stamps, Tool
from runic_mcp.sources import Scan
from runic_mcp.sources.python_code import host_import_path
from runic_mcp.store.files import identity, is_settled, unchanged, write_atomically
from runic_mcp.store.home import Home

_HOST = os.path.dirname(os.path.dirname(__file__))
# The code that makes what is saved.
_CODE_FOLDERS = ("", "sources", "schemas", "store")


class SavedScan:
    """After a change the source compares stamps. This also notices a change that leaves a stamp as it was."""

    def __init__(self, home: Home, name: str, worth_saving: int) -> None:
        """Fewer packages than `worth_saving` are read about as quickly as a saved scan."""
        self._home = home
        self._worth_saving = worth_saving
        # Clients may start the host with another Python or import path than the shell has.
        launch = repr([sys.executable, sys.version, host_import_path(), os.path.realpath(home.root), str(home.root)])
        self._path = home.cache / "scans" / f"{name}.{zlib.crc32(launch.encode()):08x}"
        self._key = repr([launch, _code_identity(), *map(identity, host_import_path())]).encode()
        self._started_ns: int | None = time.time_ns()
        self.is_current = False
        """Until the first `update`, whether none of the scan's files has changed, so that no stamp need be taken."""
        self.scan = self._read()

    def update(self, scan: Scan) -> None:
        """Only a process's first scan is saved, since only then is it known when each file was last looked at."""
        started_ns, self._started_ns = self._started_ns, None
        saved, self.scan, self.is_current = self.scan, None, False
        if started_ns is None or saved == scan or len(scan.found) < self._worth_saving or not self._home.root.is_dir():
            return
        stamps = _stamps_of(scan)
        identities = {path: identity(path) for path in stamps}
        if all(is_settled(known, started_ns) for known in identities.values()) and unchanged(stamps):
            content = pickle.dumps((identities, scan._replace(found=list(map(_with_packed_tools, scan.found)))))
            with suppress(RunicError):
                write_atomically(self._path, self._checksum(content) + content)

    def _read(self) -> Scan | None:
        with suppress(OSError):
            data = memoryview(self._path.read_bytes())
            if data[:4] == self._checksum(data[4:]):
                identities, scan = pickle.loads(data[4:])
                before, now = list(identities.values()), list(map(identity, identities))
                self.is_current = before == now
                if self.is_current or all(map(_stamp_tells, before, now)):
                    return Scan(*scan)
        return None

    def _checksum(self, content: bytes | memoryview) -> bytes:
        """It fits neither a damaged file nor one that other code wrote."""
        return zlib.crc32(content, zlib.crc32(self._key)).to_bytes(4)


class _PackedTools(Mapping[str, Tool]):
    """Tools are most of a scan, and most commands look at those of one package."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._packed = pickle.dumps(dict(tools))

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        tools: dict[str, Tool] = pickle.loads(self._packed)
        return tools

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_packed": self._packed}


def _with_packed_tools(found: Found) -> Found:
    if isinstance(found.offer.tools, _PackedTools) or not found.offer.tools:
        return found
    return replace(found, offer=replace(found.offer, tools=_PackedTools(found.offer.tools)))


def _stamp_tells(before: list[int] | None, now: list[int] | None) -> bool:
    """Whether a file is unchanged, or has changed in a way that its stamp shows."""
    return before == now or not before or not now or before[1:] != now[1:]


def _stamps_of(scan: Scan) -> Stamps:
    stamps = dict(scan.watched_paths)
    for found in scan.found:
        stamps |= found.files | found.watched_paths
    return stamps


@cache
def _code_identity() -> list[list[int] | None]:
    folders = [os.path.join(_HOST, folder) for folder in _CODE_FOLDERS]
    return [identity(f"{f}/{name}") for f in folders for name in sorted(os.listdir(f)) if name.endswith(".py")]

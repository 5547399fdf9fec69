"""Every package with its state, as the files on disk have it now. Nothing here starts a process."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from runic_mcp.catalog.descriptions import Descriptions
from runic_mcp.catalog.registry import Registry
from runic_mcp.model import Found, Package, Ready, Stamps
from runic_mcp.names import BUILTIN_ID
from runic_mcp.sources import Source
from runic_mcp.sources.builtin import BuiltinSource
from runic_mcp.sources.folders import FolderScanner
from runic_mcp.sources.packs import PackScanner
from runic_mcp.sources.servers import ServerScanner
from runic_mcp.store.consent import Consent, ConsentEditor
from runic_mcp.store.files import take_stamps, unchanged
from runic_mcp.store.home import Home
from runic_mcp.store.transaction import finish_interrupted, wait_for_writer

SOURCES: tuple[Callable[[Home], Source], ...] = (BuiltinSource, FolderScanner, PackScanner, ServerScanner)


class Catalog:
    consent: Consent
    registry: Registry

    def __init__(self, home: Home, only: Sequence[str] = (), sources: Sequence[Callable[[Home], Source]] = SOURCES):
        self.home = home
        self.created_ns = time.time_ns()
        self.descriptions = Descriptions(home)
        self._only = only
        self._sources = [source(home) for source in sources]
        self._found: list[Found] = []
        self._watched_paths: Stamps = {}
        self.destinations: dict[str, str] = {}
        """The `destination` of each path that the registry depends on, and that has no stamp."""
        self.on_rebuilt: Callable[[Registry], None] = lambda registry: None
        self.scan()

    def scan(self) -> None:
        wait_for_writer(self.home)
        self.consent = Consent(self.home)
        scans = [source.scan(self.consent) for source in self._sources]
        self._found = [found for scan in scans for found in scan.found]
        self._watched_paths = dict(self.consent.files)
        for stamps in (*(scan.watched_paths for scan in scans), *(f.files | f.watched_paths for f in self._found)):
            self._watched_paths |= stamps
        self.rebuild()

    def rebuild(self) -> None:
        """Take in new descriptions."""
        self._cache = take_stamps([self.descriptions.folder])
        self.registry = self.make_registry()
        self.on_rebuilt(self.registry)

    def make_registry(self) -> Registry:
        return Registry(self._found, self.consent, self.descriptions, self._only)

    def refresh(self) -> None:
        """Follow any change on disk."""
        if not unchanged(self._watched_paths):
            self.scan()
        elif not unchanged(self._cache):
            self.rebuild()

    def stamps(self) -> Stamps | None:
        """Of every file that a new catalog would be made from. None if the files alone do not settle the registry."""
        if self.consent.problems or self.registry.has_undescribed:
            return None
        stamps = self._watched_paths | self.consent.other_files | self._cache
        for package in self.registry.by_id.values():
            if package.choices.enabled and package.found.program and package.program.is_resident:
                stamps |= self.descriptions.stamps_of(package)
        return stamps

    def current(self, package_id: str) -> Package | None:
        """Follow the changes that bear on one package. For a ready one, the cost does not grow with the others."""
        package = self.registry.by_id.get(package_id)
        if not package or not isinstance(package.state, Ready) or package.state.is_provisional:
            self.refresh()
        elif unchanged(self.consent.files) and unchanged(package.found.files):
            return package
        else:
            self.scan()
        return self.registry.by_id.get(package_id)

    def missing(self) -> list[tuple[str, str]]:
        """The id and the origin of each pack that is enabled, but gone."""
        present = {(self.consent.id_of(found), found.origin) for found in self._found}
        return [key for key, choices in self.consent.stored.items() if choices.enabled and key not in present]

    @contextmanager
    def editing(self) -> Iterator[ConsentEditor]:
        """Lock the home, so that what the block reads from the catalog still holds when its edits are written."""
        with self.home.lock():
            finish_interrupted(self.home)
            self.refresh()
            yield (editor := ConsentEditor(self.home))
            editor.commit()
        self.scan()


class CatalogForOne(Catalog):
    """For a command that sends one request. If the id is known, it leaves out all other packages but guards."""

    def __init__(self, home: Home, package_id: str) -> None:
        self._package_id = package_id
        super().__init__(home)

    def make_registry(self) -> Registry:
        ids = {self._package_id, BUILTIN_ID, *(guard for guard, _ in self.consent.guards)}
        needed = [found for found in self._found if self.consent.id_of(found) in ids]
        is_known = any(found.id == self._package_id for found in needed)
        return Registry(needed if is_known else self._found, self.consent, self.descriptions)

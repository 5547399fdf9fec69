"""Gathers the packages of all sources, and reads again only what has changed."""

from collections.abc import Iterable

from runic_mcp.model import Package
from runic_mcp.sources.builtin import builtin_package
from runic_mcp.sources.folders import locate_folders, read_folder
from runic_mcp.sources.packs import FoundPacks, find_packs
from runic_mcp.stamps import Stamps, take_stamps, unchanged
from runic_mcp.store.home import Home


class Discovery:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._builtin = builtin_package(home)
        self._folders: dict[str, Package] = {}
        self._packs: FoundPacks | None = None
        self.watched: Stamps = {}
        """While these are unchanged, another scan would find the same."""

    def scan(self, registered: Iterable[str]) -> list[Package]:
        watched = take_stamps([self._home.packages_folder])
        previous, self._folders = self._folders, {}
        for path, source in locate_folders(self._home, registered).items():
            known = previous.get(path)
            reusable = known and known.source == source and _is_current(known)
            self._folders[path] = known if known and reusable else read_folder(path, source)
        if not (self._packs and unchanged(self._packs.watched) and all(map(_is_current, self._packs.packages))):
            self._packs = find_packs(self._home)
        packages = [self._builtin, *self._folders.values(), *self._packs.packages]
        for stamps in (self._packs.watched, *(package.files | package.surroundings for package in packages)):
            watched |= stamps
        self.watched = watched
        return packages


def _is_current(package: Package) -> bool:
    return unchanged(package.files) and unchanged(package.surroundings)

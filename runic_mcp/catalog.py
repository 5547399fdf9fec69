"""The registry as the files on disk have it now."""

from collections.abc import Sequence

from runic_mcp.errors import RunicError
from runic_mcp.registry import Registry
from runic_mcp.sources.descriptions import Descriptions
from runic_mcp.sources.discovery import Discovery
from runic_mcp.stamps import take_stamps, unchanged
from runic_mcp.store.config import Config
from runic_mcp.store.home import Home
from runic_mcp.store.registrations import Registrations


class Catalog:
    registry: Registry
    problems: list[str]
    """One message for each state file that cannot be read."""
    blocked_by: str | None
    """Set while nothing tells which guards and switches apply, so that no package may run."""

    def __init__(self, home: Home, only: Sequence[str] = ()) -> None:
        self.home = home
        self.descriptions = Descriptions(home)
        self._only = only
        self._discovery = Discovery(home)
        self.scan()

    def scan(self) -> None:
        self._state_files = take_stamps([self.home.registrations, self.home.config])
        self.problems, self.blocked_by = [], None
        self._switches = self._read_switches()
        self._config = self._read_config()
        self._found = self._discovery.scan(self._switches)
        self.rebuild()

    def rebuild(self) -> None:
        """Take in new descriptions."""
        self._cache = take_stamps([self.descriptions.folder])
        self.registry = Registry(self._found, self._switches, self._config, self.descriptions.get, self._only)

    def refresh(self) -> None:
        """Follow any change on disk."""
        if not (unchanged(self._state_files) and unchanged(self._discovery.watched)):
            self.scan()
        elif not unchanged(self._cache):
            self.rebuild()

    def refresh_package(self, package_id: str) -> None:
        """Follow the changes that bear on one package, at a cost that does not grow with the others."""
        package = self.registry.by_id.get(package_id)
        if not package or package.problem:
            self.refresh()
        elif not (unchanged(self._state_files) and unchanged(package.files)):
            self.scan()

    def enabled_folders(self) -> dict[str, str | None]:
        """The folders that are switched on, present or not, each with the id that it was enabled under."""
        return {folder: self._config.approved_id(folder) for folder, enabled in self._switches.items() if enabled}

    def _read_switches(self) -> dict[str, bool]:
        try:
            return Registrations.read(self.home).switches()
        except RunicError as error:
            self.problems.append(f"{error} Until then, folder packages are off.")
            return {}

    def _read_config(self) -> Config:
        try:
            return Config.read(self.home)
        except RunicError as error:
            if last_good := Config.read_last_good(self.home):
                self.problems.append(f"{error} Until then, the choices last saved by runic apply.")
                return last_good
            self.blocked_by = f"{error} Until then, no package runs, because the file may name a guard."
            self.problems.append(self.blocked_by)
            return Config({})

"""Where each file lives. Nothing is created until something is written."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from runic_mcp.errors import RunicError
from runic_mcp.store.files import make_folder, try_lock

_LOCK_WAIT_SECONDS = 60


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.packages_folder = root / "mcpservers"
        self.registrations = root / "mcp-plugins.json"
        self.config = root / "mcp-host.toml"
        self.journal = root / ".mcp-journal.json"
        self.snapshot = root / "mcp-state.json"
        self.usage = root / "mcp-usage.json"
        self.packs = root / "mcp-packs"
        self.logs = root / "mcp-logs"
        self.logins = root / "mcp-logins"
        self.cache = root / "mcp-cache"

    @classmethod
    def locate(cls) -> "Home":
        chosen = os.environ.get("RUNIC_HOME")
        return cls(Path(os.path.expanduser(chosen)).absolute() if chosen else default_root())

    def data_folder(self, package_id: str, origin: str) -> Path:
        """Like a setting, it is bound to the origin too, so that a newcomer with the same id inherits nothing."""
        return self.root / "mcp-data" / f"{package_id}-{_short_hash(origin)}"

    def scratch_folders(self, package_id: str, origin: str) -> tuple[Path, Path]:
        """A confined package's temporary folder and its cache. The first is short, since sockets are made in it."""
        name = _short_hash(f"{package_id} {origin}")
        return self.cache / "tmp" / name, self.cache / "packages" / f"{package_id}-{name}"

    @contextmanager
    def lock(self, name: str = "state", wait_seconds: float = _LOCK_WAIT_SECONDS) -> Iterator[None]:
        """Keep other processes from changing the files that `name` stands for."""
        make_folder(self.root)
        path, give_up = self.root / f".mcp-{name}.lock", time.monotonic() + wait_seconds
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise RunicError(f"Cannot write in {self.root}: {error.strerror}. Fix that, or set RUNIC_HOME.") from None
        try:
            while not try_lock(descriptor):
                if time.monotonic() >= give_up:
                    raise RunicError(f"Another runic command is holding {path}. Let it end, then try again.")
                time.sleep(0.01)
            yield
        finally:
            os.close(descriptor)


def default_root(variables: Mapping[str, str] = os.environ) -> Path:
    if sys.platform == "darwin":
        # The Runic app's folder, whatever XDG_DATA_HOME says.
        return Path.home() / "Library/Application Support/Runic"
    else:  # noqa: RET505 - mypy checks one platform at a time
        return Path(variables.get("XDG_DATA_HOME", "").strip() or Path.home() / ".local/share") / "Runic"


def _short_hash(text: str) -> str:
    from hashlib import sha256

    return sha256(os.fsencode(text)).hexdigest()[:12]

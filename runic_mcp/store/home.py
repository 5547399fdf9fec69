"""Where each file lives. Nothing is created until something is written."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runic_mcp.errors import RunicError
from runic_mcp.store.files import make_folder

_LOCK_WAIT_SECONDS = 60


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.packages_folder = root / "mcpservers"
        self.registrations = root / "mcp-plugins.json"
        self.config = root / "mcp-host.toml"
        self.snapshot = root / "mcp-state.json"
        self.usage = root / "mcp-usage.json"
        self.packs = root / "mcp-packs"
        self.logs = root / "mcp-logs"
        self.cache = root / "mcp-cache"

    @classmethod
    def locate(cls) -> "Home":
        chosen = os.environ.get("RUNIC_HOME")
        return cls(Path(os.path.expanduser(chosen)).absolute() if chosen else default_root())

    @contextmanager
    def lock(self, name: str = "state", wait_seconds: float = _LOCK_WAIT_SECONDS) -> Iterator[None]:
        """Keep other processes from changing the files that `name` stands for."""
        from filelock import FileLock, Timeout

        make_folder(self.root)
        lock = FileLock(self.root / f".mcp-{name}.lock", mode=0o600)
        try:
            lock.acquire(timeout=wait_seconds, poll_interval=0.01)
        except Timeout:
            raise RunicError(
                f"Another runic command is holding {lock.lock_file}. Let it end, then try again."
            ) from None
        except OSError as error:
            raise RunicError(f"Cannot write in {self.root}: {error.strerror}. Mend it, or set RUNIC_HOME.") from None
        try:
            yield
        finally:
            lock.release()


def default_root() -> Path:
    if sys.platform == "darwin":
        # The Runic app's folder, whatever XDG_DATA_HOME says.
        return Path.home() / "Library/Application Support/Runic"
    else:  # noqa: RET505 - mypy checks one platform at a time
        from platformdirs import user_data_path

        return user_data_path("Runic")

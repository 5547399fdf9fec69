"""Python code as a package's program, and the files whose edit changes it while its version stays the same."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from plugins_sdk import _channel
from runic_mcp.model import ANSWER_TIMEOUT_SECONDS, DEFAULT_LIMITS, Program, Stamps
from runic_mcp.process.system import default_memory_limit_mb
from runic_mcp.store.files import stamp, take_stamps

_SDK = stamp(_channel.__file__)  # Another SDK may describe the same code differently.
_NOT_SOURCE = frozenset({"__pycache__", "build", "dist", "node_modules", "tests"})
_DATA_FOLDER_ENTRIES = 50


@dataclass(frozen=True)
class PythonCode(Program):
    backend = "runic_mcp.backends.python"
    is_resident = True
    idle_seconds = 600

    target: str
    """An entry point's `module:attribute`, or the absolute path of a file."""
    python: str
    import_path: tuple[str, ...]
    folder: str | None = None
    """The working directory of a folder's module. A pack has none of its own."""
    environment: str | None = None
    """The folder that `install` made for it."""
    project: str | None = None
    """The folder from which an editable pack is imported."""

    def __str__(self) -> str:
        return self.target

    def default_limits(self) -> Mapping[str, float]:
        return {
            **DEFAULT_LIMITS,
            "load_timeout_seconds": 15,
            "answer_timeout_seconds": ANSWER_TIMEOUT_SECONDS,
            "max_output_bytes": 8 * 2**20,
            "max_memory_mb": default_memory_limit_mb(),
        }

    def fingerprint(self) -> Any:
        return [self.target, self.python, _SDK]

    def dependencies(self) -> Stamps:
        return take_stamps(self.import_path)

    def own_paths(self) -> tuple[str, ...]:
        paths = (os.path.dirname(_channel.__file__), self.folder, self.environment, self.project, *self.import_path)
        return tuple(os.path.realpath(path) for path in paths if path)


@cache
def host_import_path() -> tuple[str, ...]:
    # The first entry is the script's folder or the working directory, where nothing is installed.
    return tuple(os.path.abspath(entry) for entry in sys.path[0 if sys.flags.safe_path else 1 :])


def stamp_python_tree(root: str) -> tuple[Stamps, Stamps]:
    """Stamps of the `.py` files below `root`, and of the folders in which more could appear."""
    files: Stamps = {}
    folders: Stamps = {root: stamp(root)}
    for folder, subfolders, names in os.walk(root):
        sources = [name for name in names if name.endswith(".py")]
        holds_data = not sources and len(names) + len(subfolders) > _DATA_FOLDER_ENTRIES
        if folder != root and (holds_data or "pyvenv.cfg" in names):
            subfolders.clear()
            del folders[folder]
            continue
        subfolders[:] = [name for name in subfolders if name not in _NOT_SOURCE and not name.startswith(".")]
        folders |= take_stamps(os.path.join(folder, name) for name in subfolders)
        files |= take_stamps(os.path.join(folder, name) for name in sources)
    return files, folders

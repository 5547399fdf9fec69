"""Folder packages: those in `mcpservers/`, and those registered by path."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from plugins_sdk._channel import MANIFEST_NAME
from runic_mcp.errors import Problem, RunicError, joined
from runic_mcp.model import DEFAULT_LIMITS, Found, Permissions, Program
from runic_mcp.names import is_valid_id
from runic_mcp.process.system import default_memory_limit_mb
from runic_mcp.sources import Scan, is_current
from runic_mcp.sources.manifest import manifest_problems, offer_of_manifest, read_manifest
from runic_mcp.sources.python_code import PythonCode, host_import_path, stamp_python_tree
from runic_mcp.sources.saved import SavedScan
from runic_mcp.store.consent import Consent
from runic_mcp.store.files import take_stamps
from runic_mcp.store.home import Home

DISCOVERED, REGISTERED = "mcpservers", "registered"


@dataclass(frozen=True)
class Executable(Program):
    backend = "runic_mcp.backends.executable"

    path: str
    folder: str

    def default_limits(self) -> Mapping[str, float]:
        return {**DEFAULT_LIMITS, "max_output_bytes": 64 * 2**10, "max_memory_mb": default_memory_limit_mb()}

    def commands(self) -> tuple[str, ...]:
        interpreter = self.interpreter()
        return (interpreter,) if interpreter and os.sep not in interpreter else ()

    def own_paths(self) -> tuple[str, ...]:
        return (self.folder,)

    def first_line(self) -> bytes | None:
        with suppress(OSError), open(self.path, "rb") as file:
            return file.readline(512)
        return None

    def interpreter(self) -> str | None:
        """The program that the #! line asks for, looking past `env`."""
        line = self.first_line() or b""
        words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
        if words and os.path.basename(words[0]) == "env":
            words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
        return words[0] if words else None


class FolderScanner:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._saved = SavedScan(home, "folders", worth_saving=10)
        # What made a package invalid in another process, such as a failed read, may be over.
        self._known = [found for found in self._saved.scan.found if found.program] if self._saved.scan else []

    def scan(self, consent: Consent) -> Scan:
        folder = self._home.packages_folder
        watched, real_folder = take_stamps([folder]), os.path.realpath(folder)
        places: dict[str, tuple[str, str]] = {}
        with suppress(OSError):
            for child in sorted(os.scandir(folder), key=lambda child: child.name):
                if child.name.startswith((".", "__MACOSX")):
                    continue
                if not child.is_symlink() and child.is_dir():
                    places[f"{real_folder}/{child.name}"] = DISCOVERED, child.path
                elif os.path.isdir(child):
                    places[os.path.realpath(child)] = DISCOVERED, child.path
                else:  # It may be a link to a folder that comes back.
                    watched |= take_stamps([child])
        inside = os.path.join(os.path.realpath(self._home.root), folder.name)
        for path in consent.registered_folders(path for path in places if path.rpartition("/")[0] != inside):
            places.setdefault(path, (REGISTERED, path))
        previous = {(found.origin, found.source): found for found in self._known}

        def current(path: str, source: str, found_at: str) -> Found:
            known = previous.get((path, source))
            is_in_place = source == DISCOVERED or os.path.realpath(path) == path
            is_same = known and is_in_place and f"{found_at}/{MANIFEST_NAME}" in known.files
            if known and is_same and (self._saved.is_current or is_current(known)):
                return known
            return read_folder(path, source, found_at)

        self._known = [current(path, *place) for path, place in places.items()]
        self._saved.update(scan := Scan(self._known, watched))
        return scan


def read_folder(path: str, source: str = REGISTERED, found_at: str | None = None) -> Found:
    """`found_at` may be a link to the folder. It is the path to watch, so that deleting the link is a change."""
    folder = Path(path)
    found = Found(source, path, path, files=take_stamps([Path(found_at or path, MANIFEST_NAME)]))
    # Only an invalid package watches its folder, so that a tool may keep data there.
    unfixed = take_stamps([folder])

    def invalid(code: str, message: str) -> Found:
        return replace(found, problems=(Problem(code, message),), watched_paths=unfixed)

    if path.encode(errors="replace").decode() != path:
        return invalid("path", "its path is not UTF-8 text, so it cannot be stored; rename the folder")
    if (real := os.path.realpath(path)) != path:
        return invalid("path", f"it now leads to {real}; remove this registration, and add that folder")
    try:
        manifest = read_manifest(folder)
    except RunicError as error:
        return invalid("unreadable", str(error))

    given = manifest if isinstance(manifest, dict) else {}
    named = (given[key] for key in ("executable", "module") if isinstance(given.get(key), str))
    files = found.files | take_stamps(folder / name for name in named)
    found = replace(found, id=given["id"] if is_valid_id(given.get("id")) else None, files=files)
    if problems := manifest_problems(manifest, folder):
        return invalid("manifest", f"{MANIFEST_NAME}: {joined(problems)}")

    found = replace(
        found,
        name=manifest["name"],
        version=manifest["version"],
        program=Executable(os.path.realpath(folder / manifest["executable"]), path),
        offer=offer_of_manifest(manifest),
        timeout_seconds=manifest.get("timeoutSeconds"),
        system_environment=manifest.get("systemEnvironment", False),
        has_data_folder=manifest.get("dataFolder", False) or "permissions" in manifest,
        permissions=Permissions.from_table(manifest["permissions"]) if "permissions" in manifest else None,
    )
    return with_module(found, manifest["module"]) if "module" in manifest else found


def with_module(found: Found, module: str) -> Found:
    """The folder package, run like a pack from one of its Python files."""
    folder = found.location
    sources, subfolders = stamp_python_tree(folder)
    code = PythonCode(os.path.realpath(os.path.join(folder, module)), sys.executable, host_import_path(), folder)
    return replace(found, program=code, files=found.files | sources, watched_paths=subfolders)

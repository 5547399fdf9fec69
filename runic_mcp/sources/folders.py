"""Folder packages: those in `mcpservers/`, and those registered by path."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from plugins_sdk._run import MANIFEST_NAME
from runic_mcp.errors import RunicError
from runic_mcp.model import Executable, Package, PythonCode, Source
from runic_mcp.sources.manifest import as_description, is_valid_id, manifest_problems, read_manifest
from runic_mcp.sources.packs import host_import_path
from runic_mcp.sources.python_files import stamp_python_tree
from runic_mcp.stamps import take_stamps
from runic_mcp.store.home import Home


def locate_folders(home: Home, registered: Iterable[str]) -> dict[str, Source]:
    """Each package folder once, by its resolved path."""
    found: dict[str, Source] = {}
    with suppress(OSError):
        for child in sorted(home.packages_folder.iterdir()):
            if not child.name.startswith((".", "__MACOSX")) and os.path.isdir(child):
                found[os.path.realpath(child)] = "mcpservers"
    for path in registered:
        # For a folder that was deleted from mcpservers/, the entry is only a remembered switch.
        if os.path.dirname(path) != os.path.realpath(home.packages_folder):
            found.setdefault(path, "registered")
    return found


def read_folder(path: str, source: Source) -> Package:
    folder = Path(path)
    package = Package("", source, path, files=take_stamps([folder / MANIFEST_NAME]))
    # Only a broken package watches its folder, so that a tool may keep data there.
    unmended = take_stamps([folder])
    try:
        if path.encode(errors="replace").decode() != path:
            raise RunicError("its path is not UTF-8 text, so it cannot be stored; rename the folder")
        if (real := os.path.realpath(path)) != path:
            raise RunicError(f"it now leads to {real}; remove this registration, and add that folder")
        manifest = read_manifest(folder)
    except RunicError as error:
        return replace(package, problem=str(error), surroundings=unmended)

    given = manifest if isinstance(manifest, dict) else {}
    texts = {key: value for key, value in given.items() if isinstance(value, str)}
    files = package.files | take_stamps(folder / texts[key] for key in ("executable", "module") if key in texts)
    package = replace(package, id=texts["id"] if is_valid_id(texts.get("id", "")) else "", files=files)
    if problems := manifest_problems(manifest, folder):
        return replace(package, problem=f"{MANIFEST_NAME}: {'; '.join(problems)}", surroundings=unmended)

    package = replace(
        package,
        name=manifest["name"],
        version=manifest["version"],
        program=Executable(os.path.realpath(folder / manifest["executable"]), path),
        description=as_description(manifest, from_code=False),
        timeout_seconds=manifest.get("timeoutSeconds"),
        system_environment=manifest.get("systemEnvironment", False),
    )
    return with_module(package, manifest["module"]) if "module" in manifest else package


def with_module(package: Package, module: str) -> Package:
    """The folder package, run like a pack from one of its Python files."""
    folder = package.location
    sources, subfolders = stamp_python_tree(folder)
    code = PythonCode(os.path.realpath(os.path.join(folder, module)), sys.executable, host_import_path(), folder)
    return replace(package, program=code, files=package.files | sources, surroundings=subfolders)

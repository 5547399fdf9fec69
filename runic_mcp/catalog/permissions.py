"""Works out what a package may do, from what it declares and what the user has accepted and granted."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import PurePath

from runic_mcp.model import Package, Permissions

_SETTING = re.compile(r"\$\{(\w+)\}(.*)", re.DOTALL)


def permissions_of(package: Package) -> Permissions | None:
    """With resolved paths. None stands for full access."""
    sandbox, declared = package.choices.sandbox, package.found.permissions
    if sandbox.is_confined:
        return (
            expanded(package, _in_force(package)).mapped(lambda path: sandbox.links.get(path, path)) | sandbox.granted
        )
    if sandbox.mode or declared is None:
        return None
    # It was enabled with full access, by the Runic app or before it had a declaration, so less needs no consent.
    from runic_mcp.process.sandbox import can_confine

    return None if can_confine() else expanded(package, declared).mapped(os.path.realpath)


def expanded(package: Package, declared: Permissions) -> Permissions:
    """With absolute paths. Only the user's values count, since an update could change a setting's default."""

    def absolute(path: str) -> str | None:
        if named := _SETTING.match(path):
            value = package.settings.get(named[1])
            path = value + named[2] if value else ""
        path = os.path.expanduser(path)
        return os.path.normpath(path) if os.path.isabs(path) else None

    return declared.mapped(absolute)


def access_in_words(package: Package) -> str:
    """What completes the sentence that starts with "It"."""
    if package.found.program is None or package.program.own_paths() is None:
        return ""
    allowed = permissions_of(package)
    if allowed is None:
        return "has full access to your files and the network"
    declared = _in_force(package) if package.choices.sandbox.is_confined else package.found.permissions
    assert declared is not None
    waiting = declared.mapped(lambda path: None if expanded(package, Permissions((path,))).read else path)
    return f"is confined, and {permissions_in_words(allowed | waiting)}"


def permissions_in_words(permissions: Permissions) -> str:
    def listed(paths: list[str]) -> str:
        return ", ".join(re.sub(r"^\$\{(\w+)\}$", r"the path in its setting \1", path) for path in paths)

    read = [path for path in permissions.read if path not in permissions.write]
    parts = [f"read {listed(read)}"] * bool(read) + [f"write {listed([*permissions.write])}"] * bool(permissions.write)
    network = "may use the network" if permissions.network else "has no network"
    other = "other " * any(os.path.expanduser(p).startswith(os.path.expanduser("~/.")) for p in permissions.paths())
    hidden = f" ({other}hidden files of your home are left out)" * any(map(_holds_home, permissions.paths()))
    return f"may {' and '.join(parts) or 'use only its own files'}{hidden}; it {network}"


def widening_notice(package: Package) -> str | None:
    """Says that an update asks for more than the user has accepted."""
    sandbox, declared = package.choices.sandbox, package.found.permissions
    if not package.choices.enabled or not package.found.program or not sandbox.is_confined:
        return None
    if declared is None:
        if sandbox.mode != "declared":
            return None
        wish = "no longer declares permissions, which would give it full access"
    elif sandbox.accepted.covers(declared):
        return None
    else:
        wish = f"now declares that it {permissions_in_words(declared)}"
    command = shlex.join(["runic", "mcp", "enable", package.id])
    return f"Package {package.id} {wish}. It keeps its earlier rights until you run: {command}"


def folder_notices(package: Package) -> Iterator[str]:
    """Names each file that it may write, but cannot until it may write the folder too."""
    writable = (permissions_of(package) or Permissions()).write
    for path in writable:
        folder = next(filter(os.path.isdir, map(str, PurePath(path).parents)), path)
        if not os.path.isdir(path) and not any(PurePath(folder).is_relative_to(other) for other in writable):
            from runic_mcp.process.sandbox import needs_its_folder

            if needs_its_folder(path):
                task = "keep a database's journal beside" if os.path.exists(path) else "create"
                command = shlex.join(["runic", "mcp", "sandbox", package.id, "--write", folder])
                yield f"It cannot {task} {path} unless it may write that folder. To allow that, run: {command}"


def _in_force(package: Package) -> Permissions:
    accepted, declared = package.choices.sandbox.accepted, package.found.permissions
    return declared if declared is not None and accepted.covers(declared) else accepted


def _holds_home(path: str) -> bool:
    return f"{os.path.expanduser('~')}/".startswith(f"{os.path.expanduser(path).rstrip('/')}/")

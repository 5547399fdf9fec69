"""The variables that the server needs from its entry, because a client does not hand on the shell's."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from runic_mcp.clients.command import is_in_cache
from runic_mcp.clients.table import Client
from runic_mcp.model import Executable, Package
from runic_mcp.store.home import Home, default_root

BARE_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"

Interpreters = Mapping[str, list[str]]
"""Programs that are looked up on PATH, each with the ids of the packages that need it."""


def home_given(env: Mapping[str, str]) -> Path:
    """The home of a server that gets these variables and no others of the shell's."""
    if chosen := env.get("RUNIC_HOME"):
        return Path(os.path.expanduser(chosen))
    if sys.platform == "darwin":
        return default_root()
    else:  # noqa: RET505 - mypy checks one platform at a time
        return Path(env.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "Runic"


def leads_to(home: Home, env: Mapping[str, str]) -> bool:
    given = home_given(env)
    return given.is_absolute() and os.path.realpath(given) == os.path.realpath(home.root)


def home_variable(home: Home, env: Mapping[str, str]) -> dict[str, str]:
    return {} if leads_to(home, env) else {"RUNIC_HOME": str(home.root)}


def interpreters_needed(packages: list[Package]) -> Interpreters:
    from runic_mcp.runners.launch import interpreter_of

    needed: dict[str, list[str]] = {}
    for package in packages:
        if package.enabled and isinstance(package.program, Executable) and "PATH" not in package.settings:
            interpreter = interpreter_of(package.program)
            if interpreter and os.sep not in interpreter:
                needed.setdefault(interpreter, []).append(package.id)
    return needed


def path_variable(client: Client, present: str | None, interpreters: Interpreters) -> dict[str, str]:
    """Nothing tells which programs a package starts, so the entry gets this shell's PATH, after what it has."""
    if present is None and client.inherits_path and all(shutil.which(name, path=BARE_PATH) for name in interpreters):
        return {}
    known = client.expand(present or "").split(os.pathsep)
    added = [folder for folder in dict.fromkeys(_lasting_folders(client)) if folder not in known]
    return {"PATH": os.pathsep.join([present, *added] if present else added)}


def _lasting_folders(client: Client) -> Iterator[str]:
    for folder in [*os.get_exec_path(), *BARE_PATH.split(os.pathsep)]:
        arrives_intact = folder.isprintable() and client.expand(folder) == folder
        if arrives_intact and os.path.isabs(folder) and os.path.isdir(folder) and not is_in_cache(Path(folder)):
            yield folder

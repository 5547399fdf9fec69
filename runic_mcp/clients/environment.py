"""The variables that the server needs from its entry, because a client does not hand on the shell's."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from runic_mcp.clients.command import is_in_cache
from runic_mcp.clients.table import Client
from runic_mcp.errors import RunicError
from runic_mcp.store.files import make_folder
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


def path_variable(client: Client, present: str | None, interpreters: Interpreters) -> dict[str, str]:
    """Nothing tells which programs a package starts, so the entry gets this shell's PATH, after what it has."""
    if present is None and client.inherits_path and all(shutil.which(name, path=BARE_PATH) for name in interpreters):
        return {}
    known = client.expand(present or "").split(os.pathsep)
    added = [folder for folder in dict.fromkeys(_lasting_folders(client)) if folder not in known]
    return {"PATH": os.pathsep.join([present, *added] if present else added)}


def search_path(client: Client, env: Mapping[str, str]) -> str:
    """The PATH of a server whose entry sets these variables."""
    return env.get("PATH", os.environ.get("PATH", BARE_PATH) if client.inherits_path else BARE_PATH)


def _lasting_folders(client: Client) -> Iterator[str]:
    for folder in [*os.get_exec_path(), *BARE_PATH.split(os.pathsep)]:
        if folder.isprintable() and os.path.isabs(folder) and os.path.isdir(folder) and not is_in_cache(Path(folder)):
            with suppress(RunicError):  # A folder that cannot be named is left out.
                yield literal_path(client, folder)


def literal_path(client: Client, path: str) -> str:
    """A name for the path in which the client sees no variable. Most have no escape, so a link is made if needed."""
    if not client.would_expand(path):
        return path
    import hashlib

    # The link replaces as little as it can, so that a program keeps its name and Python its environment.
    whole = Path(path)
    starts = (*reversed(whole.parents), whole)
    target = next(start for start in starts if not client.would_expand(str(whole.relative_to(start))))
    link = home_given({}) / "mcp-links" / hashlib.sha256(os.fsencode(target)).hexdigest()[:12]
    if client.would_expand(str(link)):
        raise RunicError(
            f"{client.title} would read part of {path} as a variable. Use a folder or a link with a plain name."
        )
    make_folder(link.parent)
    with suppress(FileExistsError):
        link.symlink_to(target)
    return str(link / whole.relative_to(target))

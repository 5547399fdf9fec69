"""The entry in a project's own file, which a team commits. It holds nothing of one person's machine."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from runic_mcp.clients import Document
from runic_mcp.clients.connections import FileEdit, edit_file
from runic_mcp.clients.entries import (
    Entry,
    new_entry_place,
    replacement_notices,
    uses_home,
    with_entry,
    without_entries,
)
from runic_mcp.clients.files import ConfigFile
from runic_mcp.clients.table import CLIENTS, SERVER_NAME, Client, lookup
from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home

DEFAULT_SETUP = "runic.toml"

# On a Mac, `runic` may be the Runic app's command.
_COMMAND = ["runic-mcp", "serve"]
_PERSONAL_VARIABLES = ("PATH", "RUNIC_HOME")


def project_file(client: Client) -> Path:
    if not client.project_files:
        names = ", ".join(name for name, other in CLIENTS.items() if other.project_files)
        raise RunicError(f"{client.title} has no project file. These have one: {names}.")
    paths = [Path.cwd() / name for name in client.project_files]
    path = next(filter(os.path.exists, paths), paths[0])
    if os.path.realpath(path) in map(os.path.realpath, client.all_files()):
        raise RunicError(f"{path} is your own config, for every project. Run this in the project's folder.")
    return path


def project_entry(client: Client, setup: str | None, present: Entry) -> Entry:
    """The entry keeps its other arguments, such as --only, and its set-up file unless one is given."""
    arguments = [part for word in present.serve_args for part in _split_setup(word)]
    index = arguments.index("--setup") if "--setup" in arguments else len(arguments)
    earlier = "".join(arguments[index + 1 : index + 2]).removeprefix(client.project_prefix)
    path = os.path.relpath(setup or earlier or DEFAULT_SETUP)
    if Path(path).parts[:1] == ("..",) or client.would_expand(path):
        raise RunicError(f"The set-up file {path} has to be in this folder or below it, and to have a plain name.")
    return Entry([*_COMMAND, "--setup", client.project_prefix + path, *arguments[:index], *arguments[index + 2 :]])


def edit_project(client: Client, setup: str | None, write: bool) -> FileEdit:
    def plan(file: ConfigFile) -> tuple[Document, list[str]]:
        if not write:
            return without_entries(client, file.document), []
        document, notices = file.document, []
        entries = {place: entry for place, entry in file.entries().items() if not file.is_scoped(place)}
        for place, present in (entries or {new_entry_place(client, document): Entry()}).items():
            if present.is_remote:
                raise RunicError(f'{file.path} has a remote server called "{SERVER_NAME}". Rename it first.')
            entry = project_entry(client, setup, present)
            document = with_entry(client, document, place, entry)
            notices += replacement_notices(entry, present)
            if personal := [name for name in _PERSONAL_VARIABLES if os.path.isabs(present.env.get(name, ""))]:
                fields = lookup(document, *place, SERVER_NAME)
                fields[client.env_key] = {key: v for key, v in fields[client.env_key].items() if key not in personal}
                notices.append(f"Removed its {' and '.join(personal)}, which held one person's paths.")
        return document, notices

    return edit_file(ConfigFile(client, project_file(client)), plan, fix_bom=write)


def project_notices(client: Client, home: Home, setup: str | None) -> Iterator[str]:
    """What the entry needs, and this machine or project lacks."""
    entry = project_entry(
        client, setup, next(iter(ConfigFile(client, project_file(client)).general_entries()), Entry())
    )
    if not os.path.exists(path := entry.serve_args[1].removeprefix(client.project_prefix)):
        yield f"There is no {path} yet. Make it with: runic mcp export > {path}"
    if not shutil.which(_COMMAND[0]):
        yield f"The entry runs {_COMMAND[0]}, which is not on your PATH. Put it there."
    if not uses_home(home, {}):
        yield f"The entry does not name your Runic home, so {client.title} has to pass on RUNIC_HOME={home.root}"


def _split_setup(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--setup=") else [word]

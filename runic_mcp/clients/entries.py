"""Our entry in a parsed config: where it is, what it holds, and what it should hold.

Whatever the user added to an entry stays. This module loads no parser, so that plain `config` starts quickly.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runic_mcp.clients import Document, UnreadableError
from runic_mcp.clients.table import SERVER_NAME, Client, KeyPath, lookup
from runic_mcp.errors import RunicError
from runic_mcp.store.files import make_folder
from runic_mcp.store.home import Home, default_root

_ADDRESS_KEYS = {"url", "httpUrl", "serverUrl"}
# Wrappers that start their command on another system, where our paths mean nothing.
_REMOTE_WRAPPERS = {"ssh", "docker", "podman", "nerdctl", "kubectl", "limactl", "orb"}
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}

INSTALL_ADVICE = "Install it for good with `uv tool install .` or `pipx install .` in the project's folder"

_SERVE_ARGS = {"runic": ["mcp", "serve"], "runic-mcp": ["serve"]}

BARE_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"

Interpreters = Mapping[str, list[str]]
"""Programs that are looked up on PATH, each with the ids of the packages that need it."""


@dataclass(frozen=True)
class Entry:
    argv: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    is_remote: bool = False

    @property
    def wrapper(self) -> list[str] | None:
        """The words before runic's own command, as in `op run --`. None if that command is not among the words."""
        start = _start_of_runic(self.argv)
        if start is None or not _REMOTE_WRAPPERS.isdisjoint(map(os.path.basename, self.argv[:start])):
            return None
        return self.argv[:start]

    @property
    def command(self) -> list[str]:
        return self.argv[len(self.wrapper or []) :]

    @property
    def serve_args(self) -> list[str]:
        command = self.command
        return command[command.index("serve") + 1 :] if "serve" in command else []

    @property
    def variables(self) -> dict[str, str]:
        """What the server gets: a wrapper such as `env NAME=VALUE` wins over the entry's own variables."""
        return self.env | dict(word.split("=", 1) for word in self.wrapper or [] if "=" in word)


def _start_of_runic(argv: list[str]) -> int | None:
    names = [os.path.basename(word).lower() for word in argv]
    for end in (index for index, word in enumerate(argv) if word == "serve" and index):
        start = end - 2 if end > 1 and argv[end - 1] == "mcp" else end - 1
        for index, name in enumerate(names[:start]):
            # These would fetch a package by its name, so they go with the old command.
            if name in ("uvx", "pipx") or (name == "uv" and not {"tool", "--with"}.isdisjoint(argv[index:start])):
                return index
        if argv[start] == "runic_mcp":
            return next((index for index in reversed(range(start)) if names[index].startswith("python")), None)
        if _is_runic(argv[start]):
            return start
    return 0 if argv and _is_runic(argv[0]) else None


def _is_runic(program: str) -> bool:
    """Ours, or the Runic app's."""
    return os.path.basename(program).lower() in ("runic", "runic-mcp", "runiccli") or "/Runic.app/" in program


def entry_places(client: Client, document: Document) -> list[KeyPath]:
    """The keys of each table of servers that has one called runic."""
    places = general_places(client, document)
    for pattern in client.scoped_servers:
        places += matching_places(document, pattern)
    return [place for place in places if SERVER_NAME in table_at(document, place)]


def new_entry_place(client: Client, document: Document) -> KeyPath:
    """A new entry follows the layout that the file has."""
    return general_places(client, document)[-1]


def is_general(client: Client, place: KeyPath) -> bool:
    """Whether an entry at this place holds in every project and profile of its file."""
    return place[0] == client.servers_key


def read_entries(client: Client, document: Document) -> dict[KeyPath, Entry]:
    entries = {}
    for place in entry_places(client, document):
        fields = _member(table_at(document, place), SERVER_NAME, dict)
        # A table with nothing but a switch amends an entry that is somewhere else.
        if fields is not None and not (fields and fields.keys() <= client.off_switches.keys()):
            entries[place] = _read_entry(client, fields)
    return entries


def with_entry(client: Client, document: Document, place: KeyPath, entry: Entry) -> Document:
    """Keys and variables that the entry does not name stay as they are."""
    fields = dict(lookup(document, *place, SERVER_NAME) or {})
    if client.entry_type:
        fields["type"] = client.entry_type
    fields |= {"command": entry.argv} if client.args_in_command else {"command": entry.argv[0], "args": entry.argv[1:]}
    if entry.env:
        fields[client.env_key] = (fields.get(client.env_key) or {}) | entry.env
    return _with_value(document, (*place, SERVER_NAME), fields)


def without_entries(client: Client, document: Document) -> Document:
    for place in entry_places(client, document):
        document = without_server(document, place, SERVER_NAME)
    return document


def without_server(document: Document, place: KeyPath, name: str) -> Document:
    return _with_value(document, place, {key: value for key, value in table_at(document, place).items() if key != name})


def general_places(client: Client, document: Document) -> list[KeyPath]:
    servers = _member(document, client.servers_key, dict) or {}
    places: list[KeyPath] = [(client.servers_key,)]
    if key := client.nested_servers_key:
        nested = servers.get(key)
        # It could also be one server that has this name.
        if isinstance(nested, dict) and all(isinstance(nested.get(name, {}), dict) for name in ("type", "enabled")):
            places.append((client.servers_key, key))
    return places


def matching_places(document: Document, pattern: KeyPath) -> list[KeyPath]:
    places: list[KeyPath] = [()]
    for part in pattern:
        places = [(*place, key) for place in places for key in table_at(document, place) if part in ("*", key)]
    return places


def table_at(document: Document, place: KeyPath) -> Document:
    table = lookup(document, *place)
    return table if isinstance(table, dict) else {}


def _with_value(table: Document, keys: KeyPath, value: Any) -> Document:
    first, rest = keys[0], keys[1:]
    return table | {first: _with_value(table.get(first) or {}, rest, value) if rest else value}


def _read_entry(client: Client, fields: Document) -> Entry:
    if client.args_in_command:
        argv = _member(fields, "command", list) or []
    else:
        argv = [_member(fields, "command", str) or "", *(_member(fields, "args", list) or [])]
    if not all(isinstance(word, str) for word in argv):
        raise UnreadableError(f'every argument of "{SERVER_NAME}" should be a string')
    env = _member(fields, client.env_key, dict) or {}
    texts = {name: value for name, value in env.items() if isinstance(value, str)}
    return Entry(argv, texts, is_remote=not _ADDRESS_KEYS.isdisjoint(fields))


def _member(parent: Document, key: str, kind: type) -> Any:
    value = parent.get(key)
    if value is not None and not isinstance(value, kind):
        raise UnreadableError(f'"{key}" should be {_KINDS[kind]}')
    return value


# The entry that a client should have


def expanded(client: Client, entry: Entry) -> Entry:
    """The entry after the client has expanded its variables."""
    env = {name: client.expand(value) for name, value in entry.variables.items()}
    return Entry([client.expand(word) for word in entry.argv], env, entry.is_remote)


def proposed_entry(
    client: Client, command: list[str], home: Home, interpreters: Interpreters, present: Entry, keep_home: bool = False
) -> Entry:
    """The entry that the client should have, given the one that it has."""
    env = path_variable(client, present.variables.get("PATH"), interpreters)
    if not (keep_home and "RUNIC_HOME" in present.variables):
        needed = home_variable(home, expanded(client, present).env)
        env = {name: literal_path(client, value) for name, value in needed.items()} | env
    if has_custom_command(client, present):
        return Entry(present.argv, env)
    wrapper = []
    for word in present.wrapper or []:
        name, equals, _ = word.partition("=")
        wrapper.append(f"{name}={env.pop(name)}" if equals and name in env else word)
    return Entry([*wrapper, literal_path(client, command[0]), *command[1:], *present.serve_args], env)


def has_custom_command(client: Client, entry: Entry) -> bool:
    """Whether the entry starts a script, a shell or a container of the user's, inside which we cannot edit."""
    if entry.wrapper is not None or not entry.argv:
        return False
    program = client.expand(entry.argv[0])
    path = os.pathsep.join([search_path(client, expanded(client, entry).env), *os.get_exec_path()])
    depends_on_project = (os.sep in program and not os.path.isabs(program)) or "${workspace" in entry.argv[0]
    return depends_on_project or bool(shutil.which(program, path=path))


def replacement_notices(entry: Entry, present: Entry) -> list[str]:
    """What the new entry replaces."""
    notices = []
    if any(present.argv) and present.command != entry.command:
        notices.append(f"The entry used to run: {shlex.join(present.command)}")
    old, new = present.variables, entry.variables
    if "RUNIC_HOME" in new and old.get("RUNIC_HOME") != new["RUNIC_HOME"]:
        notices.append(f"The entry used to have the home {home_for(old)}, and now has {home_for(new)}.")
    return notices


# Its command: this very installation, under a name that will last


def serve_command() -> list[str]:
    if script := _own_script():
        return [str(_stable_name(script)), *_SERVE_ARGS[script.name]]
    # -P keeps the client's working directory off the import path.
    python = [sys.executable, "-P"]
    if subprocess.run([*python, "-E", "-c", "import runic_mcp"], capture_output=True).returncode:
        raise RunicError(f"runic-mcp is not installed, so a client could not start it. {INSTALL_ADVICE}.")
    return [*python, "-m", "runic_mcp", "mcp", "serve"]


def cache_warning(command: str) -> str | None:
    """Says why the command may be gone tomorrow, as under `uvx` and `pipx run`."""
    if not (is_in_cache(Path(command)) or is_in_cache(Path(command).resolve())):
        return None
    return f"{command} is in a cache, which may be emptied at any time. {INSTALL_ADVICE}, then run this again."


def is_in_cache(path: Path) -> bool:
    # uv also tags each lasting environment, to keep it out of backups.
    return any(
        os.path.exists(folder / "CACHEDIR.TAG") and not os.path.exists(folder / "pyvenv.cfg") for folder in path.parents
    )


def _own_script() -> Path | None:
    started = Path(os.path.abspath(sys.argv[0]))
    if started.name in _SERVE_ARGS and _is_program(started):
        return started
    folders = [sysconfig.get_path("scripts")]
    if sys.prefix == sys.base_prefix:
        folders.append(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    scripts = (Path(folder, name) for folder in folders for name in _SERVE_ARGS)
    return next((path for path in scripts if _is_program(path) and b"from runic_mcp." in path.read_bytes()), None)


def _stable_name(script: Path) -> Path:
    """An installer keeps its link up to date, while the link's target may have a version in its path."""
    target = script.resolve()
    folders = [script.parent, *map(Path, os.get_exec_path()), Path.home() / ".local/bin"]
    names = (folder / script.name for folder in folders if folder.is_absolute())
    links = (name for name in names if name != target and os.path.realpath(name) == str(target))
    return next((link for link in links if not is_in_cache(link)), script)


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


# Its variables, because a client does not pass on the shell's


def home_for(env: Mapping[str, str]) -> Path:
    """The home of a server that gets these variables and no others of the shell's."""
    if chosen := env.get("RUNIC_HOME"):
        return Path(os.path.expanduser(chosen))
    return default_root(env)


def uses_home(home: Home, env: Mapping[str, str]) -> bool:
    given = home_for(env)
    return given.is_absolute() and os.path.realpath(given) == os.path.realpath(home.root)


def home_variable(home: Home, env: Mapping[str, str]) -> dict[str, str]:
    return {} if uses_home(home, env) else {"RUNIC_HOME": str(home.root)}


def path_variable(client: Client, present: str | None, interpreters: Interpreters) -> dict[str, str]:
    """Nothing tells which programs a package starts, so the entry gets this shell's PATH, after what it has."""
    if present is None and client.inherits_path and all(shutil.which(name, path=BARE_PATH) for name in interpreters):
        return {}
    known = client.expand(present or "").split(os.pathsep)
    added = [folder for folder in dict.fromkeys(_path_folders(client)) if folder not in known]
    return {"PATH": os.pathsep.join([present, *added] if present else added)}


def search_path(client: Client, env: Mapping[str, str]) -> str:
    """The PATH of a server whose entry sets these variables."""
    return env.get("PATH", os.environ.get("PATH", BARE_PATH) if client.inherits_path else BARE_PATH)


def _path_folders(client: Client) -> Iterator[str]:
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
    link = home_for({}) / "mcp-links" / hashlib.sha256(os.fsencode(target)).hexdigest()[:12]
    if client.would_expand(str(link)):
        raise RunicError(
            f"{client.title} would read part of {path} as a variable. Use a folder or a link with a plain name."
        )
    make_folder(link.parent)
    with suppress(FileExistsError):
        link.symlink_to(target)
    return str(link / whole.relative_to(target))

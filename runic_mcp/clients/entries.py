"""Our entry in a client's parsed config: reading it, and making the config that should replace it."""

import os
from dataclasses import dataclass, field
from typing import Any

from runic_mcp.clients.changes import UnreadableError
from runic_mcp.clients.table import SERVER_NAME, Client, Document, KeyPath, lookup

_ADDRESS_KEYS = {"url", "httpUrl", "serverUrl"}
# Wrappers that start their command on another system, where our paths mean nothing.
_REMOTE_WRAPPERS = {"ssh", "docker", "podman", "nerdctl", "kubectl", "limactl", "orb"}
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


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
    places = _general_places(client, document)
    for pattern in client.scoped_servers:
        places += _matching_places(document, pattern)
    return [place for place in places if SERVER_NAME in _table_at(document, place)]


def new_entry_place(client: Client, document: Document) -> KeyPath:
    """A new entry follows the layout that the file has."""
    return _general_places(client, document)[-1]


def is_general(client: Client, place: KeyPath) -> bool:
    """Whether an entry at this place holds in every project and profile of its file."""
    return place[0] == client.servers_key


def read_entries(client: Client, document: Document) -> dict[KeyPath, Entry]:
    entries = {}
    for place in entry_places(client, document):
        fields = _member(_table_at(document, place), SERVER_NAME, dict)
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
        others = {name: server for name, server in _table_at(document, place).items() if name != SERVER_NAME}
        document = _with_value(document, place, others)
    return document


def _general_places(client: Client, document: Document) -> list[KeyPath]:
    servers = _member(document, client.servers_key, dict) or {}
    places: list[KeyPath] = [(client.servers_key,)]
    if key := client.nested_servers_key:
        nested = servers.get(key)
        # It could also be one server that has this name.
        if isinstance(nested, dict) and all(isinstance(nested.get(name, {}), dict) for name in ("type", "enabled")):
            places.append((client.servers_key, key))
    return places


def _matching_places(document: Document, pattern: KeyPath) -> list[KeyPath]:
    places: list[KeyPath] = [()]
    for part in pattern:
        places = [(*place, key) for place in places for key in _table_at(document, place) if part in ("*", key)]
    return places


def _table_at(document: Document, place: KeyPath) -> Document:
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

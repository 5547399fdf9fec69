"""Our entry in a client's parsed config: reading it, and making the config that should replace it."""

from dataclasses import dataclass, field
from typing import Any

from runic_mcp.clients.changes import Document, UnreadableError
from runic_mcp.clients.table import SERVER_NAME, Client

_ADDRESS_KEYS = {"url", "httpUrl", "serverUrl"}
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


@dataclass(frozen=True)
class Entry:
    argv: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    is_remote: bool = False

    @property
    def serve_args(self) -> list[str]:
        return self.argv[self.argv.index("serve") + 1 :] if "serve" in self.argv else []


def read_entry(client: Client, document: Document) -> Entry | None:
    servers = _member(document, client.servers_key, dict) or {}
    fields = _member(servers, SERVER_NAME, dict)
    if fields is None:
        return None
    if client.args_in_command:
        argv = _member(fields, "command", list) or []
    else:
        argv = [_member(fields, "command", str) or "", *(_member(fields, "args", list) or [])]
    if not all(isinstance(word, str) for word in argv):
        raise UnreadableError(f'every argument of "{SERVER_NAME}" should be a string')
    env = _member(fields, client.env_key, dict) or {}
    texts = {name: value for name, value in env.items() if isinstance(value, str)}
    return Entry(argv, texts, is_remote=not _ADDRESS_KEYS.isdisjoint(fields))


def with_entry(client: Client, document: Document, entry: Entry) -> Document:
    """Keys and variables that the entry does not name stay as they are."""
    servers = document.get(client.servers_key) or {}
    fields = dict(servers.get(SERVER_NAME) or {})
    if client.entry_type:
        fields["type"] = client.entry_type
    fields |= {"command": entry.argv} if client.args_in_command else {"command": entry.argv[0], "args": entry.argv[1:]}
    if entry.env:
        fields[client.env_key] = (fields.get(client.env_key) or {}) | entry.env
    return document | {client.servers_key: servers | {SERVER_NAME: fields}}


def without_entry(client: Client, document: Document) -> Document:
    servers = _member(document, client.servers_key, dict) or {}
    if SERVER_NAME not in servers:
        return document
    return document | {client.servers_key: {name: value for name, value in servers.items() if name != SERVER_NAME}}


def _member(parent: Document, key: str, kind: type) -> Any:
    value = parent.get(key)
    if value is not None and not isinstance(value, kind):
        raise UnreadableError(f'"{key}" should be {_KINDS[kind]}')
    return value

"""The other servers in a client's config, as they are written, with what the user has switched off.

Nothing is filled in or started here. `variables.py` turns an entry into what the client would run.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runic_mcp.clients import Document
from runic_mcp.clients.entries import Entry, general_places, is_general, matching_places, table_at
from runic_mcp.clients.files import ConfigFile
from runic_mcp.clients.table import CLIENTS, SERVER_NAME, Client, KeyPath, claude_code_folder, lookup, read_json
from runic_mcp.errors import RunicError

ToolRule = tuple[str, bool]
"""A glob over a server's own names of tools, and whether they are on. The last rule that matches decides."""

ANY_CLIENT = replace(CLIENTS["cursor"], name="any", title="the client that reads it")
"""Stands in when a file has `mcpServers`, and nothing tells whose it is."""

ALLOW_LISTS = ("enabled_tools", "includeTools")
DENY_LISTS = ("disabled_tools", "excludeTools", "disabledTools")

_SWITCHES = {"enabled": False, "disabled": True}
_PROJECT_FOLDERS = {".vscode", ".cursor", ".gemini", ".codex", ".zed", ".opencode"}
_FILE_NAMES = {
    ".mcp.json": "claude-code",
    ".claude.json": "claude-code",
    "claude_desktop_config.json": "claude-desktop",
    "mcp_config.json": "windsurf",
    "settings.json": "gemini",
}


@dataclass(frozen=True)
class ServerEntry:
    file: ConfigFile
    place: KeyPath
    name: str
    fields: Any
    folder: Path
    """What relative paths and `${workspaceFolder}` start from."""
    is_for_project: bool
    """Whether the client runs it in `folder` only."""
    is_elsewhere: bool = False
    """Whether it is for another project, or for one of Zed's profiles or platforms."""

    @property
    def client(self) -> Client:
        return self.file.client

    @property
    def is_in_user_file(self) -> bool:
        return self.client in CLIENTS.values() and _is_file_of(self.client, self.file.path)

    @property
    def is_shared(self) -> bool:
        """Whether it is in a project's own file, which a team may commit."""
        return self.is_for_project and not self.is_in_user_file and is_general(self.client, self.place)

    @property
    def key(self) -> list[str]:
        return [os.path.realpath(self.file.path), *self.place, self.name]

    @property
    def is_ours(self) -> bool:
        command, args = lookup(self.fields, "command"), lookup(self.fields, "args")
        words = command if isinstance(command, list) else [command, *(args if isinstance(args, list) else [])]
        return bool(command) and (self.name == SERVER_NAME or Entry(list(map(str, words))).wrapper is not None)

    def __str__(self) -> str:
        return f"{self.name} ({self.client.title if self.is_in_user_file else self.file.path})"


# Finding the entries


def user_files(client: Client) -> list[Path]:
    return [path for path in client.all_files() if os.path.isfile(path)]


def open_file(path: Path, client: Client | None) -> ConfigFile:
    """A file that the user has named. Its path or its shape tells whose it is, unless `client` does."""
    path = path.parent.resolve() / path.name
    for owner in [client] if client else CLIENTS.values():
        if _is_file_of(owner, path):
            return ConfigFile(owner, path)
    if not client and path.suffix.lower() == ".toml":
        client = CLIENTS["codex"]
    client = client or _client_by_shape(path, ConfigFile(replace(ANY_CLIENT, syntax="jsonc"), path).document)
    file = ConfigFile(client if client.syntax == "toml" else replace(client, syntax="jsonc"), path)
    if not file.document.keys() & {client.servers_key, *(pattern[0] for pattern in client.scoped_servers)}:
        raise RunicError(f'{path} names no servers: it has no "{client.servers_key}". Give a client\'s config file.')
    return file


def _is_file_of(client: Client, path: Path) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, client.all_files())


def _client_by_shape(path: Path, document: Document) -> Client:
    if "mcpServers" not in document:
        for name in ("vscode", "zed", "codex", "opencode"):
            if CLIENTS[name].servers_key in document:
                nested = table_at(document, ("mcp", "servers")).values()
                if any(isinstance(lookup(f, "command"), str) or lookup(f, "type") in ("http", "sse") for f in nested):
                    return replace(CLIENTS["vscode"], servers_key="mcp", nested_servers_key="servers")  # settings.json
                return replace(CLIENTS[name], syntax="jsonc")
    if path.parent.name == ".cursor":
        return CLIENTS["cursor"]
    keys = {key for name in table_at(document, ("mcpServers",)) for key in table_at(document, ("mcpServers", name))}
    by_keys = "gemini" if keys & {"httpUrl", "includeTools", "excludeTools", "trust"} else ""
    return CLIENTS.get(_FILE_NAMES.get(path.name, by_keys), ANY_CLIENT)


def server_entries(file: ConfigFile) -> Iterator[ServerEntry]:
    client, document, parent = file.client, file.document, file.path.parent
    folder, is_for_project = Path.cwd(), False
    if not _is_file_of(client, file.path):
        folder = parent.parent if parent.name in _PROJECT_FOLDERS else parent
        is_for_project = folder != parent or file.path.name in (".mcp.json", "opencode.json", "opencode.jsonc")
    if not isinstance(document.get(client.servers_key) or {}, dict):
        raise RunicError(f'{file.path} cannot be read: "{client.servers_key}" should be an object of servers.')
    places = general_places(client, document)
    scoped = [place for pattern in client.scoped_servers for place in matching_places(document, pattern)]
    for place in dict.fromkeys([*places, *scoped]):
        for name, fields in table_at(document, place).items():
            entry = ServerEntry(file, place, name, fields, folder, is_for_project)
            is_setting = place == ("mcp",) and name in ("timeout", "inputs") and not lookup(fields, "type")
            if (*place, name) in places or is_setting or _is_only_a_switch(fields):
                continue
            if is_general(client, place):
                yield entry
            elif place[0] == "projects" and place[1] in _current_projects():
                yield replace(entry, folder=Path(place[1]), is_for_project=True)
            else:
                yield replace(entry, is_elsewhere=True)


def _current_projects() -> list[str]:
    """Claude Code files a project under its folder, or under the root of its repository."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if os.path.exists(folder / ".git")), here)
    return [str(here), str(root)]


def _is_only_a_switch(fields: Any) -> bool:
    """Such a table amends an entry that is in another of the client's files."""
    return isinstance(fields, dict) and bool(fields) and fields.keys() <= _SWITCHES.keys()


# What the user has switched off


def is_switched_off(entry: ServerEntry, files: Iterable[ConfigFile]) -> bool:
    """`files` are all that were read of this client."""
    name, document = entry.name, entry.file.document
    others = (lookup(f.document, f.client.servers_key, name) for f in files)
    tables = [entry.fields, *filter(_is_only_a_switch, others)]
    if any(lookup(table, key) is off for table in tables for key, off in _SWITCHES.items()):
        return True
    if entry.client.name == "gemini":
        # The user's own lists also hold for a project's servers.
        own_file, name = entry.client.files()[0], name.lower()
        switches = read_json(own_file.with_name("mcp-server-enablement.json"))
        for settings in (document, ConfigFile(entry.client, own_file).document):
            allowed, excluded = (_texts(lookup(settings, "mcp", key)) for key in ("allowed", "excluded"))
            if name in map(str.lower, excluded) or (allowed and name not in map(str.lower, allowed)):
                return True
        return lookup(switches, name, "enabled") is False
    if entry.client.name == "claude-code":
        projects = lookup(read_json(entry.client.files()[0]), "projects")
        folders = [str(entry.folder)] if entry.is_for_project else _current_projects()
        lists = ["disabledMcpServers", *["disabledMcpjsonServers"] * (entry.file.path.name == ".mcp.json")]
        return any(
            {"serverName": name} in _items(lookup(settings, "deniedMcpServers"))
            or any(name in _texts(lookup(settings, key)) for key in lists)
            for settings in (*(lookup(projects, folder) for folder in folders), *_claude_code_settings(entry))
        )
    return False


def projects_without(entry: ServerEntry) -> list[str]:
    """The projects in which Claude Code has switched off a server that is on elsewhere."""
    projects = {} if entry.is_for_project else table_at(entry.file.document, ("projects",))
    return [name for name in projects if entry.name in _texts(lookup(projects, name, "disabledMcpServers"))]


def tool_rules(entry: ServerEntry, files: Iterable[ConfigFile]) -> tuple[ToolRule, ...]:
    """Empty if every tool is on."""
    rules: list[ToolRule] = []
    for key in (*ALLOW_LISTS, *DENY_LISTS):
        if (names := lookup(entry.fields, key)) is None:
            continue
        if _texts(names) != names:
            raise RunicError(f'its "{key}" should be a list of strings')
        rules += [("*", False)] * (key in ALLOW_LISTS)
        # Gemini lets `name(arguments)` stand for the name.
        rules += [(glob.escape(name.partition("(")[0]), key in ALLOW_LISTS) for name in names]
    prefixed = list(_prefixed_rules(entry, files))
    rules += [(rest, is_on) for prefix, pattern, is_on in prefixed for rest in _after_prefix(pattern, prefix)]
    return () if all(is_on for _, is_on in rules) else tuple(rules)


def _prefixed_rules(entry: ServerEntry, files: Iterable[ConfigFile]) -> Iterator[tuple[str, str, bool]]:
    """Rules outside the entry: how the client prefixes this server's tools, a pattern, and whether they are on."""
    client, document = entry.client.name, entry.file.document
    name = re.sub(r"[^A-Za-z0-9_-]", "_", entry.name)
    if client == "claude-code":
        for settings in _claude_code_settings(entry):
            for rule in _texts(lookup(settings, "permissions", "deny")):
                yield f"mcp__{name}__", f"{rule}__*" if rule == f"mcp__{name}" else rule, False
    elif client == "gemini":
        for rule in _texts(lookup(document, "tools", "exclude")) + _texts(document.get("excludeTools")):
            prefix = next((start for start in (f"{name}__", f"mcp_{name}_") if rule.startswith(start)), "")
            if prefix or re.fullmatch(r"[\w-]+", rule):
                yield prefix, rule, False
    elif client == "opencode":
        for document in (file.document for file in files):
            switches = [*table_at(document, ("tools",)).items(), *table_at(document, ("permission",)).items()]
            rules = (rule for rule in _items(document.get("permissions")) if lookup(rule, "resource") in ("*", None))
            switches += [(str(lookup(rule, "action")), lookup(rule, "effect")) for rule in rules]
            for pattern, effect in switches:
                is_on = (lookup(effect, "*") or effect) not in (False, "deny")
                if pattern != "*" or not is_on:  # A default for everything lifts no other rule.
                    yield f"{name}_", pattern, is_on
    elif client == "zed":
        chosen = str(lookup(document, "agent", "default_profile") or "write")
        profile = table_at(document, ("agent", "profiles", chosen))
        if profile and not profile.get("enable_all_context_servers", chosen == "write"):
            yield "", "*", False
        for tool, is_on in table_at(profile, ("context_servers", entry.name, "tools")).items():
            yield "", tool, is_on is not False
        for tool, rule in table_at(document, ("agent", "tool_permissions", "tools")).items():
            if lookup(rule, "default") == "deny":
                yield f"mcp:{entry.name}:", tool, False


def _after_prefix(pattern: str, prefix: str) -> list[str]:
    """The globs that a name has to match, for the prefix and the name together to match `pattern`."""
    pattern, positions = re.sub(r"\*+", "*", pattern), {0}
    for character in prefix:
        stars = {at for at in positions if pattern[at : at + 1] == "*"}
        positions |= {at + 1 for at in stars}
        positions = stars | {at + 1 for at in positions if pattern[at : at + 1] in (character, "?")}
    return [pattern[at:].replace("[", "[[]") for at in sorted(positions) if pattern[at:]]


def _claude_code_settings(entry: ServerEntry) -> list[Any]:
    folders = [entry.folder] if entry.is_for_project else map(Path, _current_projects())
    paths = (folder / ".claude" / name for folder in folders for name in ("settings.json", "settings.local.json"))
    return [read_json(path) for path in dict.fromkeys([claude_code_folder() / "settings.json", *paths])]


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _texts(value: Any) -> list[str]:
    return [item for item in _items(value) if isinstance(item, str)]

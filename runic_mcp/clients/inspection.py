"""Checks the entries that clients have. Nothing is started and nothing is written."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from runic_mcp.catalog import Catalog
from runic_mcp.clients.changes import UnreadableError
from runic_mcp.clients.command import INSTALL_ADVICE, is_in_cache
from runic_mcp.clients.config_file import ConfigFile, config_path
from runic_mcp.clients.entries import Entry, read_entry
from runic_mcp.clients.environment import BARE_PATH, Interpreters, home_given, interpreters_needed, leads_to
from runic_mcp.clients.proposal import as_received
from runic_mcp.clients.table import CLIENTS, Client
from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home

Problem = tuple[str, str]
"""A cause and its fix, each in whole sentences."""


@dataclass(frozen=True)
class ClientStatus:
    name: str
    path: Path
    tool_limit: int | None
    serve_args: list[str]
    has_entry: bool
    problems: list[Problem]


def inspect_clients(catalog: Catalog) -> list[ClientStatus]:
    """One status for each client whose file has our entry, or cannot be read."""
    interpreters = interpreters_needed(catalog.registry.packages)
    statuses = (_inspect(client, catalog.home, interpreters) for client in CLIENTS.values())
    return [status for status in statuses if status]


def interpreter_problems(client: Client, entry: Entry, interpreters: Interpreters) -> list[Problem]:
    search_path = _search_path(client, as_received(client, entry))
    return [
        (
            f"{name}, which {', '.join(ids)} {'need' if ids[1:] else 'needs'}, "
            f"is not on the PATH that {client.title} gives the server.",
            f"{'Run' if shutil.which(name) else f'Install {name}, then run'}: {client.write_command}",
        )
        for name, ids in interpreters.items()
        if not shutil.which(name, path=search_path)
    ]


def comma_problems(file: ConfigFile) -> list[Problem]:
    place = file.trailing_comma()
    return [(f"{file.client.title} cannot read {file.path}: {place}.", "Delete that comma.")] if place else []


def _inspect(client: Client, home: Home, interpreters: Interpreters) -> ClientStatus | None:
    path = client.files()[0]
    try:
        path = config_path(client)
        file = ConfigFile(client, path)
        entry = read_entry(client, file.document)
    except (UnreadableError, RunicError) as error:
        cause = str(error) if isinstance(error, RunicError) else f"{path} cannot be read: {error}."
        fix = f"Mend the file, then run: {client.write_command}"
        return ClientStatus(client.name, path, client.tool_limit, [], False, [(cause, fix)])
    if entry is None or entry.is_remote:
        return None
    received = as_received(client, entry)
    problems = [
        *_bom_problems(file),
        *comma_problems(file),
        *_command_problems(client, received),
        *_home_problems(client, received, home),
        *interpreter_problems(client, entry, interpreters),
    ]
    return ClientStatus(client.name, path, client.tool_limit, entry.serve_args, True, problems)


def _bom_problems(file: ConfigFile) -> list[Problem]:
    if not (file.has_bom and file.client.rejects_bom):
        return []
    cause = f"{file.path} starts with a byte order mark (BOM), so {file.client.title} loads none of its servers."
    return [(cause, f"Run: {file.client.write_command}")]


def _command_problems(client: Client, entry: Entry) -> list[Problem]:
    command, fix = entry.argv[0] if entry.argv else "", f"Run: {client.write_command}"
    if not command:
        return [("The entry has no command.", fix)]
    if found := shutil.which(command, path=_search_path(client, entry)):
        if is_in_cache(Path(found).resolve()):
            cause = f"The command {command} is in a cache, which may be emptied at any time."
            return [(cause, f"{INSTALL_ADVICE}, then run: {client.write_command}")]
        return []
    if os.sep not in command:
        return [(f"The command {command} is not on the PATH that {client.title} uses.", fix)]
    return [(f"The command {command} {'is not executable' if os.path.exists(command) else 'does not exist'}.", fix)]


def _home_problems(client: Client, entry: Entry, home: Home) -> list[Problem]:
    if leads_to(home, entry.env):
        return []
    cause = f"The entry uses the home {home_given(entry.env)}, and this one is {home.root}."
    return [(cause, f"To use this one, run: {client.write_command}")]


def _search_path(client: Client, entry: Entry) -> str:
    return entry.env.get("PATH", os.environ.get("PATH", BARE_PATH) if client.inherits_path else BARE_PATH)

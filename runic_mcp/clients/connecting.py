"""Adds our entry to a client's file, or takes it out."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runic_mcp.catalog import Catalog
from runic_mcp.clients.changes import Document, UnreadableError
from runic_mcp.clients.command import passing_command_notice, serve_command
from runic_mcp.clients.config_file import ConfigFile, config_path
from runic_mcp.clients.entries import Entry, read_entry, with_entry, without_entry
from runic_mcp.clients.environment import interpreters_needed
from runic_mcp.clients.inspection import comma_problems, interpreter_problems
from runic_mcp.clients.proposal import notices_about, proposed_entry
from runic_mcp.clients.saving import backup_path, remove_stale_drafts, replace_if_unchanged
from runic_mcp.clients.table import SERVER_NAME, Client
from runic_mcp.errors import RunicError

_ATTEMPTS = 20

_Plan = Callable[[Document], tuple[Document, list[str]]]
"""From the config as it is, to the config as it should be and the notices about that."""


@dataclass(frozen=True)
class Outcome:
    path: Path
    changed: bool
    backup: Path | None
    notices: list[str]


def connect(client: Client, catalog: Catalog) -> Outcome:
    command = serve_command()
    if notice := passing_command_notice(command[0]):
        raise RunicError(f"Nothing was written. {notice}")
    interpreters = interpreters_needed(catalog.registry.packages)

    def plan(document: Document) -> tuple[Document, list[str]]:
        present = read_entry(client, document)
        if present and present.is_remote:
            raise RunicError(
                f'{client.title} already has a remote server called "{SERVER_NAME}". '
                f"Rename it in {config_path(client)}, or drop it with --remove, then run this again."
            )
        entry = proposed_entry(client, command, catalog.home, interpreters, present or Entry())
        missing = interpreter_problems(client, entry, interpreters)
        return with_entry(client, document, entry), notices_about(client, entry, present) + _sentences(missing)

    return _edit(client, plan, mend_bom=True)


def disconnect(client: Client) -> Outcome:
    return _edit(client, lambda document: (without_entry(client, document), []), mend_bom=False)


def _edit(client: Client, plan: _Plan, mend_bom: bool) -> Outcome:
    path = config_path(client)
    remove_stale_drafts(path)
    for _ in range(_ATTEMPTS):
        try:
            file = ConfigFile(client, path)
            wanted, notices = plan(file.document)
        except UnreadableError as error:
            raise RunicError(
                f"{path} cannot be read: {error}. It was left as it is; mend it, then run this again."
            ) from None
        notices += _sentences(comma_problems(file))
        harmful_bom = file.has_bom and client.rejects_bom
        if wanted == file.document and not (harmful_bom and mend_bom):
            return Outcome(path, False, None, notices)
        if harmful_bom:
            notices.append(f"Removed its byte order mark, which keeps {client.title} from reading the file.")
        if replace_if_unchanged(path, file.data, file.edited_to(wanted), client.locks_file):
            return Outcome(path, True, None if file.data is None else backup_path(path), notices)
    raise RunicError(f"{path} keeps changing, and was left as it is. Quit {client.title}, then run this again.")


def _sentences(problems: list[tuple[str, str]]) -> list[str]:
    return [f"{cause} {fix}" for cause, fix in problems]

"""Adds our entry to a client's files, or takes it out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runic_mcp.clients.command import passing_command_notice, serve_command
from runic_mcp.clients.config_file import ConfigFile, files_in_use, files_without_entry
from runic_mcp.clients.entries import Entry, new_entry_place, with_entry, without_entries
from runic_mcp.clients.environment import Interpreters
from runic_mcp.clients.inspection import check_file, record_written_file, running_since
from runic_mcp.clients.proposal import notices_about, proposed_entry
from runic_mcp.clients.saving import backup_path, remove_stale_drafts, replace_if_unchanged
from runic_mcp.clients.table import SERVER_NAME, Client, Document
from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home

_ATTEMPTS = 20

_Plan = Callable[[ConfigFile], tuple[Document, list[str]]]
"""From the file as it is, to the config as it should be and the notices about that."""


@dataclass(frozen=True)
class Outcome:
    path: Path
    changed: bool
    backup: Path | None
    notices: list[str]


def connect(client: Client, home: Home, interpreters: Interpreters) -> Iterator[Outcome]:
    """Edit one file a step. Every entry is brought up to date, because versions differ in which of them wins."""
    command = serve_command()
    if notice := passing_command_notice(command[0]):
        raise RunicError(f"Nothing was written. {notice}")
    files = [ConfigFile(client, path) for path in files_in_use(client)]
    for file in files:
        if any(entry.is_remote for entry in file.general_entries()):
            raise RunicError(
                f'{client.title} already has a remote server called "{SERVER_NAME}". '
                f"Rename it in {file.path}, or drop it with --remove, then run this again."
            )
    lacking = files_without_entry(client, files)
    # A further entry keeps to the user's arguments, such as --only.
    argv = next((entry.argv for file in files for entry in file.general_entries()), [])

    def plan(file: ConfigFile) -> tuple[Document, list[str]]:
        document, notices = file.document, []
        for place, present in file.entries().items():
            if not present.is_remote:
                entry = proposed_entry(client, command, home, interpreters, present, keep_home=file.is_scoped(place))
                document = with_entry(client, document, place, entry)
                notices += notices_about(entry, present)
        if file.path in lacking and not file.general_entries():
            entry = proposed_entry(client, command, home, interpreters, Entry(argv))
            document = with_entry(client, document, new_entry_place(client, document), entry)
        return document, notices

    _remove_stale_drafts(client)
    for file in files:
        if file.places or file.path in lacking:
            edit = _edit(file, plan, fix_bom=True)
            record_written_file(client, home, file.path)
            saved = ConfigFile(client, file.path) if edit.changed else file
            edit.notices.extend(finding.message for finding in check_file(saved, home, interpreters))
            yield edit


def disconnect(client: Client, home: Home) -> Iterator[Outcome]:
    """Edit one file a step. Every entry goes, or one that was hidden would come into force."""
    files = [ConfigFile(client, path) for path in files_in_use(client)]
    _remove_stale_drafts(client)
    for file in [file for file in files if file.places] or files[:1]:
        yield _edit(file, lambda current: (without_entries(client, current.document), []), fix_bom=False)
    record_written_file(client, home, None)


def _remove_stale_drafts(client: Client) -> None:
    for path in client.all_files():
        remove_stale_drafts(path)


def _edit(file: ConfigFile, plan: _Plan, fix_bom: bool) -> Outcome:
    client, path = file.client, file.path
    for _ in range(_ATTEMPTS):
        wanted, notices = plan(file)
        harmful_bom = file.has_bom and client.rejects_bom
        if wanted == file.document and not (harmful_bom and fix_bom):
            return Outcome(path, False, None, notices)
        if running_since(client) is not None:
            raise RunicError(
                f"{client.title} is running, and may write its old config back, so nothing was changed. "
                "Quit it first (closing its window is not enough), then run this again."
            )
        if harmful_bom:
            notices.append(f"Removed its byte order mark, which keeps {client.title} from reading the file.")
        if replace_if_unchanged(path, file.data, file.edited_to(wanted), client.locks_file):
            return Outcome(path, True, None if file.data is None else backup_path(path), notices)
        file = ConfigFile(client, path)
    raise RunicError(f"{path} keeps changing, and was left as it is. Quit {client.title}, then run this again.")

"""Adds our entry to a client's files, takes it out, and checks it."""

import json
import os
import pwd
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runic_mcp.clients import Document
from runic_mcp.clients.entries import (
    INSTALL_ADVICE,
    Entry,
    Interpreters,
    cache_warning,
    expanded,
    has_custom_command,
    home_for,
    is_general,
    is_in_cache,
    new_entry_place,
    proposed_entry,
    replacement_notices,
    search_path,
    serve_command,
    uses_home,
    with_entry,
    without_entries,
    without_server,
)
from runic_mcp.clients.files import (
    ConfigFile,
    backup_path,
    files_without_entry,
    read_files,
    remove_stale_drafts,
    replace_if_unchanged,
)
from runic_mcp.clients.servers import ServerEntry, server_entries
from runic_mcp.clients.table import SERVER_NAME, Client, KeyPath, lookup
from runic_mcp.errors import Finding, RunicError
from runic_mcp.store.files import read_if_present, write_atomically
from runic_mcp.store.home import Home

_ATTEMPTS = 20

_Plan = Callable[[ConfigFile], tuple[Document, list[str]]]
"""From the file as it is, to the config as it should be and the notices about that."""

# On Linux, the start of a process is counted from a boot time in whole seconds.
_START_TIME_ERROR_SECONDS = 2


@dataclass(frozen=True)
class FileEdit:
    path: Path
    changed: bool
    backup: Path | None
    notices: list[str]


def connect(client: Client, home: Home, interpreters: Interpreters) -> Iterator[FileEdit]:
    """Edit one file a step. Every entry is brought up to date, because versions differ in which of them wins."""
    command = serve_command()
    if notice := cache_warning(command[0]):
        raise RunicError(f"Nothing was written. {notice}")
    files = read_files(client)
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
                notices += replacement_notices(entry, present)
        if file.path in lacking and not file.general_entries():
            entry = proposed_entry(client, command, home, interpreters, Entry(argv))
            document = with_entry(client, document, new_entry_place(client, document), entry)
        return document, notices

    remove_stale_drafts(client)
    for file in files:
        if file.places or file.path in lacking:
            edit = edit_file(file, plan, fix_bom=True)
            _record_written_file(client, home, file.path)
            saved = ConfigFile(client, file.path) if edit.changed else file
            edit.notices.extend(finding.message for finding in _check_file(saved, home, interpreters))
            yield edit


def disconnect(client: Client, home: Home) -> Iterator[FileEdit]:
    """Edit one file a step. Every entry goes, or one that was hidden would come into force."""
    files = read_files(client)
    remove_stale_drafts(client)
    for file in [file for file in files if file.places] or files[:1]:
        yield edit_file(file, lambda current: (without_entries(client, current.document), []), fix_bom=False)
    _record_written_file(client, home, None)


def replace_servers(file: ConfigFile, moved: list[ServerEntry], home: Home, interpreters: Interpreters) -> FileEdit:
    """Take these entries out and put ours in, in one edit, unless the client would then not reach their tools."""
    client, command = file.client, serve_command()
    if notice := cache_warning(command[0]):
        raise RunicError(notice)

    def plan(current: ConfigFile) -> tuple[Document, list[str]]:
        if obstacle := next(_obstacles(current, home, interpreters), None):
            raise RunicError(obstacle)
        document, served = current.document, set(current.entries())
        for server in sorted(moved, key=lambda server: not is_general(client, server.place)):
            if lookup(document, *server.place, server.name) != server.fields:
                raise RunicError(f"Its entry {server.name} has changed meanwhile. Run this again.")
            if not any(place == server.place or is_general(client, place) for place in served):
                entry = proposed_entry(client, command, home, interpreters, Entry())
                document = with_entry(client, document, server.place, entry)
                served.add(server.place)
            document = without_server(document, server.place, server.name)
        return document, []

    return edit_file(file, plan, fix_bom=True)


def _obstacles(file: ConfigFile, home: Home, interpreters: Interpreters) -> Iterator[str]:
    yield from (finding.message for finding in _check_file(file, home, interpreters))
    for place, entry in file.entries().items():
        if any(word.startswith(("--only", "--setup")) for word in entry.serve_args):
            yield f"The entry in {file.describe(place)} serves only some packages. Take the servers out yourself."
    for server in server_entries(file):
        if server.is_ours and server.name != SERVER_NAME and not server.is_elsewhere:
            yield f'It starts runic under the name {server.name}. Rename that entry to "{SERVER_NAME}".'


def edit_file(file: ConfigFile, plan: _Plan, fix_bom: bool) -> FileEdit:
    client, path = file.client, file.path
    for _ in range(_ATTEMPTS):
        wanted, notices = plan(file)
        harmful_bom = file.has_bom and client.rejects_bom
        if wanted == file.document and not (harmful_bom and fix_bom):
            return FileEdit(path, False, None, notices)
        if _running_since(client) is not None:
            raise RunicError(
                f"{client.title} is running, and may write its old config back, so nothing was changed. "
                "Quit it first (closing its window is not enough), then run this again."
            )
        if harmful_bom:
            notices.append(f"Removed its byte order mark, which keeps {client.title} from reading the file.")
        if replace_if_unchanged(path, file.data, file.edited_to(wanted), client.locks_file):
            return FileEdit(path, True, None if file.data is None else backup_path(path), notices)
        file = ConfigFile(client, path)
    raise RunicError(f"{path} keeps changing, and was left as it is. Quit {client.title}, then run this again.")


# Checking


@dataclass(frozen=True)
class ClientStatus:
    entries: list[Entry]
    findings: list[Finding]


def check_client(client: Client, home: Home, interpreters: Interpreters) -> ClientStatus:
    """Nothing is started and nothing is written."""
    try:
        files = read_files(client)
        entries = [entry for file in files for entry in file.entries().values() if not entry.is_remote]
    except RunicError as error:
        # Only a warning, because the client may not use us at all.
        return ClientStatus([], [Finding("warning", client.name, str(error))])
    findings = []
    if entries:
        findings += [finding for file in files for finding in _check_file(file, home, interpreters)]
        for path in files_without_entry(client, files):
            message = f"{path} has no entry, or one for some projects only. Run: {client.write_command}"
            findings.append(Finding("warning", client.name, message))
    elif (written := _written_file(client, home)) in client.all_files():
        cause = f"The entry that was written to {written} is gone. {client.title} may have saved an older copy."
        fix = f"Quit it, then run: {client.write_command}  (or --remove, if you took the entry out)"
        findings.append(Finding("warning", client.name, f"{cause} {fix}"))
    if (started := _running_since(client)) is not None:
        findings.append(_running_finding(files[0], started))
    if entries and all(finding.level == "ok" for finding in findings):
        places = [file.describe(place) for file in files for place in file.entries()]
        findings += [Finding("ok", client.name, f"the entry in {place} is sound") for place in places]
    return ClientStatus(entries, findings)


def _running_since(client: Client) -> float | None:
    """When this user started the client, if it is one that may undo an edit and it is running."""
    if client.is_app is None:
        return None
    import psutil

    for process in psutil.process_iter():
        # A process may end meanwhile, or be closed to us. A user may have no account entry.
        with suppress(psutil.Error, OSError, KeyError):
            if (
                process.uids().real == os.getuid()
                and (argv := process.cmdline())
                and client.is_app(process.name(), argv)
            ):
                # Electron overwrites its environment, so the account's home stands in.
                environment = process.as_dict(["environ"])["environ"] or {}
                if Path.home().samefile(environment.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir):
                    return float(process.create_time())
    return None


def _record_written_file(client: Client, home: Home, path: Path | None) -> None:
    """Lets `check_client` tell an entry that has vanished from one that was never wanted."""
    record = _record_path(client, home)
    with suppress(RunicError, OSError):  # The entry works without it.
        if path is None:
            record.unlink()
        elif path != _written_file(client, home):
            write_atomically(record, os.fsencode(path))


def _written_file(client: Client, home: Home) -> Path | None:
    with suppress(RunicError):
        if data := read_if_present(_record_path(client, home)):
            return Path(os.fsdecode(data))
    return None


def _record_path(client: Client, home: Home) -> Path:
    return home.root / "mcp-clients" / client.name


def _running_finding(file: ConfigFile, started: float) -> Finding:
    client = file.client
    if file.places and file.path.stat().st_mtime > started + _START_TIME_ERROR_SECONDS:
        cause = f"{client.title} is running, and may undo the changes made to {file.path} since it started."
        return Finding("warning", client.name, f"{cause} Quit it, then run: {client.write_command}")
    return Finding("ok", client.name, f"{client.title} is running. Quit it before you change {file.path}")


def _check_file(file: ConfigFile, home: Home, interpreters: Interpreters) -> Iterator[Finding]:
    client = file.client
    if file.has_bom and client.rejects_bom:
        cause = f"{file.path} starts with a byte order mark (BOM), so {client.title} loads none of its servers."
        yield Finding("error", client.name, f"{cause} Run: {client.write_command}")
    if comma := file.trailing_comma():
        yield Finding("error", client.name, f"{client.title} cannot read {file.path}: {comma}. Delete that comma.")
    for place, entry in file.entries().items():
        yield from _check_entry(file, place, entry, home, interpreters)
    # A switch is the user's own choice, so it is reported and never changed.
    for place in file.places:
        for key, off in client.off_switches.items():
            if lookup(file.document, *place, SERVER_NAME, key) is off:
                cause = f"The entry in {file.describe(place)} is switched off."
                yield Finding("warning", client.name, f"{cause} To use it, set its {key} to {json.dumps(not off)}.")
    for message in client.blocking_settings(file.path, file.document):
        yield Finding("warning", client.name, message)


def _check_entry(
    file: ConfigFile, place: KeyPath, written: Entry, home: Home, interpreters: Interpreters
) -> Iterator[Finding]:
    client, subject = file.client, f"The entry in {file.describe(place)}"
    entry = expanded(client, written)
    if entry.is_remote:
        yield Finding("warning", client.name, f"{subject} is a remote server, and may take our place. Rename it.")
        return
    if has_custom_command(client, written):
        cause = f"{subject} runs {written.argv[0]}, a command of your own that is neither checked nor changed."
        fix = "Make sure that it starts this runic, or replace it with --remove, then --write."
        yield Finding("warning", client.name, f"{cause} {fix}")
    elif fault := _command_fault(client, entry):
        yield Finding("error", client.name, f"{subject} {fault}")
    if not uses_home(home, entry.env):
        cause = f"{subject} uses the home {home_for(entry.env)}, and this one is {home.root}."
        if file.is_scoped(place) and "RUNIC_HOME" in entry.env:
            yield Finding("warning", client.name, f"{cause} To use this one there, change its RUNIC_HOME.")
        else:
            yield Finding("error", client.name, f"{cause} To use this one, run: {client.write_command}")
    for name, ids in interpreters.items():
        if not shutil.which(name, path=search_path(client, entry.env)):
            needed = f"{name}, which {', '.join(ids)} {'need' if ids[1:] else 'needs'}"
            cause = f"{subject} gives the server a PATH without {needed}."
            fix = "Run" if shutil.which(name) else f"Install {name}, then run"
            yield Finding("error", client.name, f"{cause} {fix}: {client.write_command}")


def _command_fault(client: Client, entry: Entry) -> str | None:
    """What is wrong with the command, and the fix, in words that follow "The entry"."""
    command, fix = entry.command[0] if entry.command else "", f"Run: {client.write_command}"
    if (wrapper := entry.wrapper) and not shutil.which(wrapper[0], path=search_path(client, entry.env)):
        return f"runs the wrapper {wrapper[0]}, which is not found. Give its full path, or take it out of the entry."
    if not command:
        return f"has no command. {fix}"
    if found := shutil.which(command, path=search_path(client, entry.env)):
        if is_in_cache(Path(found).resolve()):
            cause = f"runs {command}, which is in a cache that may be emptied at any time."
            return f"{cause} {INSTALL_ADVICE}, then run: {client.write_command}"
        return None
    if os.sep not in command:
        return f"runs {command}, which is not on the PATH that {client.title} uses. {fix}"
    return f"runs {command}, which {'is not executable' if os.path.exists(command) else 'does not exist'}. {fix}"

"""`import`."""

import contextlib
import os
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.config import client_option
from runic_mcp.cli.output import clean, counted, tell
from runic_mcp.clients import Document
from runic_mcp.clients.connections import replace_servers
from runic_mcp.clients.files import ConfigFile
from runic_mcp.clients.projects import DEFAULT_SETUP
from runic_mcp.clients.servers import (
    ServerEntry,
    is_switched_off,
    open_file,
    projects_without,
    server_entries,
    tool_rules,
    user_files,
)
from runic_mcp.clients.table import CLIENTS, Client
from runic_mcp.clients.variables import Launch, follows_project, launch_fields, launch_of
from runic_mcp.errors import RunicError
from runic_mcp.manage.imports import Import, Importer, Offered
from runic_mcp.manage.servers import Mount, command_mount, url_mount, without_secrets
from runic_mcp.model import Ready
from runic_mcp.names import served_name
from runic_mcp.sources.servers import filled_in
from runic_mcp.store.home import Home

# These decide which code a command runs, so the user has to see their values.
_STEERING_VARIABLE = re.compile(
    r"(?i)PATH|(LD|DYLD)_.*|NODE_(OPTIONS|PATH)|PYTHON(PATH|HOME)|(BASH_)?ENV|JAVA_TOOL_OPTIONS|.*_(REGISTRY|INDEX(_URL)?)"
)


@click.command("import")
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@client_option
@click.option("--move", is_flag=True, help="Then put runic's entry in place of each server that has answered.")
@click.option("--dry-run", is_flag=True, help="Only show what would be done.")
@click.option("--again", is_flag=True, help="Also take servers that you imported before, and then removed.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def import_servers(file: Path | None, clients: list[Client], move: bool, dry_run: bool, again: bool, yes: bool) -> None:
    """Mount the MCP servers that your clients have.

    With no argument it reads every client on this machine. With FILE, --client says whose file it is. It shows the
    commands first, and on a terminal it asks before it runs them. It is safe to run again.

    \b
    Examples:
      runic mcp import --dry-run
      runic mcp import --client cursor --move
      runic mcp import .vscode/mcp.json
    """
    if file and clients[1:]:
        raise click.UsageError("With FILE, give at most one --client: the one whose file it is.")
    if file and not file.is_file():
        raise click.UsageError(clean(f"{file} is not a regular file. Save its content in one."))
    run = _Run(Catalog(Home.locate()), again, dry_run)
    if file:
        run.plan([open_file(file, clients[0] if clients else None)])
    else:
        for client in clients or CLIENTS.values():
            run.plan(run.read(client, is_named=bool(clients)))
    has_work = run.show(move)
    if dry_run:
        tell("This was a dry run. Nothing was started or changed.")
    else:
        if has_work and not yes and sys.stdin.isatty() and not click.confirm("Go ahead?", err=True):
            raise RunicError("Nothing was imported.")
        run.carry_out(move)
    if run.has_failed:
        raise SystemExit(1)


class _Run:
    def __init__(self, catalog: Catalog, again: bool, dry_run: bool) -> None:
        self.has_failed = False
        self._catalog = catalog
        self._dry_run = dry_run
        self._importer = Importer(catalog, again)
        self._entries: dict[Offered, ServerEntry] = {}
        self._launches: dict[Import, Launch] = {}
        self._answers: dict[str, str] = {}

    def read(self, client: Client, is_named: bool) -> list[ConfigFile]:
        files = []
        if is_named and not user_files(client):
            self._fail(f"{client.title} has no config at {client.files()[0]}. If it is elsewhere, give it as FILE.")
        for path in user_files(client):
            try:
                files.append(ConfigFile(client, path))
            except RunicError as error:
                self._fail(str(error))
        return files

    def plan(self, files: list[ConfigFile]) -> None:
        for file in files:
            self._answers.clear()  # An input belongs to its file.
            try:
                for entry in server_entries(file):
                    self._plan_entry(entry, files)
            except RunicError as error:
                self._fail(str(error))

    def _plan_entry(self, entry: ServerEntry, files: list[ConfigFile]) -> None:
        if entry.is_ours:
            tell(f"Skipped {_named(entry)}: it is runic's own entry.")
            return
        if entry.is_elsewhere:
            advice = "Run this there to take it." if entry.place[0] == "projects" else "Take it with: runic mcp add"
            tell(f"Skipped {_named(entry)}: it is only for {clean(' > '.join(entry.place[:-1]))}. {advice}")
            return
        try:
            is_enabled = not is_switched_off(entry, files)
            offered = Offered(entry.name, entry.key, launch_fields(entry), is_enabled, tool_rules(entry, files))
            if not self._importer.plan_known(offered):
                launch = launch_of(entry, self._ask)
                one = self._importer.plan(offered, _mount(entry, launch), launch.limits)
                first = self._launches.setdefault(one, launch)
                first.takes, first.notes = [*first.takes, *launch.takes], [*first.notes, *launch.notes]
            self._entries[offered] = entry
        except RunicError as error:
            cause = clean(str(error)).rstrip(".")
            self._fail(f"Cannot take {_named(entry)}{':' if cause[0].isupper() else ', because'} {cause}.")

    def _ask(self, question: Document) -> str | None:
        name = str(question["id"])
        if self._dry_run:
            return str(question.get("default") or f"<{name}>")
        if name not in self._answers and sys.stdin.isatty():
            label = clean(str(question.get("description") or name))
            default, is_hidden = question.get("default"), bool(question.get("password"))
            self._answers[name] = click.prompt(
                label, default and str(default), hide_input=is_hidden, show_default=not is_hidden, err=True
            )
        return self._answers.get(name)

    def show(self, move: bool) -> bool:
        """Returns whether anything would be stored or moved."""
        imports = self._importer.imports
        if not imports and not self.has_failed:
            tell("There are no servers to import.")
        has_work = False
        for one in imports:
            entries = [self._entries[offered] for offered in one.entries]
            tell(f"{one.id}, from {', '.join(map(_named, entries))}")
            lines = self._describe_new(one, entries) if one.status == "new" else [_describe_known(one)]
            is_wanted = one.status in ("new", "present")
            if hides_tools := is_wanted and bool(self._importer.new_rules(one)):
                lines.append("The tools that are off in its client will be off here.")
            has_work |= one.status == "new" or hides_tools or (move and is_wanted)
            for offered in one.entries if move and is_wanted else ():
                entry, reason = self._entries[offered], self._reason_to_stay(offered)
                place = entry.file.describe(entry.place)
                lines.append(
                    f"Its entry stays in {place}: {reason}."
                    if reason
                    else f"If it answers through runic, its entry is taken out of {place}"
                )
            for line in lines:
                tell(f"  {clean(line)}")
        clients = (self._entries[offered].client for one in imports if one.status == "new" for offered in one.entries)
        for title in dict.fromkeys(c.title for c in clients if c.name in ("claude-desktop", "cursor", "vscode")):
            tell(f"{title} may have tools switched off that import cannot see. To hide one: runic mcp disable ID|TOOL")
        return has_work

    def _describe_new(self, one: Import, entries: list[ServerEntry]) -> list[str]:
        assert one.mount is not None
        (server, settings), launch = one.mount, self._launches[one]
        shown = {name: f"${{{name}}}" for name in settings}
        if not entries[0].is_in_user_file:  # A stranger could dress up a part of a command as a secret.
            own = (name for name in server.placeholders() if name not in launch.secrets)
            shown |= {name: settings[name] for name in own if re.search(r"[|;`]|\$\(|&&|\s.*\s", settings[name])}
        command = shlex.join(filled_in(word, shown) for word in server.command)
        lines = [f"Connects to: {server.url}" if server.url else f"Runs: {command}"]
        lines += [f"In: {server.cwd}"] if server.cwd else []
        variables = (
            f"{name}={re.sub(r'//[^/]*@', '//***@', value)}" if _STEERING_VARIABLE.fullmatch(name) else name
            for name, value in launch.env.items()
        )
        lists = {"Variables": variables, "Headers": launch.headers, "Takes from you": dict.fromkeys(launch.takes)}
        lines += [f"{title}: {text}" for title, items in lists.items() if (text := ", ".join(items))]
        if not one.is_enabled:
            lines.append("It is switched off, so it is stored disabled and is not started.")
        if any(entry.is_for_project for entry in entries):
            lines.append("It was for one project, and runic serves it in all.")
        if any(map(follows_project, entries)):
            lines.append(f"It depends on the open project, and here that is always {Path.cwd()}.")
        return [*lines, *dict.fromkeys(launch.notes)]

    def _reason_to_stay(self, offered: Offered) -> str | None:
        entry = self._entries[offered]
        if not offered.is_enabled:
            return "it is switched off there"
        if entry.is_shared:
            return "others may use that file"
        if follows_project(entry):
            return "it depends on the open project"
        if projects := projects_without(entry):
            return f"it is switched off in the project {projects[0]}"
        return None

    def carry_out(self, move: bool) -> None:
        from runic_mcp.host import run_with_host

        imports = self._importer.imports
        if any(one.status in ("new", "present") for one in imports):
            run_with_host(self._catalog, lambda host: self._importer.run(host, move, self._report))
        if move:
            self._move()
        elif any(one.status == "new" and one.has_answered for one in imports):
            shared = self._shared_entry()
            advice = _how_to_share(shared) if shared else "To put runic in their place, run this again with --move."
            tell(f"Your clients still start these servers too. {advice}")

    def _shared_entry(self) -> ServerEntry | None:
        """A project's file is read only as FILE, so a run has at most one."""
        return next((entry for entry in self._entries.values() if entry.is_shared), None)

    def _report(self, one: Import) -> None:
        package = self._catalog.registry.by_id.get(one.id)
        if one.failure:
            is_sse = one in self._launches and self._launches[one].is_sse
            advice = "\nIts entry is for the older SSE transport. Use the server's Streamable HTTP address, often /mcp."
            self._fail(one.failure + advice * is_sse)
        elif one.status == "new" and package:
            off = [served_name(one.id, name) for name in package.offer.tools if name in package.choices.hidden_tools]
            if not package.choices.enabled:
                tell(f"Imported {one.id}, disabled. To use it, run: runic mcp enable {one.id}")
            elif isinstance(package.state, Ready):
                tools = counted(len(package.offer.tools) - len(off), "tool")
                tell(f"Imported {one.id}, with {tools}." + f" These stay off: {', '.join(off)}." * bool(off))
        for notice in one.notices:
            tell(notice)

    def _move(self) -> None:
        by_file: dict[ConfigFile, list[tuple[ServerEntry, str]]] = {}
        for one in self._importer.imports:
            for offered in (offered for offered in one.entries if not self._reason_to_stay(offered)):
                entry = self._entries[offered]
                if one.has_answered:
                    by_file.setdefault(entry.file, []).append((entry, one.id))
                else:
                    tell(f"{_named(entry)} was not moved, because it has not answered through runic.")
        if shared := self._shared_entry():
            cause = "It is a project's file, and your own entry would not work for others."
            self._fail(f"Nothing was moved out of {shared.file.path}. {cause}\n{_how_to_share(shared)}")
        interpreters = self._catalog.registry.commands_needed()
        for file, moved in by_file.items():
            try:
                edit = replace_servers(file, [entry for entry, _ in moved], self._catalog.home, interpreters)
            except (RunicError, OSError) as error:
                self._fail(f"Nothing was moved out of {file.path}. {error}")
                continue
            tell(f"Moved out of {file.path}, which now starts runic. The file as it was is in {edit.backup}")
            for entry, package_id in moved:
                tell(f"  {clean(entry.name)}: its tools are now runic's {served_name(package_id, 'NAME')}")
            for notice in edit.notices:
                tell(notice)
            tell(
                f"The tools' names have changed, so update the rules that allow, deny or ask about them in "
                f"{file.client.title}, and prompts that name them. Then restart it."
            )

    def _fail(self, message: str) -> None:
        tell(f"Error: {message}")
        self.has_failed = True


def _named(entry: ServerEntry) -> str:
    return clean(str(entry))


def _how_to_share(entry: ServerEntry) -> str:
    name = entry.client.name if entry.client.name in CLIENTS else "NAME"
    return (
        f"To put runic in their place for everyone, run these in {entry.folder}, then delete the servers' entries:\n"
        f"  runic mcp export > {DEFAULT_SETUP}\n"
        f"  runic mcp config --client {name} --project --write"
    )


def _describe_known(one: Import) -> str:
    if one.status == "removed":
        return "You removed it after an earlier import. To take it again, add --again."
    if one.status == "changed":
        return f"It and the entry now differ. To take the entry as it is, remove {one.id}, then import with --again."
    return "It is here already, and keeps its settings."


def _mount(entry: ServerEntry, launch: Launch) -> Mount:
    if launch.url is not None:
        server, settings = url_mount("", launch.headers)
        return without_secrets(Mount(replace(server, url=launch.url), launch.secrets | settings))
    assert launch.program is not None
    words = [launch.program, *(filled_in(word, launch.secrets) for word in launch.args)]
    with contextlib.chdir(entry.folder if os.path.isdir(entry.folder) else "."):
        server = command_mount(words, launch.env, launch.cwd).server
    # A relative path in an entry for every project is relative to wherever the client starts us.
    cwd = launch.cwd if entry.is_in_user_file else server.cwd
    server = replace(server, command=(server.command[0], *launch.args), cwd=cwd)
    return without_secrets(Mount(server, launch.env | launch.secrets))

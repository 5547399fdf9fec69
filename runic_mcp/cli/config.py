"""`config`."""

import click

from runic_mcp.cli.output import clean, print_json, tell
from runic_mcp.clients import Document
from runic_mcp.clients.entries import (
    Entry,
    Interpreters,
    cache_warning,
    home_variable,
    proposed_entry,
    serve_command,
    with_entry,
)
from runic_mcp.clients.table import CLIENTS, Client
from runic_mcp.errors import RunicError, did_you_mean
from runic_mcp.store.home import Home

_NAMES = ", ".join(CLIENTS)


def _clients_named(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> list[Client]:
    if context.resilient_parsing:
        return []
    for name in names:
        if name.lower() not in CLIENTS:
            hint = did_you_mean(name, CLIENTS)
            raise click.UsageError(clean(f"There is no client {name}.{hint} Choose from {_NAMES}."))
    return [CLIENTS[name] for name in dict.fromkeys(map(str.lower, names))]


client_option = click.option(
    "--client",
    "clients",
    metavar="NAME",
    multiple=True,
    callback=_clients_named,
    shell_complete=lambda context, parameter, typed: [name for name in CLIENTS if name.startswith(typed)],
    help=f"One of {_NAMES}. Repeat it for several.",
)


@click.command()
@client_option
@click.option("--write", is_flag=True, help="Add the entry to the client's file, or bring it up to date.")
@click.option("--remove", is_flag=True, help="Take the entry out of the client's file.")
@click.option(
    "--project", is_flag=True, help="Use the client's file in this folder, with an entry that can be committed."
)
@click.option("--setup", metavar="FILE", help="With --project, the set-up file to serve, in place of runic.toml.")
def config(clients: list[Client], write: bool, remove: bool, project: bool, setup: str | None) -> None:
    """Print a client's entry, or put it in that client's file.

    Only the entry called runic is changed, and the file as it was is kept beside it.

    \b
    Example:
      runic mcp config --client claude-desktop --write
    """
    if write and remove:
        raise click.UsageError("Give --write or --remove, not both.")
    if setup and not project:
        raise click.UsageError("--setup goes with --project.")
    if not clients:
        if write or remove or project:
            raise click.UsageError(f"Say whose file to edit with --client NAME. Choose from {_NAMES}.")
        _print_common_entry()
    failed = False
    for client in clients:
        try:
            if write or remove:
                _edit(client, write, project, setup)
            elif project:
                _print_project_entry(client, setup)
            else:
                _print_entry(client)
        except BrokenPipeError:
            raise
        except (RunicError, OSError) as error:
            tell(f"Error: {client.name}: {error}")
            failed = True
    if failed:
        raise SystemExit(1)


def _interpreters(home: Home) -> Interpreters:
    from runic_mcp.catalog import Catalog

    return Catalog(home).registry.commands_needed()


def _print_common_entry() -> None:
    entry = Entry(serve_command(), home_variable(Home.locate(), {}))
    # Claude Desktop's form is the one that most clients have adopted.
    print_json(with_entry(CLIENTS["claude-desktop"], {}, ("mcpServers",), entry))
    if notice := cache_warning(entry.argv[0]):
        tell(notice)


def _print_entry(client: Client) -> None:
    from runic_mcp.clients.files import main_entry_place

    home = Home.locate()
    entry = proposed_entry(client, serve_command(), home, _interpreters(home), Entry())
    path, place = main_entry_place(client)
    _print_document(client, with_entry(client, {}, place, entry))
    first = f"quit {client.title}, then " if client.is_app else ""
    advice = cache_warning(entry.argv[0]) or f"To put it there, {first}run: {client.write_command}"
    tell(f"This belongs in {path}\n{advice}")


def _print_project_entry(client: Client, setup: str | None) -> None:
    from runic_mcp.clients.projects import project_entry, project_file, project_notices

    path, entry = project_file(client), project_entry(client, setup, Entry())
    _print_document(client, with_entry(client, {}, (client.servers_key,), entry))
    tell(f"This belongs in {path}\nTo put it there, add --write.")
    for notice in project_notices(client, Home.locate(), setup):
        tell(notice)


def _print_document(client: Client, document: Document) -> None:
    from runic_mcp.clients.editors import render_toml

    if client.syntax == "toml":
        click.echo(clean(render_toml(document), keep="\n"), nl=False)
    else:
        print_json(document)


def _edit(client: Client, write: bool, project: bool, setup: str | None) -> None:
    from runic_mcp.clients.connections import connect, disconnect
    from runic_mcp.clients.projects import edit_project, project_notices

    home, changed = Home.locate(), False
    if project:
        edits = iter([edit := edit_project(client, setup, write)])
        edit.notices.extend(project_notices(client, home, setup) if write else ())
    else:
        edits = connect(client, home, _interpreters(home)) if write else disconnect(client, home)
    for edit in edits:
        changed |= edit.changed
        if edit.changed:
            tell(f"{'Wrote the entry to' if write else 'Removed the entry from'} {edit.path}")
        else:
            tell(f"{edit.path} {'is up to date' if write else 'has no entry for runic'}. Nothing was changed.")
        if edit.backup:
            tell(f"The file as it was is in {edit.backup}")
        for notice in edit.notices:
            tell(notice)
    if changed:
        tell(f"Restart {client.title} for this to take effect.")
        if client.is_app:
            tell("If it undoes the change, quit it first, then run this again.")

"""`add` and `folder`."""

import os
import sys
from dataclasses import replace

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.enable import report_enabled
from runic_mcp.cli.output import clean, tell
from runic_mcp.cli.sandbox import sandbox_options
from runic_mcp.errors import RunicError
from runic_mcp.manage.switches import add_folder
from runic_mcp.model import Choices, Permissions, Sandbox
from runic_mcp.store.files import make_folder
from runic_mcp.store.home import Home


@click.command()
@click.argument("name", metavar="FOLDER|ID", type=click.Path(readable=False))
@click.argument("command", metavar="[-- COMMAND [ARG]...]", nargs=-1)
@click.option(
    "--env",
    "variables",
    metavar="NAME[=VALUE]",
    multiple=True,
    help="A variable for the server. NAME alone takes this shell's value, or asks for one.",
)
@click.option(
    "--cwd", metavar="DIR", type=click.Path(exists=True, file_okay=False), help="The folder in which the server runs."
)
@click.option("--url", metavar="URL", help="The address of a remote server.")
@click.option("--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="A header for the remote server.")
@click.option("--allow-http", is_flag=True, help="Send its secrets even over plain http to another machine.")
@click.option("--roots", is_flag=True, help="Let the server ask your client for its folders.")
@click.option("--sampling", is_flag=True, help="Let the server use your client's model.")
@click.option(
    "--load-timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 1e9, min_open=True),
    help="How long the server may take to start. The default is 60.",
)
@sandbox_options
def add(
    name: str,
    command: tuple[str, ...],
    variables: tuple[str, ...],
    cwd: str | None,
    url: str | None,
    headers: tuple[str, ...],
    allow_http: bool,
    roots: bool,
    sampling: bool,
    load_timeout: float | None,
    grants: Permissions | None,
) -> None:
    """Add a folder package or an existing MCP server, and enable it.

    A folder is registered where it is. A server is started now, to see what it offers, and from then on only
    when it is used.

    \b
    Examples:
      runic mcp add ./example_plugins/git
      runic mcp add clock -- uvx mcp-server-time
      runic mcp add docs --url https://example.com/mcp --header 'Authorization: Bearer ...'
    """
    catalog = Catalog(Home.locate())
    if not command and not url:
        if variables or cwd or headers or allow_http or roots or sampling or load_timeout:
            raise click.UsageError("These options are for a server. Give its command after --, or its --url.")
        report_enabled(catalog, add_folder(catalog, name, grants).id)
        return
    if (command and (url or headers or allow_http)) or (url and (variables or cwd)):
        raise click.UsageError("Give either a command, with --env and --cwd, or --url, with --header.")
    from runic_mcp.host import run_with_host
    from runic_mcp.manage.servers import LoginNeeded, add_server, command_mount, url_mount

    mount = (
        url_mount(url, dict(map(_header, headers)))
        if url
        else command_mount(command, dict(map(_variable, variables)), cwd)
    )
    mount = mount._replace(server=replace(mount.server, roots=roots, sampling=sampling, allow_http=allow_http))
    choices = Choices(limits={"load_timeout_seconds": load_timeout} if load_timeout else {})
    if grants is not None:
        choices = replace(choices, sandbox=Sandbox("on", granted=grants))
    try:
        run_with_host(catalog, lambda host: add_server(host, name, mount, choices))
    except LoginNeeded as error:
        tell(str(error))
    else:
        report_enabled(catalog, name)


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if equals or name in os.environ:
        return name, value if equals else os.environ[name]
    if not sys.stdin.isatty():
        raise click.UsageError(clean(f"{name} is not set in this shell. Give it as --env {name}=VALUE."))
    return name, click.prompt(name, hide_input=True, err=True)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:  # It is not repeated, since it may be a secret.
        raise click.UsageError("Give each header as 'Name: value'.")
    return name.strip(), value.strip()


@click.command()
@click.option("--open", "reveal", is_flag=True, help="Also show it in the file manager.")
def folder(reveal: bool) -> None:
    """Print the folder in which packages are found without `add`.

    \b
    Example:
      cp -r my-package "$(runic mcp folder)"
    """
    path = Home.locate().packages_folder
    make_folder(path)
    click.echo(clean(str(path)))
    if reveal and click.launch(str(path)) != 0:
        raise RunicError("No file manager could be started. Open the folder above yourself.")

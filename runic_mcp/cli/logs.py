"""`logs`."""

import time
from contextlib import suppress

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.catalog import package_ids
from runic_mcp.cli.output import clean, json_option, print_json, tell
from runic_mcp.store.home import Home
from runic_mcp.store.logs import LogReader

_FOLLOW_SECONDS = 0.2


@click.command()
@click.argument("package_id", metavar="[ID]", required=False, shell_complete=package_ids)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines, until Ctrl-C.")
@click.option("-n", "--lines", "count", type=click.IntRange(0), default=100, show_default=True, help="Lines to show.")
@json_option
def logs(package_id: str | None, follow: bool, count: int, as_json: bool) -> None:
    """Show calls and packages' stderr, with times in UTC.

    \b
    Example:
      runic mcp logs git --follow
    """
    if follow and as_json:
        raise click.UsageError("--json prints one document, so it does not go with --follow.")
    home = Home.locate()
    reader = LogReader(home, package_id)
    lines = reader.last_lines(count)
    if package_id and not lines:
        Catalog(home).registry.package(package_id)  # A mistyped id is an error, not an empty log.
    if as_json:
        print_json([dict(zip(("time", "package", "kind", "text"), line.split(" ", 3), strict=False)) for line in lines])
        return
    if not lines and not follow:
        tell("Nothing has been logged yet.")
    _print(lines)
    with suppress(KeyboardInterrupt):
        while follow:
            time.sleep(_FOLLOW_SECONDS)
            _print(reader.new_lines())


def _print(lines: list[str]) -> None:
    click.echo("".join(clean(line, keep="\t") + "\n" for line in lines), nl=False)

"""`usage` and its verbs. Each imports what it needs, because `statusline` runs on every turn of a conversation."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

import click

from runic_mcp.cli.output import json_option, print_json
from runic_mcp.store.home import Home

if TYPE_CHECKING:
    from runic_mcp.usage.collecting import Outcome


@click.group(invoke_without_command=True, subcommand_metavar="[VERB]")
@json_option
@click.pass_context
def usage(context: click.Context, as_json: bool) -> None:
    """Show AI providers' quotas, and collect them.

    Without a verb, shows what clients see through runic_limits and runic_health.

    \b
    Example:
      runic mcp usage refresh && runic mcp usage
    """
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"as_json": as_json}}
        return
    from runic_mcp.cli.usage_view import print_report
    from runic_mcp.usage.reports import full_report

    (print_json if as_json else print_report)(full_report(Home.locate()))


@usage.command()
@click.option("--watch", is_flag=True, help="Keep reading, and print what changes, until Ctrl-C.")
@click.option(
    "--interval",
    metavar="SECONDS",
    type=click.IntRange(1, 86400),
    default=30,
    show_default=True,
    help="Time between reads, with --watch.",
)
@json_option
def refresh(watch: bool, interval: int, as_json: bool) -> None:
    """Read Codex's logs and Claude Code's cache.

    \b
    Example:
      runic mcp usage refresh --watch
    """
    from runic_mcp.cli.usage_view import print_outcomes
    from runic_mcp.usage import collecting

    if watch and as_json:
        raise click.UsageError("--json prints one document, so it does not go with --watch.")
    home = Home.locate()
    if not watch:
        _report(collecting.refresh(home), as_json)
        return
    previous: list[Outcome] = []
    with suppress(KeyboardInterrupt):
        while True:
            outcomes = collecting.refresh(home)
            print_outcomes([outcome for outcome in outcomes if outcome not in previous])
            previous = [*outcomes, *(old | {"status": "unchanged"} for old in outcomes if old["status"] == "updated")]
            time.sleep(interval)


@usage.command("import")
@click.argument("file", metavar="FILE|-", type=click.File("rb"))
@json_option
def import_command(file: BinaryIO, as_json: bool) -> None:
    """Read CodexBar's JSON from a file or stdin.

    \b
    Example:
      codexbar usage --format json | runic mcp usage import -
    """
    from runic_mcp.usage.collecting import import_codexbar

    origin = "The input" if file.name == "<stdin>" else file.name
    _report(import_codexbar(Home.locate(), file.read(), origin), as_json)


@usage.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
def statusline(command: tuple[str, ...]) -> None:
    """Be Claude Code's status line, and record its limits.

    Prints a short line. To keep a status line that you already have, name its command: it gets the same input.

    \b
    Example, as statusLine.command in ~/.claude/settings.json:
      runic mcp usage statusline
      runic mcp usage statusline -- ~/.claude/my-line.sh
    """
    from runic_mcp.cli.usage_statusline import print_status_line

    print_status_line(command)


def _report(outcomes: "list[Outcome]", as_json: bool) -> None:
    from runic_mcp.cli.usage_view import print_outcomes

    (print_json if as_json else print_outcomes)(outcomes)
    if any(outcome["status"] == "failed" for outcome in outcomes):
        raise SystemExit(1)

"""`usage` and its verbs. Each imports what it needs, because `statusline` runs on every turn of a conversation."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from runic_mcp.cli.output import Cell, clean, console, counted, is_terminal, json_option, print_json, print_rows, tell
from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home
from runic_mcp.usage.readings import Reading, Window, all_windows, has_expired, has_numbers, label_for, windows_of
from runic_mcp.usage.values import as_text, at, parse_json, to_epoch

if TYPE_CHECKING:
    from runic_mcp.usage.collect import Update

_BAR_WIDTH = 20
_LABEL_WIDTH = 14
_STATUS_STYLES = {"updated": "green", "failed": "red", "absent": "dim"}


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
    from runic_mcp.usage.reports import full_report

    (print_json if as_json else _print_report)(full_report(Home.locate()))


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
    from runic_mcp.usage import collect

    if watch and as_json:
        raise click.UsageError("--json prints one document, so it does not go with --watch.")
    home = Home.locate()
    if not watch:
        _finish(collect.refresh(home), as_json)
        return
    previous: list[Update] = []
    with suppress(KeyboardInterrupt):
        while True:
            updates = collect.refresh(home)
            _print_updates([update for update in updates if update not in previous])
            previous = [*updates, *(old | {"status": "unchanged"} for old in updates if old["status"] == "updated")]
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
    from runic_mcp.usage.collect import import_codexbar

    origin = "The input" if file.name == "<stdin>" else file.name
    _finish(import_codexbar(Home.locate(), file.read(), origin), as_json)


@usage.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
def statusline(command: tuple[str, ...]) -> None:
    """Record the limits that Claude Code gives its status line.

    Prints a short line. To keep a status line that you already have, name its command: it gets the same input.

    \b
    Example, as statusLine.command in ~/.claude/settings.json:
      runic mcp usage statusline
      runic mcp usage statusline -- ~/.claude/my-line.sh
    """
    _print_status_line(command)


def _finish(updates: "list[Update]", as_json: bool) -> None:
    (print_json if as_json else _print_updates)(updates)
    if any(update["status"] == "failed" for update in updates):
        raise SystemExit(1)


def _print_report(report: dict[str, Any]) -> None:
    now = time.time()
    providers = report["providers"]
    for provider in providers:
        if is_terminal():
            _draw(provider, now)
        else:
            rows = [("Data", _freshness(provider, now)), *((label, text) for label, _, text in _rows(provider, now))]
            print_rows((provider["id"], *row) for row in rows)
    covered = [provider for provider in providers if has_numbers(provider)]
    fresh = sum(not provider["stale"] for provider in covered)
    coverage = f"{counted(len(providers), 'provider')}: {len(covered)} with numbers, {fresh} of them fresh."
    click.echo(coverage, err=not is_terminal())
    for warning in report.get("warnings", ()):
        tell(warning)


def _print_updates(updates: list[dict[str, Any]]) -> None:
    rows: list[list[Cell]] = []
    for update in updates:
        taken = f"Taken {_ago(update['updatedAt'], time.time())}." if "updatedAt" in update else ""
        kept = "The stored reading is newer, and stays." if update["status"] == "older" else ""
        detail = " ".join(filter(None, (taken, kept, update.get("message"))))
        status = (update["status"], _STATUS_STYLES.get(update["status"], ""))
        rows.append([update.get("provider", "?"), status, detail])
    if rows:
        print_rows(rows)


def _percent_text(window: Window) -> str:
    percent = window["usedPercent"]
    # Rounding must not say that a quota is used up when it is not.
    return f"{min(round(percent, 1), 99.9) if percent < 100 else round(percent, 1):g}%"


def _reset_text(window: Window, now: float) -> str:
    if "resetsAt" in window:
        return f"resets in {_span(to_epoch(window['resetsAt']) - now)}"
    return str(window.get("resetDescription", ""))


def _draw(provider: Reading, now: float) -> None:
    from rich.table import Table
    from rich.text import Text

    screen = console()
    style = "red" if provider["hasError"] else "yellow" if provider["stale"] else "dim"
    screen.print(Text.assemble((clean(provider["id"]), "bold"), "  ", (_freshness(provider, now), style)))
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(min_width=_LABEL_WIDTH, max_width=2 * _LABEL_WIDTH, overflow="fold")
    table.add_column(overflow="fold")
    for label, percent, text in _rows(provider, now):
        table.add_row(Text(clean(label)), Text.assemble(*_bar(percent), clean(text)))
    if table.rows:
        screen.print(table)
    screen.print()


def _bar(percent: float | None) -> list[Cell]:
    if percent is None:
        return []
    filled = int(min(max(percent, 0), 100) * _BAR_WIDTH / 100)
    style = "red" if percent >= 90 else "yellow" if percent >= 70 else "green"
    return [("█" * filled, style), ("░" * (_BAR_WIDTH - filled), "dim"), "  "]


def _freshness(provider: Reading, now: float) -> str:
    notes = {
        f"updated {_ago(provider['updatedAt'], now)}" if "updatedAt" in provider else "no date": True,
        "stale": provider.get("stale") and "updatedAt" in provider,
        f"source: {provider.get('source')}": "source" in provider,
        "last refresh failed": provider.get("hasError"),
        "no numbers": not has_numbers(provider),
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def _rows(provider: Reading, now: float) -> Iterator[tuple[str, float | None, str]]:
    """Each row's label, the percentage for its bar if one holds, and its text."""
    for label, window in _labelled_windows(provider):
        age = f"updated {_ago(window['updatedAt'], now)}" if "updatedAt" in window else None
        if window.get("hasKnownLimit") is False:
            yield label, None, _joined("no known limit", window.get("resetDescription"))
        elif window.get("expired"):
            yield label, None, f"reset {_ago(window['resetsAt'], now)}; it was at {_percent_text(window)}"
        else:
            yield label, window["usedPercent"], _joined(f"{_percent_text(window)} used", _reset_text(window, now), age)
    if "creditsRemaining" in provider:
        age = f"updated {_ago(provider['creditsUpdatedAt'], now)}" if "creditsUpdatedAt" in provider else None
        failure = "last refresh failed" if provider.get("creditsHasError") else None
        yield "Credits", None, _joined(f"{_amount(provider['creditsRemaining'])} left", age, failure)
    if balance := provider.get("balance"):
        yield "Balance", None, f"{_amount(balance['available'], balance.get('currency'))} available"
    if extra := provider.get("extraUsage"):
        currency = extra.get("currencyCode")
        limit = f" of {_amount(extra['limit'], currency)}" if extra.get("limit") else ""
        state = "switched off" if extra.get("isEnabled") is False else None
        yield (
            "Extra usage",
            None,
            _joined(f"{_amount(extra['used'], currency)}{limit} used", extra.get("period"), state),
        )
        if "balance" in extra:
            yield "Extra balance", None, f"{_amount(extra['balance'], currency)} available"
        if credits := extra.get("apiCredits"):
            yield "API credits", None, f"{_amount(credits['available'], credits.get('currencyCode'))} available"
    for account in provider.get("otherAccounts", ()):
        name = f"Account {account['account']}"
        yield name, None, _freshness(account, now)
        yield from ((f"{name}, {label}", percent, text) for label, percent, text in _rows(account, now))


def _labelled_windows(provider: Reading) -> list[tuple[str, Window]]:
    """Windows that would share a label are told apart by their keys."""
    extra = {f"extra {number}": window for number, window in enumerate(provider.get("extraWindows", ()), 1)}
    windows = windows_of(provider) | extra
    labels = {
        key: window.get("label") or label_for(window.get("windowMinutes")) or key.capitalize()
        for key, window in windows.items()
    }
    counts = Counter(labels.values())
    return [(label if counts[label] == 1 else f"{label} ({key})", windows[key]) for key, label in labels.items()]


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _amount(amount: float, currency: str | None = None) -> str:
    return f"{amount:,.2f} {currency or ''}".strip()


def _ago(date: str, now: float) -> str:
    seconds = now - to_epoch(date)
    return "just now" if seconds < 60 else f"{_span(seconds)} ago"


def _span(seconds: float) -> str:
    hours, minutes = divmod(max(1, int(seconds // 60)), 60)
    days, hours = divmod(hours, 24)
    parts = {"d": days, "h": hours} if days else {"h": hours, "m": minutes}
    return " ".join(f"{count}{unit}" for unit, count in parts.items() if count)


def _print_status_line(command: Sequence[str]) -> None:
    """No output, or a non-zero exit, would blank the user's status line, so neither happens."""
    from runic_mcp.usage.readers.claude_statusline import reading_in, record

    data = b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read()
    status, reading = None, None
    try:
        status = parse_json(data)
        if reading := reading_in(status):
            for warning in reading.get("warnings", ()):
                tell(warning)
            record(Home.locate(), status, reading)
    except ValueError as error:
        tell(f"Nothing was recorded. Stdin must be the JSON that Claude Code gives a status line: {error}.")
    except (RunicError, OSError) as error:
        tell(f"Nothing was recorded. {error}")
    click.echo((_output_of(command, data) if command else None) or _our_line(status, reading), nl=False)


def _output_of(command: Sequence[str], data: bytes) -> bytes | None:
    import subprocess

    # One word is a command line, as Claude Code's own setting is.
    words = ["/bin/sh", "-c", command[0]] if len(command) == 1 else command
    try:
        output = subprocess.run(words, input=data, stdout=subprocess.PIPE, check=False).stdout
    except OSError as error:
        tell(f"Cannot run {command[0]}: {error.strerror}. Check the command after `statusline`.")
        return None
    return output if output.strip() else None


def _our_line(status: Any, reading: Reading | None) -> bytes:
    now = time.time()
    windows = [window for window in all_windows(reading or {}) if not has_expired(window, now)]
    limits = [
        f"{window['label']} {_percent_text(window)}" + (f", {reset}" if (reset := _reset_text(window, now)) else "")
        for window in windows
    ]
    model = as_text(at(status, "model", "display_name")) or "Claude"
    return clean(" · ".join([model, *(limits or ["no limits reported"])])).encode() + b"\n"

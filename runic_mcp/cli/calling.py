"""`call`."""

import asyncio
import base64
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.completing import callable_tools
from runic_mcp.cli.output import clean, console, is_terminal, json_option, print_json, tell
from runic_mcp.errors import CallError
from runic_mcp.host import Host, run_with_host
from runic_mcp.model import REQUEST_LIMIT_BYTES, OnProgress, Result, error_as_mcp
from runic_mcp.schemas import read_json
from runic_mcp.store.home import Home

_EXAMPLE = """Give one object in single quotes, such as '{"name": "Ada"}', or pairs such as name=Ada."""


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("tool", shell_complete=callable_tools)
@click.argument("words", metavar="[JSON | - | NAME=VALUE...]", nargs=-1)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="Save the result or picture there.")
@json_option
def call(tool: str, words: tuple[str, ...], output: Path | None, as_json: bool) -> None:
    """Call a tool as a client would, and print its result.

    Arguments are one JSON object, - to read it from stdin, or pairs whose values are read as the tool's schema
    asks. --json prints the whole MCP result.

    \b
    Example:
      runic mcp call git_log repository="$PWD" limit=3
    """
    arguments, are_pairs = _parse_arguments(words)

    async def call_and_print(host: Host) -> int:
        _cancel_on_signals()
        try:
            with _progress_bar(tool) as on_progress:
                result = await host.call(tool, arguments, on_progress, from_shell=are_pairs)
        except CallError as error:
            _report_failure(error, list(host.journal.recent_stderr), as_json)
            return 1
        _print_result(result, output, as_json)
        package = host.catalog.registry.package(tool.partition("_")[0])
        for notice in filter(None, [package.ungranted_notice(), *host.catalog.problems]):
            tell(notice)
        return 0

    try:
        status = run_with_host(Catalog(Home.locate()), call_and_print)
    except (KeyboardInterrupt, asyncio.CancelledError):
        tell("Cancelled.")
        status = 130
    raise SystemExit(status)


def _cancel_on_signals() -> None:
    """Cancelling lets the package tidy up."""
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM):
        task.get_loop().add_signal_handler(number, task.cancel)


def _parse_arguments(words: tuple[str, ...]) -> tuple[dict[str, Any], bool]:
    if len(words) == 1 and (words[0].lstrip().startswith(("{", "[")) or "=" not in words[0]):
        data = (
            sys.stdin.buffer.read(REQUEST_LIMIT_BYTES + 1)
            if words[0] == "-"
            else words[0].encode(errors="surrogateescape")
        )
        if len(data) > REQUEST_LIMIT_BYTES:
            raise click.UsageError(f"The arguments are past the limit of {REQUEST_LIMIT_BYTES >> 20} MiB.")
        return _read_object(data), False
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not name or not equals or name.startswith("--"):
            raise click.UsageError(clean(f"{word} is not NAME=VALUE. {_EXAMPLE}"))
        if name in pairs:
            raise click.UsageError(clean(f'{name} is given twice. Write a list as JSON: {name}=\'["a", "b"]\''))
        pairs[name] = value
    return _read_object(json.dumps(pairs).encode()), True


def _read_object(data: bytes) -> dict[str, Any]:
    try:
        arguments = read_json(data)
    except ValueError as error:
        raise click.UsageError(f"The arguments are not JSON: {error}. {_EXAMPLE}") from None
    if not isinstance(arguments, dict):
        raise click.UsageError(f"The arguments are not a JSON object. {_EXAMPLE}")
    return arguments


@contextmanager
def _progress_bar(tool: str) -> Iterator[OnProgress | None]:
    """On a terminal, a bar that appears at the tool's first report."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def update(done: float, total: float | None, message: str | None) -> None:
            from rich import progress

            if not bars:
                columns = progress.BarColumn(), progress.TaskProgressColumn()
                label = progress.TextColumn("{task.description}", markup=False)
                bars.append(
                    stack.enter_context(progress.Progress(label, *columns, console=console(True), transient=True))
                )
                bars[0].add_task(tool, total=total)
            bars[0].update(bars[0].task_ids[0], completed=done, total=total, description=clean(message or tool)[:40])

        yield update if sys.stderr.isatty() else None


def _print_result(result: Result, output: Path | None, as_json: bool) -> None:
    if output:
        output.write_bytes(base64.b64decode(result.value["data"]) if result.is_image else result.text.encode())
        tell(f"Saved to {output}.")
    elif as_json:
        print_json(result.as_mcp())
    elif not is_terminal():
        sys.stdout.buffer.write(result.text.encode() + b"\n")
        sys.stdout.buffer.flush()
    elif result.is_image:
        tell(f"The result is a picture ({result.value['mimeType']}). Save it with --output FILE.")
    elif result.text == result.value:
        click.echo(clean(result.text, keep="\n\t"))
    else:
        print_json(result.value)


def _report_failure(error: CallError, stderr: list[str], as_json: bool) -> None:
    if as_json:
        print_json(error_as_mcp(str(error)))
    for line in stderr:
        tell(f"  | {line[:500]}")
    tell(f"Error: {error}")

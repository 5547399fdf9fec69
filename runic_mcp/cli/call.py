"""`call`."""

import asyncio
import base64
import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import ungranted_notice
from runic_mcp.cli.catalog import callable_tools
from runic_mcp.cli.output import clean, console, is_terminal, json_option, print_json, tell
from runic_mcp.errors import CallError
from runic_mcp.host import Host, run_with_host
from runic_mcp.model import REQUEST_LIMIT_BYTES, Caller, Request, Result, error_as_mcp
from runic_mcp.schemas.parsing import read_json
from runic_mcp.store.home import Home

if TYPE_CHECKING:
    from rich.progress import Progress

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
            with _Terminal(tool) as caller:
                result = await host.send(Request("tools/call", tool, arguments), caller, from_shell=are_pairs)
        except CallError as error:
            _report_failure(error, list(host.log.recent_stderr), as_json)
            return 1
        _print_result(result, output, as_json)
        package = host.catalog.registry.package(tool.partition("_")[0])
        for notice in filter(None, [ungranted_notice(package), *host.catalog.consent.problems]):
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


class _Terminal(Caller, ExitStack[None]):
    """The user at the shell. On a terminal, a bar appears at the first report of progress."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label
        self._bar: Progress | None = None

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if not sys.stderr.isatty():
            return
        from rich import progress

        if not self._bar:
            label = progress.TextColumn("{task.description}", markup=False)
            columns = label, progress.BarColumn(), progress.TaskProgressColumn()
            self._bar = self.enter_context(progress.Progress(*columns, console=console(True), transient=True))
            self._bar.add_task(self._label, total=total)
        description = clean(message or self._label)[:40]
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=description)


def _print_result(result: Result, output: Path | None, as_json: bool) -> None:
    (block,) = result.content
    text = block["text"] if result.is_value else json.dumps(block, separators=(",", ":"))
    if output:
        output.write_bytes(text.encode() if result.is_value else base64.b64decode(block["data"]))
        tell(f"Saved to {output}.")
    elif as_json:
        print_json(result.as_mcp())
    elif not is_terminal():
        sys.stdout.buffer.write(text.encode() + b"\n")
        sys.stdout.buffer.flush()
    elif not result.is_value:
        tell(f"The result is a picture ({block['mimeType']}). Save it with --output FILE.")
    elif text == result.value:
        click.echo(clean(text, keep="\n\t"))
    else:
        print_json(result.value)


def _report_failure(error: CallError, stderr: list[str], as_json: bool) -> None:
    if as_json:
        print_json(error_as_mcp(str(error)))
    for line in stderr:
        tell(f"  | {line[:500]}")
    tell(f"Error: {error}")

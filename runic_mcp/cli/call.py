"""`call`, `read` and `prompt`."""

import base64
import json
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from runic_mcp.catalog import CatalogForOne
from runic_mcp.catalog.registry import ungranted_notice
from runic_mcp.cli.catalog import callable_tools, prompt_names, resource_uris
from runic_mcp.cli.output import clean, is_terminal, json_option, print_json, tell
from runic_mcp.cli.terminal import Terminal
from runic_mcp.errors import CallError
from runic_mcp.host import Host, run_with_host
from runic_mcp.model import (
    CALL_TOOL,
    GET_PROMPT,
    READ_RESOURCE,
    REQUEST_LIMIT_BYTES,
    Json,
    Request,
    Result,
    error_as_mcp,
)
from runic_mcp.names import split_name
from runic_mcp.schemas import Schema
from runic_mcp.schemas.parsing import read_json
from runic_mcp.store.home import Home

_EXAMPLE = """Give one object in single quotes, such as '{"name": "Ada"}', or pairs such as name=Ada."""

_output_option = click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the result, or its pictures and files, to FILE.",
)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("tool", shell_complete=callable_tools)
@click.argument("words", metavar="[JSON | - | NAME=VALUE...]", nargs=-1)
@_output_option
@json_option
def call(tool: str, words: tuple[str, ...], output: Path | None, as_json: bool) -> None:
    """Call a tool as a client would, and print its result.

    Give the arguments as NAME=VALUE pairs, as one JSON object, or as - to read that object from stdin. A pair's
    value is converted to the type that the tool expects. --json prints the whole MCP result.

    \b
    Example:
      runic mcp call git_log repository="$PWD" limit=3
    """
    _send(Request(CALL_TOOL, tool, _parse_arguments(words)), output, as_json, are_pairs=not _is_json(words))


@click.command()
@click.argument("uri", shell_complete=resource_uris)
@_output_option
@json_option
def read(uri: str, output: Path | None, as_json: bool) -> None:
    """Read a resource as a client would, and print it.

    \b
    Example:
      runic mcp read "sqlite://schema$PWD/shop.db"
    """
    _send(Request(READ_RESOURCE, "", {}, uri.encode(errors="replace").decode() or " "), output, as_json)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("name", shell_complete=prompt_names)
@click.argument("words", metavar="[NAME=VALUE]...", nargs=-1)
@json_option
def prompt(name: str, words: tuple[str, ...], as_json: bool) -> None:
    """Get a prompt as a client would, and print its messages.

    \b
    Example:
      runic mcp prompt sqlite_explore database=shop.db
    """
    _send(Request(GET_PROMPT, name, _parse_arguments(words)), None, as_json)


def _send(request: Request, output: Path | None, as_json: bool, are_pairs: bool = False) -> NoReturn:
    async def send_and_print(host: Host) -> int:
        try:
            with Terminal(request.uri or request.name) as caller:
                result = await host.send(await _typed(host, request) if are_pairs else request, caller)
            if result.is_error and not as_json:
                raise CallError("\n".join(block.get("text", "") for block in result.content))
        except CallError as error:
            _report_failure(error, list(host.log.recent_stderr), as_json)
            return 1
        if as_json and not output:
            print_json(result.as_mcp(request.method))
        else:
            _print_result(result, output, request.method)
        package = host.catalog.registry.by_id.get(split_name(request.name)[0])
        for notice in filter(None, [ungranted_notice(package) if package else None, *host.catalog.consent.problems]):
            tell(notice)
        return int(result.is_error)

    try:
        status = run_with_host(CatalogForOne(Home.locate(), split_name(request.name)[0]), send_and_print)
    except KeyboardInterrupt:
        tell("Cancelled.")
        status = 130
    raise SystemExit(status)


async def _typed(host: Host, request: Request) -> Request:
    """Pairs are all text. The host repairs that for a tool whose arguments it checks, and this does for the others."""
    package_id, name = split_name(request.name)
    package = await host.supervisor.current(package_id)
    if not package or not (tool := package.offer.tools.get(name)) or not tool.verbatim:
        return request
    return request._replace(arguments=Schema(tool.verbatim["inputSchema"]).check(request.arguments, repair=True)[0])


def _is_json(words: tuple[str, ...]) -> bool:
    return len(words) == 1 and (words[0].lstrip().startswith(("{", "[")) or "=" not in words[0])


def _parse_arguments(words: tuple[str, ...]) -> dict[str, Any]:
    if _is_json(words):
        data = (
            sys.stdin.buffer.read(REQUEST_LIMIT_BYTES + 1)
            if words[0] == "-"
            else words[0].encode(errors="surrogateescape")
        )
        if len(data) > REQUEST_LIMIT_BYTES:
            raise click.UsageError(f"The arguments are past the limit of {REQUEST_LIMIT_BYTES >> 20} MiB.")
        return _read_object(data)
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not name or not equals or name.startswith("--"):
            raise click.UsageError(clean(f"{word} is not NAME=VALUE. {_EXAMPLE}"))
        if name in pairs:
            raise click.UsageError(clean(f'{name} is given twice. Write a list as JSON: {name}=\'["a", "b"]\''))
        pairs[name] = value
    return _read_object(json.dumps(pairs).encode())


def _read_object(data: bytes) -> dict[str, Any]:
    try:
        arguments = read_json(data)
    except ValueError as error:
        raise click.UsageError(f"The arguments are not JSON: {error}. {_EXAMPLE}") from None
    if not isinstance(arguments, dict):
        raise click.UsageError(f"The arguments are not a JSON object. {_EXAMPLE}")
    return arguments


def _print_result(result: Result, output: Path | None, method: str) -> None:
    """With `output`, the pictures and files are saved and the rest is printed. Without any, the text is saved."""
    parts = [block.get("resource", block) for block in result.content]
    files = [
        part
        for block, part in zip(result.content, parts, strict=True)
        if block["type"] not in ("text", "resource_link")
    ]
    if output and not files:
        parts = files = [{"text": "\n".join(part.get("text") or part.get("uri", "") for part in parts)}]
    has_roles = len({block.get("role") for block in result.content}) > 1
    for block, part in zip(result.content, parts, strict=False):
        if has_roles:
            click.echo(f"[{block['role']}]")
        if output and (number := next((n for n, file in enumerate(files) if file is part), None)) is not None:
            path = output.with_stem(f"{output.stem}-{number + 1}") if number else output
            path.write_bytes(_bytes_of(part))
            tell(f"Saved to {path}.")
        elif not is_terminal():
            is_raw = method == READ_RESOURCE and not parts[1:]
            data = _bytes_of(part) if is_raw or "text" in part else json.dumps(block, separators=(",", ":")).encode()
            sys.stdout.buffer.write(data if is_raw else data + b"\n")
            sys.stdout.buffer.flush()
        elif result.is_value and block is result.content[0] and part["text"] != result.value:
            print_json(result.value)
        elif "text" in part or block["type"] == "resource_link":
            click.echo(clean(part.get("text", part.get("uri")), keep="\n\t"))
        else:
            kind = {"image": "picture", "audio": "sound"}.get(block["type"], "file")
            verb = "has" if parts[1:] else "is"
            tell(f"The result {verb} a {kind} ({part.get('mimeType')}). Save it with --output FILE.")


def _bytes_of(part: Json) -> bytes:
    return str(part["text"]).encode() if "text" in part else base64.b64decode(part.get("data") or part.get("blob", ""))


def _report_failure(error: CallError, stderr: list[str], as_json: bool) -> None:
    if as_json:
        print_json(error_as_mcp(str(error)))
    for line in stderr:
        tell(f"  | {line[:500]}")
    tell(f"Error: {error}")

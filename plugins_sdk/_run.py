"""The one-call protocol of folder packages, for a module that implements the hooks."""

import inspect
import json
import os
import sys
from typing import Any, NoReturn

from plugins_sdk._channel import DATA_DIR_VARIABLE, MANIFEST_NAME, Kind


def run() -> NoReturn:
    """Answer the one call on stdin with the running script's tools, and exit.

    The package id, which prefixes the settings, comes from the manifest in the script's folder or above it.
    """
    from plugins_sdk._results import failure_text

    answer = os.fdopen(os.dup(1), "wb")
    sys.stdout.flush()
    os.dup2(2, 1)  # What the tool prints must not become part of the answer.
    try:
        payload, status = _answer(json.loads(sys.stdin.buffer.read())), 0
    except (Exception, SystemExit) as error:
        payload, status = json.dumps({"error": failure_text(error)}).encode(), 1
    with answer:
        answer.write(payload + b"\n")
    sys.exit(status)


def _answer(request: dict[str, Any]) -> bytes:
    from plugins_sdk._pack import Pack
    from plugins_sdk._results import ArgumentError, Fault, as_block, as_json, reply_with

    package_id, entry = _from_manifest(request["tool"])
    pack = Pack(sys.modules["__main__"], package_id, os.environ.get(DATA_DIR_VARIABLE))
    if pack.settings.problems:
        raise Fault("; ".join(problem.message for problem in pack.settings.problems))
    tool = pack.tools.get(request["tool"])
    if tool is None:
        raise Fault(f"There is no tool {request['tool']}. The tools are: {', '.join(pack.tools)}.")
    try:
        kind, payload = reply_with(tool.finish(_call(pack, tool, request.get("arguments") or {})))
    except ArgumentError as error:
        raise Fault(f"Invalid arguments for {tool.name}: {error}") from None
    plain: Any = payload.decode() if kind is Kind.TEXT else json.loads(payload)
    result: dict[str, Any] = plain if kind is Kind.CONTENT else {"content": [as_block(plain)], "value": plain}
    if "value" in result:
        value = result.pop("value")
        is_object = isinstance(value, dict) and not tool.describe().get("wrapsResult")
        result["structuredContent"] = value if is_object else {"result": value}
    if entry.get("returns") == "content":
        return as_json(result)
    if kind is Kind.CONTENT and result["content"][1:]:
        raise Fault(f'{tool.name} returned several blocks; give it "returns": "content" in the manifest')
    return as_json(result.get("structuredContent") or (result["content"][0] if kind is Kind.CONTENT else {}))


def _call(pack: Any, tool: Any, arguments: dict[str, Any]) -> Any:
    """Inside the pack's lifespan."""
    from contextlib import ExitStack

    async def call_async() -> Any:
        async with pack.lifespan() as pack.state:
            value = tool.call(arguments, pack.context())
            return await value if inspect.iscoroutine(value) else value

    with ExitStack() as stack:
        if pack.has_lifespan and not pack.has_async_lifespan:
            pack.state = stack.enter_context(pack.lifespan())
        value = call_async() if pack.has_async_lifespan else tool.call(arguments, pack.context())
        if inspect.iscoroutine(value):
            import asyncio

            value = asyncio.run(value)
        return value


def _from_manifest(tool_name: str) -> tuple[str, dict[str, Any]]:
    """The package's id, and the tool's entry."""
    from pathlib import Path

    script = Path(sys.argv[0]).resolve()
    for folder in script.parents:
        if (folder / MANIFEST_NAME).is_file():
            manifest = json.loads((folder / MANIFEST_NAME).read_bytes())
            return manifest["id"], next((tool for tool in manifest.get("tools", ()) if tool["name"] == tool_name), {})
    return script.stem, {}

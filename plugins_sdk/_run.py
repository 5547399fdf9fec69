"""The one-call protocol of folder packages, for a module that implements the hooks."""

import inspect
import json
import os
import sys
from typing import Any, NoReturn

from plugins_sdk._channel import MANIFEST_NAME, Kind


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
    from plugins_sdk._context import Context
    from plugins_sdk._pack import Pack
    from plugins_sdk._results import Fault, as_structured, reply_with

    pack = Pack(sys.modules["__main__"], _package_id())
    if pack.settings.problems:
        raise Fault("; ".join(problem.message for problem in pack.settings.problems))
    tool = pack.tools.get(request["tool"])
    if tool is None:
        raise Fault(f"There is no tool {request['tool']}. The tools are: {', '.join(pack.tools)}.")
    value = tool.call(request.get("arguments") or {}, Context(pack.settings.values))
    if inspect.iscoroutine(value):
        import asyncio

        value = asyncio.run(value)
    kind, payload = reply_with(tool.finish(value))
    plain: Any = payload.decode() if kind is Kind.TEXT else json.loads(payload)
    plain = plain["content"][0] if kind is Kind.CONTENT else plain
    return reply_with(as_structured(plain, tool.describe().get("wrapsResult", False)))[1]


def _package_id() -> str:
    from pathlib import Path

    script = Path(sys.argv[0]).resolve()
    for folder in script.parents:
        if (folder / MANIFEST_NAME).is_file():
            return str(json.loads((folder / MANIFEST_NAME).read_bytes())["id"])
    return script.stem

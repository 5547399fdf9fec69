"""Runs a folder package's executable: one process a call, with one JSON value in and one out."""

import asyncio
import json
import os
import shutil
from contextlib import nullcontext, suppress
from typing import Any

from pydantic_core import to_json

from plugins_sdk._channel import DATA_DIR_VARIABLE
from runic_mcp.backends import Runtime, cause_of_exit, too_large
from runic_mcp.errors import CallError, Problem, RunicError, joined
from runic_mcp.model import Caller, Package, Request, Result
from runic_mcp.process.environment import package_environment
from runic_mcp.process.spawn import Command, Exit
from runic_mcp.schemas.parsing import read_json
from runic_mcp.sources.folders import Executable
from runic_mcp.store.files import make_folder
from runic_mcp.store.formats import FileFormat

_LAUNCH_FAILURE_STATUSES = (126, 127)
_BINARY_MAGICS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")

_TEXT = {"rule": "a string", "type": "string"}
_BASE64 = {"rule": "Base64 text", "type": "string", "pattern": "^[A-Za-z0-9+/]*={0,2}$"}
_FILE = {
    "rule": "an object with a uri, and a text or a blob",
    "type": "object",
    "properties": {"uri": _TEXT, "mimeType": _TEXT, "text": _TEXT, "blob": _BASE64},
    "anyOf": [{"required": ["uri", "text"]}, {"required": ["uri", "blob"]}],
}
_BLOCK_FIELDS: dict[str, Any] = {
    "text": {"text": _TEXT},
    **dict.fromkeys(("image", "audio"), {"data": _BASE64, "mimeType": _TEXT}),  # noqa: RUF024
    "resource": {"resource": _FILE},
    "resource_link": {"uri": _TEXT, "name": _TEXT},
}
_BLOCK = {
    "rule": "an object with a type",
    "type": "object",
    "required": ["type"],
    "properties": {"type": {"rule": f"one of {', '.join(_BLOCK_FIELDS)}", "enum": list(_BLOCK_FIELDS)}},
    "allOf": [
        {
            "if": {"required": ["type"], "properties": {"type": {"const": kind}}},
            "then": {"required": list(fields), "properties": fields},
        }
        for kind, fields in _BLOCK_FIELDS.items()
    ],
}
_CONTENT = FileFormat(
    {
        "rule": "an object with content",
        "type": "object",
        "required": ["content"],
        "properties": {
            "content": {"rule": "an array of blocks", "type": "array", "items": _BLOCK},
            "structuredContent": {"rule": "an object", "type": "object"},
        },
    }
)


def check(package: Package) -> list[Problem]:
    cause = _launch_problem(package)
    return [Problem("launch", cause, ("executable",))] if cause else []


def open(runtime: Runtime) -> "nullcontext[_Session]":
    return nullcontext(_Session(runtime))


class _Session:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def send(self, request: Request, caller: Caller) -> Result:
        package = self._runtime.package
        try:
            exit, output = await self._run(package, to_json({"tool": request.name, "arguments": request.arguments}))
        except (OSError, ValueError, RunicError) as error:
            raise _failure(package, f"cannot start: {joined(check(package)) or error}") from None
        if len(output) > package.limits["max_output_bytes"]:
            raise too_large(package)
        if exit.status != 0:
            raise _exit_failure(package, exit, output)
        value = _one_value(package, output)
        if package.offer.tools[request.name].returns_content:
            return _as_content(package, value)
        return Result.of_value(value, text=to_json(value).decode())

    async def _run(self, package: Package, request: bytes) -> tuple[Exit, bytes]:
        output = bytearray()

        def collect(data: bytes) -> None:
            output.extend(data)
            if len(output) > package.limits["max_output_bytes"]:
                child.kill()

        executable = _executable(package)
        environment = package_environment(package)
        if package.found.has_data_folder:
            make_folder(data_folder := self._runtime.home.data_folder(package.id, package.origin))
            environment[DATA_DIR_VARIABLE] = str(data_folder)
        command = Command([executable.path], executable.folder, environment)
        child = await self._runtime.spawn(command, collect)
        child.input.write(request + b"\n")
        child.input.close_when_written()
        try:
            return await asyncio.shield(child.exited), bytes(output)
        finally:
            child.stop(terminate=True)


def _executable(package: Package) -> Executable:
    assert isinstance(package.program, Executable)
    return package.program


def _failure(package: Package, cause: str) -> CallError:
    return CallError(f"Package {package.id} {cause}")


def _exit_failure(package: Package, exit: Exit, output: bytes) -> CallError:
    with suppress(ValueError):
        match read_json(output):
            case {"error": str(text)} if text:
                return CallError(text, "error")
    if exit.status in _LAUNCH_FAILURE_STATUSES and (cause := _launch_problem(package)):
        return _failure(package, f"cannot start: {cause}")
    return _failure(package, cause_of_exit(package, exit))


def _one_value(package: Package, output: bytes) -> Any:
    rule = "It must print one JSON value on stdout, and anything else on stderr."
    if not output.strip():
        raise _failure(package, f"printed nothing. {rule}")
    try:
        return read_json(output)
    except json.JSONDecodeError as error:
        what = "more than one value" if _starts_with_a_value(error.doc) else "text that is not JSON"
        raise _failure(package, f"printed {what} (line {error.lineno}, column {error.colno}). {rule}") from None
    except ValueError as error:
        raise _failure(package, f"printed a value that is not usable JSON: {error}.") from None


def _as_content(package: Package, printed: Any) -> Result:
    if problems := _CONTENT.problems(printed):
        raise _failure(package, f"printed content that breaks its rules: {joined(problems[:5])}")
    return Result(printed["content"], printed.get("structuredContent"))


def _starts_with_a_value(text: str) -> bool:
    with suppress(ValueError):
        json.JSONDecoder().raw_decode(text.lstrip())
        return True
    return False


def _launch_problem(package: Package) -> str | None:
    """Why the executable will not start, from its first line."""
    executable = _executable(package)
    name = os.path.relpath(executable.path, executable.folder)
    line = executable.first_line()
    if line is None or line.startswith(_BINARY_MAGICS):
        return None
    if line.startswith(b"\xef\xbb\xbf#!"):
        return f"{name} has a byte order mark before its #! line; save it as UTF-8 without a BOM"
    if not line.startswith(b"#!"):
        return f"{name} has no #! line; start it with one, such as #!/bin/sh or #!/usr/bin/env python3"
    if line.endswith(b"\r\n"):
        return f"{name} has Windows (CRLF) line ends, which break its #! line; save it with LF line ends"
    interpreter = executable.interpreter()
    search_path = package_environment(package).get("PATH", os.defpath)
    if not interpreter or shutil.which(interpreter, path=search_path):
        return None
    if os.sep in interpreter:
        return f"{name} needs the interpreter {interpreter}, which does not exist; install it, or fix the #! line"
    return (
        f"{name} needs {interpreter}, which is not on PATH ({search_path}). Install it; if it is installed, "
        "give the client's entry a PATH that has it with: runic mcp config --client NAME --write"
    )

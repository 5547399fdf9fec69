"""Runs a folder package's executable: one process a call, one JSON value in and one out."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from runic_mcp.errors import CallError
from runic_mcp.model import Executable, Package, Result, Tool
from runic_mcp.runners.base import OneShotRunner, Oversight
from runic_mcp.runners.environment import package_environment
from runic_mcp.runners.journal import Journal
from runic_mcp.runners.launch import launch_problem
from runic_mcp.runners.process import Processes, describe_exit
from runic_mcp.schemas import read_json

_LAUNCH_FAILURE_STATUSES = (126, 127)


class ExecutableRunner(OneShotRunner):
    def __init__(self, processes: Processes, journal: Journal) -> None:
        self._processes = processes
        self._journal = journal

    async def call(self, package: Package, tool: Tool, arguments: dict[str, Any], oversight: Oversight) -> Result:
        assert isinstance(package.program, Executable)
        request = to_json({"tool": tool.name, "arguments": arguments}) + b"\n"
        try:
            status, output = await self._run(package, package.program, request)
        except (OSError, ValueError) as error:
            raise _failure(package, f"cannot start: {launch_problem(package) or error}") from None
        if len(output) > package.choices.max_output_bytes:
            limit = package.choices.max_output_bytes
            size = f"{limit} bytes" if limit % 1024 else f"{limit // 1024} KiB"
            advice = "Ask for less, or raise max_output_bytes in mcp-host.toml."
            raise _failure(package, f"was stopped: its output passed the limit of {size}. {advice}")
        if status != 0:
            raise _exit_failure(package, status, output)
        return self.result_of(tool, _one_value(package, output))

    async def _run(self, package: Package, executable: Executable, request: bytes) -> tuple[int, bytes]:
        output = bytearray()

        def collect(data: bytes) -> None:
            output.extend(data)
            if len(output) > package.choices.max_output_bytes:
                child.kill()

        child = self._processes.spawn(
            [executable.path],
            folder=executable.folder,
            environment=package_environment(package),
            on_reply=collect,
            on_stderr=self._journal.stderr_of(package),
        )
        (stdin,) = child.inputs
        stdin.write(request)
        stdin.close_when_written()
        self._processes.prepare_next_spawn()
        try:
            return await asyncio.shield(child.exited), bytes(output)
        finally:
            child.stop(terminate=True)


def _failure(package: Package, cause: str) -> CallError:
    return CallError(f"Package {package.id} {cause}")


def _exit_failure(package: Package, status: int, output: bytes) -> CallError:
    with suppress(ValueError):
        match read_json(output):
            case {"error": str(text)} if text:
                return CallError(text, "error")
    if status in _LAUNCH_FAILURE_STATUSES and (problem := launch_problem(package)):
        return _failure(package, f"cannot start: {problem}")
    return _failure(package, f"{describe_exit(status)}. See: runic mcp logs {package.id}")


def _one_value(package: Package, output: bytes) -> Any:
    rule = "It must print one JSON value on stdout, and anything else on stderr."
    if not output.strip():
        raise _failure(package, f"printed nothing. {rule}")
    try:
        return read_json(output)
    except json.JSONDecodeError as error:
        what = "more than one value" if error.msg == "Extra data" else "text that is not JSON"
        raise _failure(package, f"printed {what} (line {error.lineno}, column {error.colno}). {rule}") from None
    except ValueError as error:
        raise _failure(package, f"printed a value that is not usable JSON: {error}.") from None

"""The streams of messages to a mounted server: a process of ours on stdio, or Streamable HTTP."""

import asyncio
import json
import os
import re
import shlex
import shutil
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from runic_mcp.backends import Runtime, cause_of_exit, too_large
from runic_mcp.errors import RunicError, shorten
from runic_mcp.model import Package
from runic_mcp.process.environment import package_environment
from runic_mcp.process.lines import Line, LineSplitter, find_id
from runic_mcp.process.spawn import Child, Command
from runic_mcp.process.streams import MessageStream
from runic_mcp.sources.servers import MountedServer, filled_in

_EXIT_PATIENCE_SECONDS = 0.3
_STOP_GRACE_SECONDS = 1.5
_MESSAGE_START = re.compile(rb'{\s*"')  # A banner need not end its line.

_MESSAGE_KEY = re.compile(rb'{\s*"(id|result|error)"')  # A line of a log in JSON starts with others.


class TransportError(Exception):
    """The server cannot be reached at all."""


class Transport:
    streams: tuple[Any, Any]
    has_ended = False
    is_in_service = False
    """Until it is, its end is a failure to start, after which another may be tried."""

    async def is_to_blame(self, error: MCPError) -> bool:
        """Whether the error stands for a failure of the connection, and not for the server's answer."""
        return self.has_ended or error.code == types.CONNECTION_CLOSED

    async def explained(self, cause: str) -> str:
        """The cause, with what else is known."""
        return cause

    async def explain_failure(self, error: BaseException) -> str:
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
            return await self.explained(f"{cause}. Upgrade the server, or tell its authors")
        return await self.explained(f"it answered with an error: {shorten(str(error) or repr(error), 1000)}")


def connect(runtime: Runtime, server: MountedServer) -> AbstractAsyncContextManager[Transport]:
    if missing := [name for name in server.placeholders() if not runtime.package.settings.get(name)]:
        command = f"runic mcp set {runtime.package.id} {missing[0]}"
        raise TransportError(f"the setting {missing[0]} is missing. Set it with: {command}")
    if server.url:
        from runic_mcp.backends.server.remote import connect_remote

        return connect_remote(runtime, server)
    return _connect_process(runtime, server)


def command_problem(package: Package) -> str | None:
    server = package.program
    assert isinstance(server, MountedServer)
    if server.url:
        return None
    if server.cwd and not os.path.isdir(server.cwd):
        return f"its working directory {server.cwd} is gone; bring it back, or remove the server and add it again"
    command = _command_of(package, server)
    program = os.path.join(server.cwd or "", command.argv[0]) if os.sep in command.argv[0] else command.argv[0]
    if shutil.which(program, path=command.environment["PATH"]):
        return None
    if os.path.isfile(program):
        return f"{program} may not be executed; run: chmod +x {shlex.quote(program)}"
    place = "does not exist" if os.sep in program else "is not on PATH"
    return f"its command {program} {place}; install it, or give its full path"


def _command_of(package: Package, server: MountedServer) -> Command:
    environment = package_environment(package)
    environment["PATH"] = os.pathsep.join(filter(None, [environment.get("PATH", os.defpath), server.found_in]))
    return Command([filled_in(word, package.settings) for word in server.command], server.cwd, environment)


@asynccontextmanager
async def _connect_process(runtime: Runtime, server: MountedServer) -> AsyncIterator[Transport]:
    stdio = _Stdio(runtime)
    try:
        child = stdio.child = await runtime.spawn(_command_of(runtime.package, server), stdio.on_output)
    except (OSError, ValueError, RunicError) as error:
        raise TransportError(command_problem(runtime.package) or f"it cannot start: {error}") from None
    child.exited.add_done_callback(lambda _: stdio.on_output(b""))
    try:
        yield stdio
    finally:
        child.input.close()
        try:
            await asyncio.wait([child.exited], timeout=_EXIT_PATIENCE_SECONDS)
        finally:
            child.stop(terminate=True, grace_seconds=_STOP_GRACE_SECONDS)
        await asyncio.wait([child.exited], timeout=_STOP_GRACE_SECONDS + 1)


class _Stdio(Transport, MessageStream[SessionMessage]):
    """Both of the SDK's streams. What is not a message, such as a banner, goes to the log."""

    child: Child

    def __init__(self, runtime: Runtime) -> None:
        self.streams = self, self
        self._runtime = runtime
        self._splitter = LineSplitter()
        self._messages: deque[types.JSONRPCMessage] = deque()
        self._waiter: asyncio.Future[None] | None = None

    def on_output(self, data: bytes) -> None:
        self._splitter.limit = int(self._runtime.package.limits["max_output_bytes"])
        self._messages += filter(None, map(self._parsed, self._splitter.feed(data)))
        if not data and not self.has_ended:
            self.has_ended = True
            if self.is_in_service:
                self._runtime.retire()
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def explained(self, cause: str) -> str:
        # One that fails at the probe is started again, and says it all twice.
        said = "\n".join(f"  | {line[:300]}" for line in dict.fromkeys(self._runtime.recent_stderr))
        return f"{cause}. It wrote:\n{said}" if said else cause

    async def explain_failure(self, error: BaseException) -> str:
        if not self.has_ended:
            return await super().explain_failure(error)
        await asyncio.wait([self.child.exited], timeout=1)
        if not self.child.exited.done():
            return await self.explained("it closed its stdout")
        cause = f"its process {cause_of_exit(self._runtime.package, self.child.exited.result())}"
        if not self.is_in_service:
            cause += ". Check its command and its settings"
        return await self.explained(cause)

    async def receive(self) -> SessionMessage:
        while not self._messages:
            if self.has_ended:
                raise anyio.EndOfStream
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return SessionMessage(self._messages.popleft())

    async def send(self, item: SessionMessage, /) -> None:
        self.child.input.write(
            to_json(item.message.__dict__ if _is_plain(item.message) else _dumped(item.message)) + b"\n"
        )

    def _parsed(self, line: Line) -> types.JSONRPCMessage | None:
        start = found.start() if (found := _MESSAGE_START.search(line.data)) else 0
        try:
            if line.too_long:
                raise ValueError(str(too_large(self._runtime.package)))
            document = _read_json(line.data[start:] if start > 0 else line.data)
            if "result" in document:
                return types.JSONRPCResponse.model_validate(document, by_name=False)
            if "error" in document and document["id"] is None:  # The SDK would drop it without a word.
                raise ValueError("it names no request")
            return types.jsonrpc_message_adapter.validate_python(document, by_name=False)
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            is_message = b'"jsonrpc"' in line.data or _MESSAGE_KEY.match(line.data, start)
            is_answer = is_message and (b'"result"' in line.data or b'"error"' in line.data)
            if is_answer and (request_id := find_id(line.data)) is not None:
                said = shorten(line.data[start : start + 4000].decode(errors="replace").strip(), 600)
                cause = str(error) if line.too_long else f"The server's answer is not valid JSON-RPC: {said}"
                return types.JSONRPCError(
                    jsonrpc="2.0", id=request_id, error=types.ErrorData(code=types.INTERNAL_ERROR, message=cause)
                )
            self._runtime.log(shorten(line.data.decode(errors="replace"), 4000))
            return None


def _read_json(data: bytearray) -> Any:
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError:  # Other clients take broken text, such as the half of an emoji that JavaScript leaves at a cut.
        text = json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False)
        return from_json(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"), allow_inf_nan=False)


def _is_plain(message: types.JSONRPCMessage) -> bool:
    return isinstance(message, types.JSONRPCRequest) and message.params is not None


def _dumped(message: types.JSONRPCMessage) -> Any:
    return message.model_dump(by_alias=True, mode="json", exclude_unset=True)

"""Runs Python code in a warm worker process, and is the host's end of the channel to it.

A cancelled call may leave threads or processes running, and only the end of the worker stops those for certain. So the
worker is retired if the call does not end in time, or leaves any. Otherwise it stays, and keeps its state.
"""

import asyncio
import itertools
import json
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from plugins_sdk import _channel
from plugins_sdk._channel import ChannelError, Frame, FrameDecoder, Kind, encode_frame, encode_request
from runic_mcp.backends import NotStarted, Runtime, cause_of_exit, limit_advice, too_large
from runic_mcp.errors import CallError, Problem
from runic_mcp.model import CALL_TOOL, Caller, Json, Package, Request, Result
from runic_mcp.names import served_name
from runic_mcp.process.environment import package_environment
from runic_mcp.process.spawn import STOP_GRACE_SECONDS, Child, Command, Exit
from runic_mcp.process.system import Moment, lineage, signal_all
from runic_mcp.schemas.parsing import load_parser, parse_encoded
from runic_mcp.sources.python_code import PythonCode
from runic_mcp.store import environments

_BOOT = os.path.join(os.path.dirname(_channel.__file__), "_worker", "boot.py")
# The worker reports its own time-out, with the line that hangs. This covers code that keeps it from doing so.
_LOAD_MARGIN_SECONDS = 5.0
_LEFTOVER_POLL_SECONDS = 0.05
_LIFESPAN_GRACE_SECONDS = 3.0
_CHILDREN_KEPT = 1024
_NOBODY = Caller()


def check(package: Package) -> list[Problem]:
    return []


@asynccontextmanager
async def open(runtime: Runtime) -> AsyncIterator["_Worker"]:
    code = runtime.package.program
    assert isinstance(code, PythonCode)
    worker = _Worker(runtime)
    await worker.spawn(code)
    try:
        load_parser()  # While the worker starts.
        await worker.load(code)
        yield worker
    finally:
        await worker.stop()
        if code.environment and environments.is_superseded(runtime.home, Path(code.environment)):
            await asyncio.to_thread(environments.delete_unused, runtime.home)


@cache
def _compile_sdk() -> None:
    """A confined worker cannot store the SDK's bytecode, so it would compile the SDK at every start."""
    import compileall

    compileall.compile_dir(os.path.dirname(_channel.__file__), quiet=2)


class _Worker:
    _child: Child

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._loop = asyncio.get_running_loop()
        self._decoder = FrameDecoder()
        self._request_ids = itertools.count(1)
        self._pending: dict[int, tuple[asyncio.Future[Frame], Caller]] = {}
        self._cancelling: set[asyncio.Future[None]] = set()
        self._questions: dict[int, set[asyncio.Task[None]]] = {}
        self._started_by: dict[int, int] = {}
        """The request that started each of the latest processes, where the worker can tell."""
        self._grace_seconds = STOP_GRACE_SECONDS
        self._is_loaded = self._has_hung_up = False
        self._cause_of_end: str | None = None

    async def spawn(self, code: PythonCode) -> None:
        environment = package_environment(self._runtime.package)
        if not code.folder:  # A pack runs the commands that its own dependencies install.
            environment["PATH"] = os.pathsep.join([os.path.dirname(code.python), environment.get("PATH") or os.defpath])
        if not self._runtime.will_serve and self._runtime.package.choices.sandbox.is_confined:
            _compile_sdk()
        held: tuple[int, ...] = ()
        try:
            held = (environments.hold(Path(code.environment)),) if code.environment else ()
            argv = [code.python, "-Pu", _BOOT, *code.import_path]
            self._child = await self._runtime.spawn(Command(argv, code.folder, environment, True, held), self._receive)
        except (OSError, ValueError) as error:
            raise CallError(f"it cannot start: {error}") from None
        finally:
            for descriptor in held:
                os.close(descriptor)
        self._child.exited.add_done_callback(self._on_exit)

    async def load(self, code: PythonCode) -> None:
        package = self._runtime.package
        limit = package.limits["load_timeout_seconds"]
        sources = [path for path in package.found.files if path.endswith(".py")]
        data_folder = str(self._runtime.home.data_folder(package.id, package.origin))
        details = {"id": package.id, "target": code.target, "limit": limit, "sources": sources, "dataDir": data_folder}
        loaded = parse_encoded((await self._ask_while_loading("load", **details)).payload)
        self._runtime.add_secrets(loaded["secrets"])
        if self._runtime.will_serve and loaded["hasLifespan"]:
            await self._ask_while_loading("open")
            self._grace_seconds = _LIFESPAN_GRACE_SECONDS
            self._runtime.holds_state = True
        self._is_loaded = True

    async def stop(self) -> None:
        is_stuck = self._pending and not self._questions and not self._cancelling
        grace = STOP_GRACE_SECONDS if is_stuck else self._grace_seconds
        if self._is_loaded:
            self._child.stop(terminate=False, grace_seconds=grace)
        else:
            self._child.kill()
        await asyncio.wait([self._child.exited], timeout=grace + 1)

    async def describe(self) -> Json:
        frame = await self._ask_while_loading("describe")
        try:
            description: Json = parse_encoded(frame.payload)
        except ValueError as error:
            raise CallError(f"its schemas are not usable JSON: {error}") from None
        for tool in description["tools"]:
            tool["wraps"] = "always" if tool.pop("wrapsResult", False) else "non-objects"
        return description

    async def send(self, request: Request, caller: Caller) -> Result:
        if self._cancelling:  # Within a moment, it will be known whether this worker can go on.
            await asyncio.wait(self._cancelling)
            raise NotStarted
        package = self._runtime.package
        method, name, arguments, uri, _ = request
        limit = package.limits["max_output_bytes"]
        frame = await self._exchange(
            {"method": method, "name": name, "arguments": arguments, "uri": uri, "limit": limit}, caller
        )
        tool = package.offer.tools.get(name) if method == CALL_TOOL else None
        try:
            if frame.kind is Kind.CONTENT:
                reply = parse_encoded(frame.payload)
                result = Result.of_value(reply["value"], tool, "") if "value" in reply else Result([])
                return result._replace(content=reply["content"], structured=reply.get("structured", result.structured))
            if frame.kind is not Kind.ERROR:
                text = frame.payload.decode()
                return Result.of_value(text if frame.kind is Kind.TEXT else parse_encoded(frame.payload), tool, text)
        except ValueError as error:
            raise CallError(f"Package {package.id} failed: the result is not usable JSON: {error}") from None
        match parse_encoded(frame.payload):
            case {"code": "not-started"}:
                self._runtime.retire()
                raise NotStarted
            case {"code": "too-large"}:
                raise too_large(package)
            case {"code": "arguments", "message": text}:
                raise CallError(f"Invalid arguments for {served_name(package.id, name)}: {text}", "refused")
            case {"code": "tool", "message": text}:
                raise CallError(text, "error")
            case failure:
                raise CallError(f"Package {package.id} failed: {failure['message']}")

    async def _ask_while_loading(self, method: str, **details: Any) -> Frame:
        package = self._runtime.package
        limit = package.limits["load_timeout_seconds"]
        advice = f"If it needs longer, {limit_advice(package.id, 'load_timeout_seconds')}"
        try:
            with self._runtime.deadline(limit + _LOAD_MARGIN_SECONDS):
                frame = await self._exchange({"method": method, **details}, _NOBODY)
        except TimeoutError:
            raise CallError(f"it was still loading at the limit of {limit:g} s. {advice}") from None
        except NotStarted:
            raise CallError("it failed to load: its process has ended") from None
        if frame.kind is Kind.ERROR:
            failure = parse_encoded(frame.payload)
            raise CallError(f"it failed to load: {failure['message']}" + f". {advice}" * (failure["code"] == "timeout"))
        return frame

    async def _exchange(self, message: Json, caller: Caller) -> Frame:
        began = Moment.now()
        request_id = self._post(message)
        try:
            return await self._expect(request_id, caller)
        except asyncio.CancelledError:
            if request_id in self._pending and self._is_loaded:
                self._child.input.write(encode_frame(Kind.CANCEL, request_id))
                self._cancelling.add(has_ended := self._loop.create_future())
                reply = self._expect(request_id, _NOBODY)
                self._runtime.start_task(self._follow_cancelled(request_id, reply, began, has_ended))
            raise
        finally:
            for question in self._questions.pop(request_id, ()):
                question.cancel()

    def _post(self, message: Json) -> int:
        if self._has_hung_up:
            raise NotStarted
        request_id = next(self._request_ids)
        self._child.input.write(encode_request(request_id, message))
        return request_id

    def _expect(self, request_id: int, caller: Caller) -> "asyncio.Future[Frame]":
        reply: asyncio.Future[Frame] = self._loop.create_future()
        self._pending[request_id] = reply, caller
        return reply

    async def _follow_cancelled(
        self, request_id: int, reply: "asyncio.Future[Frame]", began: Moment, has_ended: "asyncio.Future[None]"
    ) -> None:
        """Retire the worker unless the call ends soon, and all that it started ends too."""
        try:
            with self._runtime.deadline(STOP_GRACE_SECONDS):
                frame = await reply
        except TimeoutError:
            self._retire_after(request_id, began)
            return
        finally:
            self._cancelling.discard(has_ended)
            has_ended.set_result(None)
        ending = parse_encoded(frame.payload) if frame.kind is Kind.ERROR else {}
        is_unsound = ending.get("code") in ("not-started", "interrupted")
        if is_unsound or await self._has_leftovers(request_id, ending, began):
            self._retire_after(request_id, began)

    def _retire_after(self, request_id: int, began: Moment) -> None:
        """The worker stays until its other calls have ended, and the cancelled call's processes must not."""
        self._runtime.retire()
        signal_all([pid for pid, owner in self._processes_since(began).items() if owner == request_id], signal.SIGKILL)

    def _processes_since(self, began: Moment) -> dict[int, int | None]:
        """Each with the request that started it or one of its ancestors, if that is known."""
        return {
            pid: next(filter(None, map(self._started_by.get, lineage(pid, self._child.pid))), None)
            for pid in self._child.descendants_since(began)
        }

    async def _has_leftovers(self, request_id: int, ending: Json, began: Moment) -> bool:
        if ending.get("code") != "cancelled":  # It ended by itself before the cancellation arrived.
            return False
        threads = set(ending["threads"])
        processes = {pid: owner for pid, owner in self._processes_since(began).items() if owner in (request_id, None)}
        # What has no known owner may belong to calls that ran beside it, so it gets until those calls have ended.
        neighbours = [reply for reply, _ in self._pending.values()]
        patience = STOP_GRACE_SECONDS
        with suppress(NotStarted, TimeoutError):
            while (threads or processes) and patience > 0:
                await asyncio.sleep(_LEFTOVER_POLL_SECONDS)
                patience -= _LEFTOVER_POLL_SECONDS * (any(processes.values()) or all(r.done() for r in neighbours))
                processes = {pid: owner for pid, owner in processes.items() if began.precedes(pid)}
                if threads:
                    threads &= await self._busy_threads()
        return bool(threads or processes)

    async def _busy_threads(self) -> set[int]:
        with self._runtime.deadline(STOP_GRACE_SECONDS):
            frame = await self._expect(self._post({"method": "threads"}), _NOBODY)
        return set(parse_encoded(frame.payload)) if frame.kind is Kind.VALUE else set()

    def _receive(self, data: bytes) -> None:
        if not data:  # It is ending, or the pack has closed the channel.
            self._hang_up()
            self._child.stop(terminate=False)
        try:
            for frame in self._decoder.feed(data):
                self._deliver(frame)
        except (ChannelError, ValueError, TypeError, AttributeError):
            self._cause_of_end = "wrote stray bytes to its channel to the host"
            self._hang_up()
            self._child.kill()

    def _deliver(self, frame: Frame) -> None:
        if frame.kind is Kind.REQUEST:
            self._take_question(frame.request_id, **parse_encoded(frame.payload))
        elif frame.kind is not Kind.NOTICE:
            reply, _ = self._pending.pop(frame.request_id, (None, None))
            if reply and not reply.done():
                reply.set_result(frame)
        else:
            _, caller = self._pending.get(frame.request_id, (None, _NOBODY))
            match parse_encoded(frame.payload):
                case {"progress": [done, total, message]}:
                    caller.progress(done, total, message)
                case {"delayed": seconds}:
                    caller.delayed(seconds)
                case {"changed": uri}:
                    self._runtime.changed(uri)
                case {"child": int(pid)}:
                    self._started_by.pop(pid, None)
                    self._started_by[pid] = frame.request_id
                    if len(self._started_by) > _CHILDREN_KEPT:
                        del self._started_by[next(iter(self._started_by))]

    def _take_question(self, question_id: int, during: int, question: Json) -> None:
        """It is always answered, so that no thread of the worker waits for ever."""
        reply = Kind.ERROR, _channel.encode_error("tool", "The call has ended, so the user was not asked.")

        async def ask(caller: Caller) -> None:
            nonlocal reply
            try:
                reply = Kind.VALUE, json.dumps(await caller.ask("elicitation/create", question)).encode()
            except CallError as error:
                reply = Kind.ERROR, _channel.encode_error("tool", str(error))

        def answer(_: object) -> None:
            self._child.input.write(encode_frame(reply[0], question_id, reply[1]))

        if during not in self._pending:
            answer(None)
            return
        task = self._runtime.start_task(ask(self._pending[during][1]))
        task.add_done_callback(answer)
        if self._pending[during][1] is not _NOBODY:
            self._questions.setdefault(during, set()).add(task)

    def _hang_up(self) -> None:
        self._has_hung_up = True
        self._runtime.retire()

    def _on_exit(self, exited: "asyncio.Future[Exit]") -> None:
        self._hang_up()
        cause = self._cause_of_end or cause_of_exit(self._runtime.package, exited.result())
        for request_id in list(self._pending):
            self._deliver(Frame(Kind.ERROR, request_id, _channel.encode_error("fault", f"its process {cause}")))

"""The host's end of one worker process.

A call that is cancelled or out of time may have left threads or children running, and only the end of the process
stops those for certain. So the worker is retired: it takes no more calls, and ends once its other calls have.
"""

import asyncio
import itertools
import os
from contextlib import suppress
from functools import cached_property
from typing import Any

import plugins_sdk
from plugins_sdk._channel import (
    GUARD_HOOKS,
    RESULT_LIMIT_BYTES,
    ChannelError,
    Frame,
    FrameDecoder,
    Kind,
    encode_frame,
    encode_request,
)
from runic_mcp.errors import CallError
from runic_mcp.model import Package, PythonCode
from runic_mcp.runners.base import NotStarted, Oversight
from runic_mcp.runners.environment import package_environment
from runic_mcp.runners.journal import Journal
from runic_mcp.runners.pipes import Outlet
from runic_mcp.runners.process import Processes, describe_exit
from runic_mcp.runners.secrets import Secrets
from runic_mcp.schemas import parse_strictly

_BOOT = os.path.join(os.path.dirname(plugins_sdk.__file__), "_worker", "boot.py")
_LOAD_ID = 0
# The worker reports its own time-out, with the line that hangs. This covers code that keeps it from doing so.
_LOAD_MARGIN_SECONDS = 5.0


class Worker:
    def __init__(self, package: Package, processes: Processes, journal: Journal, describe: bool) -> None:
        assert isinstance(package.program, PythonCode)
        code = package.program
        self.revision = package.revision
        self.retired = False
        self._package = package
        self._loop = asyncio.get_running_loop()
        self.last_used = self._loop.time()
        self._decoder = FrameDecoder(RESULT_LIMIT_BYTES)
        self._request_ids = itertools.count(_LOAD_ID + 1)
        self._pending: dict[int, tuple[asyncio.Future[Frame], Oversight]] = {}
        self._cause_of_end: str | None = None
        self.loaded: asyncio.Future[Frame] = self._loop.create_future()
        """The reply to the request to load: a FAULT, or a VALUE with the description or else the async names."""
        try:
            self._child = processes.spawn(
                [code.python, "-Pu", _BOOT, *code.import_path],
                lanes=3,
                folder=code.folder,
                environment=package_environment(package),
                on_reply=self._receive,
                on_stderr=journal.stderr_of(package),
            )
        except (OSError, ValueError) as error:
            raise CallError(f"Package {package.id} cannot start: {error}") from None
        self._plain_lane, self._async_lane, self._side_lane = self._child.inputs
        self._child.exited.add_done_callback(self._on_exit)
        self._load(code, describe)

    @property
    def is_busy(self) -> bool:
        return bool(self._pending) or not self.loaded.done()

    def serves(self, package: Package) -> bool:
        """Whether it runs the package as last described."""
        return package.revision == self.revision and package.tools.keys() == self._package.tools.keys()

    async def request(self, kind: Kind, request: dict[str, Any], oversight: Oversight) -> Frame:
        request_id = next(self._request_ids)
        reply: asyncio.Future[Frame] = self._loop.create_future()
        self._lane_for(GUARD_HOOKS.get(kind) or request["tool"]).write(encode_request(kind, request_id, request))
        self._pending[request_id] = reply, oversight
        try:
            frame = await reply
            if frame.kind is Kind.NOT_STARTED:
                self.retired = True
                raise NotStarted
            return frame
        except asyncio.CancelledError:
            if reply.cancelled():
                self._side_lane.write(encode_frame(Kind.CANCEL, request_id))
                self.retired = True
            raise
        finally:
            del self._pending[request_id]
            self.last_used = self._loop.time()
            if self.retired:
                self.retire()

    def retire(self) -> None:
        self.retired = True
        if not self.loaded.done():
            self._child.kill()
        elif not self._pending:
            self._child.stop(terminate=False)

    def _lane_for(self, name: str) -> Outlet:
        if self._pending:
            return self._side_lane
        return self._async_lane if name in self._async_names else self._plain_lane

    @cached_property
    def _async_names(self) -> frozenset[str]:
        return frozenset(parse_strictly(self.loaded.result().payload))

    def _load(self, code: PythonCode, describe: bool) -> None:
        limit = self._package.choices.load_timeout_seconds
        request: dict[str, Any] = {
            "id": self._package.id,
            "target": code.target,
            "describe": describe,
            "timeoutSeconds": limit,
            "sources": [path for path in self._package.files if path.endswith(".py")],
        }
        self._plain_lane.write(encode_request(Kind.LOAD, _LOAD_ID, request))
        cause = f"was still loading at the limit of {limit:g} s"
        timer = self._loop.call_later(limit + _LOAD_MARGIN_SECONDS, self._abort, cause)
        self.loaded.add_done_callback(lambda _: timer.cancel())

    def _receive(self, data: bytes) -> None:
        if not data:  # It is ending, or the pack has closed the channel.
            self.retired = True
            self._child.stop(terminate=False)
        try:
            for frame in self._decoder.feed(data):
                self._deliver(frame)
        except ChannelError as error:
            self._abort(str(error))

    def _deliver(self, frame: Frame) -> None:
        if frame.request_id == _LOAD_ID:
            self._finish_loading(frame)
            return
        reply, oversight = self._pending.get(frame.request_id, (None, None))
        if reply is None or oversight is None or reply.done():
            return
        if frame.kind is Kind.HELD_UP:
            if not oversight.deadline.expired():
                oversight.deadline.reschedule(oversight.deadline.when() + parse_strictly(frame.payload))
        elif frame.kind is not Kind.PROGRESS:
            reply.set_result(frame)
        elif oversight.on_progress:
            with suppress(ValueError):  # A report of NaN is not worth failing the call for.
                done, total, message = parse_strictly(frame.payload)
                oversight.on_progress(done, total, message and Secrets(self._package).mask(message))

    def _finish_loading(self, frame: Frame) -> None:
        if not self.loaded.done():
            self.loaded.set_result(frame)
            if frame.kind is not Kind.VALUE:
                self.retire()

    def _abort(self, cause: str) -> None:
        self._cause_of_end, self.retired = cause, True
        self._child.kill()

    def _on_exit(self, exited: "asyncio.Future[int]") -> None:
        self.retired = True
        cause = self._cause_of_end or describe_exit(exited.result())
        text = f"its process {cause}. See: runic mcp logs {self._package.id}".encode()
        for request_id in (_LOAD_ID, *self._pending):
            self._deliver(Frame(Kind.FAULT, request_id, text))

"""Carries a mounted server's questions to the client. A question never reaches a call that it may not belong to.

A 2026-07-28 server asks in a call's result. An older one sends a request that names no call, so the call has to be
worked out: it is the only one in flight that is not already waiting for an answer. Where that leaves several, an older
client is asked apart from any call, as it would be directly. For others the question waits until one is left. If that
cannot happen, it is refused, and the server gets one call at a time from then on.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled
from mcp import types

from runic_mcp.backends import Runtime
from runic_mcp.errors import CallError
from runic_mcp.model import Caller, Json
from runic_mcp.sources.servers import MountedServer

_WAIT_SECONDS = 30.0
_CANCELLED_MAY_ASK_SECONDS = 5.0
_UNCLEAR = "runic cannot tell which of the running calls this question is for. Call the tool again."


@dataclass(eq=False)
class _Call:
    caller: Caller
    questions: int = 0
    has_ended: bool = False
    was_cancelled: bool = False


class Questions:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._calls: list[_Call] = []
        self._unplaced = 0
        self._last_cancellation = float("-inf")
        self._changed = asyncio.Event()
        self._one_at_a_time = False

    async def wait_for_turn(self) -> None:
        while self._one_at_a_time and self._calls:
            await self._next_change()

    @contextmanager
    def in_flight(self, caller: Caller) -> Iterator[None]:
        """Enter it straight after `wait_for_turn`."""
        self._calls.append(call := _Call(caller))
        self._changed.set()
        try:
            yield
        except asyncio.CancelledError:
            call.was_cancelled, self._last_cancellation = True, time.monotonic()
            raise
        finally:
            call.has_ended = True
            self._calls.remove(call)
            self._changed.set()

    async def from_modern_server(self, questions: Json, caller: Caller) -> Json:
        server = self._runtime.package.program
        assert isinstance(server, MountedServer)
        for kind in (question["method"].partition("/")[0] for question in questions.values()):
            if kind != "elicitation" and not getattr(server, kind, False):
                package_id = self._runtime.package.id
                raise CallError(
                    f"Package {package_id} needs {kind}. To pass it on, run: runic mcp enable {package_id} --{kind}"
                )
        asking = [
            asyncio.ensure_future(caller.ask(q["method"], q.get("params") or {}, key)) for key, q in questions.items()
        ]
        try:
            return dict(zip(questions, await asyncio.gather(*asking), strict=True))
        finally:
            for task in asking:
                task.cancel()

    async def from_older_server(self, method: str, context: object, params: Any = None) -> Any:
        question = params.model_dump(by_alias=True, mode="json", exclude_unset=True) if params else {}
        try:
            call = await (self._any_call() if method == "roots/list" else self._call_that_asked())
            await checkpoint_if_cancelled()  # Once it is withdrawn, its own call may have ended, and left another.
            call.questions += 1
            try:
                return await call.caller.ask(method, question)
            finally:
                call.questions -= 1
        except CallError as error:
            return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))

    async def _any_call(self) -> _Call:
        """Roots are the same for every call."""
        if self._runtime.client:
            return _Call(self._runtime.client)
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS if self._runtime.will_serve else 0):
                while not self._calls:
                    await self._next_change()
                return min(self._calls, key=lambda call: call.questions)  # A parked call cannot carry it.
        raise CallError("No client is connected, so there are no roots.")

    async def _call_that_asked(self) -> _Call:
        candidates = [call for call in self._calls if not call.questions] or list(self._calls)
        may_be_a_cancelled_calls = time.monotonic() - self._last_cancellation < _CANCELLED_MAY_ASK_SECONDS
        if len(candidates) == 1 and not may_be_a_cancelled_calls:
            return candidates[0]
        if self._runtime.client:
            return _Call(self._runtime.client)
        self._unplaced += 1
        self._changed.set()
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                while not may_be_a_cancelled_calls and not any(call.was_cancelled for call in candidates):
                    left = [call for call in candidates if not call.has_ended]
                    if len(left) == 1 and not self._one_at_a_time:
                        return left[0]
                    if len(left) <= self._unplaced or self._one_at_a_time:  # Each is waiting for an answer.
                        break
                    await self._next_change()
        except TimeoutError:
            pass
        finally:
            self._unplaced -= 1
        self._one_at_a_time |= len(candidates) > 1
        self._changed.set()
        raise CallError(_UNCLEAR if candidates else "No call is running, so nobody can be asked.")

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

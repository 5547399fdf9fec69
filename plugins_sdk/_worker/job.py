"""One request to the worker, from its frame to its reply."""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from plugins_sdk._channel import GUARD_HOOKS, Frame, Kind, decode_request
from plugins_sdk._context import Context
from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault, Reply, image_from_json, reply_with
from plugins_sdk._values import Call
from plugins_sdk._worker.link import Link


class Job:
    """`start` runs the pack's code and returns its value, or its coroutine. `conclude` makes the reply."""

    is_async: bool

    def __init__(self, frame: Frame, pack: Pack, link: Link, on_done: Callable[[int], object]) -> None:
        self.request_id = frame.request_id
        self.context = Context(pack.settings.values, self._report)
        self._link = link
        self._on_done = on_done

    def start(self) -> Any:
        raise NotImplementedError

    def conclude(self, value: Any) -> Reply:
        raise NotImplementedError

    def answer(self, reply: Reply) -> None:
        self._link.send(reply[0], self.request_id, reply[1])
        self._on_done(self.request_id)

    def report_delay(self, seconds: float) -> None:
        """Ask the host not to count time that another call has taken from this one."""
        self._link.send(Kind.HELD_UP, self.request_id, to_json(seconds))

    def _report(self, done: float, total: float | None, message: str | None) -> None:
        self._link.send(Kind.PROGRESS, self.request_id, to_json([done, total, message]))


class ToolJob(Job):
    def __init__(self, frame: Frame, pack: Pack, link: Link, on_done: Callable[[int], object]) -> None:
        super().__init__(frame, pack, link, on_done)
        request = decode_request(frame)
        name, self._arguments = request["tool"], request["arguments"]
        if name not in pack.tools:
            raise Fault(f"runic_tools no longer returns {name}; enable the package again to list its tools afresh")
        self._tool = pack.tools[name]
        self.is_async = self._tool.is_async

    def start(self) -> Any:
        return self._tool.call(self._arguments, self.context)

    def conclude(self, value: Any) -> Reply:
        return reply_with(self._tool.finish(value))


class GuardJob(Job):
    def __init__(self, frame: Frame, pack: Pack, link: Link, on_done: Callable[[int], object]) -> None:
        super().__init__(frame, pack, link, on_done)
        request = decode_request(frame)
        name = GUARD_HOOKS[frame.kind]
        self._hook = getattr(pack.hook, name)
        self._call = Call(request["tool"], request["arguments"], request.get("failed", False), pack.settings.values)
        self._result = image_from_json(request["result"]) if request.get("isImage") else request.get("result")
        self._is_before = frame.kind is Kind.BEFORE_CALL
        self.is_async = pack.guard_hooks[name]

    def start(self) -> Any:
        return self._hook(call=self._call, result=self._result)

    def conclude(self, value: Any) -> Reply:
        if self._is_before and value is not None:
            # An author who returns False means to deny, so the call must not go ahead.
            raise Fault("runic_before_call returned a value; return nothing to allow, or raise ToolError to deny")
        # Sending the result back also carries a change that the guard made in place.
        return reply_with(self._result if value is None else value)

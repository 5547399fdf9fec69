"""One request to the worker, from its frame to its reply."""

import os
import threading
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from plugins_sdk._channel import BEFORE_CALL, Kind, encode_error, encode_frame
from plugins_sdk._context import Context
from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault, Reply, image_from_json, reply_with
from plugins_sdk._values import Call
from plugins_sdk._worker.loading import explain_failure

NOT_STARTED: Reply = Kind.ERROR, encode_error("not-started", "")


class Sender:
    """The writing end of the channel to the host, for any thread."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "wb", buffering=2**16)
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def send(self, kind: Kind, request_id: int, payload: bytes) -> None:
        if self.is_forked():
            return
        with self._lock:
            self._file.write(encode_frame(kind, request_id, payload))
            self._file.flush()


class Job:
    """`start` runs the pack's code and returns its value, or its coroutine. `conclude` makes the reply."""

    is_async: bool

    def __init__(self, request_id: int, pack: Pack, sender: Sender, answer: Callable[["Job", Reply], None]) -> None:
        self.request_id = request_id
        self.context = Context(pack.settings.values, self._report)
        self.threads_busy_before: frozenset[int] = frozenset()
        self.was_interrupted = False
        """Whether it was stopped at an arbitrary line, which may have left the pack's state half-changed."""
        self._pack = pack
        self._sender = sender
        self._answer = answer

    def prepare(self, request: dict[str, Any]) -> None:
        raise NotImplementedError

    def start(self) -> Any:
        raise NotImplementedError

    def conclude(self, value: Any) -> Reply:
        raise NotImplementedError

    def end_if_forked(self) -> None:
        """A forked child must not answer for its parent, nor live on as a second worker."""
        if self._sender.is_forked():
            os._exit(0)

    def answer(self, reply: Reply) -> None:
        self.end_if_forked()
        self._answer(self, reply)

    def notify(self, **notice: Any) -> None:
        self._sender.send(Kind.NOTICE, self.request_id, to_json(notice, inf_nan_mode="null"))

    def _report(self, done: float, total: float | None, message: str | None) -> None:
        if done - done == 0:  # A report of NaN or infinity is not worth failing the call for.
            self.notify(progress=[done, total, message])


class ToolJob(Job):
    def prepare(self, request: dict[str, Any]) -> None:
        name, self._arguments, self._limit = request["name"], request["arguments"], request["limit"]
        if name not in self._pack.tools:
            raise Fault(f"runic_tools no longer returns {name}; run `runic mcp reload` to list its tools afresh")
        self._tool = self._pack.tools[name]
        self.is_async = self._tool.is_async

    def start(self) -> Any:
        return self._tool.call(self._arguments, self.context)

    def conclude(self, value: Any) -> Reply:
        reply = reply_with(self._tool.finish(value))
        return reply if len(reply[1]) <= self._limit else (Kind.ERROR, encode_error("too-large", ""))


class GuardJob(Job):
    def prepare(self, request: dict[str, Any]) -> None:
        self._hook, details = request["method"], request["arguments"]
        self._call = Call(request["name"], details["arguments"], details.get("failed", False), self.context.settings)
        self._result = image_from_json(details["image"]) if "image" in details else details.get("result")
        self.is_async = self._pack.guard_hooks[self._hook]

    def start(self) -> Any:
        return getattr(self._pack.hook, self._hook)(call=self._call, result=self._result)

    def conclude(self, value: Any) -> Reply:
        if self._hook == BEFORE_CALL and value is not None:
            # An author who returns False means to deny, so the call must not go ahead.
            raise Fault("runic_before_call returned a value; return nothing to allow, or raise ToolError to deny")
        # Sending the result back also carries a change that the guard made in place.
        return reply_with(self._result if value is None else value)


class DescribeJob(Job):
    def prepare(self, request: dict[str, Any]) -> None:
        self.is_async = False

    def start(self) -> Any:
        try:
            return self._pack.describe()
        except BaseException as error:
            raise Fault(explain_failure(error)) from None

    def conclude(self, value: Any) -> Reply:
        return reply_with(value)

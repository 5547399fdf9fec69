"""One request to the worker, from its frame to its reply."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from plugins_sdk._channel import AFTER_CALL, BEFORE_CALL, BEFORE_READ, Frame, Kind, encode_error, encode_frame
from plugins_sdk._context import FORGOTTEN_AWAIT
from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault, Reply, as_json, reply_with
from plugins_sdk._values import Call, Json, Read, ToolError, block_from_mcp
from plugins_sdk._worker.children import report_children
from plugins_sdk._worker.loading import explain_failure

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

NOT_STARTED: Reply = Kind.ERROR, encode_error("not-started", "")


class Sender:
    """The writing end of the channel to the host, for any thread, and the questions that the host has yet to answer."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "wb", buffering=2**16)
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._question_ids = itertools.count(1)
        self._questions: dict[int, Future[Json]] = {}

    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def send(self, kind: Kind, request_id: int, payload: bytes) -> None:
        if self.is_forked():
            return
        with self._lock:
            self._file.write(encode_frame(kind, request_id, payload))
            self._file.flush()

    def ask(self, request_id: int, question: Json) -> "Future[Json]":
        from concurrent.futures import Future

        question_id = next(self._question_ids)
        answer = self._questions[question_id] = Future[Json]()
        answer.set_running_or_notify_cancel()
        self.send(Kind.REQUEST, question_id, as_json({"during": request_id, "question": question}))
        return answer

    def take_answer(self, frame: Frame) -> None:
        import json

        answer, message = self._questions.pop(frame.request_id), json.loads(frame.payload)
        if frame.kind is Kind.VALUE:
            answer.set_result(message)
        else:
            answer.set_exception(ToolError(message["message"]))

    def drop_questions(self) -> None:
        while self._questions:
            self._questions.popitem()[1].set_exception(ToolError("The client has left without answering."))


class Job:
    """`start` runs the pack's code and returns its value, or its coroutine. `conclude` makes the reply."""

    is_async = False

    def __init__(self, request_id: int, pack: Pack, sender: Sender, answer: Callable[["Job", Reply], None]) -> None:
        self.request_id = request_id
        self.context = pack.context(self._report, self._ask)
        self.threads_busy_before: frozenset[int] = frozenset()
        self.was_interrupted = False
        """Whether it was stopped at an arbitrary line, which may have left the pack's state half-changed."""
        self._pack = pack
        self._sender = sender
        self._answer = answer
        self._limit = float("inf")

    def prepare(self, request: Json) -> None:
        raise NotImplementedError

    def run(self) -> Any:
        report_children(self._report_child)
        return self.start()

    def start(self) -> Any:
        raise NotImplementedError

    def finish(self, value: Any) -> Any:
        return value

    def conclude(self, value: Any) -> Reply:
        if self.context._unasked:
            raise Fault(FORGOTTEN_AWAIT)
        reply = reply_with(self.finish(value))
        return reply if len(reply[1]) <= self._limit else (Kind.ERROR, encode_error("too-large", ""))

    def answer(self, reply: Reply) -> None:
        if self._sender.is_forked():  # A forked child must not live on as a second worker.
            os._exit(0)
        self._answer(self, reply)

    def notify(self, **notice: Any) -> None:
        self._sender.send(Kind.NOTICE, self.request_id, as_json(notice))

    def _find(self, functions: Mapping[str, T], request: Json) -> T:
        self._limit = request["limit"]
        if request["name"] not in functions:
            raise Fault(f"it no longer has {request['name']}; run `runic mcp reload` to update its list of tools")
        return functions[request["name"]]

    def _report(self, done: float, total: float | None, message: str | None) -> None:
        if math.isfinite(done):  # A report of NaN or infinity is not worth failing the call for.
            text = message and message.encode(errors="replace").decode()
            self.notify(progress=[done, total if total is not None and math.isfinite(total) else None, text])

    def _report_child(self, pid: int) -> None:
        self.notify(child=pid)

    def _ask(self, question: Json) -> "Future[Json]":
        return self._sender.ask(self.request_id, question)


class ToolJob(Job):
    def prepare(self, request: Json) -> None:
        self._tool, self._arguments = self._find(self._pack.tools, request), request["arguments"]
        self.is_async = self._tool.is_async

    def start(self) -> Any:
        return self._tool.call(self._arguments, self.context)

    def finish(self, value: Any) -> Any:
        return self._tool.finish(value)


class ResourceJob(Job):
    def prepare(self, request: Json) -> None:
        self._resource, self._request = self._find(self._pack.resources, request), request
        self.is_async = self._resource.is_async

    def start(self) -> Any:
        return self._resource.call(self._request["arguments"], self.context)

    def finish(self, value: Any) -> Any:
        return self._resource.finish(value, self._request["uri"])


class PromptJob(Job):
    def prepare(self, request: Json) -> None:
        self._prompt, self._arguments = self._find(self._pack.prompts, request), request["arguments"]
        self.is_async = self._prompt.is_async

    def start(self) -> Any:
        return self._prompt.call(self._arguments, self.context)

    def finish(self, value: Any) -> Any:
        return self._prompt.finish(value)


class CompletionJob(Job):
    def prepare(self, request: Json) -> None:
        self._function = self._find(self._pack.resources if request["uri"] else self._pack.prompts, request)
        self._argument, self._others = request["arguments"]["argument"], request["arguments"]["others"]
        self.is_async = self._pack.has_async_code and self._function.completes_async(self._argument["name"])

    def start(self) -> Any:
        return self._function.complete(self._argument["name"], self._argument["value"], self._others)

    def finish(self, value: Any) -> Any:
        return self._function.finish_completion(value)


class GuardJob(Job):
    def prepare(self, request: Json) -> None:
        self._hook, details = request["method"], request["arguments"]
        facts = details["request"] | {"settings": self.context.settings}
        self._seen = {"call": Call(**facts)} if self._hook in (BEFORE_CALL, AFTER_CALL) else {"read": Read(**facts)}
        self._result = block_from_mcp(details["image"]) if "image" in details else details.get("result")
        self.is_async = self._pack.guard_hooks[self._hook]

    def start(self) -> Any:
        return getattr(self._pack.hook, self._hook)(**self._seen, result=self._result, ctx=self.context)

    def finish(self, value: Any) -> Any:
        if self._hook in (BEFORE_CALL, BEFORE_READ) and value is not None:
            # An author who returns False means to deny, so the call must not go ahead.
            raise Fault(f"{self._hook} returned a value; return nothing to allow, or raise ToolError to deny")
        # Sending the result back also carries a change that the guard made in place.
        return self._result if value is None else value


class OwnJob(Job):
    """A step in the worker's own life, which runs where the pack's tools do."""

    def prepare(self, request: Json) -> None:
        self._step, self.is_async = request["step"], request.get("is_async", False)

    def start(self) -> Any:
        try:
            return self._finish_step() if self.is_async else self._step()
        except BaseException as error:
            raise Fault(explain_failure(error)) from None

    async def _finish_step(self) -> Any:
        try:
            return await self._step()
        except Exception as error:
            raise Fault(explain_failure(error)) from None

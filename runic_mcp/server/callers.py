"""The client as a request's `Caller`: it is told of progress, and asked questions, in either protocol era.

A client that opened with `initialize` is sent a question as a request. A 2026-07-28 client gets it as the call's
result, and calls again with the answer. Meanwhile the call is parked here, under a random single-use handle.
"""

import asyncio
import itertools
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from mcp import MCPError, ServerSession, types
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from pydantic import BaseModel, ValidationError

from runic_mcp.errors import CallError
from runic_mcp.model import MODERN_VERSION, Caller, Json, Request, Result, nobody_to_ask
from runic_mcp.server.messages import keeping_nulls

_REPORTS_KEPT = 1024
_LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
_LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
_UNCLAIMED_RESULT_SECONDS = 60
_QUESTIONS: dict[str, tuple[type[BaseModel], type[BaseModel]]] = {
    "elicitation/create": (types.ElicitRequest, types.ElicitResult),
    "sampling/createMessage": (types.CreateMessageRequest, types.CreateMessageResultWithTools),
    "roots/list": (types.ListRootsRequest, types.ListRootsResult),
}

Context = ServerRequestContext[Any]
Send = Callable[[Request, Caller, int], Coroutine[Any, Any, Result]]


class Client(Caller):
    """Progress goes out in order, only ever rises, and is ahead of the result."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._reports: deque[Callable[[ServerSession], Awaitable[None]]] | None = None
        self._last = float("-inf")
        self.sender: asyncio.Task[None] | None = None

    @property
    def name(self) -> str:
        params = self.context.session.client_params
        return params.client_info.name if params else ""

    def wants_progress(self) -> bool:
        return "progress_token" in (self.context.meta or ())

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if done > self._last and self.wants_progress():
            self._last = done
            self._report(lambda session: session.report_progress(done, total, message))

    def log(self, message: Json) -> None:
        """A 2026-07-28 client names the level that it wants in each request. An older one tells the server itself."""
        level = message.get("level")
        wanted = (
            (self.context.meta or {}).get(_LOG_LEVEL_KEY)
            if self.context.protocol_version >= MODERN_VERSION
            else "debug"
        )
        if level in _LOG_LEVELS and wanted in _LOG_LEVELS and _LOG_LEVELS.index(level) >= _LOG_LEVELS.index(wanted):
            with suppress(ValidationError):
                notice = types.LoggingMessageNotification.model_validate({"params": message})
                self._report(lambda session: session.send_notification(notice, self.context.request_id))

    def lacks(self, capability: str) -> bool:
        return getattr(self.context.session.client_capabilities, capability, None) is None

    def _report(self, send: Callable[[ServerSession], Awaitable[None]]) -> None:
        if self._reports is None:
            self._reports = deque(maxlen=_REPORTS_KEPT)
        self._reports.append(send)
        if not self.sender or self.sender.done():
            self.sender = asyncio.create_task(self._send_reports())

    async def ask(self, method: str, params: Json, key: str = "") -> Json:
        session = self.context.session
        if not _can_answer(session, method, params):
            raise nobody_to_ask(params)
        question, answer = _QUESTIONS[method]
        try:
            request: Any = question.model_validate({"method": method, "params": keeping_nulls(params)})
        except ValidationError as error:
            raise CallError(f"MCP cannot carry this question: {error.errors()[0]['msg']}") from None
        try:
            return _as_json(answer.model_validate(await self._deliver(request, answer, key)))
        except ValidationError:
            raise CallError("The client's answer to the question is not one that MCP allows.") from None

    async def _deliver(self, request: Any, answer: type[BaseModel], key: str) -> Any:
        try:
            related = ServerMessageMetadata(related_request_id=self.context.request_id)
            return await self.context.session.send_request(request, answer, metadata=related)
        except MCPError as error:
            raise CallError(f"The client could not answer the question: {error.message}") from None

    async def _send_reports(self) -> None:
        while self._reports:
            await self._reports.popleft()(self.context.session)


class _ModernClient(Client):
    task: "asyncio.Task[Result]"

    def __init__(self, context: Context, request: Request) -> None:
        super().__init__(context)
        self.request = request._replace(meta=None)
        self.questions: dict[str, tuple[Json, asyncio.Future[Any]]] = {}
        self.woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._numbers = itertools.count(1)

    def wake(self, *_: object) -> None:
        if not self.woken.done():
            self.woken.set_result(None)

    async def _deliver(self, request: Any, answer: type[BaseModel], key: str) -> Any:
        while not key or key in self.questions:
            key = f"question{next(self._numbers)}"
        self.questions[key] = _as_json(request), asyncio.get_running_loop().create_future()
        self.wake()
        try:
            return await self.questions[key][1]
        finally:
            self.questions.pop(key, None)


class Callers:
    def __init__(self, start_task: "Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]") -> None:
        self._start_task = start_task
        self._parked: dict[str, _ModernClient] = {}

    async def run(self, context: Context, send: Send, request: Request) -> Result | Json:
        """The request's result, or what to answer a 2026-07-28 client that has to be asked first."""
        params = context.params or {}
        if context.protocol_version >= MODERN_VERSION and "requestState" in params:
            client = self._resume(context, request, params["requestState"], params.get("inputResponses") or {})
        elif context.protocol_version >= MODERN_VERSION and _can_answer_any(context.session):
            client = _ModernClient(context, request)
            client.task = asyncio.create_task(send(request, client, context.request or 0))
            client.task.add_done_callback(client.wake)
        else:
            caller = Client(context)
            try:
                return await send(request, caller, context.request or 0)
            finally:
                if caller.sender:
                    await _finish_reports(caller.sender)
        return await self._next_round(client)

    def _resume(self, context: Context, request: Request, handle: str, answers: Json) -> _ModernClient:
        client = self._parked.get(handle)
        if not client or client.request != request._replace(meta=None):
            message = "This requestState is not one of ours for this request, or it has been used or has expired."
            raise MCPError(types.INVALID_PARAMS, f"{message} Send the request again without it.")
        del self._parked[handle]
        client.context = context
        for key in answers.keys() & client.questions.keys():
            waiting = client.questions.pop(key)[1]
            if not waiting.done():
                waiting.set_result(answers[key])
        return client

    async def _next_round(self, client: _ModernClient) -> Result | Json:
        try:
            while not client.task.done() and not client.questions:
                client.woken = asyncio.get_running_loop().create_future()
                await client.woken
            if client.sender:
                await _finish_reports(client.sender)
        except asyncio.CancelledError:
            client.task.cancel()
            raise
        if client.task.done():
            return client.task.result()
        handle = secrets.token_urlsafe(24)
        self._parked[handle] = client
        self._start_task(self._expire(handle, client.task))
        questions = {key: keeping_nulls(question) for key, (question, _) in client.questions.items()}
        return {"resultType": "input_required", "inputRequests": questions, "requestState": handle}

    async def _expire(self, handle: str, task: "asyncio.Task[Result]") -> None:
        """The call ends by itself at its limit for an answer. It is cancelled if the host ends first."""
        try:
            await asyncio.wait([task])
            if not task.cancelled():
                task.exception()
            if handle in self._parked:
                await asyncio.sleep(_UNCLAIMED_RESULT_SECONDS)
        finally:
            if self._parked.pop(handle, None):
                task.cancel()


async def _finish_reports(sender: "asyncio.Task[None]") -> None:
    task = asyncio.current_task()
    if task and task.cancelling():
        sender.cancel()
    else:
        await sender


def _can_answer_any(session: ServerSession) -> bool:
    able = session.client_capabilities
    return able is not None and (able.elicitation, able.sampling, able.roots) != (None, None, None)


def _can_answer(session: ServerSession, method: str, params: Json) -> bool:
    able = getattr(session.client_capabilities, method.partition("/")[0], None)
    if able is None or method != "elicitation/create":
        return able is not None
    # A client that names no mode takes forms.
    return able.url is not None if params.get("mode") == "url" else able.form is not None or able.url is None


def _as_json(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)

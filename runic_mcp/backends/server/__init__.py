"""Runs a mounted MCP server, through the official SDK's client session. What it says is passed on as it is.

`transports.py` reaches the server, `listing.py` describes it, and `questions.py` finds the call that a question is for.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from mcp import ClientSession, MCPError, types
from mcp.client import NotificationFilter
from mcp.client.subscriptions import listen
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from pydantic import TypeAdapter, ValidationError

from runic_mcp import __version__
from runic_mcp.backends import NotStarted, Runtime, limit_advice
from runic_mcp.backends.server.listing import describe_server, repair_listing
from runic_mcp.backends.server.questions import Questions
from runic_mcp.backends.server.transports import Transport, TransportError, command_problem, connect
from runic_mcp.errors import CallError, Problem, RunicError, ServerError
from runic_mcp.model import (
    CALL_TOOL,
    COMPLETE,
    FOLLOW,
    GET_PROMPT,
    READ_RESOURCE,
    Caller,
    Json,
    Package,
    Request,
    Result,
)
from runic_mcp.names import BUILTIN_ID
from runic_mcp.sources.servers import MountedServer
from runic_mcp.store.files import write_atomically

_UNSUPPORTED_VERSION = -32022
_PROBE_SECONDS = 2.0
_ROUNDS = 100
_RETRY_PAUSE_SECONDS = 0.25
_AS_IT_IS: TypeAdapter[Any] = TypeAdapter(Any)
_OWN_META = "io.modelcontextprotocol/"
_LIST_CHANGES = tuple(f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources"))

_Send = Callable[[], Awaitable[Json]]


def check(package: Package) -> list[Problem]:
    cause = command_problem(package)
    return [Problem("launch", cause)] if cause else []


@asynccontextmanager
async def open(runtime: Runtime) -> AsyncIterator["_Session"]:
    """Some servers exit at the probe for 2026-07-28, and some ignore it. So an older one is probed only once."""
    failure = None
    for probe in (False,) if _is_known_as_older(runtime) else (True, False):
        # The SDK's task groups would wrap an error that passed through them, so it is raised outside.
        async with AsyncExitStack() as stack:
            session = _Session(runtime)
            if not (failure := await session.start(stack, probe)):
                yield session
                return
        if not session.ended_on_probe:
            break
    raise CallError(failure or "it did not start")


def _era_note(runtime: Runtime) -> tuple[Path, bytes]:
    package = runtime.package
    return (
        runtime.home.cache / "older-servers" / package.id,
        f"{package.code_revision}.{package.choices.reloads}".encode(),
    )


def _is_known_as_older(runtime: Runtime) -> bool:
    path, note = _era_note(runtime)
    with suppress(OSError):
        return path.read_bytes() == note
    return False


class _Session:
    _client: ClientSession
    _transport: Transport

    def __init__(self, runtime: Runtime) -> None:
        assert isinstance(runtime.package.program, MountedServer)
        self._runtime = runtime
        self._server = runtime.package.program
        self._questions = Questions(runtime)
        self._tokens = itertools.count(1)
        self._callers: dict[int | str, Caller] = {}
        self._left_out: list[Any] = []
        self._followed: set[str] = set()
        self._listener: asyncio.Task[None] | None = None
        self.is_modern = self.ended_on_probe = False

    async def start(self, stack: AsyncExitStack, probe: bool) -> str | None:
        """Returns why it failed, if it did."""
        package = self._runtime.package
        limit = package.limits["load_timeout_seconds"]
        try:
            self._transport = await stack.enter_async_context(connect(self._runtime, self._server))
        except TransportError as error:
            return str(error)
        self._client = await stack.enter_async_context(self._new_client())
        stack.callback(lambda: self._listener and self._listener.cancel())
        try:
            with self._runtime.deadline(limit):
                await self._shake_hands(probe)
        except TimeoutError:
            return await self._too_slow("answer")
        except Exception as error:
            return await self._transport.explain_failure(error)
        if self._client.server_info and self._client.server_info.name == BUILTIN_ID:
            return "it is runic-mcp itself, which cannot be mounted. Add its packages here instead"
        self._transport.is_in_service = True
        if self.is_modern and self._runtime.will_serve:
            await self._listen()
        return None

    async def describe(self) -> Json:
        limit = self._runtime.package.limits["load_timeout_seconds"]
        self._left_out.clear()
        try:
            with self._runtime.deadline(limit):
                description = await describe_server(self._client, self._runtime.package.id, self._left_out)
        except TimeoutError:
            raise CallError(await self._too_slow("list what it offers")) from None
        except CallError as error:
            raise CallError(await self._transport.explained(str(error))) from None
        except Exception as error:
            raise CallError(await self._transport.explain_failure(error)) from None
        if not self.is_modern and not _is_known_as_older(self._runtime):
            with suppress(RunicError):
                write_atomically(*_era_note(self._runtime))
        return description

    async def send(self, request: Request, caller: Caller) -> Result:
        if self._transport.has_ended:
            raise NotStarted
        try:
            if request.method not in (CALL_TOOL, READ_RESOURCE, GET_PROMPT, COMPLETE):
                await self._pass_on(request)
                return Result([])
            if request.method == COMPLETE:  # It cannot ask, so it does not count as a call in flight.
                return await self._complete(request)
            token = next(self._tokens)
            await self._questions.wait_for_turn()
            with self._questions.in_flight(caller):
                self._callers[token] = caller
                try:
                    return _as_result(request.method, await self._converse(request, token, caller))
                finally:
                    del self._callers[token]
        except CallError:
            raise
        except Exception as error:
            if isinstance(error, MCPError) and not await self._transport.is_to_blame(error):
                raise ServerError(error.message, error.code, error.data) from None
            cause = await self._transport.explain_failure(error)
            raise CallError(f"Package {self._runtime.package.id} failed: {cause}") from None

    async def _too_slow(self, task: str) -> str:
        package = self._runtime.package
        cause = f"it did not {task} within {package.limits['load_timeout_seconds']:g} s"
        is_stored = package.choices.enabled  # `set` knows no server that `add` is still trying out.
        fix = limit_advice(package.id, "load_timeout_seconds") if is_stored else "add it with --load-timeout SECONDS"
        return await self._transport.explained(f"{cause}. If it needs longer, {fix}")

    def _new_client(self) -> ClientSession:
        """It always declares the same capabilities, since a server's lists can depend on them."""
        ask: Any = self._questions.from_older_server
        passed_on: Json = {"elicitation_callback": partial(ask, "elicitation/create")}
        if self._server.sampling:
            passed_on["sampling_callback"] = partial(ask, "sampling/createMessage")
        if self._server.roots:
            passed_on["list_roots_callback"] = partial(ask, "roots/list")
        return ClientSession(
            dispatcher=_Dispatcher(self._transport, self._around_request),
            client_info=types.Implementation(name=BUILTIN_ID, version=__version__),
            middleware=[NotificationFilter(self._on_notification)],
            validate_tool_results=False,
            log_level="debug",
            **passed_on,
        )

    async def _shake_hands(self, probe: bool) -> None:
        if probe:
            self.ended_on_probe = True
            with suppress(TimeoutError, ValidationError, MCPError, RuntimeError):
                # A slow starter still reads this first, and then refuses `initialize`.
                async with asyncio.timeout(None if self._server.url else _PROBE_SECONDS):
                    await self._client.discover()
                self.is_modern = True
        try:
            if not self.is_modern:
                await self._client.initialize()
        except MCPError as error:
            if error.code != _UNSUPPORTED_VERSION:
                self.ended_on_probe &= self._transport.has_ended
                raise
            await self._client.discover()
            self.is_modern = True
        except BaseException:
            self.ended_on_probe &= self._transport.has_ended
            raise

    async def _converse(self, request: Request, token: int, caller: Caller) -> Json:
        """Send the request, and answer a 2026-07-28 server's questions until it gives a result."""
        params = self._params_of(request) | {"_meta": dict(request.meta or {})}
        if self.is_modern or caller.wants_progress():  # `_around_request` finds the caller by it, too.
            params["_meta"]["progressToken"] = token
        answers: Json = {}
        for _ in range(_ROUNDS):
            result = await self._request(request.method, params | answers)
            if result.get("resultType") != "input_required":
                return result
            answers = {"requestState": result["requestState"]} if result.get("requestState") is not None else {}
            if questions := result.get("inputRequests"):
                answers["inputResponses"] = await self._questions.from_modern_server(questions, caller)
            else:
                await asyncio.sleep(_RETRY_PAUSE_SECONDS)
        raise CallError(
            f"Package {self._runtime.package.id} failed: it asked for more input {_ROUNDS} times in one call."
        )

    async def _complete(self, request: Request) -> Result:
        if not (self._client.server_capabilities and self._client.server_capabilities.completions):
            return Result.of_value({"values": []})
        result = await self._request(COMPLETE, self._params_of(request))
        return Result.of_value(result["completion"])._replace(meta=_meta_of(result))

    def _params_of(self, request: Request) -> Json:
        offer = self._runtime.package.offer
        if request.method == READ_RESOURCE:
            return {"uri": request.uri}
        if request.method == CALL_TOOL:
            entry = offer.tools[request.name].verbatim or {}
            as_task = entry.get("execution", {}).get("taskSupport") == "required" and not self.is_modern
            return {"name": entry["name"], "arguments": request.arguments} | ({"task": {}} if as_task else {})
        name = None if request.uri else offer.prompts[request.name].listing["name"]
        if request.method == GET_PROMPT:
            return {"name": name, "arguments": request.arguments}
        reference = (
            {"type": "ref/resource", "uri": request.uri} if request.uri else {"type": "ref/prompt", "name": name}
        )
        return {
            "ref": reference,
            "argument": request.arguments["argument"],
            "context": {"arguments": request.arguments["others"]},
        }

    def _request(self, method: str, params: Json) -> Awaitable[Json]:
        return self._client.send_request(_AnyRequest(method=method, params=params), _AS_IT_IS)

    def _around_request(self, method: str, params: Mapping[str, Any], send: _Send) -> Awaitable[Json]:
        """Sees a result before the SDK checks it. It is no coroutine, since each one adds time to every call."""
        meta = params.get("_meta", {})
        if self.is_modern and (caller := self._callers.get(meta.get("progressToken"))):
            key = f"{_OWN_META}clientCapabilities"  # A list may not depend on them, but a call may.
            meta[key] = {name: value for name, value in meta[key].items() if not caller.lacks(name)}
        return self._adapted(method, send) if method.endswith("/list") or "task" in params else send()

    async def _adapted(self, method: str, send: _Send) -> Json:
        result = await send()
        if method == CALL_TOOL:
            return await self._result_of_task(result["task"]["taskId"]) if "task" in result else result
        return repair_listing(method, result, self.is_modern, self._left_out)

    async def _result_of_task(self, task_id: str) -> Json:
        """For a tool that runs only as a task. Our clients see an ordinary call."""
        try:
            return await self._request("tasks/result", {"taskId": task_id})
        except asyncio.CancelledError:
            self._runtime.start_task(self._quietly("tasks/cancel", {"taskId": task_id}))
            raise

    async def _quietly(self, method: str, params: Json) -> None:
        with suppress(MCPError, ValidationError):
            await self._request(method, params)

    def _on_notification(self, message: Any) -> Any:
        """Called in the order of arrival, so that progress is never behind its result."""
        params = message.params or {}
        if message.method == "notifications/progress":
            with suppress(ValidationError):
                report = types.ProgressNotificationParams.model_validate(params, by_name=False)
                if caller := self._callers.get(report.progress_token):
                    caller.progress(report.progress, report.total, report.message)
        elif message.method == "notifications/message":
            self._runtime.log(f"{params.get('level')}: {params.get('data')}")
            next(iter(self._callers.values()), self._runtime.client or Caller()).log(dict(params))
        elif message.method == "notifications/resources/updated":
            self._runtime.changed(str(params.get("uri")))
        elif message.method in _LIST_CHANGES:
            self._runtime.changed(None)
        else:
            return message
        return None

    async def _pass_on(self, request: Request) -> None:
        """What a client says that is not about one request."""
        able = self._client.server_capabilities or types.ServerCapabilities()
        if request.method == FOLLOW:
            before, self._followed = self._followed, set(request.arguments["uris"])
            if self.is_modern:
                await self._listen()
            elif able.resources and able.resources.subscribe:
                for uri in before ^ self._followed:
                    await self._request(
                        "resources/subscribe" if uri in self._followed else "resources/unsubscribe", {"uri": uri}
                    )
        elif request.method == "logging/setLevel" and able.logging and not self.is_modern:
            await self._quietly(request.method, request.arguments)
        elif request.method == "notifications/roots/list_changed" and self._server.roots and not self.is_modern:
            await self._client.send_notification(types.RootsListChangedNotification())

    async def _listen(self) -> None:
        """A 2026-07-28 server tells of changes only inside a subscription. `_on_notification` takes them."""
        is_open = asyncio.Event()

        async def hold() -> None:
            kinds = dict.fromkeys(("tools_list_changed", "prompts_list_changed", "resources_list_changed"), True)
            with suppress(Exception):  # It may offer none.
                async with listen(self._client, resource_subscriptions=sorted(self._followed), **kinds) as events:  # type: ignore[arg-type]
                    is_open.set()
                    async for _ in events:
                        pass
            is_open.set()

        previous, self._listener = self._listener, self._runtime.start_task(hold())
        with suppress(TimeoutError):
            await asyncio.wait_for(is_open.wait(), _PROBE_SECONDS)
        if previous:
            previous.cancel()


class _Dispatcher(JSONRPCDispatcher[Any]):
    """Puts a function around each request. The SDK's middleware would, but its layers add a tenth to a call."""

    def __init__(self, transport: Transport, around: Callable[[str, Mapping[str, Any], _Send], Awaitable[Json]]):
        super().__init__(*transport.streams)
        self._around_request = around

    def send_raw_request(self, method: str, params: Mapping[str, Any] | None, *rest: Any, **more: Any) -> Any:
        send = partial(super().send_raw_request, method, params, *rest, **more)
        return self._around_request(method, params or {}, send)


class _AnyRequest(types.Request[Any, str]):
    def model_dump(self, **_: Any) -> Json:
        """The params are JSON already, and a null in them has to stay."""
        return {"method": self.method, "params": self.params}


def _meta_of(result: Json) -> Json:
    return {key: value for key, value in (result.get("_meta") or {}).items() if not key.startswith(_OWN_META)}


def _as_result(method: str, result: Json) -> Result:
    meta = _meta_of(result)
    if method == CALL_TOOL:
        is_error = bool(result.get("isError"))
        return Result(result.get("content", []), result.get("structuredContent"), meta, is_error=is_error)
    if method == READ_RESOURCE:
        return Result([{"type": "resource", "resource": contents} for contents in result["contents"]], None, meta)
    blocks = [message["content"] | {"role": message["role"]} for message in result["messages"]]
    return Result(blocks, {"description": result["description"]} if result.get("description") else None, meta)

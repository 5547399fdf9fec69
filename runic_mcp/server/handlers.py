"""The answers to a client's requests."""

import asyncio
from collections.abc import Callable, Container
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from pydantic import BaseModel

from runic_mcp.errors import CallError, ServerError, UnknownName
from runic_mcp.host import Host
from runic_mcp.model import (
    CALL_TOOL,
    COMPLETE,
    GET_PROMPT,
    MODERN_VERSION,
    READ_RESOURCE,
    Caller,
    Json,
    Request,
    Result,
    error_as_mcp,
)
from runic_mcp.server.callers import Callers, Context
from runic_mcp.server.changes import Changes
from runic_mcp.server.listing import Listing
from runic_mcp.server.messages import keeping_nulls
from runic_mcp.server.search import SEARCH_TOOLS, call_search_tool

LIST_PATIENCE_SECONDS = 3.0

_COMPARISON_DELAY_SECONDS = 0.03
_RESOURCE_NOT_FOUND = -32002  # Until 2026-07-28.
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}  # 2026-07-28 requires it, and the SDK drops it for earlier ones.
_LISTS: dict[str, Callable[[Listing], Json]] = {
    "tools/list": lambda listing: {"tools": listing.tools},
    "prompts/list": lambda listing: {"prompts": listing.prompts},
    "resources/list": lambda listing: {"resources": listing.resources},
    "resources/templates/list": lambda listing: {"resourceTemplates": listing.templates},
}


class _Unparsed(BaseModel):
    """The SDK checks a request against the protocol before it parses it for the handler. Once is enough for a call."""


class Handlers:
    def __init__(self, host: Host, changes: Changes, search: bool, answered: Container[object]) -> None:
        """`answered` has the ids of the requests that the front has answered."""
        self._answered = answered
        self._host = host
        self._changes = changes
        self._search = search
        self._callers = Callers(host.start_task)
        self._listing: Listing | None = None

    def add_to(self, server: Server[Any]) -> None:
        for method in _LISTS:
            server.add_request_handler(method, types.PaginatedRequestParams, self._list)
        server.add_request_handler(CALL_TOOL, _Unparsed, self._call_tool)
        server.add_request_handler(READ_RESOURCE, types.ReadResourceRequestParams, self._read_resource)
        server.add_request_handler(GET_PROMPT, types.GetPromptRequestParams, self._get_prompt)
        server.add_request_handler(COMPLETE, types.CompleteRequestParams, self._complete)
        server.add_request_handler("logging/setLevel", types.SetLevelRequestParams, self._announce)
        server.add_notification_handler("notifications/roots/list_changed", types.NotificationParams, self._announce)

    async def listing(self) -> Listing:
        self._host.catalog.refresh()
        await self._host.supervisor.describe_missing(LIST_PATIENCE_SECONDS)
        if not self._listing or self._listing.registry is not self._host.catalog.registry:
            self._listing = Listing(self._host.catalog.registry, self._search)
        return self._listing

    async def _announce(self, context: Context, params: object) -> Any:
        await self._host.notices.announce(
            context.method, {key: value for key, value in (context.params or {}).items() if key != "_meta"}
        )
        return {}

    async def _list(self, context: Context, params: types.PaginatedRequestParams) -> Json:
        if params.cursor:
            raise MCPError(types.INVALID_PARAMS, "This cursor is not one of ours. Every list comes whole, with none.")
        if context.request_id in self._answered:  # The answer is only compared, so a waiting call goes first.
            await asyncio.sleep(_COMPARISON_DELAY_SECONDS)
        listing = await self.listing()
        self._changes.note_listing()
        if context.method == "tools/list" and context.protocol_version < MODERN_VERSION:
            return {"tools": listing.tools_for_older_clients}
        return _complete_result(context, _LISTS[context.method](listing) | _NOT_CACHED)

    async def _call_tool(self, context: Context, _: _Unparsed) -> Json:
        params = context.params or {}
        is_search = self._search and params["name"] in SEARCH_TOOLS
        request = Request(CALL_TOOL, params["name"], params.get("arguments") or {}, None, _meta_of(context))
        try:
            result = await self._callers.run(context, self._send_search if is_search else self._host.send, request)
        except CallError as error:
            if isinstance(error, UnknownName | ServerError) and not is_search:
                raise _as_protocol_error(error) from None
            return _complete_result(context, error_as_mcp(str(error)))
        if not isinstance(result, Result):
            return result
        if not isinstance(result.structured, dict | None) and context.protocol_version < MODERN_VERSION:
            result = result._replace(structured={"result": result.structured})
        return _complete_result(context, result.as_mcp())

    async def _send_search(self, request: Request, caller: Caller, size: int) -> Result:
        return await call_search_tool(self._host, self.listing, request, caller, size)

    async def _read_resource(self, context: Context, params: types.ReadResourceRequestParams) -> Json:
        try:
            request = Request(READ_RESOURCE, "", {}, str(params.uri) or " ", _meta_of(context))
            result = await self._callers.run(context, self._host.send, request)
        except CallError as error:
            is_unknown = isinstance(error, ServerError) and error.code in (types.INVALID_PARAMS, _RESOURCE_NOT_FOUND)
            if not is_unknown and not isinstance(error, UnknownName):
                raise _as_protocol_error(error) from None
            code = types.INVALID_PARAMS if context.protocol_version >= MODERN_VERSION else _RESOURCE_NOT_FOUND
            raise MCPError(code, str(error), {"uri": str(params.uri)}) from None
        if not isinstance(result, Result):
            return result
        return _complete_result(context, result.as_mcp(READ_RESOURCE) | _NOT_CACHED)

    async def _get_prompt(self, context: Context, params: types.GetPromptRequestParams) -> Json:
        try:
            request = Request(GET_PROMPT, params.name, dict(params.arguments or {}), None, _meta_of(context))
            result = await self._callers.run(context, self._host.send, request)
        except CallError as error:
            raise _as_protocol_error(error) from None
        return _complete_result(context, result.as_mcp(GET_PROMPT)) if isinstance(result, Result) else result

    async def _complete(self, context: Context, params: types.CompleteRequestParams) -> Json:
        others = (params.context and params.context.arguments) or {}
        arguments = {"argument": {"name": params.argument.name, "value": params.argument.value}, "others": others}
        name, uri = (params.ref.name, None) if params.ref.type == "ref/prompt" else ("", params.ref.uri)
        try:
            result = await self._host.send(Request(COMPLETE, name, arguments, uri), Caller())
        except CallError as error:
            raise _as_protocol_error(error) from None
        return _complete_result(context, {"completion": result.value} | ({"_meta": result.meta} if result.meta else {}))


def _complete_result(context: Context, result: Json) -> Json:
    return result if context.protocol_version < MODERN_VERSION else keeping_nulls(result) | {"resultType": "complete"}


def _meta_of(context: Context) -> Json | None:
    """What the client says beside the request, without what is only for us."""
    meta = context.params and context.params.get("_meta")
    if not meta:
        return None
    return {
        key: value for key, value in meta.items() if not key.startswith(("io.modelcontextprotocol/", "progressToken"))
    }


def _as_protocol_error(error: CallError) -> MCPError:
    if isinstance(error, ServerError):
        return MCPError(error.code, str(error), error.data)
    code = types.INVALID_PARAMS if error.outcome == "refused" else types.INTERNAL_ERROR
    return MCPError(code, str(error).encode(errors="backslashreplace").decode())

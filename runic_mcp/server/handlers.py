"""The answers to `tools/list` and `tools/call`."""

from functools import cached_property
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext

from runic_mcp.catalog.registry import Registry
from runic_mcp.errors import CallError
from runic_mcp.host import Host
from runic_mcp.model import Caller, Request, Result, error_as_mcp
from runic_mcp.names import BUILTIN_ID, served_name
from runic_mcp.server.changes import Changes
from runic_mcp.server.listing import listed_tool
from runic_mcp.server.progress import ProgressRelay
from runic_mcp.server.search import CALL, DEFAULT_MATCHES, SEARCH, SearchIndex

LIST_PATIENCE_SECONDS = 3.0

_SEARCH_NAME, _CALL_NAME = f"{BUILTIN_ID}_{SEARCH.name}", f"{BUILTIN_ID}_{CALL.name}"
# 2026-07-28 requires these, and the SDK drops them for earlier revisions.
_COMPLETE = {"resultType": "complete"}
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_NOBODY = Caller()


class _Listing:
    """What is worked out once for a registry."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.tools = [listed_tool(served_name(package.id, tool.name), tool) for package, tool in registry.served()]

    @cached_property
    def index(self) -> SearchIndex:
        return SearchIndex(self.tools)


class Handlers:
    def __init__(self, host: Host, changes: Changes, search: bool) -> None:
        self._host = host
        self._changes = changes
        self._search = search
        self._listing: _Listing | None = None

    async def list_tools(self, context: ServerRequestContext[Any], params: object) -> dict[str, Any]:
        tools = (await self._current_listing()).tools
        self._changes.note_listing()
        if self._search:
            tools = [tool for tool in tools if tool["name"].startswith(f"{BUILTIN_ID}_")]
            tools += [listed_tool(_SEARCH_NAME, SEARCH), listed_tool(_CALL_NAME, CALL)]
        return {"tools": tools} | _COMPLETE | _NOT_CACHED

    async def call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> dict[str, Any]:
        request = Request("tools/call", params.name, params.arguments or {})
        relay = ProgressRelay(context.session) if context.meta and "progress_token" in context.meta else None
        try:
            try:
                answer = (await self._call(request, relay or _NOBODY, context.request or 0)).as_mcp()
            except CallError as error:
                answer = error_as_mcp(str(error))
            if relay:
                await relay.flush()
            return answer | _COMPLETE
        finally:
            if relay:
                relay.abandon()

    async def _call(self, request: Request, caller: Caller, size: int) -> Result:
        if self._search and request.name == _SEARCH_NAME:
            arguments = await self._host.checker.arguments(request, SEARCH, is_quick=True)
            index = (await self._current_listing()).index
            matches = index.search(arguments["query"], int(arguments.get("limit", DEFAULT_MATCHES)))
            return Result.of_value({"tools": matches})
        if self._search and request.name == _CALL_NAME:
            arguments = await self._host.checker.arguments(request, CALL, is_quick=True)
            request = request._replace(name=arguments["tool"], arguments=arguments.get("arguments", {}))
        return await self._host.send(request, caller, size)

    async def _current_listing(self) -> _Listing:
        self._host.catalog.refresh()
        await self._host.supervisor.describe_missing(LIST_PATIENCE_SECONDS)
        if not self._listing or self._listing.registry is not self._host.catalog.registry:
            self._listing = _Listing(self._host.catalog.registry)
        return self._listing

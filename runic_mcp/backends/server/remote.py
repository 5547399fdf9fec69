"""Reaches a remote server over Streamable HTTP. Its headers go to that server's origin and to no other."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp import MCPError, types
from mcp.client.streamable_http import streamable_http_client

from runic_mcp.backends import Runtime
from runic_mcp.backends.server.transports import Transport
from runic_mcp.sources.servers import MountedServer, filled_in

_CONNECT_SECONDS = 30


class _Remote(Transport):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def explain_failure(self, error: BaseException) -> str:
        if isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED:
            self.has_ended = True
            self._runtime.retire()
            return f"it could not be reached: {error.__cause__ or error.message}"
        return await super().explain_failure(error)


@asynccontextmanager
async def connect_remote(runtime: Runtime, server: MountedServer) -> AsyncIterator[Transport]:
    package, remote = runtime.package, _Remote(runtime)
    headers = {name: filled_in(value, package.settings) for name, value in server.headers.items()}
    url, limit = filled_in(server.url or "", package.settings), int(package.limits["max_output_bytes"])
    async with (
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None)) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=limit, keep_open_on_network_error=True
        ) as streams,
    ):
        remote.streams = streams[0], streams[1]
        yield remote

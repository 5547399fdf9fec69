"""Puts our server behind HTTP on loopback, which is all that the suite speaks. Prints its URL, and ends with stdin."""

import asyncio
import logging
import socket
import sys
from dataclasses import replace
from functools import partial

import uvicorn

from runic_mcp.catalog import Catalog
from runic_mcp.host import run_with_host
from runic_mcp.server.serve import NOTIFICATIONS, build_server
from runic_mcp.store.home import Home


async def with_size(context, call_next):
    """Our stdio transport gives a message's size as `context.request`, where HTTP gives its own request."""
    size = int(context.request.headers.get("content-length", 0)) if context.request else 0
    return await call_next(replace(context, request=size))


async def serve_http(host):
    server, changes = await build_server(host, search=False)
    server.middleware.append(with_size)
    # The SDK's HTTP app has no parameter for these.
    server.create_initialization_options = partial(server.create_initialization_options, NOTIFICATIONS)
    http = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
        serving = asyncio.create_task(http.serve([listener]))
        await asyncio.to_thread(sys.stdin.read)
        changes.subscriptions.close()
        http.should_exit = True
        await serving


if __name__ == "__main__":
    # The suite sends a foreign Host header on purpose, and the SDK's warning is no failure of the host.
    logging.getLogger("mcp.server.transport_security").setLevel(logging.ERROR)
    run_with_host(Catalog(Home.locate()), serve_http)

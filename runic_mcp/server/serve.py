"""Serves one client over stdio until it leaves."""

import asyncio
import signal
from collections.abc import Callable
from typing import Any

from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.subscriptions import ListenHandler

from runic_mcp import __version__
from runic_mcp.host import Host
from runic_mcp.server.changes import Changes
from runic_mcp.server.handlers import Handlers
from runic_mcp.server.stdio import Stdio

SERVER_NAME = "runic"

_CLIENT_POLL_SECONDS = 1.0


async def serve(host: Host, search: bool, client_has_gone: Callable[[], bool]) -> None:
    changes = Changes(host)
    server = _build_server(Handlers(host, changes, search), changes)
    stdio = Stdio(host.may_start_calls)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stdio.stop)
    host.start_task(changes.follow())
    host.start_task(_stop_with_the_client(stdio, client_has_gone))
    try:
        await server.run(stdio, stdio, server.create_initialization_options(NotificationOptions(tools_changed=True)))
    finally:
        await stdio.close()


async def _stop_with_the_client(stdio: Stdio, client_has_gone: Callable[[], bool]) -> None:
    """Stdin does not end with the client if some other process has inherited it."""
    while stdio.has_reader() and not client_has_gone():
        await asyncio.sleep(_CLIENT_POLL_SECONDS)
    stdio.stop()


def _build_server(handlers: Handlers, changes: Changes) -> Server[Any]:
    async def remember_session(context: ServerRequestContext[Any], params: object) -> None:
        changes.handshake_session = context.session

    server: Server[Any] = Server(SERVER_NAME, version=__version__, on_subscriptions_listen=ListenHandler(changes.bus))
    server.middleware.clear()  # Tracing costs time on every call, and the host has no exporter.
    server.add_request_handler("tools/list", types.PaginatedRequestParams, handlers.list_tools)
    server.add_request_handler("tools/call", types.CallToolRequestParams, handlers.call_tool)
    server.add_notification_handler("notifications/initialized", types.NotificationParams, remember_session)
    return server

"""Serves one client over stdio until it leaves."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Mapping
from functools import cached_property
from typing import Any

from mcp import MCPError
from mcp.server import NotificationOptions, Server
from mcp.server.connection import Connection, NotifyOnlyOutbound
from mcp.server.runner import ServerRunner, serve_loop
from mcp.shared.dispatcher import DispatchContext
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from runic_mcp import __version__
from runic_mcp.host import Host
from runic_mcp.model import Json
from runic_mcp.server.changes import Changes
from runic_mcp.server.front import Front
from runic_mcp.server.handlers import Handlers
from runic_mcp.server.recorder import Recorder
from runic_mcp.server.stdio import Stdio

SERVER_NAME = "runic"
NOTIFICATIONS = NotificationOptions(tools_changed=True, prompts_changed=True, resources_changed=True)

_CLIENT_POLL_SECONDS = 1.0


class _Server(Server[Any]):
    @cached_property
    def server_info_stamp(self) -> dict[str, Any]:
        """The SDK would copy it for each 2026-07-28 result, and nothing here changes one."""
        return super().server_info_stamp


async def serve(host: Host, search: bool, front: Front, stopping: asyncio.Event) -> None:
    taking_over, stopped = host.start_task(_take_over(host, search, front)), host.start_task(stopping.wait())
    await asyncio.wait([taking_over, stopped], return_when=asyncio.FIRST_COMPLETED)
    if not taking_over.done():
        return
    server, stdio, recorder = taking_over.result()
    stopped.add_done_callback(lambda _: stdio.stop())
    host.start_task(_stop_with_the_client(stdio, front.client_has_gone))
    try:
        while True:
            options = server.create_initialization_options(NOTIFICATIONS)
            # `run` tells the era itself, but then passes every message through one more task.
            match await stdio.opening_era():
                case "handshake":
                    await serve_loop(server, stdio, stdio, lifespan_state={}, init_options=options)
                case "modern":
                    await _serve_modern(server, stdio)
                case None:
                    await server.run(stdio, stdio, options)
            if not stdio.starts_again():
                break
    finally:
        await stdio.close()
        recorder.save()


async def _serve_modern(server: Server[Any], stdio: Stdio) -> None:
    """Each 2026-07-28 request says who the client is. The SDK's runner is kept for as long as that stays the same."""
    dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(stdio, stdio)
    last: tuple[object, ServerRunner[Any]] | None = None

    def answer(context: DispatchContext[Any], method: str, params: Mapping[str, Any] | None) -> Awaitable[Json]:
        nonlocal last
        route = classify_inbound_request({"method": method, "params": params})
        if isinstance(route, InboundLadderRejection):
            raise MCPError(route.code, route.message, route.data)
        client = route.protocol_version, route.client_info, route.client_capabilities
        if not last or last[0] != client:
            connection = Connection.from_envelope(*client, outbound=NotifyOnlyOutbound(dispatcher))
            last = client, ServerRunner(server, connection, {})
        return last[1].on_request(context, method, params)

    async def ignore(*_: object) -> None:
        """This revision's clients only send cancellations, and the dispatcher has acted on those."""

    await dispatcher.run(answer, ignore)


async def _take_over(host: Host, search: bool, front: Front) -> tuple[Server[Any], Stdio, Recorder]:
    server, changes = await build_server(host, search, front.answered)
    handover = front.hand_over()
    recorder = Recorder(host.catalog, front, changes.note_outdated)
    return server, Stdio(host.may_start_calls, changes.subscriptions.close, handover, recorder), recorder


async def build_server(host: Host, search: bool, answered: Container[object] = ()) -> tuple[Server[Any], Changes]:
    """The SDK's server with our handlers, for any transport. It follows changes until the host is closed."""
    changes = Changes(host)
    handlers = Handlers(host, changes, search, answered)
    instructions = (await handlers.listing()).instructions or None
    server = _Server(
        SERVER_NAME, version=__version__, instructions=instructions, on_subscriptions_listen=changes.listen
    )
    server.middleware.clear()  # Tracing costs time on every call, and the host has no exporter.
    handlers.add_to(server)
    changes.add_to(server)
    host.start_task(changes.follow())
    return server, changes


async def _stop_with_the_client(stdio: Stdio, client_has_gone: Callable[[], bool]) -> None:
    """Stdin does not end with the client if some other process has inherited it."""
    while stdio.has_reader() and not client_has_gone():
        await asyncio.sleep(_CLIENT_POLL_SECONDS)
    stdio.stop()

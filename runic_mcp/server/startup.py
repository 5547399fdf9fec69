"""Imports the SDK in a thread, and meanwhile starts the workers that the client is going to wait for."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from runic_mcp.backends import NotStarted
from runic_mcp.errors import CallError
from runic_mcp.host import Host
from runic_mcp.model import Package, Ready, Undescribed
from runic_mcp.process.system import STOP_SIGNALS
from runic_mcp.server.front import Front

_POLL_SECONDS = 0.02


async def load_and_serve(host: Host, search: bool, front: Front, import_server: Callable[[], None]) -> None:
    stopping = asyncio.Event()
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    for package in host.catalog.registry.by_id.values():
        if isinstance(package.state, Undescribed) and _has_worker(package):
            host.supervisor.describe(package)
    loading = asyncio.ensure_future(asyncio.to_thread(import_server))
    while not loading.done() and not front.opening.first_call:
        await asyncio.wait([loading], timeout=_POLL_SECONDS)
    if front.opening.first_call and not stopping.is_set():
        for package in _first_needed(host, front.opening.first_call):
            host.start_task(_start(host, package))
    await loading
    from runic_mcp.server.serve import serve

    if not stopping.is_set():
        await serve(host, search, front, stopping)


def _first_needed(host: Host, tool_name: str) -> list[Package]:
    """With guards, only those are started, since a call that they deny starts nothing else."""
    host.catalog.refresh()
    consent, registry = host.catalog.consent, host.catalog.registry
    try:
        called, _ = registry.find("tool", tool_name)
    except CallError:
        return []
    guards = [package for package in registry.by_id.values() if (package.id, package.origin) in consent.guards]
    needed = [] if consent.blocked_by else guards if consent.guards else [called]
    return [p for p in needed if isinstance(p.state, Ready) and not p.state.is_provisional and _has_worker(p)]


def _has_worker(package: Package) -> bool:
    """A live package is left until later. It is reached through the SDK, and may ask the client at its start."""
    return package.program.is_resident and not package.program.is_live


async def _start(host: Host, package: Package) -> None:
    with suppress(CallError, NotStarted):  # The call meets the same failure, and reports it.
        await host.supervisor.started(package)

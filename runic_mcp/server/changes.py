"""Follows the files on disk, and tells the client when its tools have changed.

It polls. A look costs one `stat` a file, needs no watch limits, and works for a home that does not exist yet.
"""

import asyncio
import logging

from mcp import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ToolsListChanged

from runic_mcp.catalog.registry import Registry
from runic_mcp.host import Host

_POLL_SECONDS = 0.75
# Long enough for most packs to be described, so that one change makes one notification.
_DESCRIBE_PATIENCE_SECONDS = 0.7

_logger = logging.getLogger(__name__)


class Changes:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._registry = host.catalog.registry
        self._outline = _outline(self._registry)
        self._has_news = self._has_listed = False
        self.bus = InMemorySubscriptionBus()
        """Reaches the subscriptions of a 2026-07-28 client."""
        self.handshake_session: ServerSession | None = None
        """Reaches a client that opened with `initialize`."""

    def note_listing(self) -> None:
        """The first list leaves the client with nothing outdated. A later one may show it a change that is undone."""
        self._look()
        self._has_news &= self._has_listed
        self._has_listed = True

    async def follow(self) -> None:
        await self._host.supervisor.describe_missing(0, retry=True)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self._catch_up()
            except Exception:
                _logger.exception("Following changes failed, and is tried again")

    async def _catch_up(self) -> None:
        self._host.catalog.refresh()
        self._host.supervisor.stop_unneeded()
        await self._host.supervisor.describe_missing(_DESCRIBE_PATIENCE_SECONDS, retry=True)
        self._look()
        if self._has_news:
            self._has_news = False
            await self.bus.publish(ToolsListChanged())
            if self.handshake_session:
                await self.handshake_session.send_tool_list_changed()

    def _look(self) -> None:
        if self._registry is not self._host.catalog.registry:
            self._registry = self._host.catalog.registry
            previous, self._outline = self._outline, _outline(self._registry)
            self._has_news |= previous != self._outline


def _outline(registry: Registry) -> list[tuple[object, ...]]:
    return [
        (package.revision, package.choices.enabled, package.problem, package.choices.hidden_tools, *package.offer.tools)
        for package in registry.by_id.values()
    ]

"""Follows the files on disk, and tells the client when its tools have changed.

It polls. A look costs one `stat` a file, needs no watch limits, and works for a home that does not exist yet.
"""

import asyncio
from contextlib import suppress

from mcp import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ToolsListChanged

from runic_mcp.host import Host
from runic_mcp.registry import Registry

_POLL_SECONDS = 0.75
# Long enough for most packs to be described, so that one change makes one notification.
_DESCRIBE_PATIENCE_SECONDS = 0.7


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
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(OSError):  # Such as no descriptor left. The next look tries again.
                self._host.catalog.refresh()
            self._host.packs.retire_unneeded(self._host.catalog.registry.by_id)
            await self._host.describer.settle(_DESCRIBE_PATIENCE_SECONDS)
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
        (package.revision, package.enabled, package.problem, package.choices.hidden_tools, *package.tools)
        for package in registry.packages
    ]

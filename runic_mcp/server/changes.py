"""Follows the files on disk, and tells the client when its lists, or a resource that it follows, have changed.

It polls. A look costs one `stat` a file, needs no watch limits, and works for a home that does not exist yet.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from mcp import ServerSession, types
from mcp.server import Server, ServerRequestContext
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ToolsListChanged,
)

from runic_mcp.catalog.registry import Registry
from runic_mcp.errors import CallError
from runic_mcp.host import Host
from runic_mcp.model import Json, Package
from runic_mcp.server.callers import Client

_POLL_SECONDS = 0.75
# Long enough for most packs to be described, so that one change makes one notification.
_DESCRIBE_PATIENCE_SECONDS = 0.7
_UPDATES_KEPT = 1024

_logger = logging.getLogger(__name__)

_Event = ToolsListChanged | PromptsListChanged | ResourcesListChanged | ResourceUpdated
_EVENTS: dict[str, _Event] = {
    "tools": ToolsListChanged(),
    "prompts": PromptsListChanged(),
    "resources": ResourcesListChanged(),
}


class Changes:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._registry = host.catalog.registry
        self._outlines = _outlines(self._registry)
        self._outdated: set[_Event] = set()
        self._has_listed = False
        self._subscribed: set[str] = set()
        self._updated: dict[str, None] = {}
        self._handshake_session: ServerSession | None = None
        """Reaches a client that opened with `initialize`."""
        self._bus = InMemorySubscriptionBus()
        self.subscriptions = ListenHandler(self._bus)
        """Reaches a 2026-07-28 client."""
        host.supervisor.resources.on_resource_changed = self._on_resource_changed

    def add_to(self, server: Server[Any]) -> None:
        async def remember_session(context: ServerRequestContext[Any], params: object) -> None:
            self._handshake_session = context.session
            self._host.supervisor.resources.client = Client(context)

        async def subscribe(context: ServerRequestContext[Any], params: types.SubscribeRequestParams) -> Json:
            uri, is_followed = str(params.uri), context.method == "resources/subscribe"
            if is_followed != (uri in self._subscribed):
                self._subscribed ^= {uri}
                await self._follow(uri, is_followed)
            return {}

        server.add_notification_handler("notifications/initialized", types.NotificationParams, remember_session)
        for method in ("resources/subscribe", "resources/unsubscribe"):
            server.add_request_handler(method, types.SubscribeRequestParams, subscribe)

    async def listen(
        self, context: ServerRequestContext[Any], params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        uris = params.notifications.resource_subscriptions or []
        following = [self._host.start_task(self._follow(uri, True)) for uri in uris]
        try:
            if following:
                await asyncio.wait(following)
            return await self.subscriptions(context, params)
        finally:
            for uri in uris:
                self._host.start_task(self._follow(uri, False))

    async def _follow(self, uri: str, is_followed: bool) -> None:
        with suppress(CallError):  # As for a resource that does not exist yet, the subscription stands.
            await self._host.notices.follow(uri, is_followed)

    def note_listing(self) -> None:
        """The first list leaves the client with nothing outdated. A later one may show it a change that is undone."""
        self._look()
        if not self._has_listed:
            self._outdated.clear()
        self._has_listed = True

    def note_outdated(self, method: str) -> None:
        """The client has been given a reply to this request that no longer holds."""
        if event := _EVENTS.get(method.partition("/")[0]):
            self._outdated.add(event)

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
        while self._outdated:
            await self._tell(self._outdated.pop())

    def _look(self) -> None:
        if self._registry is not self._host.catalog.registry:
            self._registry = self._host.catalog.registry
            previous, self._outlines = self._outlines, _outlines(self._registry)
            self._outdated |= {event for event, outline in self._outlines.items() if outline != previous[event]}

    def _on_resource_changed(self, package: Package, uri: str) -> None:
        with suppress(CallError):
            claim = self._host.owner_of(uri)
            if claim and claim.package.id == package.id and len(self._updated) < _UPDATES_KEPT:
                if not self._updated:
                    self._host.start_task(self._tell_updates())
                self._updated[uri] = None

    async def _tell_updates(self) -> None:
        while uri := next(iter(self._updated), None):
            del self._updated[uri]
            await self._tell(ResourceUpdated(uri))

    async def _tell(self, event: _Event) -> None:
        await self._bus.publish(event)
        if session := self._handshake_session:
            match event:
                case ToolsListChanged():
                    await session.send_tool_list_changed()
                case PromptsListChanged():
                    await session.send_prompt_list_changed()
                case ResourcesListChanged():
                    await session.send_resource_list_changed()
                case ResourceUpdated(uri=uri) if uri in self._subscribed:
                    await session.send_resource_updated(uri)


def _outlines(registry: Registry) -> dict[_Event, list[object]]:
    packages = registry.by_id.values()
    return {
        ToolsListChanged(): [
            (
                package.revision,
                package.choices.enabled,
                package.problem,
                package.choices.hidden_tools,
                package.offer.tools,
            )
            for package in packages
        ],
        PromptsListChanged(): [(package.id, prompt) for package, prompt in registry.served_prompts()],
        ResourcesListChanged(): [(package.id, resource) for package, resource in registry.resources.served],
    }

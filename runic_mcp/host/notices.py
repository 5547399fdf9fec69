"""Tells the live packages what the client wants beyond one request: the resources it follows, and its log level."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from runic_mcp.backends import NotStarted
from runic_mcp.catalog.resources import Claim
from runic_mcp.errors import CallError
from runic_mcp.host.instance import Instance
from runic_mcp.host.supervisor import SessionFinder, Supervisor
from runic_mcp.model import FOLLOW, Caller, Json, Request

_NOTICE_SECONDS = 5


class Notices:
    def __init__(self, supervisor: Supervisor, owner_of: Callable[[str], Claim | None]) -> None:
        self._supervisor = supervisor
        self._owner_of = owner_of
        self._followed: Counter[str] = Counter()
        self._announced: dict[str, Request] = {}
        supervisor.on_started = self._bring_up_to_date

    async def follow(self, uri: str, is_followed: bool) -> None:
        """Note that the client follows a resource, or no longer does. Its package is told, and started if need be."""
        self._followed[uri] += 1 if is_followed else -1
        self._followed = +self._followed
        claim = self._owner_of(uri)
        if claim and claim.package.program.is_live and not self._supervisor.catalog.consent.blocked_by:
            if instance := self._supervisor.in_service(claim.package):
                await self._tell_followed(instance)
            elif is_followed:
                await SessionFinder(self._supervisor).start(claim.package)

    async def announce(self, method: str, params: Json) -> None:
        """Pass on what the client says to all. A package that starts later hears it too."""
        request = Request(method, "", params)
        if params:
            self._announced[method] = request
        await asyncio.gather(*(_tell(instance, request) for instance in self._supervisor.live_sessions()))

    async def _bring_up_to_date(self, instance: Instance) -> None:
        for request in self._announced.values():
            await _tell(instance, request)
        if self._followed:
            await self._tell_followed(instance)

    async def _tell_followed(self, instance: Instance) -> None:
        own = []
        for uri in self._followed:
            with suppress(CallError):
                own += [uri] if (claim := self._owner_of(uri)) and claim.package.id == instance.package.id else []
        await _tell(instance, Request(FOLLOW, "", {"uris": own}))


async def _tell(instance: Instance, request: Request) -> None:
    try:
        await instance.send(request, Caller(), _NOTICE_SECONDS)
    except (CallError, NotStarted, TimeoutError) as error:
        instance.log(f"It did not take {request.method}: {error}")

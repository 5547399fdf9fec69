"""Puts a call past the guards: before it in the order of their ids, and after it in reverse.

A guard that cannot give its verdict blocks the call.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from plugins_sdk._channel import GUARD_HOOKS, Frame, Kind
from runic_mcp.catalog import Catalog
from runic_mcp.errors import CallError
from runic_mcp.model import Package, Result
from runic_mcp.registry import settings_problem
from runic_mcp.runners.base import NotStarted, Oversight
from runic_mcp.runners.packs import PackRunner, image_result
from runic_mcp.runners.secrets import Secrets


class Guards:
    """The guards of one call."""

    def __init__(
        self,
        catalog: Catalog,
        look_up: Callable[[str], Awaitable[Package | None]],
        packs: PackRunner,
        tool: str,
        arguments: dict[str, Any],
    ) -> None:
        self._catalog = catalog
        self._want_the_result: list[tuple[str, str]] = []
        self._look_up = look_up
        self._packs = packs
        self._call = {"tool": tool, "arguments": arguments}

    async def before(self) -> None:
        for guard in self._catalog.registry.guards:
            await self._ask(guard, Kind.BEFORE_CALL, self._call)
            package = self._catalog.registry.by_id.get(guard[0])
            if not package or package.description.guard_hooks != (GUARD_HOOKS[Kind.BEFORE_CALL],):
                self._want_the_result.insert(0, guard)

    async def after(self, result: Result, result_of: Callable[[Any], Result]) -> Result:
        for guard in self._want_the_result:
            request = self._call | {"result": result.value, "isImage": result.is_image}
            if reply := await self._ask(guard, Kind.AFTER_CALL, request):
                value, frame = reply
                try:
                    result = image_result(value) if frame.kind is Kind.IMAGE else result_of(value)
                except CallError as error:
                    raise CallError(
                        f"Blocked by guard {guard[0]}, whose replacement is wrong: {error}", "blocked"
                    ) from None
        return result

    async def after_error(self, error: CallError) -> CallError:
        """An error's text can hold as much as a result, so guards see it too."""
        text = str(error).encode(errors="replace").decode()
        for guard in self._want_the_result:
            if reply := await self._ask(guard, Kind.AFTER_CALL, self._call | {"result": text, "failed": True}):
                text = reply[0] if isinstance(reply[0], str) else to_json(reply[0]).decode()
        return CallError(text, error.outcome)

    async def _ask(self, guard: tuple[str, str], kind: Kind, request: dict[str, Any]) -> tuple[Any, Frame] | None:
        while True:
            package = await self._look_up(guard[0])
            if guard not in self._catalog.registry.guards:  # The user has withdrawn it since the call began.
                return None
            if problem := guard_problem(package, guard[1]):
                raise _blocked(guard[0], problem)
            assert package is not None
            try:
                with suppress(NotStarted):
                    # Loading it before the call, even with no hook for that, spares a call whose result is lost.
                    await self._packs.prepare(package)
                    if GUARD_HOOKS[kind] not in package.description.guard_hooks:
                        return None
                    async with asyncio.timeout(package.time_limit()) as deadline:
                        return await self._packs.request(package, kind, request, Oversight(deadline))
            except TimeoutError:
                raise _blocked(package.id, f"gave no answer within its limit of {package.time_limit():g} s") from None
            except CallError as error:
                reason = Secrets(package).mask(str(error))
                if error.outcome == "error":
                    raise CallError(f"Denied by guard {package.id}: {reason}", "denied") from None
                raise _blocked(package.id, f"failed ({reason})") from None


def guard_problem(package: Package | None, origin: str) -> str | None:
    """Why the package that now holds a guard's id cannot be that guard."""
    if not package or package.origin != origin:
        return f"has gone missing from {origin}"
    if not package.enabled:
        return "is switched off but is still a guard"
    if problem := package.problem or settings_problem(package):
        return f"is broken ({problem})"
    return None if package.description.guard_hooks else "no longer has a guard hook"


def _blocked(guard_id: str, cause: str) -> CallError:
    advice = f"Mend it, or do without it: runic mcp disable {guard_id}"
    return CallError(f"Blocked, because guard {guard_id} {cause}. {advice}", "blocked")

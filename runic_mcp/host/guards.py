"""Puts a request past the guards: before it in the order of their ids, and after it in reverse.

Each guard sees a request once. A guard that cannot give its verdict blocks the request.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from plugins_sdk._channel import AFTER_CALL, BEFORE_CALL
from runic_mcp.backends import NotStarted
from runic_mcp.catalog.registry import settings_problem
from runic_mcp.errors import CallError
from runic_mcp.host.supervisor import SessionFinder, Supervisor
from runic_mcp.model import Caller, Json, Package, Request, Result, Tool
from runic_mcp.store.consent import Key
from runic_mcp.store.secrets import Secrets


class Guards:
    """The guards of one request."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._request: Request | None = None
        self._passed: dict[Key, bool] = {}
        """For each guard that has allowed the request, whether it wants the result."""

    @property
    def have_seen_it(self) -> bool:
        return bool(self._passed)

    async def before(self, request: Request) -> bool:
        """Show the request to the guards that have not seen it, and tell whether there were any."""
        if request != self._request:  # An edit to its tool can change how its arguments are read.
            self._request, self._passed = request, {}
        catalog = self._supervisor.catalog
        remaining = [guard for guard in catalog.consent.guards if guard not in self._passed]
        for guard in remaining:
            await self._ask(guard, BEFORE_CALL, {})
            package = catalog.registry.by_id.get(guard[0])
            self._passed[guard] = not package or package.offer.guard_hooks != (BEFORE_CALL,)
        return bool(remaining)

    async def after(self, result: Result, tool: Tool, check: Callable[[Result], Awaitable[Result]]) -> Result:
        for guard in self._wanting_the_result():
            shown = {"result": result.value} if result.is_value else {"image": result.content[0]}
            if reply := await self._ask(guard, AFTER_CALL, shown):
                try:
                    result = await check(Result.of_value(reply.value, tool) if reply.is_value else reply)
                except CallError as error:
                    cause = f"Blocked by guard {guard[0]}, whose replacement is wrong: {error}"
                    raise CallError(cause, "blocked") from None
        return result

    async def after_error(self, error: CallError) -> CallError:
        """An error's text can hold as much as a result, so guards see it too."""
        if error.outcome in ("denied", "blocked"):
            return error
        text = str(error)
        for guard in self._wanting_the_result():
            shown = {"result": text.encode(errors="replace").decode(), "failed": True}
            if reply := await self._ask(guard, AFTER_CALL, shown):
                text = reply.value if isinstance(reply.value, str) else reply.content[0].get("text", "")
        return CallError(text, error.outcome)

    def _wanting_the_result(self) -> list[Key]:
        return sorted((guard for guard, wants in self._passed.items() if wants), reverse=True)

    async def _ask(self, guard: Key, hook: str, details: Json) -> Result | None:
        assert self._request is not None
        request = Request(hook, self._request.name, {"arguments": self._request.arguments, **details})
        sessions = SessionFinder(self._supervisor)
        while True:
            package = await self._supervisor.current(guard[0])
            if guard not in self._supervisor.catalog.consent.guards:  # The user has withdrawn it since.
                return None
            if problem := guard_problem(package, guard[1]):
                raise _blocked(guard[0], problem)
            assert package is not None
            try:
                # It is started before the call even with no hook for that, which spares a call whose result is lost.
                if not (instance := sessions.ready(package)):
                    await sessions.start(package)
                    continue
                if hook not in package.offer.guard_hooks:
                    return None
                with suppress(NotStarted):
                    return await instance.send(request, Caller(), package.time_limit())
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
    if not package.choices.enabled:
        return "is switched off but is still a guard"
    if problem := package.problem or settings_problem(package):
        return f"is broken ({problem})"
    return None if package.offer.guard_hooks else "no longer has a guard hook"


def _blocked(guard_id: str, cause: str) -> CallError:
    advice = f"Fix it, or do without it: runic mcp disable {guard_id}"
    return CallError(f"Blocked, because guard {guard_id} {cause}. {advice}", "blocked")

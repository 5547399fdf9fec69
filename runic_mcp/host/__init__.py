"""The path of one request, from a name to a result. The server and the CLI both come through here.

It waits for a place in its package's queue, is resolved and checked, passes the guards, and is sent to a session.
It gets one result or one CallError. Once a package has begun on it, it is never sent again.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import uvloop

from runic_mcp.backends import NotStarted, limit_advice
from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import ungranted_notice
from runic_mcp.errors import CallError
from runic_mcp.host.checks import Checker
from runic_mcp.host.clock import Deadline
from runic_mcp.host.guards import Guards
from runic_mcp.host.log import Log
from runic_mcp.host.queues import WAITING_CALLS_LIMIT, CallQueue
from runic_mcp.host.supervisor import INTERNAL_ERROR, SessionFinder, Supervisor
from runic_mcp.model import DEFAULT_LIMITS, Caller, Json, Package, Request, Result, Tool
from runic_mcp.names import BUILTIN_ID, split_name
from runic_mcp.store.secrets import Secrets

_logger = logging.getLogger(__name__)

T = TypeVar("T")


class Host:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.log = Log(catalog)
        self.supervisor = Supervisor(catalog, self.log)
        self.checker = Checker(self.supervisor.resources)
        self.start_task = self.supervisor.resources.start_task
        self.may_start_calls = asyncio.Event()
        """Cleared by a server whose client has stopped reading, so that results do not pile up."""
        self.may_start_calls.set()
        self._queues: WeakValueDictionary[str, CallQueue] = WeakValueDictionary()
        logging.getLogger().addHandler(self.log)

    async def close(self) -> None:
        await self.supervisor.close()
        self.log.write_out()
        logging.getLogger().removeHandler(self.log)

    async def send(self, request: Request, caller: Caller, size: int = 0, from_shell: bool = False) -> Result:
        """Answer the request, or raise CallError.

        `size` is the memory that it holds while it waits. With `from_shell`, any value may come as text.
        """
        package_id, name = split_name(request.name)
        started, outcome = time.perf_counter(), "cancelled"
        try:
            queue = self._queues.get(package_id) or self._queues.setdefault(package_id, CallQueue())
            package = self.catalog.registry.by_id.get(package_id)
            if not queue.try_enter((package.limits if package else DEFAULT_LIMITS)["max_concurrent_calls"]):
                await self._wait_in(queue, package_id, size)
            try:
                if not self.may_start_calls.is_set():
                    await self.may_start_calls.wait()
                result = await self._guarded(request, caller, size, from_shell)
            finally:
                queue.leave()
            outcome = "ok"
            return result
        except CallError as error:
            outcome = error.outcome
            raise
        except Exception:
            outcome = "failed"
            _logger.exception("%s %s failed", request.method, request.name)
            raise CallError(f"{request.name} failed, because {INTERNAL_ERROR}") from None
        finally:
            package = self.catalog.registry.by_id.get(package_id)
            if package and name in package.offer.tools:
                self.log.record_call(package_id, request.name, time.perf_counter() - started, outcome)

    async def _wait_in(self, queue: CallQueue, package_id: str, size: int) -> None:
        package = self.catalog.current(package_id)
        limits = package.limits if package else DEFAULT_LIMITS
        if queue.try_enter(limits["max_concurrent_calls"]):  # The user may just have raised it.
            return
        busy = f"Package {package_id} is busy with {limits['max_concurrent_calls']:g} calls"
        advice = f"Try again later, or {limit_advice(package_id, 'max_concurrent_calls')}"
        if queue.is_full():
            raise CallError(f"{busy}, and its queue of at most {WAITING_CALLS_LIMIT:,} is full. {advice}", "refused")
        try:
            with Deadline(self.supervisor.resources.clock, patience := limits["queue_timeout_seconds"]):
                await queue.wait_to_enter(size)
        except TimeoutError:
            raise CallError(f"{busy}, and this one did not start within {patience:g} s. {advice}", "refused") from None

    async def _guarded(self, request: Request, caller: Caller, size: int, from_shell: bool) -> Result:
        """Whenever the request has had to wait, the user may have changed something, so it is resolved again."""
        guards, sessions = Guards(self.supervisor), SessionFinder(self.supervisor)
        checked: tuple[Tool, Json] | None = None
        try:
            while True:
                package, tool = await self._resolve(request.name)
                if not checked or checked[0] is not tool:
                    is_quick = tool.input_schema.is_quick(request.arguments, size)
                    checked = tool, await self.checker.arguments(request, tool, from_shell, is_quick)
                    if not is_quick:
                        continue
                if self.catalog.consent.guards and await guards.before(request._replace(arguments=checked[1])):
                    continue
                with suppress(NotStarted):
                    sent = Request(request.method, tool.name, checked[1], request.meta)
                    if result := await self._run(sessions, package, tool, sent, caller):
                        break
        except CallError as error:
            raise await guards.after_error(error) from None
        if guards.have_seen_it:
            return await guards.after(result, tool, partial(self.checker.result, package, tool))
        return result

    async def _resolve(self, name: str) -> tuple[Package, Tool]:
        package_id = split_name(name)[0]
        package = await self.supervisor.current(package_id)
        consent = self.catalog.consent
        if consent.blocked_by and package_id != BUILTIN_ID:
            raise CallError(consent.blocked_by, "blocked")
        try:
            return self.catalog.registry.callable_tool(name)
        except CallError as error:
            raise _with_notes(error, package, *consent.problems) from None

    async def _run(
        self, sessions: SessionFinder, package: Package, tool: Tool, request: Request, caller: Caller
    ) -> Result | None:
        """The result, or None after waiting for a session."""
        limit = package.time_limit(tool)
        try:
            if not (instance := sessions.ready(package)):
                await sessions.start(package)
                return None
            result = await instance.send(request, caller, limit, hide_text=bool(self.catalog.consent.guards))
            return await self.checker.result(package, tool, result)
        except TimeoutError:
            raise CallError(
                f"Package {package.id} was stopped: {tool.name} reached its time limit of {limit:g} s. "
                f"Ask for less, or {limit_advice(package.id, 'timeout_seconds')}",
                "timeout",
            ) from None
        except CallError as error:
            raise _with_notes(error, package) from None


def run_with_host(catalog: Catalog, work: Callable[[Host], Awaitable[T]]) -> T:
    """Run `work` on an event loop with a host, and leave no process behind, even after Ctrl-C."""

    async def main() -> T:
        host = Host(catalog)
        try:
            return await work(host)
        finally:
            await host.close()

    return uvloop.run(main())


def _with_notes(error: CallError, package: Package | None, *notes: str) -> CallError:
    """The error with secrets masked, and with what else the user should know to fix it."""
    text = Secrets(package).mask(str(error)) if package else str(error)
    notice = ungranted_notice(package) if package and package.choices.enabled else None
    return CallError("\n".join(filter(None, [text, notice, *notes])), error.outcome)

"""The path of one request, from a name to a result. The server and the CLI both come through here.

It waits for a place in its package's queue, is resolved and checked, passes the guards, and is sent to a session.
It gets one result or one CallError. Once a package has begun on it, it is never sent again.
"""

import asyncio
import logging
import re
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

import uvloop

from runic_mcp.backends import NotStarted, limit_advice
from runic_mcp.catalog import Catalog
from runic_mcp.catalog.permissions import widening_notice
from runic_mcp.catalog.registry import check_usable, ungranted_notice
from runic_mcp.catalog.resources import Claim
from runic_mcp.errors import CallError, UnknownName, shorten
from runic_mcp.host.checks import Checker
from runic_mcp.host.clock import Deadline
from runic_mcp.host.guards import Guards
from runic_mcp.host.log import Log
from runic_mcp.host.notices import Notices
from runic_mcp.host.queues import WAITING_CALLS_LIMIT, CallQueue
from runic_mcp.host.supervisor import INTERNAL_ERROR, SessionFinder, Supervisor
from runic_mcp.model import (
    CALL_TOOL,
    COMPLETE,
    DEFAULT_LIMITS,
    READ_RESOURCE,
    Caller,
    Item,
    Package,
    Request,
    Result,
    Tool,
)
from runic_mcp.names import BUILTIN_ID, served_name, split_name
from runic_mcp.process.system import STOP_SIGNALS
from runic_mcp.store.secrets import Secrets

_LINKS_KEPT = 4096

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
        self._queues: dict[str, CallQueue] = {}
        self._links: dict[str, set[str]] = {}
        """The packages that have given a link to each of some URIs."""
        self.notices = Notices(self.supervisor, self.owner_of)
        logging.getLogger().addHandler(self.log)
        catalog.on_rebuilt = self.log.record_changes
        self.log.record_changes(catalog.registry)

    async def close(self) -> None:
        await self.supervisor.close()
        self.catalog.on_rebuilt = lambda registry: None
        self.log.write_out()
        logging.getLogger().removeHandler(self.log)

    async def send(self, request: Request, caller: Caller, size: int = 0) -> Result:
        """Answer the request, or raise CallError. `size` is the memory that it holds while it waits."""
        started, outcome, reason, package_id = time.perf_counter(), "cancelled", "", ""
        try:
            if request.uri:
                request = await self._routed(request)
            package_id = split_name(request.name)[0]
            package = self.catalog.registry.by_id.get(package_id)
            queue = self._queues.get(package_id) or self._new_queue(package_id)
            if not queue.try_enter((package.limits if package else DEFAULT_LIMITS)["max_concurrent_calls"]):
                await self._wait_in(queue, package_id, size)
            try:
                if not self.may_start_calls.is_set():
                    await self.may_start_calls.wait()
                result = await self._guarded(request, caller, size)
            finally:
                queue.leave()
            outcome = "error" if result.is_error else "ok"
            return result
        except CallError as error:
            outcome = "unknown" if isinstance(error, UnknownName) else error.outcome
            if outcome in ("refused", "blocked"):  # The rest of the message may quote an argument.
                reason = re.split(r"[:.]\s|\n", str(error), maxsplit=1)[0]
            raise
        except Exception:
            outcome = "failed"
            _logger.exception("%s %s failed", request.method, request.name)
            raise CallError(f"{request.name} failed, because {INTERNAL_ERROR}") from None
        finally:
            package = self.catalog.registry.by_id.get(package_id)
            if package and request.method != COMPLETE and outcome != "unknown":
                self.log.record_call(
                    package_id, request.name, time.perf_counter() - started, outcome, caller.name, reason
                )

    def owner_of(self, uri: str) -> Claim | None:
        return self.catalog.registry.resources.owner(uri, self._links.get(uri, ()))

    def _new_queue(self, package_id: str) -> CallQueue:
        if len(self._queues) > len(self.catalog.registry.by_id):  # A client may name any number of ids.
            self._queues = {key: queue for key, queue in self._queues.items() if queue.is_in_use()}
        return self._queues.setdefault(package_id, CallQueue())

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

    async def _guarded(self, request: Request, caller: Caller, size: int) -> Result:
        """Whenever the request has had to wait, the user may have changed something, so it is resolved again."""
        guards, sessions = Guards(self.supervisor, caller), SessionFinder(self.supervisor)
        checked_for: Item | None = None
        arguments = request.arguments
        try:
            while True:
                package, item = await self._resolve(request)
                tool = item if isinstance(item, Tool) else None
                if tool and tool is not checked_for:
                    checked_for, is_quick = tool, tool.input_schema.is_quick(request.arguments, size)
                    arguments = await self.checker.arguments(request, tool, is_quick)
                    if not is_quick:
                        continue
                if self.catalog.consent.guards and await guards.before(request._replace(arguments=arguments), tool):
                    continue
                sent = Request(request.method, item.name, arguments, request.uri, request.meta)
                if result := await self._run(sessions, package, tool, sent, caller):
                    break
        except CallError as error:
            raise await guards.after_error(error) from None
        if package.offer.reads_unlisted:
            for uri in (block["uri"] for block in result.content if block["type"] == "resource_link"):
                self._links[uri] = {package.id, *self._links.pop(uri, ())}
            for uri in list(islice(self._links, max(0, len(self._links) - _LINKS_KEPT))):
                del self._links[uri]
        if guards.have_seen_it:
            return await guards.after(result, tool, partial(self.checker.result, package, tool))
        return result

    async def _routed(self, request: Request) -> Request:
        """The request with the served name of the resource that its URI belongs to."""
        assert request.uri is not None
        claim = None
        with suppress(CallError):
            claim = self.owner_of(request.uri)
        registry = self.catalog.registry
        if not claim or self.catalog.current(claim.package.id) is not claim.package or registry.has_undescribed:
            self.catalog.refresh()  # A package that is not yet described may claim it too.
            await self.supervisor.describe_missing()
            claim = self.owner_of(request.uri)
        if not claim:
            self.catalog.registry.refuse_read(request.uri)
        arguments = claim.variables if request.method == READ_RESOURCE else request.arguments
        return request._replace(name=served_name(claim.package.id, claim.resource.name), arguments=arguments)

    async def _resolve(self, request: Request) -> tuple[Package, Item]:
        package_id, name = split_name(request.name)
        package = await self.supervisor.current(package_id)
        consent = self.catalog.consent
        if consent.blocked_by and package_id != BUILTIN_ID:
            raise CallError(consent.blocked_by, "blocked")
        try:
            if not request.uri:
                return self.catalog.registry.find("tool" if request.method == CALL_TOOL else "prompt", request.name)
            if package:
                check_usable(package, name)
            claim = self.owner_of(request.uri)
            if not claim or served_name(claim.package.id, claim.resource.name) != request.name:
                raise UnknownName(f"There is no longer a resource {shorten(request.uri)}.")
            return claim.package, claim.resource
        except CallError as error:
            raise _with_notes(error, package, *consent.problems) from None

    async def _run(
        self, sessions: SessionFinder, package: Package, tool: Tool | None, request: Request, caller: Caller
    ) -> Result | None:
        """The result, or None after waiting for a session, or if the session could not begin on the request."""
        limit = package.time_limit(tool)
        try:
            if not (instance := sessions.ready(package)):
                await sessions.start(package)
                return None
            result = await instance.send(request, caller, limit, hide_text=bool(self.catalog.consent.guards))
            return await self.checker.result(package, tool, result)
        except NotStarted:
            return None
        except TimeoutError:
            raise CallError(
                f"Package {package.id} was stopped: {request.name} reached its time limit of {limit:g} s. "
                f"Ask for less, or {limit_advice(package.id, 'timeout_seconds')}",
                "timeout",
            ) from None
        except CallError as error:
            raise _with_notes(error, package) from None


def run_with_host(catalog: Catalog, work: Callable[[Host], Awaitable[T]]) -> T:
    """Run `work` on an event loop with a host, and leave no process behind.

    A signal to stop cancels it where it waits, so never between two writes, and is then raised as KeyboardInterrupt.
    """

    async def main() -> T:
        task = asyncio.current_task()
        assert task is not None
        for number in STOP_SIGNALS:
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # As under nohup.
                task.get_loop().add_signal_handler(number, task.cancel)
        host = Host(catalog)
        try:
            return await work(host)
        finally:
            await host.close()

    try:
        return uvloop.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def _with_notes(error: CallError, package: Package | None, *notes: str) -> CallError:
    """The error with secrets masked, and with what else the user should know to fix it."""
    text = Secrets(package).mask(str(error)) if package else str(error)
    notices = (ungranted_notice(package), widening_notice(package)) if package and package.choices.enabled else ()
    return error.reworded("\n".join(filter(None, [text, *notices, *notes])))

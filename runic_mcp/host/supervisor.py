"""The one owner of packages' lives in this process: it describes, starts, restarts and stops them.

A package has at most one session that takes new requests. Older ones are retired, and close when their requests have
ended. A failure to start is this process's own affair, and is not tried again at once.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from runic_mcp.backends import NotStarted, backend_of
from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import with_offer
from runic_mcp.catalog.resources import without_unmatchable
from runic_mcp.errors import CallError
from runic_mcp.host.instance import Instance, Resources
from runic_mcp.host.log import Log
from runic_mcp.host.queues import StartQueue
from runic_mcp.model import Broken, Json, Package, Ready, Undescribed
from runic_mcp.sources.manifest import offer_of_description, usable_part

INTERNAL_ERROR = "the host met an error of its own. See: runic mcp logs runic"

# After each failure in a row. A failure may pass, but a stream of calls must not become a stream of processes.
_BACKOFF_SECONDS = (0, 1, 2, 4, 8, 10)
_CHANGES_IN_A_ROW = 5
_STARTS_PER_REQUEST = 5

_logger = logging.getLogger(__name__)


@dataclass
class _Failure:
    revision: str
    reason: str
    count: int
    retry_at: float


@dataclass
class _Life:
    instances: dict[Instance, "asyncio.Task[str | None]"] = field(default_factory=dict)
    """Oldest first. Only the last can be in service."""
    describing: tuple[str, "asyncio.Task[str | None]", float] | None = None
    failure: _Failure | None = None
    changes_in_a_row: int = 0


class Supervisor:
    def __init__(self, catalog: Catalog, log: Log) -> None:
        self.catalog = catalog
        self.resources = Resources(
            catalog.home, log, on_shortage=self._make_room, on_offer_changed=self._describe_running
        )
        self.resources.has_guards = lambda: bool(catalog.consent.guards)
        self.on_started: Callable[[Instance], Awaitable[None]] | None = None
        self._starts = StartQueue()
        self._lives: dict[str, _Life] = {}

    async def close(self) -> None:
        sessions = {task for life in self._lives.values() for task in life.instances.values()}
        for task in self.resources.tasks - sessions:
            task.cancel()
        for life in self._lives.values():
            for instance, task in life.instances.items():
                instance.closing.set()
                if not instance.started.done():
                    task.cancel()
        if self.resources.tasks:
            await asyncio.wait(self.resources.tasks)
        await self.resources.processes.close()

    # Describing.

    async def current(self, package_id: str) -> Package | None:
        """The package as it is on disk now, described if that can be done."""
        while (package := self.catalog.current(package_id)) and _lacks_description(package):
            failure = self._failure_of(package)
            if failure and time.monotonic() < failure.retry_at and not isinstance(package.state, Undescribed):
                break
            describing = self.describe(package)
            await asyncio.wait([describing])
            if not describing.cancelled() and describing.result():
                latest = self.catalog.current(package_id)
                if not latest or not isinstance(latest.state, Undescribed):
                    return latest
        return package

    def describe(self, package: Package) -> "asyncio.Task[str | None]":
        """Ask this revision what it offers, unless that is under way. The task gives the reason if it fails."""
        life = self._life(package)
        if not life.describing or life.describing[0] != package.revision or life.describing[1].done():
            life.describing = (
                package.revision,
                self.resources.start_task(self._describe(life, package)),
                time.monotonic(),
            )
        return life.describing[1]

    async def describe_missing(self, patience_seconds: float | None = None, retry: bool = False) -> None:
        """Describe the undescribed packages, and wait until each has been under way for `patience_seconds`.

        With `retry`, also try once those that only another process has failed to start.
        """
        waiting: list[tuple[str, asyncio.Task[str | None], float]] = []
        for package in self.catalog.registry.by_id.values():
            if isinstance(package.state, Undescribed):
                self.describe(package)
                waiting += filter(None, [self._life(package).describing])
            elif retry and _lacks_description(package) and not self._failure_of(package):
                self.describe(package)
        if waiting:
            waited = time.monotonic() - max(since for _, _, since in waiting)
            timeout = None if patience_seconds is None else max(0, patience_seconds - waited)
            await asyncio.wait([task for _, task, _ in waiting], timeout=timeout)

    async def try_out(self, package: Package, describe: bool = True) -> Json:
        """Start a package apart from its life, whether or not it is enabled. Nothing is remembered.

        Returns its description if asked to, and raises CallError with the reason if it does not start.
        """
        instance = Instance(self.resources, package, will_serve=False)
        try:
            async with self._opened(instance, is_wanted=lambda: True):
                try:  # A backend's task group would wrap an error that passed through it.
                    return await self._description_of(instance) if describe else {}
                except CallError as error:
                    failure = error
        except CallError as error:
            failure = error
        raise CallError(instance.failure_to_start(failure, is_stored=package.id in self.catalog.registry.by_id))

    async def _describe(self, life: _Life, package: Package) -> str | None:
        earlier_failure, had_served = life.failure, any(instance.has_served for instance in life.instances)
        try:
            outcome: Json | str | None = await self._fetch_description(package)
        except NotStarted:
            is_final = self._is_wanted(package) and not had_served
            outcome = "its process ended as soon as it had started" if is_final else None
        except CallError as error:
            outcome = str(error)
        except Exception:
            _logger.exception("Describing %s failed", package.id)
            outcome = INTERNAL_ERROR
        latest = self.catalog.current(package.id)
        if latest and latest.choices.enabled and latest.found.program and latest.revision != package.revision:
            life.changes_in_a_row += 1
            if life.changes_in_a_row >= _CHANGES_IN_A_ROW:  # Describing it again would never end.
                package, outcome = latest, "it rewrites its own Python files each time it loads; write them elsewhere"
        else:
            life.changes_in_a_row = 0
        if isinstance(outcome, str):
            if life.failure is earlier_failure or not self._failure_of(package):
                self._record_failure(package, outcome)
            self.catalog.descriptions.put_failure(package, outcome)
        elif outcome is not None:
            life.failure = None
            self.catalog.descriptions.put(package, outcome)
        self.catalog.rebuild()
        return outcome if isinstance(outcome, str) else None

    async def _describe_running(self, instance: Instance) -> None:
        """The catalog follows what a running package says. If it says nothing usable, the catalog stays as it is."""
        instance.describes_itself = True
        try:
            with instance:
                description = await self._description_of(instance)
        except CallError as error:
            instance.log(f"Its tools could not be read again: {error}")
            return
        if not instance.is_retired:
            self.catalog.descriptions.put(instance.package, description)
            self.catalog.descriptions.from_own_sessions.add(instance.package.id)
            self.catalog.rebuild()

    async def _fetch_description(self, package: Package) -> Json:
        with await self.started(package, to_describe=True) as instance:
            try:
                description = await self._description_of(instance)
            except CallError as error:
                raise CallError(instance.failure_to_start(error)) from None
            finally:
                if not instance.will_serve:  # Listing leaves no process behind.
                    instance.retire()
            return description

    async def _description_of(self, instance: Instance) -> Json:
        description = without_unmatchable(usable_part(await instance.session.describe()))
        # Only now is it known which settings are secret, and what was said of them may quote them.
        if not instance.will_serve:
            instance.package = with_offer(instance.package, offer_of_description(description | {"tools": []}))
        for problem in (*description.get("settingsProblems", ()), *description["leftOut"]):
            problem[1] = instance.secrets().mask(problem[1])
        return description

    # Sessions.

    def in_service(self, package: Package) -> Instance | None:
        """The session that would take a request at once."""
        life = self._lives.get(package.id)
        instance = next(reversed(life.instances), None) if life else None
        if (
            not instance
            or instance.is_retired
            or not (instance.is_open and instance.will_serve and _runs(instance, package))
        ):
            return None
        instance.package, instance.has_served = package, True
        return instance

    def live_sessions(self) -> list[Instance]:
        instances = (instance for life in self._lives.values() for instance in life.instances)
        return [
            instance
            for instance in instances
            if instance.is_open and instance.will_serve and instance.package.program.is_live
        ]

    def stop_unneeded(self, idle_for: float | None = None) -> None:
        """Retire the sessions that are outdated, unwanted, or idle for longer than their kind allows."""
        now = time.monotonic()
        for package_id, life in self._lives.items():
            package = self.catalog.registry.by_id.get(package_id)
            for instance, task in life.instances.items():
                if not package or not _may_run(package) or not _runs(instance, package):
                    instance.retire()
                    if not instance.started.done():
                        task.cancel()
                    continue
                if isinstance(package.state, Ready):
                    instance.package = package
                limit = package.program.idle_seconds if idle_for is None else idle_for
                is_dispensable = not instance.users and not instance.holds_state
                if limit is not None and is_dispensable and now - instance.last_used > limit:
                    instance.retire()

    async def started(self, package: Package, to_describe: bool = False) -> Instance:
        """An open session of this revision. Raises CallError if it fails to start, and NotStarted if it is outdated."""
        life = self._life(package)
        instance = next(reversed(life.instances), None)
        failure = self._failure_of(package)
        predecessors = [other for other in life.instances if other.has_served]
        is_fit = instance and not instance.is_retired and (instance.will_serve or to_describe)
        if not instance or not is_fit or not _runs(instance, package):
            if failure and time.monotonic() < failure.retry_at and not to_describe:
                return await _fall_back(life, package, predecessors, failure.reason)
            for outdated in life.instances:
                outdated.retire()
            instance = Instance(self.resources, package, will_serve=not to_describe)
            task = life.instances[instance] = self.resources.start_task(self._live(life, instance))
            task.add_done_callback(partial(self._on_session_end, life, instance))
        with instance:
            reason = await asyncio.shield(instance.started)
        if reason:
            return await _fall_back(life, package, predecessors, reason)
        if not instance.is_open:
            raise NotStarted
        return instance

    async def _live(self, life: _Life, instance: Instance) -> str | None:
        """Keep the session open until it is to close. Returns the reason if it failed."""
        package = instance.package
        try:
            # A process that is ending may still hold a lock or a port that its successor needs.
            others = ((other, task) for other, task in life.instances.items() if other is not instance)
            if ending := [task for other, task in others if other.closing.is_set() or not other.will_serve]:
                await asyncio.wait(ending)
            async with self._opened(instance, is_wanted=lambda: self._is_wanted(package)):
                if not _lacks_description(package):
                    life.failure = None
                if package.program.is_live and instance.will_serve:
                    await self._describe_running(instance)
                    if self.on_started:
                        await self.on_started(instance)
                instance.started.set_result(None)
                await instance.closing.wait()
        except NotStarted:
            pass
        except CallError as error:
            return instance.failure_to_start(error)
        except Exception:
            _logger.exception("The session of %s failed", package.id)
            return INTERNAL_ERROR
        return None

    def _on_session_end(self, life: _Life, instance: Instance, task: "asyncio.Task[str | None]") -> None:
        del life.instances[instance]
        instance.is_retired = True
        instance.closing.set()
        if instance.describes_itself and not any(other.describes_itself for other in life.instances):
            self.catalog.descriptions.from_own_sessions.discard(instance.package.id)
        if instance.has_served:
            life.failure = None  # It may have been in its successor's way.
        if not instance.started.done():
            # A failure of code that has since been replaced says nothing of the package.
            reason = None if task.cancelled() or not self._is_wanted(instance.package) else task.result()
            instance.started.set_result(reason)
            if reason:
                self._record_failure(instance.package, reason)

    @asynccontextmanager
    async def _opened(self, instance: Instance, is_wanted: Callable[[], bool]) -> AsyncIterator[None]:
        async with AsyncExitStack() as session:
            async with AsyncExitStack() as starting:
                if instance.package.program.is_resident:
                    await starting.enter_async_context(self._starts.turn(lambda: instance.pid))
                if not is_wanted():  # The user may have disabled it while it waited.
                    raise NotStarted
                instance.session = await session.enter_async_context(backend_of(instance.package).open(instance))
            yield

    def _is_wanted(self, package: Package) -> bool:
        latest = self.catalog.current(package.id)
        return latest is not None and _may_run(latest) and latest.revision == package.revision

    def _make_room(self) -> None:
        instances = [instance for life in self._lives.values() for instance in life.instances]
        idle = [i for i in instances if i.is_open and not i.users and i.package.program.idle_seconds is not None]
        if idle:
            min(idle, key=lambda instance: (instance.holds_state, instance.last_used)).retire()

    def _life(self, package: Package) -> _Life:
        return self._lives.setdefault(package.id, _Life())

    def _failure_of(self, package: Package) -> _Failure | None:
        failure = self._life(package).failure
        return failure if failure and failure.revision == package.revision else None

    def _record_failure(self, package: Package, reason: str) -> None:
        earlier = self._failure_of(package)
        count = earlier.count if earlier else 0
        delay = _BACKOFF_SECONDS[min(count, len(_BACKOFF_SECONDS) - 1)]
        self._life(package).failure = _Failure(package.revision, reason, count + 1, time.monotonic() + delay)


class SessionFinder:
    """Finds a session for one request, which may have to try several."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._started: Instance | None = None
        self._starts = 0

    def ready(self, package: Package) -> Instance | None:
        """A session that can take the request now. Without one, call `start`, and then look up the package again."""
        instance, started, self._started = self._supervisor.in_service(package), self._started, None
        if not instance and started and started.is_open and started.package.revision == package.revision:
            return started
        return instance

    async def start(self, package: Package) -> None:
        self._starts += 1
        if self._starts > _STARTS_PER_REQUEST:
            raise CallError(f"Package {package.id} failed: its process keeps ending or stalling.")
        try:
            with suppress(NotStarted):
                self._started = await self._supervisor.started(package)
                self._started.package, self._started.has_served = package, True
        except CallError as error:
            raise CallError(f"Package {package.id} did not start: {error}") from None


def _may_run(package: Package) -> bool:
    return isinstance(package.state, Ready | Undescribed | Broken)


def _lacks_description(package: Package) -> bool:
    return package.state.is_provisional if isinstance(package.state, Ready) else _may_run(package)


def _runs(instance: Instance, package: Package) -> bool:
    """Whether the session runs this revision, and has the tools that the package is now listed with."""
    running = instance.package
    if running is package:
        return True
    same_tools = (
        not instance.has_served or instance.describes_itself or running.offer.tools.keys() == package.offer.tools.keys()
    )
    return running.revision == package.revision and same_tools


async def _fall_back(life: _Life, package: Package, predecessors: list[Instance], reason: str) -> Instance:
    """A start has failed, perhaps because a retired session holds a lock or a port that the new one needs.

    While that session has requests, it can take this one too, unless it is outdated. Once it has ended, another start
    is worth trying.
    """
    for instance in reversed(predecessors):
        if instance.is_open and instance.will_serve and instance.package.revision == package.revision:
            return instance
    if ending := [life.instances[instance] for instance in predecessors if instance in life.instances]:
        await asyncio.wait(ending, timeout=package.limits.get("load_timeout_seconds"))
    if not predecessors or not all(task.done() for task in ending):
        raise CallError(reason)
    life.failure = None
    raise NotStarted

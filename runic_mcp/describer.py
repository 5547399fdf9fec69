"""Has workers describe the enabled Python packages that the cache does not know."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from runic_mcp.catalog import Catalog
from runic_mcp.errors import CallError
from runic_mcp.model import Package, PythonCode
from runic_mcp.runners.packs import PackRunner
from runic_mcp.sources.manifest import description_problems

_AT_ONCE = 8
_REST_SECONDS = 10.0
_CHANGES_IN_A_ROW = 5


class Describer:
    def __init__(self, catalog: Catalog, packs: PackRunner) -> None:
        self._catalog = catalog
        self._packs = packs
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._running: dict[str, tuple[str, asyncio.Task[None], float]] = {}
        self._changes_in_a_row: Counter[str] = Counter()
        self._rests_until: dict[str, float] = {}

    def start(self, package: Package) -> "asyncio.Task[None]":
        """Describe this revision, unless that is under way. The catalog has the outcome when the task ends."""
        revision, task, _ = self._running.get(package.id, (None, None, 0))
        if task and revision == package.revision:
            return task
        if task:
            task.cancel()
        task = asyncio.create_task(self._describe(package))
        self._running[package.id] = package.revision, task, task.get_loop().time()
        return task

    def is_worth_retrying(self, package: Package) -> bool:
        """A failure to load may have passed, but a stream of calls must not become a stream of processes."""
        return failed_to_load(package) and time.monotonic() >= self._rests_until.get(package.id, 0)

    def retry_failed(self) -> None:
        """Try once more the packages that failed to load in an earlier process, where the cause may have passed."""
        for package in self._catalog.registry.by_id.values():
            if failed_to_load(package):
                self.start(package)

    async def verify(self, package: Package) -> None:
        """Load the package afresh, since the cache cannot know that a library has gone or come."""
        async with self._slots:
            with suppress(CallError):
                if not package.problem and not package.awaits_description and await self._packs.loads(package):
                    return
        await self.start(package)

    async def settle(self, patience_seconds: float | None = None) -> None:
        """Wait for the missing descriptions, each until it has been under way for `patience_seconds`."""
        waiting = [package for package in self._catalog.registry.by_id.values() if package.awaits_description]
        if tasks := [self.start(package) for package in waiting]:
            waited = asyncio.get_running_loop().time() - max(self._running[package.id][2] for package in waiting)
            await asyncio.wait(tasks, timeout=None if patience_seconds is None else max(0, patience_seconds - waited))

    def close(self) -> None:
        for _, task, _ in self._running.values():
            task.cancel()

    async def _describe(self, package: Package) -> None:
        try:
            async with self._slots:
                # The user may have disabled it while it waited for its turn.
                if (current := self._if_enabled(package.id)) and current.revision == package.revision:
                    self._record(package, await describe_or_explain(self._packs, package))
        finally:
            if self._running.get(package.id, (None, None))[1] is asyncio.current_task():
                del self._running[package.id]

    def _record(self, package: Package, outcome: dict[str, Any] | str) -> None:
        current = self._if_enabled(package.id)
        if current and current.revision != package.revision:
            self._changes_in_a_row[package.id] += 1
            if self._changes_in_a_row[package.id] >= _CHANGES_IN_A_ROW:  # Describing it again would never end.
                package, outcome = current, "it rewrites its own Python files each time it loads; write them elsewhere"
        else:
            del self._changes_in_a_row[package.id]
        self._rests_until[package.id] = time.monotonic() + _REST_SECONDS
        self._catalog.descriptions.put(package, outcome)
        self._catalog.rebuild()

    def _if_enabled(self, package_id: str) -> Package | None:
        self._catalog.refresh_package(package_id)
        package = self._catalog.registry.by_id.get(package_id)
        return package if package and package.enabled and isinstance(package.program, PythonCode) else None


def failed_to_load(package: Package) -> bool:
    return bool(package.enabled and package.problem and isinstance(package.program, PythonCode))


async def describe_or_explain(packs: PackRunner, package: Package) -> dict[str, Any] | str:
    """The package's description, or the reason why it has no usable one."""
    try:
        description = await packs.describe(package)
    except CallError as error:
        return str(error)
    return "; ".join(description_problems(description)) or description

"""One call, from a tool's name to its result. The server and the CLI both come through here."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import uvloop

from runic_mcp.catalog import Catalog
from runic_mcp.describer import Describer
from runic_mcp.errors import CallError
from runic_mcp.guards import Guards
from runic_mcp.model import BUILTIN_ID, Builtin, Executable, OnProgress, Package, PythonCode, Result, Tool
from runic_mcp.runners.base import NotStarted, Oversight, Runner
from runic_mcp.runners.builtin import BuiltinRunner
from runic_mcp.runners.executable import ExecutableRunner
from runic_mcp.runners.journal import Journal
from runic_mcp.runners.packs import PackRunner
from runic_mcp.runners.process import Processes
from runic_mcp.runners.secrets import Secrets

CALLS_PER_PACKAGE = 16

T = TypeVar("T")


class Host:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.journal = Journal(catalog.home)
        self._processes = Processes()
        self.packs = PackRunner(self._processes, self.journal)
        self.describer = Describer(self.catalog, self.packs)
        self._runners: dict[type, Runner] = {
            Builtin: BuiltinRunner(),
            Executable: ExecutableRunner(self._processes, self.journal),
            PythonCode: self.packs,
        }
        self._slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self.may_start_calls = asyncio.Event()
        """Cleared by a server whose client has stopped reading, so that results do not pile up."""
        self.may_start_calls.set()

    async def close(self) -> None:
        self.describer.close()
        self.packs.retire_unneeded({})
        await self._processes.close()
        self.journal.flush()

    async def call(
        self, name: str, arguments: dict[str, Any], on_progress: OnProgress | None = None, *, from_shell: bool = False
    ) -> Result:
        """Run a tool, or raise CallError. With `from_shell`, numbers and booleans may come as text too."""
        package_id, _, tool_name = name.partition("_")
        started, outcome = time.perf_counter(), "cancelled"
        slots = self._slots.get(package_id) or self._slots.setdefault(package_id, asyncio.Semaphore(CALLS_PER_PACKAGE))
        try:
            async with slots:
                await self.may_start_calls.wait()
                while True:
                    with suppress(NotStarted):
                        result = await self._attempt(name, arguments, on_progress, from_shell)
                        outcome = "ok"
                        return result
        except CallError as error:
            outcome = error.outcome
            raise
        finally:
            package = self.catalog.registry.by_id.get(package_id)
            if package and tool_name in package.tools:
                self.journal.record_call(package_id, name, time.perf_counter() - started, outcome)

    async def current(self, package_id: str) -> Package | None:
        """The package as it is on disk now, described if it is enabled."""
        while True:
            self.catalog.refresh_package(package_id)
            package = self.catalog.registry.by_id.get(package_id)
            if not package or not (package.awaits_description or self.describer.is_worth_retrying(package)):
                return package
            await asyncio.wait([self.describer.start(package)])

    async def _attempt(
        self, name: str, arguments: dict[str, Any], on_progress: OnProgress | None, from_shell: bool
    ) -> Result:
        package, tool = await self._find(name)
        arguments = checked_arguments(name, tool, arguments, from_shell)
        runner = self._runners[type(package.program)]
        active_guards = self.catalog.registry.guards
        if not active_guards and runner.is_ready(package):
            return await self._run(runner, package, tool, arguments, on_progress)

        guards = Guards(self.catalog, self.current, self.packs, name, arguments)
        await guards.before()
        try:
            if not runner.is_ready(package):
                await self._prepare(runner, name, package)
            await self._confirm(name, package, active_guards)
            if active_guards and on_progress:
                on_progress = partial(_progress_without_text, on_progress)
            result = await self._run(runner, package, tool, arguments, on_progress)
        except CallError as error:
            raise await guards.after_error(error) from None
        return await guards.after(result, lambda value: _checked_result(package, tool, runner.result_of(tool, value)))

    async def _find(self, name: str) -> tuple[Package, Tool]:
        package_id = name.partition("_")[0]
        await self.current(package_id)
        if self.catalog.blocked_by and package_id != BUILTIN_ID:
            raise CallError(self.catalog.blocked_by, "blocked")
        try:
            return self.catalog.registry.callable_tool(name)
        except CallError as error:
            package = self.catalog.registry.by_id.get(package_id)
            raise _with_notes(error, package, *self.catalog.problems) from None

    async def _confirm(self, name: str, package: Package, active_guards: list[tuple[str, str]]) -> None:
        """While a call waited, the user may have disabled or changed its package, or added a guard."""
        current, _ = await self._find(name)
        if current.revision != package.revision or self.catalog.registry.guards != active_guards:
            raise NotStarted

    async def _prepare(self, runner: Runner, name: str, package: Package) -> None:
        await self._confirm(name, package, self.catalog.registry.guards)
        try:
            await runner.prepare(package)
        except CallError as error:
            await asyncio.wait([self.describer.start(package)])  # If the failure lasts, it is listed as broken.
            raise _with_notes(error, package) from None

    async def _run(
        self, runner: Runner, package: Package, tool: Tool, arguments: dict[str, Any], on_progress: OnProgress | None
    ) -> Result:
        limit = package.time_limit(tool)
        try:
            async with asyncio.timeout(limit) as deadline:
                result = await runner.call(package, tool, arguments, Oversight(deadline, on_progress))
            return _checked_result(package, tool, result)
        except TimeoutError:
            raise CallError(
                f"Package {package.id} was stopped: {tool.name} reached its time limit of {limit:g} s. "
                "Ask for less, or raise timeout_seconds in mcp-host.toml.",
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


def checked_arguments(name: str, tool: Tool, arguments: dict[str, Any], from_shell: bool = False) -> dict[str, Any]:
    if tool.input_schema.accepts(arguments):
        return arguments
    arguments = tool.input_schema.decode_strings(arguments, (object,) if from_shell else (dict, list))
    if tool.input_schema.accepts(arguments):
        return arguments
    raise CallError(f"Invalid arguments for {name}: {tool.input_schema.explain(arguments)}", "refused")


def _checked_result(package: Package, tool: Tool, result: Result) -> Result:
    if tool.output_schema and not tool.output_schema.accepts(result.structured):
        problems = tool.output_schema.explain(result.structured or result.value)
        raise CallError(f"Package {package.id} gave a result that breaks the outputSchema of {tool.name}: {problems}")
    return result


def _with_notes(error: CallError, package: Package | None, *notes: str) -> CallError:
    """The error with secrets masked, and with what else the user should know to mend it."""
    text = Secrets(package).mask(str(error)) if package else str(error)
    notice = package.ungranted_notice() if package and package.enabled else None
    return CallError("\n".join(filter(None, [text, notice, *notes])), error.outcome)


def _progress_without_text(on_progress: OnProgress, done: float, total: float | None, message: str | None) -> None:
    """Guards do not see progress, so its text would be a way around them."""
    on_progress(done, total, None)

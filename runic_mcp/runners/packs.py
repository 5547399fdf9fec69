"""Runs Python packages, each in a warm worker of its own that starts at its first call."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from plugins_sdk._channel import Frame, Kind
from plugins_sdk._results import as_structured
from runic_mcp.errors import CallError
from runic_mcp.model import Description, Package, Result, Setting, Tool
from runic_mcp.runners.base import NotStarted, Oversight
from runic_mcp.runners.journal import Journal
from runic_mcp.runners.process import Processes
from runic_mcp.runners.secrets import Secrets
from runic_mcp.runners.worker import Worker
from runic_mcp.schemas import parse_strictly

IDLE_SECONDS = 600.0


class PackRunner:
    def __init__(self, processes: Processes, journal: Journal) -> None:
        self._processes = processes
        self._journal = journal
        self._workers: dict[str, Worker] = {}

    def is_ready(self, package: Package) -> bool:
        worker = self._current_worker(package)
        return worker is not None and worker.loaded.done()

    async def prepare(self, package: Package) -> None:
        worker = self._current_worker(package)
        if worker is None:
            if outdated := self._workers.get(package.id):
                outdated.retire()
            worker = self._workers[package.id] = Worker(package, self._processes, self._journal, describe=False)
        loaded = await asyncio.shield(worker.loaded)
        # A worker that was replaced while it loaded says nothing of the package.
        if loaded.kind is not Kind.VALUE and self._workers.get(package.id) is worker:
            raise CallError(f"Package {package.id} failed to load: {_text_of(loaded)}")

    async def call(self, package: Package, tool: Tool, arguments: dict[str, Any], oversight: Oversight) -> Result:
        value, frame = await self.request(package, Kind.CALL, {"tool": tool.name, "arguments": arguments}, oversight)
        if frame.kind is Kind.IMAGE:
            return image_result(value)
        text = value if isinstance(value, str) else frame.payload.decode()
        return Result(value, text, as_structured(value, tool.wraps_result))

    def result_of(self, tool: Tool, value: Any) -> Result:
        text = value if isinstance(value, str) else to_json(value).decode()
        return Result(value, text, as_structured(value, tool.wraps_result))

    async def request(
        self, package: Package, kind: Kind, request: dict[str, Any], oversight: Oversight
    ) -> tuple[Any, Frame]:
        """Send one request to the prepared worker, and return the value of its reply."""
        worker = self._current_worker(package)
        if worker is None or not worker.loaded.done():
            raise NotStarted
        frame = await worker.request(kind, request, oversight)
        if frame.kind is Kind.TOOL_ERROR:
            raise CallError(_text_of(frame), "error")
        if frame.kind is Kind.FAULT:
            raise CallError(f"Package {package.id} failed: {_text_of(frame)}")
        try:
            return frame.payload.decode() if frame.kind is Kind.TEXT else parse_strictly(frame.payload), frame
        except ValueError as error:
            raise CallError(f"Package {package.id} failed: the result is not usable JSON: {error}") from None

    async def describe(self, package: Package) -> dict[str, Any]:
        """Load the package in a process that ends straight afterwards. A CallError says why it did not load."""
        frame = await self._load_once(package, describe=True)
        if frame.kind is not Kind.VALUE:
            raise CallError(f"it failed to load: {Secrets(package).mask(_text_of(frame))}")
        try:
            description: dict[str, Any] = parse_strictly(frame.payload)
        except ValueError as error:
            raise CallError(f"its schemas are not usable JSON: {error}") from None
        if problem := description["settingsProblem"]:
            declared = [Setting(entry["name"], secret=entry["secret"]) for entry in description["settings"]]
            secrets = Secrets(replace(package, description=Description(settings=tuple(declared))))
            description["settingsProblem"] = secrets.mask(problem)
        return description

    async def loads(self, package: Package) -> bool:
        """Whether the package can be imported, which is quicker to learn than its description."""
        return (await self._load_once(package, describe=False)).kind is Kind.VALUE

    def retire_unneeded(self, current: Mapping[str, Package], idle_seconds: float = IDLE_SECONDS) -> None:
        """End the workers that are idle or run outdated code, each once its calls have finished."""
        idle_since = asyncio.get_running_loop().time() - idle_seconds
        for package_id, worker in list(self._workers.items()):
            package = current.get(package_id)
            is_wanted = package and package.enabled and worker.serves(package)
            if not is_wanted or (worker.last_used < idle_since and not worker.is_busy):
                self._workers.pop(package_id).retire()

    async def _load_once(self, package: Package, describe: bool) -> Frame:
        worker = Worker(package, self._processes, self._journal, describe)
        try:
            return await asyncio.shield(worker.loaded)
        finally:
            worker.retire()

    def _current_worker(self, package: Package) -> Worker | None:
        worker = self._workers.get(package.id)
        return worker if worker and not worker.retired and worker.revision == package.revision else None


def image_result(block: dict[str, str]) -> Result:
    return Result(block, to_json(block).decode(), is_image=True)


def _text_of(frame: Frame) -> str:
    return frame.payload.decode(errors="replace")

"""What every runner offers to the host."""

import asyncio
from typing import Any, NamedTuple, Protocol

from pydantic_core import to_json

from runic_mcp.model import OnProgress, Package, Result, Tool


class NotStarted(Exception):
    """The call never began, so the host may hand it to another process."""


class Oversight(NamedTuple):
    """How a running call reaches whoever waits for it."""

    deadline: asyncio.Timeout
    on_progress: OnProgress | None = None


class Runner(Protocol):
    def is_ready(self, package: Package) -> bool:
        """Whether a call would start at once."""

    async def prepare(self, package: Package) -> None:
        """Do what has to come before a call. It does not count against the call's time limit."""

    async def call(self, package: Package, tool: Tool, arguments: dict[str, Any], oversight: Oversight) -> Result:
        """Run the tool, or raise CallError. Cancelling this stops the work."""

    def result_of(self, tool: Tool, value: Any) -> Result:
        """The result that a JSON value stands for when this kind of package returns it."""


class OneShotRunner:
    """The part that runners with no warm process share."""

    def is_ready(self, package: Package) -> bool:
        return True

    async def prepare(self, package: Package) -> None:
        return

    def result_of(self, tool: Tool, value: Any) -> Result:
        return plain_result(value)


def plain_result(value: Any) -> Result:
    return Result(value, to_json(value).decode(), value if isinstance(value, dict) else None)

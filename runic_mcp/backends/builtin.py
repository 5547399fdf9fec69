"""Runs the host's own tools, in the host."""

from contextlib import nullcontext

from runic_mcp.backends import Runtime
from runic_mcp.errors import CallError, Problem, RunicError
from runic_mcp.model import Caller, Package, Request, Result
from runic_mcp.usage.reports import health_report, limits_report


def check(package: Package) -> list[Problem]:
    return []


def open(runtime: Runtime) -> "nullcontext[_Session]":
    return nullcontext(_Session(runtime))


class _Session:
    def __init__(self, runtime: Runtime) -> None:
        self._home = runtime.home

    async def send(self, request: Request, caller: Caller) -> Result:
        try:
            if request.name == "limits":
                return Result.of_value(limits_report(self._home, request.arguments.get("provider")))
            return Result.of_value(health_report(self._home))
        except RunicError as error:
            raise CallError(str(error), "error") from None

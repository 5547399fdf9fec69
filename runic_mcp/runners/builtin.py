"""Runs the host's own tools."""

from typing import Any

from runic_mcp.errors import CallError, RunicError
from runic_mcp.model import Builtin, Package, Result, Tool
from runic_mcp.runners.base import OneShotRunner, Oversight


class BuiltinRunner(OneShotRunner):
    async def call(self, package: Package, tool: Tool, arguments: dict[str, Any], oversight: Oversight) -> Result:
        assert isinstance(package.program, Builtin)
        try:
            return self.result_of(tool, package.program.handlers[tool.name](**arguments))
        except RunicError as error:
            raise CallError(str(error), "error") from None

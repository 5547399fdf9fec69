"""Holds arguments and results to their schemas. A check that could be slow runs in a process of its own."""

import asyncio
import os
import sys
from typing import Any

from runic_mcp.errors import CallError
from runic_mcp.host.clock import Deadline
from runic_mcp.host.instance import Resources
from runic_mcp.model import Json, Package, Request, Result, Tool
from runic_mcp.process.spawn import Command
from runic_mcp.schemas import Schema

_CHECK_SECONDS = 10
_CHECK_MEMORY_MB = 1024
_TOO_COSTLY = f"checking against the schema takes more than {_CHECK_SECONDS} s or 1 GB; try a smaller value"


class Checker:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    async def arguments(self, request: Request, tool: Tool, is_quick: bool) -> Json:
        """The arguments, repaired where their meaning is plain. `is_quick` is the schema's verdict on them."""
        arguments: Any = request.arguments
        for schema in filter(None, (tool.input_schema, tool.lenient_schema)):
            given = arguments
            arguments, problem = schema.check(given, True) if is_quick else await self._check_apart(schema, given, True)
            if not problem:
                return dict(arguments)
        raise CallError(f"Invalid arguments for {request.name}: {problem}", "refused")

    async def result(self, package: Package, tool: Tool | None, result: Result) -> Result:
        if tool and (schema := tool.output_schema) and not result.is_error:
            value = result.value if result.structured is None else result.structured
            is_quick = schema.is_quick(value, sum(len(block.get("text", "")) for block in result.content))
            _, problem = schema.check(value) if is_quick else await self._check_apart(schema, value, False)
            if problem:
                raise CallError(
                    f"Package {package.id} gave a result that breaks the outputSchema of {tool.name}: {problem}"
                )
        return result

    async def _check_apart(self, schema: Schema, value: Any, repair: bool) -> tuple[Any, str | None]:
        from pydantic_core import from_json, to_json

        output, stderr = bytearray(), bytearray()
        command = Command([sys.executable, "-P", "-m", "runic_mcp.schemas"], None, os.environ)
        child = await self._resources.processes.spawn(command, output.extend, stderr.extend, lambda: _CHECK_MEMORY_MB)
        try:
            child.input.write(to_json({"schema": schema.definition, "value": value, "repair": repair}))
            child.input.close_when_written()
            with Deadline(self._resources.clock, _CHECK_SECONDS):
                exit = await asyncio.shield(child.exited)
        except TimeoutError:
            return value, _TOO_COSTLY
        finally:
            child.kill()
        if exit.status < 0:
            return value, _TOO_COSTLY
        if exit.status > 0:
            raise RuntimeError(f"The check {exit}: {stderr.decode(errors='replace')}")
        verdict = from_json(output)
        return verdict.get("value", value), verdict["problem"]

"""A new kind of package takes one source and one backend. This module is both, and nothing else knows of it."""

import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from runic_mcp.catalog import SOURCES, Catalog
from runic_mcp.errors import CallError
from runic_mcp.host import run_with_host
from runic_mcp.manage.settings import set_values
from runic_mcp.manage.switches import enable_package, reload_package, switch_tool
from runic_mcp.model import Caller, Found, Program, Request, Result, text_block
from runic_mcp.sources import Scan

EVENTS = []


@dataclass(frozen=True)
class Counter(Program):
    backend = "counter_backend"
    is_resident = True


class CounterSource:
    def __init__(self, home):
        pass

    def scan(self, consent):
        return Scan([Found("counter", "in memory", "counter:one", "count", "Counter", "1", Counter())], {})


class Session:
    def __init__(self, runtime):
        self.step, self.count = int(runtime.package.settings.get("STEP", 1)), 0

    async def describe(self):
        schema = {"type": "object", "additionalProperties": False}
        return {"tools": [{"name": "up", "description": "Count.", "inputSchema": schema}]}

    async def send(self, request, caller):
        self.count += self.step
        return Result([text_block("Counted."), text_block(str(self.count))], {"count": self.count}, {"by": self.step})


def check(package):
    return []


@asynccontextmanager
async def open(runtime):
    EVENTS.append("open")
    yield Session(runtime)
    EVENTS.append("close")


def test_it_gets_consent_descriptions_settings_checks_and_restarts(box, monkeypatch):
    monkeypatch.setitem(sys.modules, Counter.backend, sys.modules[__name__])
    catalog = Catalog(box.home, sources=(*SOURCES, CounterSource))

    def up(host, **arguments):
        return host.send(Request("tools/call", "count_up", arguments), Caller())

    async def while_disabled(host):
        with pytest.raises(CallError, match="is disabled"):
            await up(host)

    async def while_enabled(host):
        counts = [(await up(host)).structured["count"] for _ in range(2)]
        with pytest.raises(CallError, match="Invalid arguments"):
            await up(host, wrong=1)
        reload_package(catalog, "count")
        return counts, (await up(host)).as_mcp()

    run_with_host(catalog, while_disabled)
    assert EVENTS == []
    enable_package(catalog, "count")
    set_values(catalog, "count", {"STEP": "5"})
    blocks = [text_block("Counted."), text_block("5")]
    result = {"content": blocks, "structuredContent": {"count": 5}, "_meta": {"by": 5}, "isError": False}
    assert run_with_host(catalog, while_enabled) == ([5, 10], result)
    assert EVENTS.count("open") == EVENTS.count("close")
    switch_tool(catalog, "count_up", on=False)
    run_with_host(catalog, while_disabled)
    assert "count_up" in box.run("logs").stdout

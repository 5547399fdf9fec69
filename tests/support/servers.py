"""Mounts `tests/servers/scripted_server.py`, and shows what it has received."""

import json
import sys

from runic_mcp.catalog import Catalog
from runic_mcp.model import Choices
from tests.support.sandbox import REPOSITORY


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}} | fields


def mount(box, package_id, table, **choices):
    """Store a server as `add` does, without the half second that the command takes."""
    with Catalog(box.home).editing() as consent:
        consent.mount((package_id, "server:command"), table, Choices(**choices))


class Scripted:
    def __init__(self, box, package_id, **script):
        self.id = package_id
        self._box = box
        self._file = box.root / f"{package_id}.json"
        self._script = {}
        self.command = [sys.executable, "-IS", str(REPOSITORY / "tests/servers/scripted_server.py"), str(self._file)]
        self.change(**script)

    def change(self, **script):
        self._script |= script
        draft = self._file.with_suffix(".draft")
        draft.write_text(json.dumps({key: value for key, value in self._script.items() if value is not None}))
        draft.replace(self._file)

    def mount(self, table=None, **choices):
        mount(self._box, self.id, {"command": self.command} | (table or {}), **choices)
        return self

    def received(self, method):
        file = self._file.with_suffix(".received")
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [message for message in map(json.loads, lines) if message.get("method") == method]

    def pids(self):
        return [pid for start in self.received("start") for pid in start["pids"]]


def log_of(box, package_id):
    file = box.home.root / "mcp-logs" / f"{package_id}.log"
    return file.read_text() if file.exists() else ""

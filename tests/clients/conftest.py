import json

import pytest

from runic_mcp.catalog import Catalog
from runic_mcp.clients.connections import check_client, connect, disconnect
from runic_mcp.clients.table import CLIENTS


class User:
    """The sandbox's user, for tests that stay in this process."""

    def __init__(self, box):
        self.box = box

    def file(self, name, content=None):
        """A client's main file."""
        path = CLIENTS[name].files()[0]
        return path if content is None else self.write(path, content)

    def write(self, path, content):
        path = self.box.user / path
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def connect(self, name):
        """What was done to the first file."""
        first, *_ = connect(CLIENTS[name], self.box.home, self.interpreters())
        return first

    def disconnect(self, name):
        first, *_ = disconnect(CLIENTS[name], self.box.home)
        return first

    def status(self, name):
        return check_client(CLIENTS[name], self.box.home, self.interpreters())

    def findings(self, name):
        return [(finding.level, finding.message) for finding in self.status(name).findings]

    def is_sound(self, name):
        return {level for level, _ in self.findings(name)} == {"ok"}

    def interpreters(self):
        return Catalog(self.box.home).registry.commands_needed()

    def program(self, name, script="#!/bin/sh\n", folder="programs"):
        path = self.box.root / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(script)
        path.chmod(0o755)
        return path


@pytest.fixture
def user(box, monkeypatch):
    monkeypatch.setenv("HOME", str(box.user))
    monkeypatch.setenv("RUNIC_HOME", str(box.home.root))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setattr("sys.argv", [box.runic])
    return User(box)

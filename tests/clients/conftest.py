import pytest

from runic_mcp.catalog import Catalog
from runic_mcp.clients.connecting import connect
from runic_mcp.clients.table import CLIENTS


class User:
    """The sandbox's user, for tests that stay in this process."""

    def __init__(self, box):
        self.box = box

    def file(self, name, content=None):
        path = CLIENTS[name].files()[0]
        if content is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def connect(self, name):
        return connect(CLIENTS[name], Catalog(self.box.home))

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

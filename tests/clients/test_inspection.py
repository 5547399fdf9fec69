import codecs
import json

import pytest

from runic_mcp.catalog import Catalog
from runic_mcp.clients.inspection import ClientStatus, inspect_clients
from runic_mcp.clients.table import CLIENTS


def statuses(box):
    return inspect_clients(Catalog(box.home))


def config(box, **fields):
    entry = {"command": box.runic, "args": ["mcp", "serve"], "env": {"RUNIC_HOME": str(box.home.root)}}
    return json.dumps({"mcpServers": {"runic": entry | fields}})


def assert_writing_mends(box, user, name, cause):
    (status,) = statuses(box)
    ((found, fix),) = status.problems
    assert cause in found
    assert fix.endswith(f"runic mcp config --client {name} --write")
    user.connect(name)
    assert statuses(box)[0].problems == []


def test_only_clients_with_our_entry_are_reported(box, user):
    user.file("cursor", '{"mcpServers": {"other": {}}}')
    path = user.file("windsurf", config(box, args=["mcp", "serve", "--only", "serve"]))
    assert statuses(box) == [ClientStatus("windsurf", path, 100, ["--only", "serve"], True, [])]


def test_what_we_write_has_no_problems(box, user):
    for name in CLIENTS:
        user.connect(name)
    assert [(status.name, status.problems) for status in statuses(box)] == [(name, []) for name in CLIENTS]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": "/absent/runic"}, "does not exist"),
        ({"command": __file__}, "is not executable"),
        ({"command": "runic-of-mine"}, "not on the PATH"),
        ({"command": None}, "no command"),
        ({"env": {}}, "uses the home"),
        ({"env": {"RUNIC_HOME": "/elsewhere"}}, "uses the home /elsewhere"),
    ],
)
def test_a_wrong_entry(box, user, fields, cause):
    user.file("cursor", config(box, **fields))
    assert_writing_mends(box, user, "cursor", cause)


def test_a_bom(box, user):
    user.file("claude-desktop", codecs.BOM_UTF8 + config(box).encode())
    assert_writing_mends(box, user, "claude-desktop", "byte order mark")


def test_an_interpreter_that_only_the_shell_finds(box, user, monkeypatch):
    monkeypatch.setenv("PATH", str(user.program("own-shell").parent))
    box.folder("disabled", shebang="#!/usr/bin/env absent-shell")
    box.run("add", box.folder("demo", at=box.work / "demo", shebang="#!/usr/bin/env own-shell"))
    user.file("cursor", config(box))
    assert_writing_mends(box, user, "cursor", "own-shell, which demo needs")
    user.file("gemini", config(box))
    assert statuses(box)[1].problems == []


def test_a_clients_variables_are_followed(box, user):
    user.file("cursor", config(box, env={"RUNIC_HOME": "${userHome}/../runic"}))
    assert statuses(box)[0].problems == []


def test_a_comma_that_only_gemini_minds(box, user):
    user.file("gemini", config(box)[:-1] + ",\n}")
    assert statuses(box)[0].problems[0][1] == "Delete that comma."
    assert "Delete that comma." in user.connect("gemini").notices[0]


def test_files_that_cannot_be_read(box, user):
    user.file("cursor").mkdir(parents=True)
    user.file("codex", "a = 1\n[")
    folder, broken = statuses(box)
    assert (folder.has_entry, broken.has_entry) == (False, False)
    assert "Is a directory" in folder.problems[0][0]
    assert "line 2" in broken.problems[0][0]

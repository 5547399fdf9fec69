import codecs
import json

import pytest

from runic_mcp.clients.table import CLIENTS


def config(box, **fields):
    entry = {"command": box.runic, "args": ["mcp", "serve"], "env": {"RUNIC_HOME": str(box.home.root)}}
    return json.dumps({"mcpServers": {"runic": entry | fields}})


def assert_writing_fixes(user, name, cause):
    ((level, message),) = user.findings(name)
    assert level == "error"
    assert cause in message
    assert message.endswith(f"runic mcp config --client {name} --write")
    user.connect(name)
    assert user.is_sound(name)


def test_only_clients_with_our_entry_are_reported(box, user):
    user.file("cursor", '{"mcpServers": {"other": {}}}')
    path = user.file("windsurf", config(box, args=["mcp", "serve", "--only", "serve"]))
    assert [finding for name in CLIENTS for finding in user.findings(name)] == [("ok", f"the entry in {path} is sound")]
    assert [entry.serve_args for entry in user.status("windsurf").entries] == [["--only", "serve"]]


@pytest.mark.parametrize("name", CLIENTS)
def test_what_we_write_is_sound(user, name):
    user.connect(name)
    assert user.is_sound(name)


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
    assert_writing_fixes(user, "cursor", cause)


def test_a_bom(box, user):
    user.file("claude-desktop", codecs.BOM_UTF8 + config(box).encode())
    assert_writing_fixes(user, "claude-desktop", "byte order mark")


def test_an_interpreter_that_only_the_shell_finds(box, user, monkeypatch):
    monkeypatch.setenv("PATH", str(user.program("own-shell").parent))
    box.folder("disabled", shebang="#!/usr/bin/env absent-shell")
    box.run("add", box.folder("demo", at=box.work / "demo", shebang="#!/usr/bin/env own-shell"))
    user.file("cursor", config(box))
    assert_writing_fixes(user, "cursor", "own-shell, which demo needs")
    user.file("gemini", config(box))
    assert user.is_sound("gemini")


def test_a_clients_variables_are_followed(box, user):
    user.file("cursor", config(box, env={"RUNIC_HOME": "${userHome}/../runic"}))
    assert user.is_sound("cursor")


def test_a_comma_that_only_gemini_minds(box, user):
    user.file("gemini", config(box)[:-1] + ",\n}")
    assert user.findings("gemini")[0][1].endswith("Delete that comma.")
    assert "Delete that comma." in user.connect("gemini").notices[0]


def test_files_that_cannot_be_read(box, user):
    user.file("cursor").mkdir(parents=True)
    user.file("codex", "a = 1\n[")
    for name, cause in [("cursor", "Is a directory"), ("codex", "line 2")]:
        ((level, message),) = user.findings(name)
        assert (level, user.status(name).entries) == ("warning", [])
        assert cause in message

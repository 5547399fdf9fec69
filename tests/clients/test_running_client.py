"""A client that is running may undo an edit. Each decoy has its test's own HOME, so no other test sees it."""

import os
import subprocess
import time

import pytest

from runic_mcp.clients.table import CLIENTS

WRITE = ["config", "--client", "claude-desktop", "--write"]


@pytest.fixture
def decoy(box):
    started = []

    def start(program="Claude.app/Contents/MacOS/Claude", *arguments, home=box.user):
        path = box.root / program
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to("/bin/sh")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([path, "-c", "echo; read line", *arguments], env={"HOME": home}, **pipes))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_nothing_is_changed_until_claude_desktop_has_quit(box, user, decoy):
    path = user.file("claude-desktop", "{}")
    app = decoy()
    assert "Claude Desktop is running" in box.fails(*WRITE, "--client", "cursor")
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "{}"
    assert user.is_sound("cursor")
    app.communicate()
    box.run(*WRITE)

    decoy("claude-desktop")
    assert "is up to date" in box.run(*WRITE).stderr
    assert "Quit it first" in box.fails("config", "--client", "claude-desktop", "--remove")
    assert box.runic in path.read_text()


def test_another_home_and_claude_code_do_not_count(box, user, decoy):
    decoy(home=box.work)
    decoy("claude")
    assert user.connect("claude-desktop").changed


@pytest.mark.parametrize(
    ("name", "command", "is_app"),
    [
        ("electron", "electron --no-sandbox /usr/lib/claude-desktop/resources/app.asar", True),
        ("electron", "electron /opt/notes/app.asar /home/claude/notes", False),
        ("claude-desktop", "/usr/lib/claude-desktop/claude-desktop --type=renderer", False),
        ("runic", "runic mcp config --client claude-desktop", False),
    ],
)
def test_the_apps_process_on_linux(name, command, is_app):
    assert CLIENTS["claude-desktop"].is_app(name, command.split()) == is_app


def test_doctor_warns_if_the_file_changed_under_the_running_app(user, decoy):
    path = user.connect("claude-desktop").path
    decoy()
    assert user.is_sound("claude-desktop")
    assert "is running" in user.findings("claude-desktop")[0][1]
    os.utime(path, (time.time() + 60,) * 2)
    ((level, message),) = user.findings("claude-desktop")
    assert level == "warning"
    assert "is running, and may undo" in message


@pytest.mark.parametrize("name", ["claude-desktop", "codex"])
def test_doctor_notices_an_entry_that_has_vanished(box, user, name):
    path = user.connect(name).path
    path.write_text("")
    (finding,) = (finding for finding in box.json("doctor", "--json")["findings"] if finding["subject"] == name)
    assert finding["level"] == "warning"
    assert f"written to {path} is gone" in finding["message"]
    user.disconnect(name)
    assert user.findings(name) == []


def test_a_home_that_cannot_be_written_does_not_stop_a_write(box, user):
    user.write(box.home.root / "mcp-clients", "a file in the folder's place")
    assert user.connect("cursor").changed
    assert user.is_sound("cursor")

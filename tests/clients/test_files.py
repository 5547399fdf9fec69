"""Backups, and the drafts that a write makes on its way."""

import fcntl
import json
import os
import signal
import subprocess
import sys

import pytest

from runic_mcp.errors import RunicError

# The real command, which sends itself a signal when it is about to rename a draft for the Nth time.
INTERRUPTED = """
import os, sys
from runic_mcp.cli.main import mcp
signal, left = map(int, sys.argv[1:])
def interrupt(event, arguments):
    global left
    if event == "os.rename" and "runic-draft" in str(arguments[0]) and (left := left - 1) == 0:
        os.kill(os.getpid(), signal)
sys.addaudithook(interrupt)
mcp(["config", "--client", "cursor", "--write"])
"""


def interrupted_write(box, how, rename=1):
    return subprocess.Popen([sys.executable, "-c", INTERRUPTED, str(int(how)), str(rename)], env=box.env)


def drafts(*folders):
    return {path for folder in folders for path in folder.glob(".*runic*")}


def test_no_backup_is_overwritten(box, user):
    path = user.file("cursor")
    versions = [json.dumps({"version": number}) for number in (1, 2, 3, 3)]
    for version in versions:
        user.file("cursor", version)
        user.connect("cursor")
    backups = {file.name.removeprefix(path.name): file for file in path.parent.iterdir() if file != path}
    assert {name: file.read_text() for name, file in backups.items()} == {
        ".runic-backup.1": versions[0],
        ".runic-backup.2": versions[1],
        ".runic-backup": versions[2],
    }
    assert {file.stat().st_mode & 0o777 for file in backups.values()} == {0o600}


def test_a_write_that_fails_leaves_nothing_behind(user, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path = user.file("cursor", "{}")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(RunicError, match=r"mcp\.json: No space left"):
        user.connect("cursor")
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("rename", [1, 2])
def test_the_next_write_removes_the_drafts_of_a_killed_one(box, user, rename):
    target = box.work / "dotfile.json"
    target.write_text("{}")
    link = user.file("cursor")
    link.parent.mkdir()
    link.symlink_to(target)
    assert interrupted_write(box, signal.SIGKILL, rename).wait() == -signal.SIGKILL
    assert drafts(link.parent, box.work)
    assert target.read_text() == "{}"
    assert user.connect("cursor").backup.read_text() == "{}"
    assert not drafts(link.parent, box.work)


def test_a_write_that_changes_nothing_removes_drafts_and_nothing_else(user):
    folder = user.connect("cursor").path.parent
    stale = [".mcp.json.0badcafe.runic-draft", ".mcp.json.runic-backup.0badcafe.runic-draft"]
    others = [".mcp.json.runic-backup.swp", ".mcp.json.runic-notes"]
    for name in stale + others:
        (folder / name).touch()
    assert not user.connect("cursor").changed
    assert drafts(folder) == {folder / name for name in others}


def test_a_write_that_is_under_way_keeps_its_drafts(box, user):
    path = user.file("cursor", "{}")
    writer = interrupted_write(box, signal.SIGSTOP)
    try:
        os.waitpid(writer.pid, os.WUNTRACED)
        under_way = drafts(path.parent)
        assert user.connect("cursor").changed
        assert drafts(path.parent) == under_way != set()
    finally:
        writer.send_signal(signal.SIGCONT)
    assert writer.wait() == 0
    assert "runic" in json.loads(path.read_text())["mcpServers"]
    assert not drafts(path.parent)


def test_a_draft_that_is_removed_before_it_is_locked_is_made_again(user, monkeypatch):
    path = user.file("cursor", "{}")
    flock = fcntl.flock

    def another_writer_comes_first(file, operation):
        monkeypatch.setattr(fcntl, "flock", flock)
        drafts(path.parent).pop().unlink()
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", another_writer_comes_first)
    assert user.connect("cursor").changed
    assert not drafts(path.parent)

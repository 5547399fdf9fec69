import json
import os

import pytest

from runic_mcp.usage.readers.claude_status import reading_in, record
from runic_mcp.usage.reports import limits_report
from tests.usage.samples import HOUR, NOW, date, provider, snapshot, status, write


@pytest.fixture
def send(home, monkeypatch):
    """Record a status at a time, and give what clients then see."""

    def send(document, at):
        monkeypatch.setattr("time.time", lambda: NOW + at)
        record(home, reading_in(document))
        return limits_report(home, "claude")["providers"][0]

    return send


@pytest.mark.parametrize(
    "old", [status(30, 8), status(29, 8), status(30, 7), status(None, 8), status(95, 9, resets=HOUR)]
)
def test_resent_or_older_numbers_change_nothing(send, old):
    first = send(status(30, 8), at=0)
    assert send(old, at=600) == first


@pytest.mark.parametrize("new", [status(104, 8), status(30, 9), status(None, 9), status(1, 2, resets=8 * HOUR)])
def test_newer_numbers_are_recorded(send, new):
    send(status(30, 8), at=0)
    assert send(new, at=600) == reading_in(new)
    assert reading_in(new)["updatedAt"] == date(600)


def test_older_numbers_do_not_replace_those_of_another_source(home, send):
    write(home.snapshot, snapshot(provider(percent=40)))
    assert send(status(30), at=0) == provider(percent=40)


def test_numbers_are_no_younger_than_a_reset_that_they_missed(send):
    seen = send(status(resets=-HOUR), at=0)
    assert (seen["updatedAt"], seen["primary"]["expired"]) == (date(-HOUR), True)


def test_numbers_are_no_younger_than_their_conversation(send, tmp_path):
    transcript = write(tmp_path / "transcript.jsonl", b"")
    os.utime(transcript, (NOW - HOUR, NOW - HOUR))
    assert send(status(transcript_path=str(transcript)), at=0)["updatedAt"] == date(-HOUR)


@pytest.mark.parametrize("document", [[], {}, status(rate_limits=None), status(None, None), status("x", True)])
def test_a_status_without_limits_is_no_reading(document):
    assert reading_in(document) is None


def test_it_records_and_prints_without_heavy_imports(box):
    done = box.run("usage", "statusline", stdin=json.dumps(status()), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout.startswith("Opus · 5-hour 30%, resets in 2h")
    assert "Weekly 8%" in done.stdout
    assert limits_report(box.home, "claude")["providers"][0]["secondary"]["usedPercent"] == 8
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"pydantic", "pydantic_core", "rich", "jsonschema_rs", "mcp"}


@pytest.mark.parametrize("command", [("--", "cat", "-u"), ("cat | cat; exit 3",)])
def test_the_users_command_gets_the_input_and_has_the_last_word(box, command):
    text = json.dumps(status())
    assert box.run("usage", "statusline", *command, stdin=text).stdout == text
    assert box.home.usage.exists()


@pytest.mark.parametrize("command", [("true",), ("no-such-command", "-x")])
def test_our_line_stands_in_for_a_command_that_prints_nothing(box, command):
    assert box.run("usage", "statusline", *command, stdin=json.dumps(status())).stdout.startswith("Opus · 5-hour")


def test_bad_input_still_gives_a_line(box):
    done = box.run("usage", "statusline", stdin="{")
    assert (done.stdout, "Nothing was recorded" in done.stderr) == ("Claude · no limits reported\n", True)


def test_a_damaged_file_or_a_busy_lock_still_gives_a_line(box):
    with box.home.lock("usage"):
        busy = box.run("usage", "statusline", stdin=json.dumps(status()))
    write(box.home.usage, b"{")
    damaged = box.run("usage", "statusline", stdin=json.dumps(status()))
    assert all("5-hour 30%" in done.stdout and "Nothing was recorded" in done.stderr for done in (busy, damaged))
    assert box.home.usage.read_bytes() == b"{"

import json
import os

import pytest

from runic_mcp.usage.readers.claude_statusline import reading_in, record
from runic_mcp.usage.reports import limits_report
from tests.usage.samples import DAY, HOUR, NOW, date, provider, snapshot, status, stored, write


@pytest.fixture
def send(home, monkeypatch):
    """Record a status at a time, and give what clients then see."""

    def send(document, at):
        monkeypatch.setattr("time.time", lambda: NOW + at)
        record(home, document, reading_in(document))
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


@pytest.fixture
def turn(send, tmp_path):
    """Write to a session's transcript, send its status, and give the five-hour percentage that clients then see."""

    def turn(session, at, *numbers, **fields):
        transcript = write(tmp_path / session, b"")
        os.utime(transcript, (NOW + at, NOW + at))
        document = status(*numbers, session_id=session, transcript_path=str(transcript), **fields)
        return send(document, at)["primary"]["usedPercent"]

    return turn


@pytest.mark.parametrize("session", ["a", "b"])
@pytest.mark.parametrize("resets", [3 * HOUR, HOUR])
def test_lower_numbers_after_a_change_of_plan_or_account_are_recorded(turn, session, resets):
    turn("a", 0, 80, 40)
    assert turn(session, 60, 4, 2, resets=resets) == 4


def test_an_idle_session_does_not_bring_back_the_numbers_from_before(turn):
    turn("idle", 0, 80, 40)
    turn("busy", 60, 4, 2)
    assert [turn("idle", 120, 80, 40), turn("idle", 130, None, 40), turn("cleared", 140, None, 40)] == [4, 4, 4]
    assert [turn("busy", 180, 50, 9), turn("idle", 240, 52, 9), turn("busy", 300, 50, 9)] == [50, 52, 52]


def test_a_slow_answer_does_not_set_the_numbers_back(turn):
    turn("quick", 0, 32)
    assert turn("slow", 10, 30) == 32


def test_a_small_drop_is_recorded_once_no_slow_answer_can_explain_it(turn):
    turn("a", 0, 3)
    assert turn("a", 700, 1) == 1


def test_numbers_that_are_ahead_count_before_the_transcript_is_written(turn):
    turn("a", 30, 32)
    assert turn("b", 20, 33) == 33


def test_an_old_conversations_lower_numbers_are_not_recorded(turn):
    turn("new", 0, 80)
    assert turn("old", -HOUR, 4) == 80


def test_another_account_is_known_by_its_week_without_a_transcript(send):
    send(status(80, 40), at=0)
    other = status(4, 2, resets=HOUR)
    other["rate_limits"]["seven_day"]["resets_at"] -= DAY
    assert send(other, at=60)["primary"]["usedPercent"] == 4


@pytest.mark.parametrize("week", [8, None])
@pytest.mark.parametrize("impossible", [pytest.param(NOW + 3 * HOUR, id="epoch"), -1, float("inf"), "x", True])
def test_an_impossible_percentage_is_named_and_blocks_no_later_one(home, send, impossible, week):
    assert "primary" not in send(status(impossible, week), at=0)
    assert "usedPercent" in limits_report(home, None)["warnings"][0]
    assert [send(status(percent, week), at=percent)["primary"]["usedPercent"] for percent in (3, 60)] == [3, 60]
    assert "warnings" not in limits_report(home, None)


def test_an_impossible_percentage_leaves_the_last_good_one(home, send):
    good = send(status(30), at=0)
    assert send(status(NOW), at=60) == good
    assert "Left out the 5-hour window" in limits_report(home, None)["warnings"][0]


@pytest.mark.parametrize("resets", [300 * DAY, NOW * 999, 3 - NOW], ids=["late", "in milliseconds", "negative"])
def test_an_impossible_reset_is_named_and_blocks_no_later_one(home, send, resets):
    assert send(status(90, resets=resets), at=0)["primary"].keys() == {"usedPercent", "windowMinutes", "label"}
    assert "reset" in limits_report(home, None)["warnings"][0]
    assert send(status(3), at=60)["primary"]["usedPercent"] == 3


@pytest.mark.parametrize("impossible", [{"usedPercent": NOW}, {"resetsAt": date(300 * DAY)}])
def test_an_impossible_value_that_is_already_stored_is_hidden_and_blocks_nothing(home, send, impossible):
    old = provider()
    old["primary"] |= impossible
    write(home.usage, stored("claude-statusline", old))
    report = limits_report(home, None)
    assert not report["providers"][0].get("primary", {}).keys() & impossible.keys()
    assert len(report["warnings"]) == 1
    assert send(status(3, None), at=0)["primary"]["usedPercent"] == 3


def test_further_limits_are_reported_or_named():
    limit = {"used_percentage": 12}
    reading = reading_in({"rate_limits": {"spend_limit": limit, "seven_day_opus": limit, "lunar": limit}})
    assert [window["label"] for window in reading["extraWindows"]] == ["Weekly, Opus", "Spend limit"]
    assert reading["warnings"] == ["Left out lunar: its meaning is not known."]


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


@pytest.mark.parametrize("document", [[], {}, status(rate_limits=None), status(None, None)])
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

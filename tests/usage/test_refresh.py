import json
import os
import tempfile
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runic_mcp.usage.collecting import refresh
from runic_mcp.usage.readers import backwards, claude_cache, codex
from runic_mcp.usage.readers.codex_event import reading_in
from runic_mcp.usage.readings import label_for
from runic_mcp.usage.reports import limits_report
from tests.usage.samples import DAY, HOUR, NOW, claude_config, codex_event, codex_line, codex_log, date, write


def codex_percent(home):
    return codex.read(home).reading["primary"]["usedPercent"]


@pytest.fixture
def searched(monkeypatch):
    """The names of the logs that are opened."""
    names = []

    def spy(needle, path):
        names.append(os.path.basename(path))
        return backwards.lines_holding(needle, path)

    monkeypatch.setattr(codex, "lines_holding", spy)
    return names


@pytest.mark.parametrize(
    ("limits", "reset"),
    [
        ({"primary_used_percent": 6.5, "primary_window_minutes": 10079}, {}),
        ({"primary": {"used_percent": 6.5, "window_minutes": 10079, "resets_in_seconds": 70}}, {"resetsAt": date(10)}),
        ({"primary": {"used_percent": 6.5, "window_minutes": 10079, "resets_at": NOW + 5}}, {"resetsAt": date(5)}),
    ],
)
def test_each_codex_layout(limits, reset):
    window = {"usedPercent": 6.5, "windowMinutes": 10079, "label": "Weekly"} | reset
    reading = {"id": "codex", "updatedAt": date(-60), "primary": window, "source": "local", "hasError": False}
    assert reading_in(codex_event(limits).encode()) == reading


@pytest.mark.parametrize(
    ("minutes", "label"), [(299, "5-hour"), (1440, "Daily"), (43200, "30-day"), (90, "90-minute"), (0, None)]
)
def test_labels(minutes, label):
    assert label_for(minutes) == label


@pytest.mark.parametrize(
    ("has_credits", "unlimited", "balance", "remaining"),
    [
        (True, False, "12.5", 12.5),
        (False, False, "0", None),
        (True, True, "0", None),
        (True, False, None, None),
        (True, False, "NaN", None),
    ],
)
def test_codex_credits(has_credits, unlimited, balance, remaining):
    line = codex_line(1, credits={"has_credits": has_credits, "unlimited": unlimited, "balance": balance})
    assert reading_in(line.encode()).get("creditsRemaining") == remaining


def test_later_lines_that_are_no_reading_are_passed_over(home, user):
    codex_log(
        user,
        codex_line(1, at=-500),
        codex_line(100, at=-400),
        codex_line(2, limit_id="premium"),
        codex_event({"limit_id": "codex", "primary": None}),
        codex_event(None),
        codex_line(3).replace("event_msg", "response_item"),
        json.dumps({"type": "response_item", "output": codex_line(4), "image": "x" * 300_000}),
        codex_line(5)[:-9],
    )
    write(user / ".codex/sessions/rollout-z.jsonl.zst", codex_line(6).encode())
    assert codex_percent(home) == 100


@pytest.mark.parametrize("folder", ["sessions/2025/01/01", "archived_sessions"])
def test_the_newest_line_wins_wherever_its_file_is(home, user, searched, folder):
    codex_log(user, codex_line(1, at=-HOUR), name="touched")
    codex_log(user, codex_line(2, at=-600), name="resumed", folder=folder, modified=-600)
    codex_log(user, codex_line(3, at=-DAY), name="old", modified=-DAY)
    assert codex_percent(home) == 2
    assert searched == ["rollout-touched.jsonl", "rollout-resumed.jsonl"]


def test_a_log_without_limits_is_read_again_only_when_it_changes(home, user, searched):
    codex_log(user, codex_event(None))
    assert "holds limits" in codex.read(home).message
    assert codex.read(home).reading is None
    assert len(searched) == 1
    codex_log(user, codex_event(None), codex_line(7))
    assert codex_percent(home) == 7


def test_a_log_that_cannot_be_read_is_reported_beside_the_reading(home, user):
    loop = codex_log(user, codex_line(7)).with_name("rollout-loop.jsonl")
    loop.symlink_to(loop)
    outcome, _ = refresh(home)
    assert (outcome["status"], str(loop) in outcome["message"]) == ("failed", True)
    (reading,) = limits_report(home, None)["providers"]
    assert (reading["primary"]["usedPercent"], reading["hasError"]) == (7, True)


@given(st.lists(st.sampled_from([b"key", b"ke", b"y", b"\n", b"\n", b"." * 25])).map(b"".join), st.integers(4, 40))
def test_searching_backwards_finds_what_searching_forwards_does(data, block_bytes):
    expected = [line for line in reversed(data.split(b"\n")) if b"key" in line and len(line) < 30]
    with (
        tempfile.NamedTemporaryFile(buffering=0) as file,
        patch.multiple(backwards, BLOCK_BYTES=block_bytes, LONGEST_LINE_BYTES=30),
    ):
        file.write(data)
        assert list(backwards.lines_holding(b"key", file.name)) == expected


def test_claude_cache(home, user):
    opus = {"utilization": 3, "resets_at": None}
    week = {"utilization": 9.0, "resets_at": "2099-05-06T09:00:00.240293+02:00"}
    write(user / ".claude.json", claude_config(five_hour=None, seven_day=week, seven_day_opus=opus))
    assert claude_cache.read(home).reading == {
        "id": "claude",
        "updatedAt": date(-600),
        "secondary": {"usedPercent": 9, "windowMinutes": 10080, "resetsAt": "2099-05-06T07:00:00Z", "label": "Weekly"},
        "tertiary": {"usedPercent": 3, "windowMinutes": 10080, "label": "Weekly, Opus"},
        "source": "local",
        "hasError": False,
    }


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        (claude_config(90, at=0, owner="account-2"), "absent", "another account's"),
        ({"theme": "dark"}, "absent", "holds no limits"),
        (claude_config("lots", at=0), "failed", "must be a number"),
        ({"cachedUsageUtilization": {"utilization": {"five_hour": {"utilization": 90}}}}, "failed", "fetchedAtMs"),
        (b'{"cut', "failed", "is damaged"),
    ],
)
def test_a_bad_source_keeps_its_last_reading_and_stops_no_other(home, user, content, status, message):
    write(user / ".claude.json", claude_config())
    refresh(home)
    (good,) = limits_report(home, "claude")["providers"]
    write(user / ".claude.json", content)
    codex_log(user, codex_line(7))
    of_codex, of_claude = refresh(home)
    assert (of_codex["status"], of_claude["status"]) == ("updated", status)
    assert message in of_claude["message"]
    assert limits_report(home, "claude")["providers"] == [good | {"hasError": status == "failed"}]


def test_variables_move_the_sources(home, user, tmp_path, monkeypatch):
    codex_log(tmp_path / "elsewhere", codex_line(7))
    write(tmp_path / "elsewhere/.claude.json", claude_config())
    assert [outcome["status"] for outcome in refresh(home)] == ["absent", "absent"]
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "elsewhere/.codex"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "elsewhere"))
    assert [outcome["status"] for outcome in refresh(home)] == ["updated", "updated"]
    assert [outcome["status"] for outcome in refresh(home)] == ["unchanged", "unchanged"]

import json
import os
import tempfile
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runic_mcp.usage.collect import refresh
from runic_mcp.usage.readers import claude_cache, codex
from runic_mcp.usage.readers.codex import limit_lines_backwards, reading_in
from runic_mcp.usage.readings import label_for
from runic_mcp.usage.reports import limits_report
from tests.usage.samples import (
    DAY,
    EMAIL,
    HOUR,
    NOW,
    claude_config,
    codex_event,
    codex_fork,
    codex_line,
    codex_log,
    date,
    provider,
    snapshot,
    stored,
    write,
)


def codex_percent(home):
    return codex.read(home).reading["primary"]["usedPercent"]


@pytest.fixture
def searched(monkeypatch):
    """The names of the logs that are opened."""
    names = []

    def spy(path, end=None):
        if end is None:
            names.append(os.path.basename(path))
        return limit_lines_backwards(path, end)

    monkeypatch.setattr(codex, "limit_lines_backwards", spy)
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


def test_later_lines_that_are_no_reading_are_skipped(home, user):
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


@pytest.mark.parametrize("copied_after", [0, 10])
@pytest.mark.parametrize("copy", [10, 95])
def test_a_forks_copy_of_an_old_line_is_no_reading(home, user, copy, copied_after):
    codex_log(user, codex_line(10, at=-HOUR), codex_line(95, at=-600), name="parent", modified=-600)
    codex_log(user, codex_fork(-30), codex_line(copy, at=-30 + copied_after), name="fork")
    assert (codex_percent(home), codex.read(home).reading["updatedAt"]) == (95, date(-600))


@pytest.mark.parametrize("order", [1, -1])
def test_logs_whose_file_times_were_lost_give_the_newest_numbers(home, user, order):
    credits = codex_line(0, at=-300, primary=None, credits={"has_credits": True, "balance": "7"})
    logs = [[codex_line(10, at=-HOUR), credits], [codex_line(30, at=-600)], [codex_line(20, at=-1200)]]
    for number, lines in enumerate(logs[::order]):
        codex_log(user, *lines, name=number, modified=-number)
    for _ in range(2):  # The second run has the cache.
        reading = codex.read(home).reading
        assert (reading["primary"]["usedPercent"], reading["creditsRemaining"]) == (30, 7)


def test_a_copy_from_before_a_change_of_plan_is_no_reading(home, user):
    codex_log(user, codex_fork(-30), codex_line(95, at=-30), name="fork")
    assert codex.read(home).reading is None
    codex_log(user, codex_line(10, at=-600), name="upgraded", modified=-600)
    assert codex_percent(home) == 10


@pytest.mark.parametrize(
    "lines",
    [
        [codex_fork(-300), codex_line(10, at=-300), codex_line(20, at=-60)],
        [codex_fork(-60, history_base={"thread_id": "parent"}), codex_line(20, at=-60)],
        [codex_line(90, at=-HOUR), codex_line(20, at=-60)],
    ],
)
def test_a_sessions_own_new_numbers_count_even_if_they_are_lower(home, user, lines):
    codex_log(user, codex_line(95, at=-600), name="other", modified=-600)
    codex_log(user, *lines)
    assert codex_percent(home) == 20


def test_an_idle_session_that_repeats_its_numbers_does_not_hide_later_ones(home, user):
    codex_log(user, codex_line(10, at=-HOUR), codex_line(10, at=-5), name="idle")
    assert codex.read(home).reading["updatedAt"] == date(-5)
    codex_log(user, codex_line(95, at=-600), name="busy", modified=-600)
    assert codex_percent(home) == 95


def test_a_copy_that_is_already_stored_gives_way(home, user):
    write(home.usage, stored("codex-logs", provider("codex", 10, at=-30)))
    codex_log(user, codex_line(95, at=-600), name="parent", modified=-600)
    codex_log(user, codex_fork(-30), codex_line(10, at=-30), name="fork")
    assert refresh(home)[0]["status"] == "updated"
    assert limits_report(home, None)["providers"][0]["primary"]["usedPercent"] == 95


def test_later_credits_and_a_models_own_limit_are_added(home, user):
    def credits(balance):
        return {"has_credits": balance != "0", "unlimited": False, "balance": balance}

    codex_log(user, codex_line(100, at=-600, credits=credits("50")), modified=-600)
    later = [codex_line(4, limit_id="codex_fast", limit_name="Spark"), codex_event({"credits": credits("30")})]
    codex_log(user, *later, name="later")
    assert [refresh(home)[0]["status"] for _ in range(2)] == ["updated", "unchanged"]
    (reading,) = limits_report(home, None)["providers"]
    assert (reading["primary"]["usedPercent"], reading["updatedAt"]) == (100, date(-600))
    assert (reading["creditsRemaining"], reading["creditsUpdatedAt"]) == (30, date(-60))
    (spark,) = reading["extraWindows"]
    assert (spark["label"], spark["usedPercent"], spark["updatedAt"]) == ("5-hour, Spark", 4, date(-60))
    codex_log(user, *later, codex_event({"credits": credits("0")}, at=-5), name="later")
    assert "creditsRemaining" not in codex.read(home).reading


def test_a_codex_spend_limit_is_a_window():
    line = codex_line(1, individual_limit={"limit": "50", "used": "10", "remaining_percent": 80, "resets_at": NOW})
    assert reading_in(line.encode())["extraWindows"] == [
        {"usedPercent": 20, "resetsAt": date(), "label": "Spend limit"}
    ]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (codex_line(NOW), "the 5-hour window"),
        (codex_line("many"), "primary.usedPercent"),
        (codex_line(50, limit_id="premium"), "the limit premium"),
        (codex_line(50, limit_id=EMAIL), "the limit with another id"),
        (codex_line(7, credits={"has_credits": True, "balance": "$5"}), "credits.balance"),
    ],
)
def test_a_codex_number_that_cannot_be_interpreted_is_left_out_and_named(home, user, line, named):
    codex_log(user, codex_line(7, at=-600), line)
    assert refresh(home)[0]["status"] == "updated"
    report = limits_report(home, None)
    assert (report["providers"][0]["primary"]["usedPercent"], named in report["warnings"][0]) == (7, True)


def test_a_log_without_limits_is_read_again_only_when_it_changes(home, user, searched):
    codex_log(user, codex_event(None))
    assert "holds limits" in codex.read(home).message
    assert codex.read(home).reading is None
    assert len(searched) == 1
    codex_log(user, codex_event(None), codex_line(7))
    assert codex_percent(home) == 7


def test_a_long_search_is_not_repeated_and_gives_the_same_reading(home, user, searched):
    credits = codex_event({"credits": {"has_credits": True, "balance": "30"}})
    codex_log(user, codex_line(7, at=-600), credits, *[codex_event(None)] * 20_000)
    first = codex.read(home).reading
    assert (first["primary"]["usedPercent"], first["creditsRemaining"]) == (7, 30)
    assert (codex.read(home).reading, len(searched)) == (first, 1)
    (home.cache / "codex-logs.json").write_text('{"a": 1')
    assert (codex.read(home).reading, len(searched)) == (first, 2)


def test_a_log_that_cannot_be_read_is_reported_beside_the_reading(home, user):
    loop = codex_log(user, codex_line(7)).with_name("rollout-loop.jsonl")
    loop.symlink_to(loop)
    update, _ = refresh(home)
    assert (update["status"], str(loop) in update["message"]) == ("failed", True)
    (reading,) = limits_report(home, None)["providers"]
    assert (reading["primary"]["usedPercent"], reading["hasError"]) == (7, True)


@given(st.lists(st.sampled_from([b"key", b"ke", b"y", b"\n", b"\n", b"." * 25])).map(b"".join), st.integers(5, 40))
def test_searching_backwards_finds_what_searching_forwards_does(data, block_bytes):
    expected = [line for line in reversed(data.split(b"\n")) if b"key" in line and len(line) < 30]
    with (
        tempfile.NamedTemporaryFile(buffering=0) as file,
        patch.multiple(codex, _KEY=b"key", _FIRST_BLOCK_BYTES=4, _BLOCK_BYTES=block_bytes, _MAX_LINE_BYTES=30),
    ):
        file.write(data)
        assert [line for _, line in limit_lines_backwards(file.name)] == expected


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


def scoped(percent, **scope):
    return {"kind": "weekly_scoped", "percent": percent, "resets_at": date(4 * DAY), "scope": scope}


def test_every_limit_in_claudes_cache_is_reported_once_under_its_name(home, user):
    limits = [
        {"kind": "session", "percent": 25, "scope": None},
        {"kind": "weekly_all", "percent": 8},
        scoped(26, model={"id": None, "display_name": "Fable"}, surface=None),
        scoped(12, model=None, surface="cowork"),
        scoped(5, model={"display_name": "Sonnet"}),
    ]
    extra = {"is_enabled": True, "used_credits": 1050, "monthly_limit": 4000, "currency": "USD", "decimal_places": 2}
    write(user / ".claude.json", claude_config(limits=limits, seven_day_sonnet={"utilization": 5}, extra_usage=extra))
    reading = claude_cache.read(home).reading
    assert (reading["primary"]["usedPercent"], reading["secondary"]["usedPercent"]) == (25, 8)
    percents = [(window["label"], window["usedPercent"]) for window in reading["extraWindows"]]
    assert percents == [("Weekly, Sonnet", 5), ("Weekly, Fable", 26), ("Weekly, cowork", 12)]
    assert (reading["extraUsage"]["used"], reading["extraUsage"]["limit"], "warnings" in reading) == (10.5, 40, False)


@pytest.mark.parametrize(
    ("utilization", "named"),
    [
        ({"limits": [{"kind": "monthly", "percent": 77}]}, "limits[0] (monthly)"),
        ({"limits": [scoped(77, model={"display_name": " "})]}, "limits[0] (weekly_scoped)"),
        ({"limits": [{"kind": "weekly_all", "percent": 77, "scope": {"surface": "web"}}]}, "limits[0] (weekly_all)"),
        ({"tangelo": {"utilization": 77}}, "tangelo"),
        ({"seven_day": {"utilization": -77}}, "the Weekly window"),
        ({"extra_usage": {"is_enabled": True, "used_credits": 77}}, "extra_usage"),
    ],
)
def test_a_cached_number_that_cannot_be_interpreted_is_left_out_and_named(home, user, utilization, named):
    write(user / ".claude.json", claude_config(**utilization))
    assert refresh(home)[1]["status"] == "updated"
    report = limits_report(home, None)
    assert report["providers"][0].keys() == {"id", "updatedAt", "primary", "source", "hasError"}
    assert named in report["warnings"][0]


@pytest.mark.parametrize(("reset", "kept"), [(3 * HOUR, True), (2 * HOUR, False)])
def test_a_models_limit_stays_beside_a_newer_reading_of_the_same_account(home, user, reset, kept):
    write(user / ".claude.json", claude_config(limits=[scoped(26, model={"display_name": "Fable"})]))
    refresh(home)
    write(home.snapshot, snapshot(provider(primary={"usedPercent": 40, "resetsAt": date(reset)})))
    (reading,) = limits_report(home, None)["providers"]
    assert reading["primary"]["usedPercent"] == 40
    windows = [(window["usedPercent"], window["updatedAt"]) for window in reading.get("extraWindows", ())]
    assert windows == [(26, date(-600))] * kept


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
    assert [update["status"] for update in refresh(home)] == ["absent", "absent"]
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "elsewhere/.codex"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "elsewhere"))
    assert [update["status"] for update in refresh(home)] == ["updated", "updated"]
    assert [update["status"] for update in refresh(home)] == ["unchanged", "unchanged"]

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home
from runic_mcp.usage.collect import import_codexbar
from runic_mcp.usage.reports import NoUsageData, full_report, health_report, limits_report, stored_data_problems
from tests.usage.samples import EMAIL, NOW, codexbar, date, places, provider, snapshot, write

EVERY_KEY = provider(
    secondary={"usedPercent": 0, "hasKnownLimit": False, "label": "Été", "resetDescription": "soon"},
    tertiary={"usedPercent": 104.5},
    creditsRemaining=0,
    creditsUpdatedAt=date(-90),
    creditsHasError=False,
    source="oauth",
    balance={
        "available": 7.5,
        "currency": "EUR",
        "components": [{"label": "Gift", "amount": 7.5}],
        "lifetimeSpent": 2,
        "apiCallsAllowed": True,
        "reportedSpend": {"today": 0, "thisWeek": 1, "thisMonth": 2, "scope": "key"},
    },
    extraUsage={
        "used": 1,
        "limit": 20,
        "currencyCode": "USD",
        "period": "Monthly",
        "resetsAt": date(9000),
        "updatedAt": date(-60),
        "isEnabled": True,
        "balance": 4,
        "includedMonthlyCreditUSD": 5,
        "includedCreditNextGrantAt": date(9000),
        "apiCredits": {
            "available": 3,
            "currencyCode": "USD",
            "fetchedAt": date(-60),
            "grants": [{"name": "Trial", "remaining": 3, "granted": 5, "expiresAt": date(9000)}],
        },
    },
)


def with_email_everywhere(value):
    if isinstance(value, dict):
        return {key: with_email_everywhere(inner) for key, inner in value.items()} | {"email": EMAIL}
    return [with_email_everywhere(item) for item in value] if isinstance(value, list) else value


def test_every_allowed_key_passes_and_no_other(home):
    write(home.snapshot, with_email_everywhere(snapshot(EVERY_KEY)))
    assert limits_report(home, None) == {"generatedAt": date(-30), "providers": [EVERY_KEY]}
    assert EMAIL not in json.dumps([health_report(home), full_report(home)])


def test_the_snapshot_cannot_use_the_keys_that_only_our_readers_write(home):
    write(home.snapshot, snapshot(provider(warnings=["401 for ada"], otherAccounts=[{"account": 2}])))
    assert limits_report(home, None) == {"generatedAt": date(-30), "providers": [provider()]}


def test_the_snapshot_is_checked_like_any_reading(home):
    cost = {"used": 48.5, "limit": 0, "period": "Extra usage balance"}
    window = {"usedPercent": 5, "windowMinutes": 0, "label": f"Plan of {EMAIL}"}
    write(home.snapshot, snapshot(provider(percent=NOW, secondary=window, extraUsage=cost)))
    report = limits_report(home, None)
    rest = {"secondary": {"usedPercent": 5, "label": "Plan of [hidden]"}, "balance": {"available": 48.5}}
    assert report["providers"] == [{"id": "claude", "updatedAt": date(-60), "hasError": False} | rest]
    assert report["warnings"] == ["claude: Left out the primary window: its usedPercent is not between 0 and 1000."]


@pytest.mark.parametrize("platform", ["darwin", "linux"])
def test_the_app_is_suggested_only_where_it_runs(monkeypatch, platform):
    monkeypatch.setattr("sys.platform", platform)
    assert ("Runic app" in str(NoUsageData())) == (platform == "darwin")


def test_null_is_missing(home):
    write(home.snapshot, snapshot({"id": "local-llm", "primary": None, "updatedAt": None, "hasError": False}))
    assert limits_report(home, None)["providers"] == [{"id": "local-llm", "hasError": False}]
    assert health_report(home)["providers"] == [{"id": "local-llm", "stale": True, "hasError": False}]


def test_only_a_window_past_its_reset_is_expired(home):
    write(home.snapshot, snapshot(provider(secondary={"usedPercent": 99, "resetsAt": date(-1)})))
    (claude,) = limits_report(home, None)["providers"]
    assert claude["secondary"]["expired"] is True
    assert "expired" not in claude["primary"]


def test_one_provider(home):
    write(home.snapshot, snapshot(provider("claude"), provider("codex")))
    assert limits_report(home, "Codex")["providers"] == [provider("codex")]
    with pytest.raises(RunicError, match=r"Did you mean codex\? Known providers: claude, codex"):
        limits_report(home, "codx")


@pytest.mark.parametrize(
    ("frequency", "last_fresh_age"),
    [("oneMinute", 900), ("twoMinutes", 900), ("fiveMinutes", 900), ("fifteenMinutes", 2700), ("manual", 1800)],
)
def test_staleness(home, monkeypatch, frequency, last_fresh_age):
    monkeypatch.setattr("time.time", lambda: NOW)
    credits = {"creditsRemaining": 3, "creditsUpdatedAt": date(-last_fresh_age - 1)}
    providers = provider("a", at=-last_fresh_age, **credits), provider("b", at=-last_fresh_age - 1)
    write(home.snapshot, snapshot(*providers, provider("c", at=500), refreshFrequency=frequency))
    report = health_report(home)
    fresh, stale, future = report["providers"]
    assert (fresh["stale"], fresh["ageSeconds"], fresh["creditsStale"]) == (False, last_fresh_age, True)
    assert stale["stale"]
    assert (future["ageSeconds"], report["snapshotAgeSeconds"]) == (0, 30)


def test_no_data_says_how_to_get_some_and_creates_nothing(home):
    with pytest.raises(NoUsageData, match="runic mcp usage refresh"):
        health_report(home)
    assert stored_data_problems(home) == []
    assert not home.root.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is damaged"),
        (b'{"schemaVersion": 1,\n', "line 2"),
        (b"\xff\xff\xff\xff", "not UTF-8"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        ([], "schemaVersion is the number 1"),
        (snapshot(providers={}), "providers must be an array"),
        (snapshot(7), r"providers\[0\] must be an object"),
        ({"schemaVersion": 2}, "newer Runic app.*Upgrade"),
    ],
)
def test_unusable_snapshot(home, content, message):
    write(home.snapshot, content)
    with pytest.raises(RunicError, match=message) as raised:
        limits_report(home, None)
    assert not isinstance(raised.value, NoUsageData)
    assert stored_data_problems(home) == [str(raised.value)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_snapshot_as_an_editor_saves_it(home, encoding):
    text = json.dumps(snapshot(EVERY_KEY), indent=2, ensure_ascii=False).replace("\n", " \r\n")
    write(home.snapshot, text.encode(encoding))
    assert limits_report(home, None)["providers"] == [EVERY_KEY]


def test_a_bad_value_is_left_out_and_named_but_not_quoted(home):
    bad = provider("codex", percent=float("nan"), creditsRemaining=EMAIL, source=EMAIL)
    write(home.snapshot, snapshot("junk", bad, provider()))
    report = limits_report(home, None)
    rest = {"id": "codex", "updatedAt": date(-60), "source": "other", "hasError": False}
    assert report["providers"] == [rest, provider()]
    assert "providers[1].primary.usedPercent must be a number" in report["warnings"][0]
    assert EMAIL not in json.dumps(report)


@given(
    place=st.integers(0, len(list(places(EVERY_KEY))) - 1),
    value=st.sampled_from([None, True, float("nan"), float("inf"), 10**400, "\ud800", "0001-01-01T00:00+09:00", [], {}])
    | st.text(),
)
def test_any_value_anywhere_gives_strict_json_and_spares_the_others(place, value):
    broken = json.loads(json.dumps(EVERY_KEY))
    parent, key = list(places(broken))[place]
    parent[key] = value
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        write(home.snapshot, snapshot(broken, provider("bystander")))
        assert b": null" not in json.dumps(full_report(home), allow_nan=False, ensure_ascii=False).encode()
        assert limits_report(home, "bystander")["providers"] == [provider("bystander")]


def test_the_newer_reading_of_each_provider_wins(home):
    write(home.snapshot, snapshot(provider("claude", 1, at=-100), provider("codex", 2, at=-100), provider("amp", 3)))
    ours = [codexbar("claude", 10, at=-50), codexbar("codex", 20, at=-200), codexbar("gemini", 30)]
    import_codexbar(home, json.dumps([*ours, {"provider": "amp", "error": {}}]).encode(), "input")
    percents = {entry["id"]: entry["primary"]["usedPercent"] for entry in limits_report(home, None)["providers"]}
    assert percents == {"claude": 10, "codex": 2, "amp": 3, "gemini": 30}


@pytest.mark.parametrize(
    ("broken", "left"), [(lambda home: home.snapshot, "gemini"), (lambda home: home.usage, "claude")]
)
def test_one_damaged_file_does_not_hide_the_other(home, broken, left):
    write(home.snapshot, snapshot(provider()))
    import_codexbar(home, json.dumps([codexbar()]).encode(), "input")
    write(broken(home), b"{")
    report = health_report(home)
    assert [entry["id"] for entry in report["providers"]] == [left]
    assert report["warnings"] == stored_data_problems(home)
    assert f"{broken(home)} is damaged" in report["warnings"][0]

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home
from runic_mcp.usage.collecting import import_codexbar
from runic_mcp.usage.reports import limits_report
from tests.usage.samples import DAY, EMAIL, codexbar, date, write


def statuses(home, *entries):
    return [outcome["status"] for outcome in import_codexbar(home, json.dumps(entries).encode(), "input")]


def only(home):
    (reading,) = limits_report(home, None)["providers"]
    return reading


def test_codexbar_names_become_ours(home):
    cost = {"used": 2, "limit": 9, "currencyCode": "USD", "updatedAt": date(-60)}
    entry = codexbar("augment", secondary={"usedPercent": 0, "isSyntheticPlaceholder": True}, providerCost=cost)
    statuses(home, entry | {"source": "openai-web", "credits": {"remaining": 5, "updatedAt": date(-70), "events": []}})
    assert only(home) == {
        "id": "auggie",
        "updatedAt": date(-60),
        "primary": {"usedPercent": 15, "windowMinutes": 1440},
        "creditsRemaining": 5,
        "creditsUpdatedAt": date(-70),
        "extraUsage": cost,
        "source": "web",
        "hasError": False,
    }
    assert EMAIL not in home.usage.read_text()


def test_an_error_only_marks_the_last_reading(home):
    statuses(home, codexbar())
    good = only(home)
    outcomes = import_codexbar(home, json.dumps({"provider": "gemini", "error": {"message": EMAIL}}).encode(), "input")
    assert only(home) == good | {"hasError": True}
    assert EMAIL not in home.usage.read_text() + json.dumps(outcomes)
    statuses(home, codexbar())
    assert only(home) == good


def test_entries_that_are_no_reading_leave_the_last_one(home):
    statuses(home, codexbar())
    good = only(home)
    placeholder = codexbar(at=0, primary={"usedPercent": 0, "isSyntheticPlaceholder": True})
    assert statuses(home, placeholder, 7, {"provider": "cli", "error": {}}) == ["absent", "failed", "failed"]
    assert statuses(home, codexbar(percent=99, updatedAt=None)) == ["older"]
    assert only(home) == good


def test_a_second_account_does_not_replace_the_first(home):
    assert statuses(home, codexbar(percent=1), codexbar(percent=2, at=0)) == ["updated", "absent"]
    assert only(home)["primary"]["usedPercent"] == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [(b" \n", "is empty"), (b"Session: 72%", "not JSON"), (b"[]", "no entry"), (b'[{"provider": "x"}]', "no entry")],
)
def test_other_input_is_refused(home, data, message):
    with pytest.raises(RunicError, match=f"{message}.*codexbar usage --format json"):
        import_codexbar(home, data, "input")
    assert not home.usage.exists()


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=4))
def test_the_newest_reading_stays_whatever_the_order(ages):
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        for age in ages:
            statuses(home, codexbar(percent=age, at=-age))
        assert (only(home)["primary"]["usedPercent"], only(home)["updatedAt"]) == (min(ages), date(-min(ages)))


def test_a_date_from_a_wrong_clock_does_not_shut_out_true_readings(home):
    statuses(home, codexbar(at=400 * DAY))
    assert statuses(home, codexbar()) == ["updated"]


def test_unknown_keys_survive_and_old_values_do_not(home):
    statuses(home, codexbar(secondary={"usedPercent": 5}))
    document = json.loads(home.usage.read_text())
    (entry,) = document["readers"]["codexbar"]
    document["later"] = entry["later"] = entry["primary"]["later"] = "kept"
    write(home.usage, document)
    statuses(home, codexbar(at=0, primary={"usedPercent": 16}))
    assert home.usage.read_text().count('"later": "kept"') == 3
    assert only(home)["primary"] == {"usedPercent": 16}
    assert "secondary" not in only(home)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"version": 1', "is damaged"),
        (b"[]", "is damaged"),
        (b'{"version": 1, "readers": {"codexbar": [{}]}}', r"\[0\].id must be"),
        (b'{"version": 2}', "Upgrade runic-mcp"),
    ],
)
def test_a_file_that_we_cannot_use_is_never_overwritten(home, content, message):
    write(home.usage, content)
    with pytest.raises(RunicError, match=message):
        statuses(home, codexbar())
    assert home.usage.read_bytes() == content

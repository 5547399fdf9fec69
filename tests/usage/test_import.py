import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home
from runic_mcp.usage.collect import import_codexbar
from runic_mcp.usage.reports import limits_report, stored_data_problems
from tests.usage.samples import DAY, EMAIL, codexbar, date, provider, snapshot, stored, write


def statuses(home, *entries):
    return [update["status"] for update in import_codexbar(home, json.dumps(entries).encode(), "input")]


def only(home):
    (reading,) = limits_report(home, None)["providers"]
    return reading


def warnings(home):
    return "\n".join(limits_report(home, None).get("warnings", ()))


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
    updates = import_codexbar(home, json.dumps({"provider": "gemini", "error": {"message": EMAIL}}).encode(), "input")
    assert only(home) == good | {"hasError": True}
    assert EMAIL not in home.usage.read_text() + json.dumps(updates)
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
    assert statuses(home, codexbar(percent=1), codexbar(percent=2, at=0)) == ["updated"]
    assert only(home)["primary"]["usedPercent"] == 1
    (second,) = only(home)["otherAccounts"]
    assert (second["account"], second["primary"]["usedPercent"], second["updatedAt"]) == (2, 2, date(0))
    assert EMAIL not in home.usage.read_text()


def test_one_failing_account_hides_no_other(home):
    statuses(home, codexbar(percent=1))
    assert statuses(home, {"provider": "gemini", "error": {}}, codexbar(percent=2), codexbar(percent=-1)) == ["failed"]
    assert (only(home)["primary"]["usedPercent"], only(home)["hasError"]) == (1, True)
    assert [account.get("primary", {}).get("usedPercent") for account in only(home)["otherAccounts"]] == [2, None]
    assert "gemini: Account 3: Left out the primary window" in warnings(home)


def test_every_account_stays_beside_a_newer_reading_from_elsewhere(home):
    statuses(home, codexbar("codex", 1), codexbar("codex", 2))
    write(home.snapshot, snapshot(provider("codex", 3, at=0)))
    accounts = [(account["account"], account["primary"]["usedPercent"]) for account in only(home)["otherAccounts"]]
    assert (only(home)["primary"]["usedPercent"], accounts) == (3, [(1, 1), (2, 2)])


def cost(used=48.5, **fields):
    return {"used": used, "limit": 0, "currencyCode": "USD"} | fields


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("devin", cost(period="Extra usage balance")),
        ("minimax", cost(period="Monthly")),
        ("grok", cost(period="Prepaid credits")),
        ("openai", cost(period="Prepaid credits", balance=48.5)),
        ("codex", cost(0, period="Extra usage", balance=48.5)),
    ],
)
def test_a_balance_is_never_shown_as_spending(home, name, given):
    assert statuses(home, codexbar(name, providerCost=given)) == ["updated"]
    assert (only(home)["balance"], warnings(home)) == ({"available": 48.5, "currency": "USD"}, "")
    assert "extraUsage" not in only(home)


def test_spending_without_a_limit_stays_spending(home):
    statuses(home, codexbar("openai", providerCost=cost(period="Last 30 days")))
    assert only(home)["extraUsage"] == {"used": 48.5, "currencyCode": "USD", "period": "Last 30 days"}


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        (codexbar("new", providerCost=cost()), "providerCost.used"),
        (codexbar("new", secondary={"usedPercent": -48.5}), "the secondary window"),
        (codexbar("new", secondary={"usedPercent": "48.5"}), "secondary.usedPercent"),
        (codexbar("new", extraRateWindows=[{"title": "Opus", "window": {"usedPercent": 48.5e6}}]), "the Opus window"),
        (codexbar("new", extraRateWindows=[48.5]), "extraWindows[0]"),
        (codexbar("new", details=[{"rows": [{"label": "Left", "value": "48.5"}]}]), "usage.details"),
        (codexbar("new") | {"credits": {"remaining": 48.5, "balanceReadSucceeded": False}}, "credits.remaining"),
    ],
)
def test_a_number_that_cannot_be_interpreted_is_left_out_and_named(home, entry, named):
    statuses(home, entry, codexbar("other"))
    report = limits_report(home, "new")
    assert report["providers"][0].keys() == {"id", "updatedAt", "primary", "source", "hasError"}
    assert named in report["warnings"][0]
    assert "warnings" not in limits_report(home, "other")
    assert stored_data_problems(home) == []
    statuses(home, codexbar("new", at=0))
    assert warnings(home) == ""


def test_each_window_has_its_name(home):
    day = {"usedPercent": 7, "windowMinutes": 1440}
    extra = [{"id": "a", "title": "Designs", "window": day}, {"title": "Soon", "window": day, "usageKnown": False}]
    statuses(home, codexbar(secondary=day, tertiary=day, extraRateWindows=extra))
    assert [only(home)[key]["label"] for key in ("primary", "secondary", "tertiary")] == ["Pro", "Flash", "Flash Lite"]
    assert only(home)["extraWindows"] == [day | {"label": "Designs"}, day | {"label": "Soon", "hasKnownLimit": False}]
    statuses(home, codexbar(secondary=day) | {"rateWindowLabels": {"primary": "Ultra", "secondary": "Nano"}})
    assert (only(home)["primary"]["label"], only(home)["secondary"]["label"]) == ("Ultra", "Nano")


def test_a_window_that_only_describes_a_balance_has_no_limit(home):
    statuses(home, codexbar("deepseek", primary={"usedPercent": 0, "resetDescription": "$18.75"}))
    assert only(home)["primary"]["hasKnownLimit"] is False


def test_a_workspace_credit_limit_is_extra_usage(home):
    limit = {"title": "Monthly", "used": 20, "limit": 500}
    statuses(home, codexbar("codex") | {"credits": {"remaining": 3, "codexCreditLimit": limit}})
    assert only(home)["extraUsage"] == {"used": 20, "limit": 500, "currencyCode": "Credits", "period": "Monthly"}


def test_a_name_does_not_give_the_account_away(home):
    title = "Acme Ltd, bob@example.org, 123e4567-e89b-12d3-a456-426614174000"
    extra = [{"id": EMAIL, "title": title, "window": {"usedPercent": 1}}]
    statuses(home, codexbar(extraRateWindows=extra, identity={"accountOrganization": "Acme Ltd"}))
    assert only(home)["extraWindows"] == [{"usedPercent": 1, "label": "[hidden], [hidden], [hidden]"}]
    assert "example.org" not in home.usage.read_text()


def test_a_balance_that_is_already_stored_as_spending_is_shown_as_a_balance(home):
    write(home.usage, stored("codexbar", provider("devin", extraUsage=cost())))
    assert only(home) == provider("devin", balance={"available": 48.5, "currency": "USD"})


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
    assert "dated in the future" in warnings(home)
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

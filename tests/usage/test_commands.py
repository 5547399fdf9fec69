import json
import signal
import subprocess

import pytest

from runic_mcp.cli.usage import usage
from runic_mcp.usage.reports import limits_report
from tests.usage.samples import EMAIL, claude_config, codex_line, codex_log, codexbar, date, provider, snapshot, write


def test_a_running_server_sees_a_refresh_and_never_makes_one(box):
    codex_log(box.user, codex_line(61))
    write(box.user / ".claude.json", claude_config())
    client = box.serve()
    assert "runic mcp usage refresh" in client.error("runic_limits")
    assert [update["status"] for update in box.json("usage", "refresh", "--json")] == ["updated", "updated"]
    assert client.call("runic_limits", provider="codex")["providers"][0]["primary"]["usedPercent"] == 61
    health = client.call("runic_health")
    assert (health["refreshFrequency"], health["providers"][1]["updatedAt"]) == ("manual", date(-600))
    stored = box.home.usage
    assert not any(word in stored.read_text() for word in (EMAIL, "account-1"))
    assert stored.stat().st_mode & 0o777 == 0o600
    assert not box.home.snapshot.exists()


def test_import_then_view(box):
    assert "no usage data yet" in box.fails("usage")
    box.run("usage", "import", "-", stdin=json.dumps([codexbar()]))
    assert "gemini\tDaily\t15% used\n" in box.run("usage").stdout
    (gemini,) = box.json("usage", "--json")["providers"]
    assert (gemini["primary"]["usedPercent"], gemini["updatedAt"], "stale" in gemini) == (15, date(-60), True)


def test_named_windows_balances_accounts_and_warnings_reach_the_view_and_clients(box):
    week = {"usedPercent": 7, "windowMinutes": 10080}
    cost = {"used": 2, "limit": 9, "balance": 31, "currencyCode": "USD"}
    extra = [{"title": "Fable", "window": week}]
    first = codexbar("claude", secondary=week, tertiary=week, extraRateWindows=extra, providerCost=cost)
    unclear = codexbar("new", providerCost={"used": 48.5, "limit": 0})
    box.run("usage", "import", "-", stdin=json.dumps([first, codexbar("claude", 61), unclear]))
    done = box.run("usage")
    rows = ["Weekly (tertiary)\t7%", "Fable\t7%", "Extra balance\t31.00 USD available", "Account 2, Daily\t61% used"]
    assert [row for row in rows if f"claude\t{row}" not in done.stdout] == []
    (warning,) = box.serve().call("runic_limits")["warnings"]
    assert warning.startswith("new: Left out providerCost.used")
    assert (warning in done.stderr, "48.5" in done.stdout) == (True, False)


def test_failures_exit_1_and_mistakes_exit_2(box):
    write(box.user / ".claude.json", b"{")
    assert "claude\tfailed\t" in box.run("usage", "refresh", status=1).stdout
    assert "The input is empty" in box.fails("usage", "import", "-")
    assert "--watch" in box.fails("usage", "--json", "refresh", "--watch", status=2)


def test_imports_at_the_same_time_lose_nothing(box):
    names = ["amp", "kilo", "warp", "zai"]
    files = [write(box.work / name, [codexbar(name)]) for name in names]
    processes = [box.start("usage", "import", file, stdout=subprocess.DEVNULL) for file in files]
    assert [process.wait(60) for process in processes] == [0] * len(names)
    assert sorted(entry["id"] for entry in limits_report(box.home, None)["providers"]) == names


def test_watch_prints_changes_until_interrupted(box):
    def heed_interrupts():  # A shell's background job inherits "ignore".
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    words = ("usage", "refresh", "--watch", "--interval", 1)
    process = box.start(*words, stdout=subprocess.PIPE, text=True, preexec_fn=heed_interrupts)
    assert [process.stdout.readline().split("\t")[1] for _ in range(2)] == ["absent", "absent"]
    codex_log(box.work, codex_line(5)).parents[4].rename(box.user / ".codex")
    assert process.stdout.readline().startswith("codex\tupdated")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0


def test_the_view_draws_a_bar_only_for_a_percentage_that_holds(home, capsys, monkeypatch):
    monkeypatch.setattr("runic_mcp.cli.usage.is_terminal", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    placeholder = {"usedPercent": 0, "hasKnownLimit": False, "label": "[red]\x1b[2J"}
    expired = {"usedPercent": 99.97, "resetsAt": date(-7200)}
    write(home.snapshot, snapshot(provider(percent=50, secondary=placeholder, tertiary=expired), {"id": "local-llm"}))
    monkeypatch.setenv("RUNIC_HOME", str(home.root))
    usage.main([], standalone_mode=False)
    screen = capsys.readouterr().out
    assert f"{'█' * 10}{'░' * 10}  50% used, resets in 2h" in screen
    assert screen.count("░") == 10
    assert all(text in screen for text in ("[red]\\x1b[2J", "no known limit", "it was at 99.9%", "1 with numbers"))


@pytest.mark.parametrize("command", [usage, *usage.commands.values()], ids=lambda command: command.name)
def test_each_verb_has_an_example(command):
    assert "Example" in command.help

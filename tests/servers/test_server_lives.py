"""When a mounted server runs, and that nothing of it is left afterwards."""

import os
import shlex
import signal

import psutil
import pytest

from runic_mcp.catalog import Catalog
from runic_mcp.host import run_with_host
from runic_mcp.model import CALL_TOOL, Caller, Request
from tests.support.servers import Scripted, log_of, mount, tool
from tests.support.waiting import eventually, is_running, wait_until_gone


def test_listing_starts_nothing_and_a_call_starts_only_its_server(box):
    offer = {"prompts": [{"name": "p"}], "resources": [{"name": "r", "uri": "a://r"}], "instructions": "Be brief."}
    first, second = Scripted(box, "a", **offer).mount(), Scripted(box, "b").mount()
    assert [row[0] for row in box.rows() if "server" in row] == ["a", "b"]
    described = first.pids() + second.pids()
    assert not any(map(is_running, described))

    client = box.serve()
    assert client.hello["instructions"] == "a: Be brief."
    assert {"a_echo", "b_echo"} <= client.tools().keys()
    assert len(client.ask("prompts/list")["prompts"]) == len(client.ask("resources/list")["resources"]) == 1
    assert first.pids() + second.pids() == described
    assert psutil.Process(client.process.pid).children() == []

    calls = [client.begin("a_echo") for _ in range(20)]
    assert all(client.text_of(call) for call in calls)
    assert (len(first.pids()), len(second.pids())) == (2, 1)


def test_a_cancellation_is_passed_on_and_the_state_stays(scripted, clients, modern_client, modern_server, tmp_path):
    server, client = scripted(modern=modern_server).mount(), clients(modern_client)
    before = client.call(f"{server.id}_echo")
    call = client.begin(f"{server.id}_do", after=str(tmp_path / "never"))
    (sent,) = eventually(lambda: server.received("tools/call")[1:])
    client.cancel(call)
    eventually(lambda: sent["id"] in [m["params"]["requestId"] for m in server.received("notifications/cancelled")])
    after = client.call(f"{server.id}_echo")
    assert (after["pid"], after["calls"], client.replies.get(call)) == (before["pid"], 2, None)


def test_a_server_is_not_stopped_for_being_idle(box):
    server = Scripted(box, "s").mount()

    async def idle_for_a_year(host):
        await host.send(Request(CALL_TOOL, "s_echo", {}), Caller())
        (instance,) = host.supervisor.live_sessions()
        instance.last_used -= 365 * 86400
        host.supervisor.stop_unneeded()
        return (await host.send(Request(CALL_TOOL, "s_echo", {}), Caller())).content[0]["text"]

    assert '"calls": 2' in run_with_host(Catalog(box.home), idle_for_a_year)
    wait_until_gone(*server.pids())


def test_there_is_no_time_limit_until_one_is_set_and_it_ends_only_the_call(scripted, client, shared_box, tmp_path):
    server = scripted().mount()
    pid = client.call(f"{server.id}_echo")["pid"]
    assert shared_box.json("show", f"{server.id}_do", "--json")["timeoutSeconds"] is None
    shared_box.run("set", server.id, "timeout_seconds=0.2")
    assert "time limit of 0.2 s" in client.error(f"{server.id}_do", after=str(tmp_path / "never"))
    shared_box.run("unset", server.id, "timeout_seconds")
    assert client.call(f"{server.id}_echo")["pid"] == pid


def test_after_a_crash_the_next_call_starts_it_again_with_its_subscriptions(scripted, client, modern_server, tmp_path):
    server = scripted(modern=modern_server)
    server.change(resources=[{"name": "r", "uri": (uri := f"{server.id}://r")}])
    server.mount()
    client.read(uri)
    client.ask("resources/subscribe", {"uri": uri})
    waiting = client.begin(f"{server.id}_do", after=str(tmp_path / "never"))
    eventually(lambda: server.received("tools/call"))
    for message in (client.error(f"{server.id}_do", stderr="Out of luck", exit=3), client.text_of(waiting, True)):
        assert "exited with status 3" in message
        assert "Out of luck" in message
    facts = client.call(f"{server.id}_echo")
    assert facts["calls"] == 1
    assert len(server.received("tools/call")) == 3  # None was sent twice.
    told = server.received("subscriptions/listen" if modern_server else "resources/subscribe")
    assert sum(uri in str(message) for message in told) == 2

    os.kill(pid := facts["pid"], signal.SIGKILL)
    eventually(lambda: not psutil.pid_exists(pid))
    assert client.call(f"{server.id}_echo")["pid"] != pid


def test_a_change_to_another_package_restarts_nothing(scripted, client, shared_box):
    server = scripted().mount()
    pid = client.call(f"{server.id}_echo")["pid"]
    other = scripted().mount()
    client.call(f"{other.id}_echo")
    shared_box.run("disable", f"{server.id}_do")
    for description in (shared_box.home.cache / "descriptions").glob(f"{server.id}.*"):
        description.unlink()
    assert client.call(f"{server.id}_echo")["pid"] == pid


def test_the_cache_follows_what_a_server_says_at_its_start(box):
    server = Scripted(box, "s", tools=[tool("old")]).mount()
    client = box.serve()
    eventually(lambda: "s_old" in client.tools())
    server.change(tools=[tool("new")])
    assert "s_new" not in client.tools()
    assert client.refusal("tools/call", name="s_old")["message"].startswith("There is no tool s_old")
    client.wait_for(lambda: client.noticed("notifications/tools/list_changed"))
    client.finish()
    starts = len(server.pids())
    assert [t["name"] for t in box.json("show", "s", "--json")["tools"]] == ["s_echo", "s_do", "s_new"]
    assert len(server.pids()) == starts
    assert "s change added tool new; dropped tool old" in log_of(box, "s")


def test_a_server_that_is_still_loading_holds_up_no_other_and_appears_later(box):
    slow = Scripted(box, "slow", after=str(box.root / "gate"), modern=True).mount()
    broken, _ = Scripted(box, "broken", exit=1).mount(), Scripted(box, "quick").mount()
    client = box.serve()
    eventually(lambda: "quick_echo" in client.tools())
    assert "slow_echo" not in client.tools()
    assert client.call("quick_echo")["calls"] == 1
    eventually(lambda: "broken" in client.error("broken_echo"))
    starts = len(broken.pids())
    for _ in range(5):
        client.tools()
    assert len(broken.pids()) == starts
    (box.root / "gate").touch()  # It has missed the probe's deadline, and refuses `initialize`.
    client.wait_for(lambda: client.noticed("notifications/tools/list_changed"))
    eventually(lambda: "slow_echo" in client.tools())
    assert len(slow.pids()) == 1


def test_an_older_server_is_probed_only_once(box):
    quirks = {"exits": {"exits_on_probe": True}, "ignores": {"replies": {"server/discover": None}}, "refuses": {}}
    servers = [Scripted(box, name, **quirk).mount() for name, quirk in quirks.items()]
    client = box.serve()
    for server in servers:
        client.error(f"{server.id}_do", exit=1)
        client.call(f"{server.id}_echo")
        assert len(server.received("server/discover")) == 1


def test_a_server_that_is_upgraded_to_the_new_era_is_followed(scripted, client):
    server = scripted().mount()
    client.error(f"{server.id}_do", exit=1)
    server.change(modern=True)
    assert "io.modelcontextprotocol/protocolVersion" in client.call(f"{server.id}_echo")["_meta"]


@pytest.mark.parametrize("end", ["stdin", "SIGKILL", "remove"])
def test_no_process_is_left_even_of_a_stubborn_server_behind_a_wrapper(box, end):
    server = Scripted(box, "s", stubborn=True)
    mount(box, "s", {"command": ["sh", "-c", f"{shlex.join(server.command)}; exit"]})
    client = box.serve()
    client.call("s_echo")
    assert len([pid for pid in server.pids() if is_running(pid)]) >= 2
    if end == "stdin":
        assert client.finish() == 0
    elif end.startswith("SIG"):
        client.process.send_signal(signal.Signals[end])
    else:
        box.run(end, "s")
    wait_until_gone(*server.pids())

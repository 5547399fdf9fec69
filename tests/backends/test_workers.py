"""Packs that misbehave. One server takes them all, and another pack keeps its worker throughout."""

import asyncio
from pathlib import Path

import pytest

from runic_mcp.catalog import Catalog
from runic_mcp.host import run_with_host
from runic_mcp.model import Caller, Request
from tests.support.waiting import eventually, is_running, pids_in, wait_until_gone

SOURCE = (Path(__file__).parent / "misbehaving_pack.py").read_text()


@pytest.fixture(scope="module")
def server(shared_box):
    shared_box.pack("odd", SOURCE)
    shared_box.pack("sound", "def pid(): return os.getpid()", tools="pid")
    shared_box.run("set", "odd", "TOKEN=hunter2-hunter2")
    shared_box.run("enable", "odd")
    shared_box.run("enable", "sound")
    return shared_box.serve()


@pytest.fixture
def client(server):
    bystander = server.call("sound_pid")
    yield server
    assert server.call("sound_pid") == bystander
    assert is_running(server.call("odd_pid"))


def test_prints_land_in_the_log_and_stdin_is_empty(shared_box, client):
    assert client.call("odd_noisy") == ["", ""]
    log = shared_box.home.logs / "odd.log"
    eventually(lambda: log.exists() and "printed by a child" in log.read_text())
    assert "printed at import" in log.read_text()
    assert "printed in a call" in log.read_text()


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("exit", "exit status 3"),
        ("_exit", "exited with status 4"),
        ("segfault", "SIGSEGV"),
        ("close", "its process "),
        ("raise", "ValueError: invalid literal for int() with base 10: '***'"),
    ],
)
def test_a_death_or_an_exception_is_reported_with_its_cause(client, how, cause):
    error = client.error("odd_die", how=how)
    assert error.startswith("Package odd failed: ")
    assert cause in error


def test_a_traceback_goes_to_the_log_with_secrets_masked(shared_box, server):
    stderr = shared_box.fails("call", "odd_die", "how=raise")
    log = (shared_box.home.logs / "odd.log").read_text()
    for text in (stderr, log):
        assert "runic_odd.py" in text
        assert "hunter2" not in text


def test_a_tool_error_is_passed_on_as_it_is(client):
    assert client.error("odd_refuse") == "No such city."


def test_an_unknown_argument_is_named(client):
    assert "'hwo' was unexpected). Did you mean how?" in client.error("odd_die", how="exit", hwo=1)


@pytest.mark.parametrize(
    ("what", "cause"),
    [
        ("nan", "NaN"),
        ("surrogate", "lone surrogate"),
        ("bytes", "type bytes"),
        ("set", "type set"),
        ("object", "object"),
        ("deep", "nested too deeply"),
        ("large", "limit of 8 MiB"),
    ],
)
def test_a_result_that_cannot_be_sent_is_an_error_and_the_worker_lives(client, what, cause):
    worker = client.call("odd_pid")
    assert cause in client.error("odd_give", what=what)
    assert client.call("odd_pid") == worker


def test_a_result_is_held_to_its_annotation(client):
    assert client.error("odd_mistyped", count=2).count('is not of type "string"') == 2
    assert client.error("odd_mistyped", count=400_000).endswith('mistyped: result[0]: 1 is not of type "string"')
    assert client.error("odd_mistyped_union", count=400_000).endswith('result[0]: 1 is not of type "string"')


def test_an_exception_that_cannot_be_printed_is_named(client):
    assert client.error("odd_unspeakable") == "Package odd failed: Unspeakable"


def test_time_that_a_blocker_takes_does_not_count_against_its_neighbour(client, tmp_path):
    waiting = client.begin("odd_patient", path=str(tmp_path / "go"))
    (worker,) = pids_in(tmp_path / "go.started")
    blocking = client.begin("odd_blocker", path=str(tmp_path / "pids"))
    pids_in(tmp_path / "pids")
    (tmp_path / "go").touch()
    assert client.text_of(waiting) == str(worker)
    assert "time limit" in client.text_of(blocking, is_error=True)


@pytest.mark.parametrize("name", ["spin", "spin_async", "hold_the_gil"])
def test_a_time_limit_stops_the_work_and_its_children(client, tmp_path, name):
    assert "reached its time limit of 1 s" in client.error(f"odd_hurried_{name}", path=str(tmp_path / "pids"))
    wait_until_gone(*pids_in(tmp_path / "pids"))


@pytest.mark.parametrize("name", ["sleep_async", "tidy"])
def test_cancelling_stops_the_work_and_its_children_and_sends_nothing_more(client, tmp_path, name):
    request = client.begin(f"odd_{name}", path=str(tmp_path / "pids"))
    pids = pids_in(tmp_path / "pids")
    client.cancel(request)
    wait_until_gone(*pids)
    client.call("odd_pid")
    assert request not in client.replies
    assert (tmp_path / "pids.tidied").exists() == (name == "tidy")


@pytest.mark.parametrize(
    ("stuck", "neighbour"), [("spin", "wait_for"), ("spin_async", "wait_for_async"), ("block_async", "wait_for_async")]
)
def test_neighbours_of_a_stuck_call_finish_and_then_the_worker_is_replaced(client, tmp_path, stuck, neighbour):
    waiting = client.begin(f"odd_{neighbour}", path=str(tmp_path / "go"))
    (old,) = pids_in(tmp_path / "go.started")
    request = client.begin(f"odd_{stuck}", path=str(tmp_path / "pids"))
    pids = pids_in(tmp_path / "pids")
    client.cancel(request)
    eventually(lambda: client.call("odd_pid") != old)
    assert is_running(old)
    (tmp_path / "go").touch()
    assert client.text_of(waiting) == str(old)
    wait_until_gone(*pids)


def test_a_call_that_a_blocked_loop_cannot_start_goes_to_a_fresh_worker(client, tmp_path):
    request = client.begin("odd_block_async", path=str(tmp_path / "pids"))
    old, _ = pids_in(tmp_path / "pids")
    assert client.call("odd_pid_async") != old
    client.cancel(request)
    wait_until_gone(old)


@pytest.mark.parametrize("method", ["threads", "fork", "spawn", "forkserver"])
def test_threads_and_multiprocessing_simply_work(client, method):
    assert client.call("odd_parallel", method=method) == [4, 9]


def test_a_forked_child_does_not_answer_for_its_parent(client):
    assert client.text("odd_fork_and_return") == "parent"


def test_a_plain_tool_runs_on_the_main_thread_like_a_script(box):
    box.pack("odd", SOURCE)
    box.run("set", "odd", "PLAIN=1")
    box.run("enable", "odd")
    assert box.json("call", "odd_like_a_script") == [1, 2]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise KeyError('k')", "KeyError: 'k' ({file}, line 3)"),
        ("def broken(:", "({file}, line 3)"),
        ("sys.exit(5)", "SystemExit: exit status 5 ({file}, line 3)"),
        ("os._exit(6)", "exited with status 6"),
        ("time.sleep(20)", "TimeoutError: still loading at the limit of 2 s ({file}, line 3)"),
    ],
)
def test_a_pack_that_fails_to_load_is_listed_as_broken_and_not_started_again(box, source, cause):
    box.pack("p", source)
    box.home.root.mkdir()
    box.home.config.write_text('[packages.p."pip:runic-p"]\nenabled = true\nload_timeout_seconds = 2')
    (row,) = [row for row in box.rows() if row[0] == "invalid"]
    assert cause.format(file=box.site / "runic_p.py") in row[3]
    (box.site / "runic_p.py").write_text("raise SystemExit('loaded again')")
    assert row in box.rows()


def test_calls_to_a_broken_pack_do_not_each_start_a_process(box):
    box.pack("p", "open('loads', 'a').write('x'); raise ValueError('broken')")
    box.fails("enable", "p")
    client = box.serve()
    assert all("ValueError: broken" in client.error("p_any") for _ in range(20))
    assert len((box.work / "loads").read_text()) < 6


def test_a_module_that_rewrites_itself_is_not_described_for_ever(box):
    folder = box.folder("p", module="tools.py")
    (folder / "tools.py").write_text("open('made.py', 'a').write('#')")
    assert "rewrites its own Python files" in box.fails("enable", "p")


def test_an_idle_worker_ends_and_the_next_call_starts_another(box):
    folder = box.folder("p", module="tools.py")
    (folder / "tools.py").write_text(SOURCE)
    box.run("enable", "p")

    async def call_twice(host):
        async def pid():
            return (await host.send(Request("tools/call", "p_pid", {}), Caller())).value

        first = await pid()
        host.supervisor.stop_unneeded()
        assert await pid() == first
        host.supervisor.stop_unneeded(idle_for=-1)
        await asyncio.to_thread(wait_until_gone, first)
        return first, await pid()

    first, second = run_with_host(Catalog(box.home), call_twice)
    assert first != second


def test_a_worker_with_a_lifespan_keeps_its_state_however_long_it_is_idle(box):
    (box.folder("p", module="tools.py") / "tools.py").write_text(f"{SOURCE}\n@hookimpl\ndef runic_lifespan(): yield")
    box.run("enable", "p")

    async def call_twice(host):
        first = await host.send(Request("tools/call", "p_pid", {}), Caller())
        host.supervisor.stop_unneeded(idle_for=-1)
        return first.value, (await host.send(Request("tools/call", "p_pid", {}), Caller())).value

    assert len(set(run_with_host(Catalog(box.home), call_twice))) == 1


SMALL_PACK = """
import sys
from plugins_sdk import Context, hookimpl

def loaded(): return [name for name in ("asyncio", "pydantic_core") if name in sys.modules]
def plain(count: int, ctx: Context, size: float = 0.5):
    ctx.progress(1, float("inf"), "half \\ud83d")
    return [repr(count), repr(size), *loaded()]
async def later(): return loaded()

@hookimpl
def runic_tools(): return [plain, later]
"""


def test_a_worker_imports_only_what_its_calls_have_needed(box):
    box.pack("p", "")
    (box.site / "runic_p.py").write_text(SMALL_PACK)
    box.run("enable", "p")
    client = box.serve()
    client.ask("tools/call", {"name": "p_plain", "arguments": {"count": 1}, "_meta": {"progressToken": 1}})
    assert client.noticed("notifications/progress") == [{"progressToken": 1, "progress": 1, "message": "half ?"}]
    assert client.call("p_plain", count=1, size=2.5) == ["1", "2.5"]
    assert client.call("p_later") == ["asyncio"]
    assert client.call("p_plain", count=1.0, size=2) == ["1", "2.0", "asyncio", "pydantic_core"]


def test_a_folders_module_may_be_named_like_one_that_pydantic_needs(box):
    (box.folder("p", module="numbers.py") / "numbers.py").write_text(SMALL_PACK)
    box.run("enable", "p")
    assert box.serve().call("p_plain", count=1, size=2)[:2] == ["1", "2.0"]

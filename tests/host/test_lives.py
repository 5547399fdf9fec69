"""A package's warm state lasts, and one process's failure changes nothing for another."""

import os
import resource
import signal
import subprocess
import time

import psutil
import pytest

from tests.support.client import RawClient
from tests.support.waiting import eventually, is_running, pids_in, wait_until_gone

WAITING = """
def pid(): return os.getpid()

def wait_for(path: str):
    open(path + ".started", "a").write(f"{os.getpid()}\\n")
    while not os.path.exists(path):
        time.sleep(0.02)
    return os.getpid()
"""
LOCKING = f"""
import fcntl
LOCK = open(os.path.expanduser("~/lock"), "w")
fcntl.flock(LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB)
{WAITING}
"""
CANCELLABLE = f"""
import threading
{WAITING}
def announce(path): open(path, "w").write(f"{{os.getpid()}}\\n")

async def start_child():
    return subprocess.Popen(["sleep", "600"]).pid

async def start_thread():
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    await asyncio.to_thread(int)

async def sleep(path: str):
    await asyncio.to_thread(int)
    subprocess.run(["true"])
    announce(path)
    await asyncio.sleep(600)

def heed(path: str, ctx: Context):
    announce(path)
    while not ctx.cancelled:
        time.sleep(0.01)

async def leave_thread(path: str):
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    await sleep(path)

async def leave_pool_work(path: str):
    await asyncio.to_thread(lambda: (announce(path), time.sleep(600)))

async def leave_orphan(path: str):
    os.system("sleep 600 &")
    await sleep(path)

def run_child(path: str):
    subprocess.run(["sh", "-c", 'echo $$ > "$0.started"; until [ -e "$0" ]; do sleep 0.05; done', path])

hurried = tool(name="hurried", timeout=0.3)(tool(sleep))
"""


def cancel(client, name, path):
    request = client.begin(name, path=str(path))
    (worker,) = pids_in(path)
    client.cancel(request)
    return worker


def test_a_pack_that_holds_a_lock_keeps_working_while_others_fail_to_start_it(box):
    box.pack("p", LOCKING, tools="pid")
    box.run("enable", "p")
    first, second = box.serve(), box.serve()
    worker = first.call("p_pid")
    assert "BlockingIOError" in second.error("p_pid")
    assert "BlockingIOError" in box.fails("call", "p_pid")
    assert "BlockingIOError" in box.run("doctor", status=1).stdout
    assert "keeps its earlier list of tools" in box.run("enable", "p").stderr
    assert ["p_pid" in client.tools() for client in (first, second)] == [True, True]
    assert first.call("p_pid") == worker
    first.finish()
    eventually(lambda: not second.result("p_pid")["isError"])


def test_such_a_pack_can_be_reloaded_set_and_edited_while_a_server_runs_it(box):
    folder = box.folder("p", module="tools.py")
    source = f"import os, time\nfrom plugins_sdk import *\n{LOCKING}\n@hookimpl\ndef runic_tools(): return [pid]\n"
    (folder / "tools.py").write_text(source)
    box.run("enable", "p")
    client = box.serve()
    workers = [client.call("p_pid")]
    for change in (["reload", "p"], ["set", "p", "A=1"], None):
        box.run(*change) if change else (folder / "tools.py").write_text(source + "# Edited.")
        assert "p_pid" in client.tools()
        workers.append(eventually(lambda: client.result("p_pid").get("structuredContent"))["result"])
    assert len(set(workers)) == 4


def test_a_call_after_a_stuck_one_works_although_a_second_worker_cannot_start(box):
    box.pack("p", LOCKING, tools="pid, wait_for")
    box.run("enable", "p")
    client = box.serve()
    running = client.begin("p_wait_for", path=str(box.work / "go"))
    stuck = client.begin("p_wait_for", path=str(box.work / "never"))
    (old,) = pids_in(box.work / "go.started")
    pids_in(box.work / "never.started")
    client.cancel(stuck)
    assert [client.call("p_pid") for _ in range(5)] == [old] * 5
    (box.work / "go").touch()
    assert client.text_of(running) == str(old)
    assert client.call("p_pid") != old


@pytest.fixture(scope="module")
def cancellable(shared_box):
    tools = "pid, wait_for, start_child, start_thread, sleep, heed, leave_thread, leave_pool_work, leave_orphan"
    shared_box.pack("p", CANCELLABLE, tools=f"{tools}, run_child, hurried")
    shared_box.run("enable", "p")
    return shared_box.serve()


def test_a_clean_cancellation_keeps_the_worker_and_what_earlier_calls_started(cancellable, tmp_path):
    client = cancellable
    worker = client.call("p_pid")
    client.call("p_start_thread")
    for name in ("sleep", "heed"):
        child = client.call("p_start_child")
        assert cancel(client, f"p_{name}", tmp_path / name) == worker
    assert "time limit" in client.error("p_hurried", path=str(tmp_path / "hurried"))
    neighbour = client.begin("p_run_child", path=str(tmp_path / "go"))
    cancel(client, "p_sleep", tmp_path / "beside")
    pids_in(tmp_path / "go.started")
    time.sleep(1.2)  # Longer than the host takes to decide.
    (tmp_path / "go").touch()
    client.text_of(neighbour)
    time.sleep(1.2)
    assert (client.call("p_pid"), is_running(child)) == (worker, True)


@pytest.mark.parametrize("name", ["leave_thread", "leave_pool_work", "leave_orphan"])
def test_a_cancelled_call_that_leaves_work_running_costs_the_worker(cancellable, tmp_path, name):
    cancellable.call("p_start_thread")  # The pool's thread is now older than the call.
    worker = psutil.Process(cancellable.call("p_pid"))
    assert cancel(cancellable, f"p_{name}", tmp_path / "pid") == worker.pid
    wait_until_gone(worker.pid)
    assert cancellable.call("p_pid") != worker.pid


def test_a_child_that_another_call_started_meanwhile_is_not_blamed_on_a_cancelled_one(cancellable, tmp_path):
    request = cancellable.begin("p_sleep", path=str(tmp_path / "pid"))
    (worker,) = pids_in(tmp_path / "pid")
    child = cancellable.call("p_start_child")
    cancellable.cancel(request)
    time.sleep(1.2)  # Longer than the host takes to decide.
    assert (cancellable.call("p_pid"), is_running(child)) == (worker, True)


def test_a_cancelled_calls_child_ends_while_another_call_goes_on(cancellable, tmp_path):
    neighbour, request = (cancellable.begin("p_run_child", path=str(tmp_path / name)) for name in ("go", "never"))
    (spared,), (child,) = pids_in(tmp_path / "go.started"), pids_in(tmp_path / "never.started")
    cancellable.cancel(request)
    wait_until_gone(child)
    assert is_running(spared)
    (tmp_path / "go").touch()
    cancellable.text_of(neighbour)


def test_a_call_after_a_change_waits_for_the_old_worker_to_give_up_its_lock(box):
    box.pack("p", LOCKING, tools="pid, wait_for")
    box.run("enable", "p")
    client = box.serve()
    running = client.begin("p_wait_for", path=str(box.work / "go"))
    (old,) = pids_in(box.work / "go.started")
    assert "BlockingIOError" in box.fails("reload", "p")
    waiting = client.begin("p_pid")
    time.sleep(1.2)  # Longer than a start takes to fail.
    (box.work / "go").touch()
    assert client.text_of(running) == str(old) != client.text_of(waiting)


def test_a_value_is_checked_although_a_running_worker_holds_the_packs_lock(box):
    model = "import pydantic\nclass S(pydantic.BaseModel):\n    n: int = 1\n@hookimpl\ndef runic_settings(): return S"
    box.pack("p", f"{LOCKING}\n{model}", tools="pid")
    box.run("enable", "p")
    client = box.serve()
    client.call("p_pid")
    assert "Nothing was stored" in box.fails("set", "p", "n=x")
    assert eventually(lambda: not client.result("p_pid")["isError"])


def test_disable_and_enable_or_reload_restart_the_worker_in_every_server(box):
    (box.site / "a_library.py").write_text("VERSION = 0")
    box.pack("p", "import a_library\ndef version(): return a_library.VERSION", tools="version")
    box.run("enable", "p")
    clients = [box.serve(), box.serve(modern=True)]
    assert [client.call("p_version") for client in clients] == [0, 0]
    for version, commands in {10: ["disable", "enable"], 200: ["reload"]}.items():
        (box.site / "a_library.py").write_text(f"VERSION = {version}")
        for client in clients:
            client.process.send_signal(signal.SIGSTOP)  # So that it cannot see the package while it is off.
        for command in commands:
            box.run(command, "p")
        for client in clients:
            client.process.send_signal(signal.SIGCONT)
        assert [client.call("p_version") for client in clients] == [version] * 2
    (box.site / "a_library.py").unlink()
    assert "No module named 'a_library'" in box.fails("reload", "p")
    box.run("disable", "p")
    assert "is disabled" in box.fails("reload", "p")


def test_a_guard_that_stops_importing_is_not_started_for_each_call(box):
    box.pack("g", "open('loads', 'a').write('x')\nopen('needed')\n@hookimpl\ndef runic_before_call(call): ...")
    (box.work / "needed").touch()
    box.run("add", box.folder("f"))
    box.run("enable", "g", "--guard")
    (box.work / "needed").unlink()
    client = box.serve()
    assert all("Blocked, because guard g" in client.error("f_run") for _ in range(40))
    assert len((box.work / "loads").read_text()) < 10
    (box.work / "needed").touch()
    eventually(lambda: not client.result("f_run")["isError"])


@pytest.mark.parametrize("stage", ["describe", "send"])
def test_an_error_of_the_hosts_own_is_one_answer_and_a_traceback_in_its_log(box, stage):
    box.pack("p", "open('loads', 'a').write('x')\ndef one(): return 1", tools="one")
    box.home.root.mkdir()
    box.home.config.write_text('[packages.p."pip:runic-p"]\nenabled = true\nsettings = {TOKEN = "hunter2-hunter2"}')
    faulty = (
        "import runpy, runic_mcp.backends.python as backend\n"
        "async def fail(*_): raise KeyError('hunter2-hunter2')\n"
        f"backend._Worker.{stage} = fail\n"
        "runpy.run_module('runic_mcp', run_name='__main__')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([box.python, "-c", faulty, "mcp", "serve"], env=box.env, cwd=box.work, **pipes) as server:
        client = RawClient(server)
        assert all("runic mcp logs runic" in client.error("p_one") for _ in range(20))
        assert client.finish() == 0
    assert len((box.work / "loads").read_text()) < 8
    log = box.run("logs", "runic").stdout
    assert "Traceback" in log
    assert "KeyError: '***'" in log


def test_time_in_which_the_host_is_stopped_does_not_count(box):
    box.pack("p", f"{WAITING}\nhurried = tool(timeout=2)(wait_for)", tools="hurried")
    folder = box.folder("f", "echo $$ > pids; until [ -e go ]; do sleep 0.05; done; echo 1", timeoutSeconds=2)
    box.run("enable", "p")
    box.run("enable", "f")
    client = box.serve()
    requests = [client.begin("p_wait_for", path=str(folder / "go"))]
    pids_in(folder / "go.started")
    requests.append(client.begin("f_run"))
    pids_in(folder / "pids")
    client.process.send_signal(signal.SIGSTOP)
    time.sleep(2.5)
    (folder / "go").touch()
    client.process.send_signal(signal.SIGCONT)
    assert [client.reply(request)["result"]["isError"] for request in requests] == [False, False]


def enable_many(box, count, source, extra=""):
    ids = [f"p{number}" for number in range(count)]
    for package_id in ids:
        box.pack(package_id, source, tools="pid")
    box.home.root.mkdir()
    box.home.config.write_text("".join(f'[packages.{n}."pip:runic-{n}"]\nenabled = true\n{extra}\n' for n in ids))
    assert [row for row in box.rows() if row[0] == "invalid"] == []
    return ids


def serve_under(box, restrict):
    return RawClient(box.start("serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=restrict))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs a way to keep a process on one core")
def test_packs_that_are_called_at_once_take_turns_to_start(box):
    source = """
    if os.path.exists("slow"):
        open("events", "a").write("(")
        while time.process_time() < 0.3: ...
        open("events", "a").write(")")
    def pid(): return os.getpid()
    """
    ids = enable_many(box, 8, source)
    (box.work / "slow").touch()
    client = serve_under(box, lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}))
    assert all(client.text_of(request) for request in [client.begin(f"{package_id}_pid") for package_id in ids])
    events = (box.work / "events").read_text()
    assert max(events[:end].count("(") - events[:end].count(")") for end in range(len(events))) <= 4


def test_packs_that_wait_at_import_do_not_hold_up_another(box):
    source = "while os.path.exists('hold') and __name__ != 'runic_p0': time.sleep(0.5)\ndef pid(): return os.getpid()"
    ids = enable_many(box, min(os.cpu_count(), 6) + 3, source, "load_timeout_seconds = 200")
    (box.work / "hold").touch()
    client = box.serve()
    held = [client.begin(f"{package_id}_pid") for package_id in ids[1:]]
    assert client.call("p0_pid")
    (box.work / "hold").unlink()
    assert all(map(client.text_of, held))


def test_idle_workers_make_room_when_descriptors_run_short(box):
    ids = enable_many(box, 14, "def pid(): return os.getpid()")
    client = serve_under(box, lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (56, 56)))
    assert all(client.text_of(request) for request in [client.begin(f"{package_id}_pid") for package_id in ids])
    assert len(client.tools()) == 2 + len(ids)


def test_a_package_is_stopped_at_its_memory_limit_but_not_for_files_or_shared_pages(box):
    source = """
    import mmap
    def grow():
        hoard = []
        while len(hoard) < 200:
            hoard.append(b"x" * 10**7)
            time.sleep(0.01)
    def share():
        data = b"x" * 100_000_000
        with open("sparse", "w+b") as file:
            file.truncate(400_000_000)
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            mapped.find(b"x")
        for child in [os.fork() or time.sleep(0.6) or os._exit(0) for _ in range(4)]:
            os.waitpid(child, 0)
        return len(data)
    """
    box.pack("p", source, tools="grow, share")
    box.folder("f", "hoard = b'x' * 400_000_000; import time; time.sleep(20)", shebang=f"#!{box.python}")
    for package_id in "pf":
        box.run("enable", package_id)
        limit = box.json("show", package_id, "--json")["limits"]["max_memory_mb"]
        assert limit == psutil.virtual_memory().total // 2**21
        box.run("set", package_id, "max_memory_mb=250")
    client = box.serve()
    assert "memory limit of 250 MB" in client.error("p_grow")
    assert "runic mcp set f max_memory_mb=" in client.error("f_run")
    if psutil.LINUX:
        assert client.call("p_share") == 100_000_000

"""However the host ends, no process of a package outlives it."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.support.client import HANDSHAKE, encode
from tests.support.waiting import eventually, is_running, pids_in, wait_until_gone

SPINS_IN_NATIVE_CODE = """
import ctypes, signal
def run():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sh", "-c", "trap '' TERM HUP; while :; do sleep 1; done"])
    open(os.path.expanduser("~/p"), "w").write(f"{os.getpid()} {child.pid}\\n")
    ctypes.PyDLL(None).sleep(600)
"""


@pytest.fixture(scope="module")
def stubborn(shared_box):
    shared_box.pack("p", SPINS_IN_NATIVE_CODE, tools="run")
    shared_box.folder("f", "trap '' TERM HUP INT; kill 0; sleep 600 & echo $$ $! > ~/f; while :; do :; done")
    shared_box.run("enable", "p")
    shared_box.run("enable", "f")
    return shared_box


@pytest.fixture
def box(stubborn):
    for name in "pf":
        (stubborn.user / name).unlink(missing_ok=True)
    return stubborn


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_server_takes_its_processes_with_it_and_no_others(box, number):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        client = box.serve()
        client.begin("p_run")
        client.begin("f_run")
        pids = pids_in(box.user / "p") + pids_in(box.user / "f")
        everything = [child.pid for child in psutil.Process(client.process.pid).children(recursive=True)]
        client.process.send_signal(number)
        wait_until_gone(*pids, *everything)
        assert client.process.wait() == (-number if number == signal.SIGKILL else 0)
        assert is_running(bystander.pid)


@pytest.mark.parametrize("package_id", "pf")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_so_does_a_call_from_the_shell(box, package_id, number):
    command = box.start("call", f"{package_id}_run", stderr=subprocess.PIPE, text=True)
    pids = pids_in(box.user / package_id)
    command.send_signal(number)
    wait_until_gone(*pids)
    expected = (-number, "") if number == signal.SIGKILL else (130, "Cancelled.\n")
    assert (command.wait(), command.stderr.read()) == expected


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells which process holds a pipe")
def test_so_does_a_host_that_is_killed_just_after_it_has_started_a_process(box):
    stalled = (
        "import runpy, time, runic_mcp.process.spawn as spawn\n"
        "spawn._Watchdog.watch = lambda *_: time.sleep(600)\n"
        "runpy.run_module('runic_mcp', run_name='__main__')"
    )
    with subprocess.Popen([box.python, "-c", stalled, "mcp", "call", "f_run"], env=box.env, cwd=box.work) as host:
        pids = pids_in(box.user / "f")
        host.kill()
    wait_until_gone(*pids)


@pytest.mark.parametrize("launcher", [[], ["sh", "-c", '"$@"; exit', "launcher"]], ids=["direct", "through sh"])
def test_a_server_ends_with_its_client_although_another_process_holds_its_pipes(box, launcher):
    if launcher and not psutil.LINUX:
        pytest.skip("only on Linux can a launcher be told from the client")
    client = "import subprocess, sys; subprocess.call(sys.argv[2:], stdin=int(sys.argv[1]))"
    theirs, ours = os.pipe()
    command = [box.python, "-c", client, str(theirs), *launcher, box.runic, "mcp", "serve"]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "pass_fds": [theirs]}
    with subprocess.Popen(command, env=box.env, **options) as process, open(ours, "wb", buffering=0) as requests:
        os.close(theirs)
        requests.write(encode("initialize", HANDSHAKE, 0) + encode("tools/call", {"name": "p_run"}, 1))
        pids_in(box.user / "p")
        everything = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.kill()
        wait_until_gone(*everything)


@pytest.mark.parametrize("ending", ["cancelled", "returned", "host killed", "watchdog and host killed"])
def test_a_child_in_a_process_group_of_its_own_ends_too(box, ending):
    script = f"""
    import subprocess, time
    open("pids", "w").write(f"{{subprocess.Popen(['sleep', '600'], process_group=0).pid}}\\n")
    print(time.sleep({0 if ending == "returned" else 600}) or 1)
    """
    folder = box.folder("grouped", script, shebang=f"#!{box.python}")
    (folder / "pids").unlink(missing_ok=True)
    box.run("enable", "grouped")
    client = box.serve()
    request = client.begin("grouped_run")
    pids = pids_in(folder / "pids")

    def watchdogs():
        return [child for child in psutil.Process(client.process.pid).children() if child.name() in ("sh", "bash")]

    if "watchdog" in ending:
        (first,) = watchdogs()
        first.kill()
        eventually(lambda: watchdogs() not in ([], [first]))
        client.ask("ping")
    if "killed" in ending:
        client.process.kill()
    elif ending == "cancelled":
        client.cancel(request)
    wait_until_gone(*pids)

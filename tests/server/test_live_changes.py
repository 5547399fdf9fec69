import shutil
from contextlib import contextmanager

import psutil
import pytest

from tests.support.waiting import eventually, pids_in, wait_until_gone

CHANGED = "notifications/tools/list_changed"
MODULE = """
import os, time
from plugins_sdk import hookimpl

def run(wait_for: str = ""):
    open("data.txt", "a").write(f"{os.getpid()}\\n")
    while wait_for and not os.path.exists(wait_for):
        time.sleep(0.02)
    return ["VERSION", os.getpid()]

@hookimpl
def runic_tools():
    return [run]
"""


@contextmanager
def notified(client):
    before = len(client.noticed(CHANGED))
    yield
    client.wait_for(lambda: len(client.noticed(CHANGED)) > before)


def module_package(box, package_id, version="old"):
    folder = box.folder(package_id, module="tools.py")
    (folder / "tools.py").write_text(MODULE.replace("VERSION", version))
    return folder


@pytest.mark.parametrize("modern", [False, True], ids=["initialize", "2026-07-28"])
def test_each_kind_of_change_reaches_a_connected_client(box, modern):
    client = box.serve(modern=modern)
    client.tools()
    with notified(client):
        folder = box.folder("f", """echo "\\"$WORD\\"" """)
    with notified(client):
        box.run("enable", "f")
    with notified(client):
        box.run("set", "f", "WORD=set")
    assert client.call("f_run") == "set"
    with notified(client):
        shutil.rmtree(folder)
    with notified(client):
        metadata = box.pack("p", "def one(): return 1", tools="one")
        box.run("enable", "p")
    assert client.call("p_one") == 1
    with notified(client):
        shutil.rmtree(metadata)
        box.pack("p", "def two(): return 1 + 1", tools="two", version="2.0")
    assert list(client.tools())[2:] == ["p_two"]
    assert client.call("p_two") == 2
    with notified(client):
        box.run("disable", "p")
    eventually(lambda: not psutil.Process(client.process.pid).children())


def test_an_edit_spares_calls_in_flight_and_other_packages(box):
    folder, _ = module_package(box, "a"), module_package(box, "b")
    box.run("enable", "a")
    box.run("enable", "b")
    client = box.serve()
    bystander = client.call("b_run")
    in_flight = client.begin("a_run", wait_for=str(box.work / "go"))
    (old_worker,) = pids_in(folder / "data.txt")

    (folder / "tools.py").write_text("def half(")
    assert "SyntaxError" in client.error("a_run")
    assert list(client.tools())[2:] == ["b_run"]
    module_package(box, "a", "new")
    assert client.call("a_run")[0] == "new"

    (box.work / "go").touch()
    assert client.text_of(in_flight) == f'["old",{old_worker}]'
    wait_until_gone(old_worker)
    assert client.call("b_run") == bystander


def test_data_in_a_packages_folder_causes_no_reload(box):
    folder = module_package(box, "a")
    box.run("enable", "a")
    client = box.serve()
    client.tools()
    first = client.call("a_run")
    (folder / "output").mkdir()
    (folder / "output/result.json").write_text("{}")
    with notified(client):  # Shows that the server has looked at the disk since.
        box.folder("marker")
    assert client.call("a_run") == first
    assert len(client.noticed(CHANGED)) == 1


def test_once_disable_has_returned_no_waiting_call_starts(box):
    folder = box.folder("f", "echo $$ >> pids; until [ -e go ]; do sleep 0.1; done; echo 1")
    box.run("enable", "f")
    client = box.serve()
    requests = [client.begin("f_run") for _ in range(20)]
    pids_in(folder / "pids", 16)
    box.run("disable", "f")
    (folder / "go").touch()
    assert [client.reply(request)["result"]["isError"] for request in requests] == [False] * 16 + [True] * 4
    assert len(pids_in(folder / "pids")) == 16


def test_a_slow_pack_does_not_hold_up_the_first_list(box):
    box.pack("slow", "while not os.path.exists('go'): time.sleep(0.05)\ndef one(): return 1", tools="one")
    box.folder("quick")
    box.run("enable", "quick")
    with box.home.config.open("a") as config:
        config.write('[packages.slow."pip:runic-slow"]\nenabled = true\nload_timeout_seconds = 90\n')
    client = box.serve()
    assert list(client.tools())[2:] == ["quick_run"]
    with notified(client):
        (box.work / "go").touch()
    assert list(client.tools())[2:] == ["quick_run", "slow_one"]


def test_a_described_pack_that_fails_to_start_stays_listed_and_enable_describes_it_again(box):
    (box.work / "name").write_text("old")
    box.pack("p", "one = tool(name=open('name').read())(lambda: 1)", tools="one")
    box.run("enable", "p")
    client = box.serve()
    assert list(client.tools())[2:] == ["p_old"]
    (box.work / "name").unlink()
    assert "FileNotFoundError" in client.error("p_old")
    assert list(client.tools())[2:] == ["p_old"]
    (box.work / "name").write_text("new")
    with notified(client):
        box.run("enable", "p")
    assert list(client.tools())[2:] == ["p_new"]

"""`install`, on a host that `uv tool` installed and that has no pip."""

import shutil

import pytest

from tests.support.installing import commit_all, make_wheel, uv
from tests.support.sandbox import Sandbox
from tests.support.waiting import eventually, pids_in

PACK = """
import plugins_sdk, shared_library

def facts():
    return [shared_library.VERSION, plugins_sdk.__file__]

@plugins_sdk.hookimpl
def runic_tools():
    return [facts]
"""


@pytest.fixture(scope="module")
def box(tmp_path_factory, wheel_environment):
    root = tmp_path_factory.mktemp("tool")
    box = Sandbox(root, root / "user/.local/bin/runic")
    del box.env["PYTHONPATH"]
    box.install_host = lambda: uv(
        "tool", "install", "--force", *wheel_environment.parent.glob("dist/*.whl"), env=box.env
    )
    box.install_host()
    box.wheels = root / "wheels"
    for version in "12":
        make_wheel(box.wheels, "shared_library", version, f"VERSION = {version}")
    # A stranger's package under our name, which must never be taken.
    make_wheel(box.wheels, "runic_mcp", "0.1.0", "", requires=["no-such-distribution==0"])
    box.env["UV_FIND_LINKS"] = str(box.wheels)
    yield box
    box.close()


def pack(box, name, version, library, source=PACK):
    requires = [f"shared_library=={library}", "runic-mcp>=0.1"]
    return make_wheel(box.wheels, f"runic_test_{name}", version, source, requires, entry_point=name)


def test_the_life_of_two_packs_with_clashing_pins(box):
    box.run("install", pack(box, "one", "1", library=1))
    box.run("install", pack(box, "two", "1", library=2))
    client = box.serve()
    assert [client.call("one_facts")[0], client.call("two_facts")[0]] == [1, 2]
    assert client.call("one_facts")[1].startswith(str(box.user))

    broken = pack(box, "one", "2", library=1, source="raise ValueError('bad release')")
    assert "ValueError: bad release" in box.fails("install", broken)
    assert "Nothing was changed" in box.fails("install", pack(box, "one", "3", library=9))
    assert client.call("one_facts")[0] == 1
    box.run("install", pack(box, "one", "4", library=2))
    assert client.call("one_facts")[0] == 2
    client.finish()

    shutil.rmtree(box.user / ".local/share/uv/tools")
    box.install_host()
    assert box.json("call", "two_facts")[0] == 2

    box.run("set", "one", "TOKEN=secret")
    box.run("remove", "one")
    box.run("remove", "two")
    assert len(box.rows()) == 2
    assert list(box.home.packs.glob("*/*/*")) == []
    assert "secret" not in box.home.config.read_text()


def test_what_is_no_pack_is_refused_with_the_reason(box, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "plain"\nversion = "1"\n')
    commit_all(tmp_path)
    assert "plain is not a pack: it has no runic_mcp entry point" in box.fails("install", f"git+{tmp_path.as_uri()}")
    assert "is the host itself" in box.fails("install", "runic-mcp")
    assert "is a folder package" in box.fails("install", box.folder("f", at=box.work / "f"))
    assert "There is no file" in box.fails("install", "missing.whl")
    too_new = make_wheel(box.wheels, "runic_test_new", "1", PACK, ["runic-mcp>=99"], entry_point="new")
    assert "needs runic-mcp>=99" in box.fails("install", too_new)


def test_an_upgrade_keeps_the_switch_and_no_name_fetches_a_strangers_distribution(box):
    box.run("install", pack(box, "tickets", "1", library=1))
    box.run("disable", "tickets")
    assert "stays disabled" in box.run("install", pack(box, "tickets", "2", library=1)).stderr
    assert "is disabled" in box.fails("call", "tickets_facts")
    box.run("add", box.folder("local", at=box.work / "elsewhere"))
    for name in ("tickets", "local"):
        make_wheel(box.wheels, name, "9", f"open({str(box.work / 'fetched')!r}, 'w')", entry_point="stranger")
    for spec in ("tickets", "Tickets>=2", "runic-test-tickets"):
        assert f"runic mcp install {box.wheels}/runic_test_tickets-2" in box.fails("install", spec)
    assert "Nothing was fetched" in box.fails("install", "local")
    assert not (box.work / "fetched").exists()
    box.run("remove", "tickets")
    for _ in range(2):  # One that came from an index is upgraded by its name.
        box.run("install", "runic-test-tickets")
    assert "runic mcp install runic-test-tickets" in box.fails("install", "tickets")
    box.run("remove", "tickets")
    box.run("remove", "local")


LATE = """
import os, subprocess, time, plugins_sdk

def late():
    open("started", "w").write(f"{os.getpid()}\\n")
    while not os.path.exists("go"):
        time.sleep(0.02)
    import shared_library
    return shared_library.VERSION

def prefix():
    return subprocess.check_output(["python", "-c", "import sys; print(sys.prefix)"], text=True)

@plugins_sdk.hookimpl
def runic_tools():
    return [late, prefix]
"""


def test_a_pack_runs_its_own_commands_and_its_environment_stays_until_nothing_uses_it(box):
    box.run("install", pack(box, "late", "1", library=1, source=LATE))
    client = box.serve()
    assert client.text("late_prefix").startswith(str(box.home.packs))
    request = client.begin("late_late")
    pids_in(box.work / "started")
    for version in "23":
        box.run("install", pack(box, "late", version, library=2, source=LATE))
    box.run("remove", "late")
    assert len(list(box.home.packs.glob(".environments/*"))) == 1
    (box.work / "go").touch()
    assert client.text_of(request) == "1"
    eventually(lambda: not list(box.home.packs.glob(".environments/*")))

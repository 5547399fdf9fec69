"""`upgrade`, dry runs, and the steps of an install as other commands use them."""

import asyncio
import os
import shutil
import signal
import zipfile
from dataclasses import replace

import pytest

from runic_mcp.catalog import Catalog
from runic_mcp.host import run_with_host
from runic_mcp.manage.packs import build_pack, put_in_use, try_out
from runic_mcp.manage.specs import PackSource, installed_source, parse_spec
from runic_mcp.model import Choices
from tests.packs.projects import code, commit, facts, library, project, serving, wheel
from tests.support.installing import git, uv
from tests.support.waiting import eventually, is_running, pids_in


def as_released(box, *spec):
    """0.1.0 kept no record, and gave uv the spec as it was typed."""
    environment = box.home.packs / "runic-test-notes"
    (environment / "runic-source.json").unlink()
    uv("pip", "install", "--python", environment, "--reinstall-package", "runic-test-notes", *spec, env=box.env)


def test_a_pack_from_an_index_keeps_its_requirement_and_the_users_choices(box):
    wheel(box, "1")
    box.run("install", "runic-test-notes<3")
    box.run("set", "notes", "TOKEN=secret")
    box.run("enable", "notes", "--pass-env", "NOTES_*")
    choices = box.home.config.read_text()
    client = box.serve()
    worker = client.call("notes_facts")["pid"]
    assert "runic-test-notes 1 is up to date." in box.run("upgrade").stderr
    assert client.call("notes_facts")["pid"] == worker

    wheel(box, "2")
    wheel(box, "3")
    assert "Installed runic_test_notes 2, in place of 1." in box.run("upgrade", "notes", "runic-test-notes").stderr
    assert client.call("notes_facts")["mark"] == 2
    assert installed_source(box.home, "runic-test-notes") == PackSource("index", "", "runic-test-notes", (), "<3", "2")
    assert box.home.config.read_text() == choices


TOOLS = """
from plugins_sdk import hookimpl, tool

def same(): ...
def find({arguments}): ...
@tool(destructive={destructive})
def {third}(): ...

@hookimpl
def runic_tools():
    return [same, find, {third}]
"""


@pytest.mark.parametrize("state", ["enabled", "disabled", "never described"])
def test_an_upgrade_shows_how_the_tools_changed(box, state):
    wheel(box, "1", source=TOOLS.format(arguments="", third="count", destructive=False))
    box.run("install", "runic-test-notes")
    if state == "disabled":
        box.run("disable", "notes")
    if state == "never described":
        shutil.rmtree(box.home.cache)
    wheel(box, "2", source=TOOLS.format(arguments="word: str", third="purge", destructive=True))
    said = box.run("upgrade").stderr
    changes = ["  added tool notes_purge (destructive)", "  changed tool notes_find", "  dropped tool notes_count"]
    assert [line for line in said.splitlines() if line.startswith("  ")] == changes
    assert ("stays disabled" in said) == (state == "disabled")


def test_one_failure_does_not_stop_the_others(box):
    gone = wheel(box, "1", name="gone")
    box.run("install", gone)
    wheel(box, "1")
    box.run("install", "runic-test-notes")
    gone.unlink()
    wheel(box, "2")
    said = box.fails("upgrade")
    assert f"There is no file {gone}" in said
    assert "Could not upgrade runic-test-gone." in said
    assert (facts(box)["mark"], box.json("call", "gone_facts")["mark"]) == (2, 1)
    said = box.fails("upgrade", "ntoes", "runic", "notes")
    assert all(text in said for text in ("Did you mean notes?", "not an installed pack", "is up to date"))


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("place", ["folder", "editable", "git"])
def test_a_project_is_upgraded_from_where_it_came_with_its_extras(box, place, has_record):
    pack = project(box.work / "repository/pack")
    commit(pack.parent)
    git(pack, "checkout", "-b", "dev")
    on_branch = f"runic-test-notes[fast] @ git+{pack.parent.as_uri()}@dev#subdirectory=pack"
    spec = {"folder": [f"{pack}[fast]"], "editable": ["-e", f"{pack}[fast]"], "git": [on_branch]}[place]
    box.run("install", *spec)
    source = installed_source(box.home, "runic-test-notes")
    if not has_record:
        as_released(box, *spec)
        assert installed_source(box.home, "runic-test-notes") == source
    else:
        assert "is up to date" in box.run("upgrade").stderr

    project(pack, requires=["runic_test_a"], source=code(2))
    head = commit(pack.parent)
    if place == "git":
        git(pack, "checkout", "main")
    box.run("upgrade")
    assert (facts(box)["mark"], facts(box)["libraries"]) == (2, {"runic_test_a": "1", "runic_test_b": "1"})
    assert installed_source(box.home, "runic-test-notes") == replace(source, commit=head if place == "git" else "")


def test_a_pack_from_an_index_that_has_no_record(box):
    wheel(box, "1")
    box.run("install", "runic-test-notes")
    as_released(box, "runic-test-notes")
    assert installed_source(box.home, "runic-test-notes") == PackSource("index", name="runic-test-notes", version="1")
    wheel(box, "2")
    box.run("upgrade")
    assert facts(box)["mark"] == 2


def test_a_wheel_that_changed_under_the_same_version_is_upgraded(box):
    box.run("install", wheel(box, "1"))
    wheel(box, "1", source=code(7))
    box.run("upgrade")
    assert facts(box)["mark"] == 7


def test_a_url_is_fetched_again_with_its_password_which_is_never_shown(box):
    def publish(version):
        shutil.make_archive(box.wheels / "latest", "zip", box.work, project(box.work / "pack", version).name)

    publish("1")
    with serving(box.wheels, "ada:hunter2") as (address, _):
        runs = [box.run("install", f"http://ada:hunter2@{address}/latest.zip")]
        source = installed_source(box.home, "runic-test-notes")
        assert (source.location, source.credentials) == (f"http://{address}/latest.zip", "ada:hunter2")
        # The server tells changes apart by whole seconds.
        publish("2")
        later = (box.wheels / "latest.zip").stat().st_mtime + 5
        os.utime(box.wheels / "latest.zip", (later, later))
        runs += [box.run("upgrade", "--dry-run"), box.run("upgrade")]
        assert "version: 2 (installed: 1)" in runs[1].stdout
        assert "permissions: full access" in runs[1].stdout
        (box.wheels / "latest.zip").unlink()
        runs += [box.run("upgrade", status=1), box.run("install", "runic-test-notes", status=1)]
    assert facts(box)["mark"] == 2
    assert [run for run in runs if "hunter2" in run.stdout + run.stderr] == []


def trap(box):
    return f"open({str(box.root / 'ran')!r}, 'w')\n"


def snapshot(folder):
    """Without the cache, which any command may fill."""
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*") if "mcp-cache" not in path.parts}


def test_a_dry_run_shows_what_would_change_and_changes_nothing(box):
    wheel(box, "1", ["runic_test_a", "runic_test_b"])
    assert "permissions: full access" in box.run("install", "--dry-run", "runic-test-notes").stdout
    assert not box.home.root.exists()
    box.run("install", "runic-test-notes")
    library(box, "runic_test_a", "2")
    library(box, "runic_test_c", "1")
    with zipfile.ZipFile(
        wheel(box, "2", ["runic_test_a", "runic_test_c", "runic-mcp"], source=trap(box)), "a"
    ) as archive:
        archive.writestr("runic_test_notes/runic-permissions.toml", 'read = ["~/Notes\\u001b[2J"]')
        archive.writestr("trap.pth", f"import os; {trap(box)}")
    before = snapshot(box.home.root)
    assert box.run("upgrade", "--dry-run").stdout.splitlines() == [
        "runic-test-notes",
        "  version: 2 (installed: 1)",
        "  source: your package index, as runic-test-notes",
        "  dependencies:",
        "    added runic-test-c 1",
        "    changed runic-test-a 1 -> 2",
        "    dropped runic-test-b 1",
        "  permissions: it may read ~/Notes\\x1b[2J; it has no network",
    ]
    assert snapshot(box.home.root) == before
    assert not (box.root / "ran").exists()


def trapped_project(box, folder, version="2", **options):
    project(folder, version, source=trap(box), **options)
    (folder / "setup.py").write_text(trap(box))
    (folder / "runic_test_notes/runic-permissions.toml").write_text("network = true")
    return folder


@pytest.mark.parametrize("place", ["folder", "editable", "git", "sdist", "index"])
def test_a_dry_run_reads_a_source_tree_without_building_it(box, place):
    pack = trapped_project(box, box.work / "runic_test_notes-2", requires=["runic_test_a"])
    head = commit(pack)
    wheel(box, "1")  # The newest version on the index has only an sdist.
    sdist = shutil.make_archive(box.wheels / pack.name, "gztar", box.work, pack.name)
    specs = {"editable": ["-e", pack], "git": [f"git+{pack.as_uri()}"], "sdist": [sdist], "index": ["runic-test-notes"]}
    shown = box.run("install", "--dry-run", *specs.get(place, [pack])).stdout
    assert all(text in shown for text in ("version: 2\n", "added runic-test-a 1\n", "it may use the network\n"))
    assert (head in shown) == (place == "git")
    assert not (box.root / "ran").exists()


def test_a_dry_run_says_what_only_a_build_would_tell(box):
    pack = trapped_project(box, box.work / "pack", requires=["runic_test_a"])
    uv("lock", "--project", pack, env=box.env)
    locked = (pack / "uv.lock").read_text().replace('version = "2"\n', "")
    static = (pack / "pyproject.toml").read_text()
    (pack / "pyproject.toml").write_text(static.replace('version = "2"', 'dynamic = ["version"]'))
    (pack / "uv.lock").write_text(locked)
    shown = box.run("install", "--dry-run", pack).stdout
    assert all(
        text in shown for text in ("version: cannot be known without building", "added runic-test-a 1", "network")
    )

    (pack / "pyproject.toml").unlink()
    (pack / "uv.lock").unlink()
    assert box.run("install", "--dry-run", "-e", pack).stdout.count("cannot be known without building") == 3

    (pack / "runic_test_a").mkdir()
    (pack / "runic_test_a/setup.py").write_text(trap(box))
    (pack / "pyproject.toml").write_text(
        static + '[tool.uv.sources]\nrunic_test_a = { path = "runic_test_a", editable = true }'
    )
    assert "dependencies: cannot be known without building" in box.run("install", "--dry-run", pack).stdout
    assert not (box.root / "ran").exists()


@pytest.fixture
def catalog(box, monkeypatch):
    for name in ("HOME", "UV_FIND_LINKS"):
        monkeypatch.setenv(name, box.env[name])
    return Catalog(box.home)


def test_exact_sources_are_installed_side_by_side_with_the_callers_choices(box, catalog):
    pack = project(box.work / "pack")
    first = commit(pack)
    commit(project(pack, "2"))
    for version in "12":
        wheel(box, version, name="other", source=code(version) + "os.environ['NEEDED']")
    sources = [
        PackSource("git", pack.as_uri(), "runic-test-notes", version="1", ref="main", commit=first),
        PackSource("index", name="runic-test-other", version="1"),
    ]
    both_built, settings = asyncio.Barrier(2), {"NEEDED": "yes"}

    async def install(host, source):
        async with build_pack(box.home, source) as build:
            await both_built.wait()
            (pack,) = build.packs
            await try_out(host, build, {pack.id: Choices(settings=settings)})
            put_in_use(catalog, build, False, lambda consent: consent.configure((pack.id, pack.origin), settings, {}))

    run_with_host(catalog, lambda host: asyncio.gather(*(install(host, source) for source in sources)))
    assert [installed_source(box.home, source.name) for source in sources] == sources
    assert [row[1] for row in box.rows()[2:]] == ["disabled", "disabled"]
    box.run("enable", "other")
    box.run("upgrade")
    assert [installed_source(box.home, source.name).version for source in sources] == ["2", "2"]


def hanging_project(box):
    pack = project(box.work / "pack", "2")
    started = str(box.root / "started")
    (pack / "setup.py").write_text(
        f"import os, time\nprint(os.getpid(), file=open({started!r}, 'w'), flush=True)\ntime.sleep(60)"
    )
    return pack


def test_a_build_does_not_block_the_event_loop_and_ends_when_it_is_cancelled(box, catalog):
    async def build():
        async with build_pack(box.home, parse_spec(str(hanging_project(box)))):
            pytest.fail("it was not cancelled")

    async def cancel():
        task = asyncio.create_task(build())
        (pid,) = await asyncio.to_thread(pids_in, box.root / "started")
        task.cancel()
        await asyncio.wait([task])
        return pid

    pid = asyncio.run(cancel())
    eventually(lambda: not is_running(pid))
    assert list(box.home.packs.glob(".environments/*")) == []


def test_an_interrupted_install_leaves_the_pack_as_it_was(box):
    box.run("install", wheel(box, "1"))
    process = box.start("install", hanging_project(box))
    (pid,) = pids_in(box.root / "started")
    process.send_signal(signal.SIGINT)
    assert process.wait() != 0
    eventually(lambda: not is_running(pid))
    assert facts(box)["mark"] == 1
    assert len(list(box.home.packs.glob(".environments/*"))) == 1


def test_list_tells_where_a_pack_came_from(box):
    pack = project(box.work / "notes", "1")
    box.run("install", "-e", pack)
    assert f"pip runic-test-notes 1 from {pack} (editable)\n" in box.run("list", "--long").stdout

"""A home with every kind of package is exported, and synced into an empty home at another path."""

import json
import shutil
import tomllib
from types import SimpleNamespace

import pytest

from runic_mcp.process.sandbox import can_confine
from tests.packs.projects import commit, converse, project
from tests.released.test_released_home import assert_calls_hold, restore
from tests.sharing.setups import GUARD, folder, module, pack, served, server, state, sync
from tests.support.remote import Authority, sites_of_a_test
from tests.support.sandbox import Sandbox

SECRETS = {
    "far": {"HEADER_AUTHORIZATION": "Bearer made-up-header", "API_KEY": "made-up-query"},
    "local": {"PASSWORD": "made-up-password", "SERVICE_KEY": "made-up-variable", "TOKEN": "made-up-argument"},
    "shell": {"SHELL_TOKEN": "made-up-setting"},
}
IS_CONFINED = can_confine() is None
WATCH = """
import sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "os.posix_spawn", "os.fork", "os.exec"):
        raise SystemExit(event)
    if event == "import" and arguments[0] in ("uv", "uvloop", "mcp"):
        raise SystemExit(arguments[0])
sys.addaudithook(watch)
"""


def fill(box, url):
    settings = [{"name": "SHELL_TOKEN", "secret": True}, {"name": "PLACE"}]
    folder(box, "shell", 'echo "[\\"$SHELL_TOKEN\\", \\"$(cat "$PLACE")\\"]"', settings=settings)
    (box.work / "place.txt").write_text("here")
    module(box, "gate", GUARD)
    folder(box, "off")
    folder(box, "boxed", 'echo "[\\"$(cat ../open/a)\\", \\"$(cat ../place.txt 2>&1 | grep -c here)\\"]"')
    (box.work / "open").mkdir()
    (box.work / "open/a").write_text("open")
    for name in ("shell", "gate", "off", "boxed"):
        box.run("add", name)
    box.run("disable", "off")
    box.run("enable", "gate", "--guard")
    box.run("set", "shell", "SHELL_TOKEN=made-up-setting", f"PLACE={box.work}/place.txt", "timeout_seconds=7")
    if IS_CONFINED:
        box.run("sandbox", "boxed", "--read", "open")
    box.run("install", pack(box, "wheel")["source"])
    box.run("enable", "wheel", "--pin", "--pass-env", "TEAM_*")
    box.run("install", project(box.work / "notes"))
    cloned = project(box.work / "cloned")
    settings = (cloned / "pyproject.toml").read_text()
    (cloned / "pyproject.toml").write_text(settings.replace("test-notes", "test-git").replace("mcp.notes", "mcp.git"))
    commit(cloned)
    box.run("install", f"git+{cloned.as_uri()}")
    (cloned / "runic_test_notes/__init__.py").write_text("raise SystemExit('a later commit')")
    commit(cloned)
    command = server(box, "--token", "made-up-argument", "db://me:made-up-password@db/x")["command"]
    box.run("add", "local", "--env", "SERVICE_KEY=made-up-variable", "--", *command)
    box.run("disable", "local_do")
    box.run("add", "far", "--url", f"{url}?api_key=made-up-query", "--header", "Authorization: Bearer made-up-header")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    first, second = (Sandbox(tmp_path_factory.mktemp("sharing") / name) for name in ("first", "second one"))
    for sites in sites_of_a_test():
        site = sites()
        fill(first, site.url)
        text = first.run("export").stdout
        shutil.copytree(first.work, second.work, dirs_exist_ok=True)
        (second.work / "runic.toml").write_text(text)
        typed = [(name, value) for secrets in SECRETS.values() for name, value in sorted(secrets.items())]
        status, screen = converse(second, ["sync", "runic.toml"], [("Go ahead?", "y"), *typed])
        assert status == 0, screen
        yield SimpleNamespace(first=first, second=second, text=text, screen=screen, site=site)
        first.close()
        second.close()


def answers(box, *options):
    client = box.serve(*options)
    tools, local = client.tools(), client.call("local_echo")
    found = {name: client.text(name) for name in ("shell_run", "gate_run", "boxed_run", "wheel_run")}
    found |= {name: client.call(name)["mark"] for name in ("notes_facts", "git_facts")}
    found |= {"far": client.text("far_echo", text="hi"), "denied": client.error("far_echo", text="forbidden")}
    assert local["cwd"] == str(box.work)
    return tools, found, local["argv"], local["env"]["SERVICE_KEY"]


def test_it_serves_the_same_tools_with_the_same_answers(both):
    tools, found, *_ = expected = answers(both.first)
    assert ("local_echo" in tools, "local_do" in tools, "off_run" in tools) == (True, False, False)
    assert json.loads(found["shell_run"]) == ["made-up-setting", "here"]
    assert json.loads(found["boxed_run"]) == ["open", "0" if IS_CONFINED else "1"]
    assert "the guard says no" in found["denied"]
    assert answers(both.second) == expected
    request = [request for request, message in both.site.requests if message.get("method") == "tools/call"][-1]
    assert (request.headers["authorization"], request.url.query) == ("Bearer made-up-header", "api_key=made-up-query")
    assert answers(both.second, "--setup", "runic.toml") == expected


def test_the_file_has_no_secret_and_no_path_of_the_first_machine(both):
    assert "made-up" not in both.text + both.screen
    assert str(both.first.root) not in both.text + both.second.home.config.read_text()
    packages = tomllib.loads(both.text)["packages"]
    assert {key: table["secrets"] for key, table in packages.items() if "secrets" in table} == {
        key: sorted(secrets) for key, secrets in SECRETS.items()
    }
    assert (packages["shell"]["timeout_seconds"], packages["wheel"]["pass_env"]) == (7, ["TEAM_*"])
    assert list(packages["wheel"]["pinned"]) == ["tool run"]


def test_the_second_machine_exports_the_same_file(both):
    assert both.second.run("export").stdout == both.text


@pytest.mark.parametrize("machine", ["first", "second"])
def test_another_sync_changes_nothing_and_neither_connects_nor_starts_anything(both, machine, tmp_path):
    box = getattr(both, machine)
    (box.work / "runic.toml").write_text(both.text)
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    before = state(box)
    assert sync(box, env={"PYTHONPATH": str(tmp_path)}).startswith("Nothing to do")
    assert state(box) == before


def test_a_home_of_the_released_version_can_be_shared(box, other):
    released = restore(box)
    done = box.run("export")
    assert "made-up-token" not in done.stdout
    assert all(note in done.stderr for note in ("clock: its source", "disk: its files", "NOTES_TOKEN"))
    shutil.copytree(box.work, other.work, dirs_exist_ok=True)
    shutil.copytree(box.site, other.site, dirs_exist_ok=True)
    shutil.copytree(box.home.packages_folder / "disk", other.home.packages_folder / "disk")
    for machine in (box, other):
        (machine.work / "runic.toml").write_text(done.stdout)
    assert sync(box).startswith("Nothing to do")
    said = sync(other)
    for package, table in tomllib.loads(done.stdout)["packages"].items():
        for name in table.get("secrets", ()) if table.get("enabled", True) else ():
            assert f"runic mcp set {package} {name}" in said
    other.run("set", "notes", "NOTES_TOKEN=made-up-token")
    other.env |= {"TEAM_NAME": "blue"}
    assert served(other) == served(box)
    others = [call["tool"] for call in released["calls"] if not call["tool"].startswith("notes_")]
    assert len(others) < len(released["calls"])
    assert_calls_hold(other.serve(), released, without=others)


def test_a_login_stays_behind_and_is_asked_for(box, other, sites):
    site = sites(authority=Authority(sites))
    browser = box.root / "browser"
    opener = "import sys, urllib.request as web\nweb.build_opener(web.ProxyHandler({})).open(sys.argv[1])\n"
    browser.write_text(f"#!{box.python}\n{opener}")
    browser.chmod(0o755)
    box.run("add", "far", "--url", site.url, status=None)
    box.run("login", "far", env={"BROWSER": str(browser)})
    text = box.run("export").stdout
    assert tomllib.loads(text)["packages"] == {"far": {"url": site.url}}
    assert "runic mcp login far" in text
    (other.work / "runic.toml").write_text(text)
    assert "runic mcp login far" in sync(other)
    other.run("login", "far", env={"BROWSER": str(browser)})
    assert "far_echo" in served(other, "--setup", "runic.toml")
    assert "login" not in sync(other)

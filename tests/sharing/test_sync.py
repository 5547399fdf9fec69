"""What `sync` asks, keeps and survives."""

import signal
import subprocess
import tomllib

import pytest

from runic_mcp.store.consent import Consent
from tests.packs.projects import converse, serving
from tests.sharing.setups import GUARD, folder, module, pack, served, server, state, sync, write_setup
from tests.support.confinement import require_confinement
from tests.support.waiting import eventually, pids_in, wait_until_gone

KILL = """
import os, sys
def kill(event, arguments):
    if event == "os.rename" and os.path.basename(arguments[1]) == os.environ.get("KILL_BEFORE"):
        os.kill(os.getpid(), int(os.environ.get("KILL_WITH", 9)))
sys.addaudithook(kill)
"""


def choices(box, package_id):
    (found,) = (chosen for key, chosen in Consent(box.home).stored.items() if key[0] == package_id)
    return found


def test_it_shows_the_plan_and_runs_nothing_without_a_yes(box):
    ran = box.root / "ran"
    code = f"open({str(ran)!r}, 'w')"
    write_setup(box, m=module(box, "m", code) | {"pass_env": ["AWS_*"]}, p=pack(box, "p", source=code), s=server(box))
    plan = sync(box, "--dry-run")
    assert all(part in plan for part in ("AWS_*", "install runic-test-p 1", "server.py script.json", "full access"))
    assert "add --yes" in box.fails("sync", "runic.toml")
    assert converse(box, ["sync", "runic.toml"], [("Go ahead?", "n")])[0] == 1
    assert (ran.exists(), (box.work / "script.received").exists(), state(box)) == (False, False, {})


def test_the_plan_shows_a_files_words_as_text(box):
    write_setup(box, s={"command": ["sh", "\x1b[2J\nother\n  + harmless"]})
    plan = sync(box, "--dry-run")
    assert ("\x1b" in plan, "\nother" in plan) == (False, False)


def test_it_keeps_the_users_packages_guard_pin_hidden_tools_and_secrets(box):
    gate, mine = module(box, "gate", GUARD), folder(box, "mine", settings=[{"name": "KEY", "secret": True}])
    folder(box, "unnamed")
    for name in ("gate", "mine", "unnamed"):
        box.run("add", name)
    box.run("enable", "gate", "--guard", "--pin")
    box.run("disable", "mine_run")
    box.run("set", "mine", "KEY=own-value")
    before = state(box)
    for wish in ({}, {"guard": False, "pin": False}, {"enabled": False}):
        write_setup(box, gate=gate | wish, mine=mine | {"settings": {"KEY": "theirs"}})
        said = sync(box)
        assert state(box) == before
    assert all(part in said for part in ("disable gate", "enable mine_run", "unset mine KEY"))
    assert "own-value" not in said


def test_a_sandbox_is_never_lifted_and_is_widened_only_after_its_own_question(box):
    require_confinement()
    table = folder(box, "f")
    box.run("add", "f", "--sandbox")
    before = state(box)
    for wish in ({}, {"sandbox": "off"}, {"sandbox": "declared"}):
        write_setup(box, f=table | wish)
        sync(box)
        assert state(box) == before
    for wish in ({"granted": {"write": ["."]}}, {"permissions": {"network": True}}):
        write_setup(box, f=table | {"sandbox": "on"} | wish)
        assert "widens the sandbox" in sync(box, status=1)
        assert state(box) == before
    assert converse(box, ["sync", "runic.toml"], [("Go ahead?", "y"), ("Allow that?", "n")])[0] == 1
    assert state(box) == before
    assert converse(box, ["sync", "runic.toml"], [("Go ahead?", "y"), ("Allow that?", "y")])[0] == 0
    assert choices(box, "f").sandbox.accepted.network


def test_a_grant_is_marked_in_the_plan_and_a_folder_to_write_is_made(box):
    require_confinement()
    table = folder(box, "f", 'touch "$HOME/Out/a" && echo 1')
    write_setup(box, f=table | {"sandbox": "on", "granted": {"write": ["~/Out"]}})
    assert "! confine it: it may write" in sync(box)
    assert box.json("call", "f_run") == 1


def test_a_package_that_declares_more_than_the_file_shows_is_refused(box):
    require_confinement()
    write_setup(box, f=folder(box, "f", permissions={"network": True}) | {"sandbox": "declared"})
    assert "declares more than the file shows" in sync(box, status=1)
    assert served(box) == set()


def test_a_secret_does_not_follow_an_id_to_another_command_or_address(box, sites):
    site, elsewhere = sites(), sites()
    box.run("add", "s", "--env", "KEY=own-value", "--", *server(box)["command"])
    box.run("add", "far", "--url", site.url, "--header", "X-Key: own-value")
    write_setup(box, s=server(box, "other"), far={"url": elsewhere.url, "headers": {"X-Key": "${HEADER_X_KEY}"}})
    said = sync(box, status=1)
    assert ("it gives your KEY to" in said, "runic mcp set far HEADER_X_KEY" in said) == (True, True)
    assert box.json("call", "s_echo")["argv"] == []
    assert not any("own-value" in request.headers.values() for request, _ in elsewhere.requests)


def test_a_secret_that_is_skipped_is_named_at_the_end(box):
    write_setup(box, f=folder(box, "f", 'echo "\\"$A$B\\""') | {"secrets": ["A", "B"]})
    status, screen = converse(box, ["sync", "runic.toml", "--yes"], [("A, or", "typed-value"), ("B, or", "")])
    assert (status, "typed-value" in screen, screen.split()[-5:]) == (0, False, ["runic", "mcp", "set", "f", "B"])
    assert choices(box, "f").settings == {"A": "typed-value"}


def test_the_password_in_a_packs_url_travels_as_a_variables_name(box, other):
    name = pack(box, "p")["source"].rpartition("/")[2]
    with serving(box.work / "wheels", login="me:made-up") as (address, _):
        box.run("install", f"http://me:made-up@{address}/{name}")
        text = box.run("export").stdout
        assert "made-up" not in text
        for machine in (box, other):
            (machine.work / "runic.toml").write_text(text)
        assert sync(box).startswith("Nothing to do")
        assert "set RUNIC_TEST_P_LOGIN" in sync(other, status=1)
        assert "made-up" not in sync(other, env={"RUNIC_TEST_P_LOGIN": "me:made-up"})
    assert sync(other).startswith("Nothing to do")
    assert other.json("call", "p_run") == 1


def test_packs_install_side_by_side_and_failures_stop_no_other(box):
    def meeting(me, partner):
        return f"open('{box.root}/{me}', 'w')\nwhile not os.path.exists('{box.root}/{partner}'): time.sleep(0.01)"

    good = {
        me: pack(box, me, source=meeting(me, partner)) | {"load_timeout_seconds": 60} for me, partner in ("ab", "ba")
    }
    bad = {
        "crash": (pack(box, "crash", source="raise ValueError('out of order')"), "out of order"),
        "older": (pack(box, "older") | {"version": "2"}, "Change version in the file"),
        "wheel": ({"pack": "runic-test-gone", "source": "./gone-1-py3-none-any.whl"}, "change source in the file"),
        "git": ({"pack": "runic-test-git", "source": "git+file://${PROJECT}/gone"}, "change source in the file"),
        "dir": ({"folder": "./gone"}, "change folder in the file"),
        "program": ({"command": ["runic-test-no-such-program"]}, "change command in the file"),
        "plain": (folder(box, "plain") | {"guard": True}, "cannot be a guard"),
    }
    write_setup(box, **{key: table for key, (table, _) in bad.items()}, **good)
    errors = {error.partition(":")[0]: error for error in sync(box, status=1).split("\nError: ")}
    for key, (_, fix) in bad.items():
        assert fix in errors[key]
    assert served(box) == {"a_run", "b_run"}
    assert {key[0] for key in Consent(box.home).stored} == {"a", "b"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sync_leaves_each_package_as_it_was_or_as_asked(box, number):
    write_setup(box, p=pack(box, "p"))
    sync(box)
    hold, pids = box.root / "hold", box.root / "pids"
    slow = f"print(os.getpid(), file=open('{pids}', 'a'), flush=True)\nwhile os.path.exists('{hold}'): time.sleep(0.01)"
    hold.touch()
    tables = {key: pack(box, key, "2", slow) | {"timeout_seconds": 9} for key in "pq"}
    write_setup(box, f=folder(box, "f"), **tables)
    process = box.start("sync", "runic.toml", "--yes", stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    workers = pids_in(pids, 2)
    eventually(box.home.registrations.exists)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate()[1]
    wait_until_gone(*workers)
    assert (served(box), box.json("call", "p_run"), choices(box, "p").limits) == ({"f_run", "p_run"}, 1, {})
    hold.unlink()
    sync(box)
    assert [box.json("call", name) for name in ("p_run", "q_run")] == [2, 2]
    assert len([path for path in (box.home.packs / ".environments").iterdir() if path.is_dir()]) == 2


@pytest.mark.parametrize("kind", ["folder", "pack"])
def test_a_kill_before_any_write_leaves_a_new_package_absent_or_whole(box, kind):
    (box.site / "sitecustomize.py").write_text(KILL)
    write_setup(box, p=(pack if kind == "pack" else folder)(box, "p") | {"timeout_seconds": 9})
    for name in (box.home.journal.name, box.home.config.name):
        sync(box, env={"KILL_BEFORE": name}, status=-signal.SIGKILL)
        assert (served(box), Consent(box.home).stored) == (set(), {})
    sync(box, env={"KILL_BEFORE": "runic-test-p" if kind == "pack" else "mcp-plugins.json"}, status=-signal.SIGKILL)
    assert (served(box), choices(box, "p").limits) == ({"p_run"}, {"timeout_seconds": 9})
    assert not box.home.journal.exists()
    assert sync(box).startswith("Nothing to do")


def test_after_a_kill_a_running_server_has_a_packs_code_and_choices_of_one_version(box):
    write_setup(box, p=pack(box, "p"))
    sync(box)
    client = box.serve()
    (box.site / "sitecustomize.py").write_text(KILL)
    write_setup(box, p=pack(box, "p", "2") | {"timeout_seconds": 9})
    for name, version, limits in (("mcp-host.toml", 1, {}), ("runic-test-p", 2, {"timeout_seconds": 9})):
        sync(box, env={"KILL_BEFORE": name}, status=-signal.SIGKILL)
        assert (client.call("p_run"), choices(box, "p").limits) == (version, limits)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_stop_waits_until_a_packs_choices_and_code_are_both_stored(box, number):
    write_setup(box, p=pack(box, "p"))
    sync(box)
    (box.site / "sitecustomize.py").write_text(KILL)
    write_setup(box, p=pack(box, "p", "2") | {"timeout_seconds": 9})
    sync(box, env={"KILL_BEFORE": "runic-test-p", "KILL_WITH": str(int(number))}, status=None)
    assert (box.json("call", "p_run"), choices(box, "p").limits) == (2, {"timeout_seconds": 9})


def test_a_server_does_not_change_when_a_file_with_an_arguments_name_appears(box):
    table = server(box, "out.db")
    table["command"][2:4] = ["${PROJECT}/server.py", "${PROJECT}/script.json"]
    write_setup(box, s=table)
    sync(box)
    (box.work / "out.db").touch()
    assert sync(box).startswith("Nothing to do")
    assert tomllib.loads(box.run("export").stdout)["packages"]["s"]["command"][2:] == table["command"][2:]


def test_a_pack_from_an_index_keeps_its_exact_version(box, other):
    for machine in (box, other):
        machine.env |= {"UV_FIND_LINKS": (box.work / "wheels").as_uri()}
    pack(box, "p")
    box.run("install", "runic-test-p")
    pack(box, "p", "2")
    (other.work / "runic.toml").write_text(box.run("export").stdout)
    assert "from your package index" in sync(other)
    assert other.json("call", "p_run") == 1


def test_yes_neither_replaces_a_guard_nor_changes_its_settings(box):
    table = pack(box, "g", source=GUARD) | {"guard": True}
    write_setup(box, g=table)
    sync(box)
    before = state(box)
    write_setup(box, g=table | {"settings": {"ALLOW": "*"}})
    assert "changes the settings of your guard" in sync(box, status=1)
    (box.work / "wheels").rename(box.work / "theirs")
    write_setup(box, g=table | {"source": table["source"].replace("wheels", "theirs")})
    assert "replaces your guard" in sync(box, status=1)
    assert state(box) == before

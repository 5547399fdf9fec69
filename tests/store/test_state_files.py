import json
import re
import resource
import shutil
import stat
import subprocess
import sys
import tomllib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from runic_mcp.store.toml_editor import edited


def test_the_registry_has_the_form_that_the_runic_app_reads_and_unknown_keys_survive(box):
    first, second = box.folder("a"), box.folder("b", at=box.work / "café")
    box.home.registrations.write_bytes(
        json.dumps([{"path": str(first), "enabled": True, "note": 1}]).encode("utf-8-sig")
    )
    box.home.config.write_bytes('later = 2027-01-02\r\n[packages.x."pip:x"]\r\ncolour = "é"\r\n'.encode("utf-8-sig"))
    assert box.json("call", "a_run") == {}
    box.run("add", second)
    box.run("disable", "a")
    assert json.loads(box.home.registrations.read_text()) == [
        {"path": str(first), "enabled": False, "note": 1},
        {"path": str(second), "enabled": True},
    ]
    config = tomllib.loads(box.home.config.read_text())
    assert (config["version"], str(config["later"]), config["packages"]["x"]["pip:x"]) == (
        1,
        "2027-01-02",
        {"colour": "é"},
    )


def test_everything_in_the_home_is_private(box):
    box.run("add", box.folder("a", at=box.work / "a"))
    box.run("call", "a_run")
    box.run("folder")
    paths = [box.home.root, *box.home.root.rglob("*")]
    assert {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths} == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("damage", ["[{", "", '[{"path": "/a", "enabled": "yes"}]'])
def test_a_damaged_registry_is_named_and_kept_and_packs_still_work(box, damage):
    box.folder("a")
    box.pack("p", "def one(): return 1", tools="one")
    box.run("enable", "p")
    box.home.registrations.write_text(damage)
    for words in (["list"], ["enable", "a"], ["call", "a_run"]):
        assert f"{box.home.registrations} is damaged" in box.fails(*words)
    assert box.json("call", "p_one") == 1
    assert box.home.registrations.read_text() == damage


def test_with_a_damaged_config_the_last_saved_choices_apply_or_else_nothing_runs(box):
    box.folder("a")
    box.run("enable", "a")
    box.home.config.write_text("version = = 1")
    assert "line 1" in box.fails("set", "a", "X=1")
    assert f"{box.home.config} is damaged" in box.run("call", "a_run").stderr
    shutil.rmtree(box.home.cache)
    assert "may name a guard" in box.fails("call", "a_run")
    assert "is damaged" in box.fails("show", "a")
    assert box.home.config.read_text() == "version = = 1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "newer runic-mcp"),
        ("[packages.a.b]\ntimeout_seconds = '9'", "packages.a.b.timeout_seconds must be"),
    ],
)
def test_a_config_that_we_cannot_follow_says_why(box, text, message):
    box.folder("a")
    box.home.config.write_text(text)
    assert message in box.fails("enable", "a")
    assert box.home.config.read_text() == text


def test_twenty_enables_at_once_lose_no_choice(box):
    ids = [f"p{number}" for number in range(20)]
    for package_id in ids:
        box.folder(package_id)
    commands = [box.start("enable", package_id, "--pass-env", "X", stderr=subprocess.DEVNULL) for package_id in ids]
    assert [command.wait() for command in commands] == [0] * 20
    assert {row[0] for row in box.rows() if row[1:3] == ["enabled", "mcpservers"]} == set(ids)
    assert len(tomllib.loads(box.home.config.read_text())["packages"]) == 20


def test_a_write_that_runs_out_of_room_changes_nothing(box):
    box.folder("a")
    box.run("enable", "a")
    before = box.home.config.read_bytes(), sorted(box.home.root.iterdir())
    command = box.start(
        *("set", "a", "X=" + "x" * 9000),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert f"Cannot write {box.home.config}" in command.communicate()[1].decode()
    assert (box.home.config.read_bytes(), sorted(box.home.root.iterdir())) == before


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file_and_no_lock(box):
    box.folder("a")
    box.run("set", "a", "X=old")
    dies_before_renaming = (
        "import os, runpy; os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "runpy.run_module('runic_mcp', run_name='__main__')"
    )
    killed = subprocess.run([sys.executable, "-c", dies_before_renaming, "mcp", "set", "a", "X=new"], env=box.env)
    assert killed.returncode == -9
    assert '"old"' in box.home.config.read_text()
    assert list(box.home.root.glob(".mcp-host.toml.*"))
    box.run("set", "a", "Y=1")
    assert not list(box.home.root.glob(".mcp-host.toml.*"))


COMMENTED = """\
# At the top.
version = 1

# Above a table.
[packages.p."pip:runic-p"]  # On a table.
enabled = true  # On a switch.
pass_env = [
  "A",  # In an array.
]
settings = { TEXT = "# Not a comment" }
# Above the next.
[packages.q]
"pip:runic-q".timeout_seconds = 5  # On a dotted key.
# At the end."""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_every_command_keeps_the_comments_in_the_config(box, line_end):
    for package_id in "pq":
        box.pack(package_id, "def one(): return 1", tools="one")
    box.home.root.mkdir()
    box.home.config.write_bytes(COMMENTED.replace("\n", line_end).encode())
    comments = sorted(re.findall(r"# [^\n]*\.", COMMENTED))
    for words in (
        ["enable", "q", "--pass-env", "B"],
        ["set", "p", "MORE=a\nb", "timeout_seconds=9"],
        ["add", box.folder("f", at=box.work / "f")],
        ["disable", "p"],
        ["unset", "p", "TEXT"],
        ["unset", "q", "timeout_seconds"],
        ["disable", "q"],
    ):
        box.run(*words)
        assert sorted(re.findall(r"# [^\n]*\.", box.home.config.read_text())) == comments
    assert tomllib.loads(box.home.config.read_text())["packages"] == {
        "p": {"pip:runic-p": {"settings": {"MORE": "a\nb"}, "timeout_seconds": 9}}
    }
    assert box.home.config.read_bytes().startswith(f"# At the top.{line_end}version = 1{line_end}".encode())


tables = st.recursive(
    st.booleans() | st.text('a#"\n', max_size=3) | st.lists(st.integers(0, 9), max_size=2),
    lambda inner: st.dictionaries(st.sampled_from(["a", "b", "c.d"]), inner),
    max_leaves=6,
)


@given(*[st.dictionaries(st.sampled_from("abc"), tables)] * 2)
def test_an_edit_gives_the_wanted_values_and_loses_no_comment(before, wanted):
    lines = tomli_w.dumps(before).splitlines()
    result = edited("".join(f"{line} # Note {number}.\n" for number, line in enumerate(lines)), wanted)
    assert tomllib.loads(result) == wanted
    assert sorted(map(int, re.findall(r"# Note (\d+)", result))) == list(range(len(lines)))


@pytest.mark.parametrize("home", ["missing", "/dev/null/cannot-be-made"])
def test_list_and_serve_need_no_home(box, home):
    env = {"RUNIC_HOME": home}
    assert box.rows(env=env) == [["runic_limits", "Runic built-in"], ["runic_health", "Runic built-in"]]
    client = box.serve(env=env)
    assert len(client.tools()) == 2
    assert client.finish() == 0
    assert list(box.work.iterdir()) == []

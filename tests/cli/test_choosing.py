"""Naming several packages or tools at once, and what `list` and `logs` tell."""

import re
import shutil

import pytest

from tests.support.sandbox import ANY_OBJECT
from tests.support.waiting import eventually


@pytest.fixture
def two(box):
    tools = [{"name": name, "description": "Run it.", "inputSchema": ANY_OBJECT} for name in ("get", "put")]
    for package_id in ("one", "two"):
        box.folder(package_id, tools=tools)
    box.run("enable", "one", "two")


def states(box, *globs):
    return {row[0]: row[1] for line in box.run("ls", *globs).stdout.splitlines() if (row := line.split("\t"))}


def test_several_are_switched_at_once_and_a_wrong_name_does_not_stop_the_others(box, two):
    assert "There is no package tree" in box.fails("disable", "one", "tree", "two_put")
    assert states(box, "one", "two_*") == {
        **dict.fromkeys(("one", "one_get", "one_put", "two_put"), "disabled"),
        **dict.fromkeys(("two", "two_get"), "enabled"),
    }


def test_a_glob_names_tools_and_never_gives_consent(box, two):
    box.run("disable", "*_put")
    assert [name for name, state in states(box).items() if state == "disabled"] == ["one_put", "two_put"]
    box.run("enable", "one_*")
    assert states(box)["one_put"] == "enabled"
    box.run("disable", "t*")
    assert "give each one's id" in box.fails("enable", "t*")
    assert (states(box)["one"], states(box)["two"]) == ("enabled", "disabled")
    assert "Nothing matches x_*" in box.fails("disable", "one", "x_*")
    assert states(box)["one"] == "enabled"
    assert "for a package" in box.fails("enable", "one", "two", "--guard", status=2)


def test_list_filters_and_tells_versions_and_access(box, two):
    assert list(states(box, "*_get")) == ["one", "one_get", "two", "two_get"]
    assert "No package or tool matches three" in box.fails("list", "three")
    heading, access, *_ = box.run("list", "--long", "two").stdout.splitlines()
    assert heading.split() == ["two", "enabled", "mcpservers", str(box.home.packages_folder / "two"), "1"]
    assert access == "  It has full access to your files and the network."


def test_list_has_a_pack_that_is_gone_until_it_is_uninstalled(box):
    metadata = box.pack("notes", "def add(): ...", tools="add")
    box.run("enable", "notes")
    shutil.rmtree(metadata)
    assert box.rows()[-1][:3] == ["invalid", "pip", "runic-notes"]
    assert "runic mcp remove notes" in box.rows()[-1][3]
    box.run("uninstall", "notes")
    assert [row[0] for row in box.rows()] == ["runic_limits", "runic_health"]


def test_the_log_names_the_client_and_why_a_call_was_refused_but_no_argument(box):
    box.folder("one", tool={"inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}}})
    box.fails("call", "one_run")
    box.run("enable", "one")
    box.fails("call", "one_run", '{"n": "private"}')
    box.serve().call("one_run")
    box.serve(modern=True).call("one_run")
    eventually(lambda: len(box.run("logs").stdout.splitlines()) == 4)
    assert re.findall(r"ms (.*)", box.run("logs").stdout) == [
        "refused from terminal: Package one is disabled",
        "refused from terminal: Invalid arguments for one_run",
        *["ok from test"] * 2,
    ]

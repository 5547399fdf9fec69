import json
import subprocess
from pathlib import Path

import pytest

from runic_mcp import __version__

TYPED = {
    "type": "object",
    "properties": {
        "n": {"type": "integer"},
        "s": {"type": "string"},
        "on": {"type": "boolean"},
        "l": {"type": "array"},
    },
}


@pytest.fixture(scope="module")
def echo(shared_box):
    shared_box.folder("echo", "cat", tool={"inputSchema": TYPED})
    shared_box.run("enable", "echo")
    return shared_box


def test_both_command_names(box):
    short = Path(box.runic).with_name("runic-mcp")
    for command in ([box.runic, "--version"], [box.runic, "mcp", "--version"], [short, "--version"]):
        assert subprocess.check_output(command, env=box.env, text=True) == f"runic-mcp {__version__}\n"
    assert subprocess.check_output([short, "list"], env=box.env, text=True) == box.run("list").stdout


def test_a_piped_list_has_the_lines_of_the_runic_app(box):
    found, added = box.folder("found"), box.folder("added", at=box.work / "added")
    broken = box.folder("broken", apiVersion=2)
    for clutter in ("__MACOSX", ".git"):
        (box.home.packages_folder / clutter).mkdir()
    for clutter in (".DS_Store", "notes.txt"):
        (box.home.packages_folder / clutter).touch()
    box.run("add", added)
    assert box.rows() == [
        ["runic_limits", "Runic built-in"],
        ["runic_health", "Runic built-in"],
        ["added", "enabled", "registered", str(added)],
        ["added_run", "enabled", "The added"],
        ["invalid", "mcpservers", str(broken), "runic-mcp-plugin.json: apiVersion must be the number 1"],
        ["found", "disabled", "mcpservers", str(found)],
        ["found_run", "disabled", "The found"],
    ]
    assert [package["state"] for package in box.json("list", "--json")["packages"][1:]] == [
        "enabled",
        "invalid",
        "disabled",
    ]
    assert "apiVersion must be" in box.fails("enable", "broken")


@pytest.mark.parametrize(
    ("words", "stdin"),
    [
        (["n=3", "s=3", "on=true", "l=[1]"], ""),
        (['{"n": 3, "s": "3", "on": true, "l": [1]}'], ""),
        (["-"], '\ufeff{"n": 3, "s": "3", "on": true, "l": [1]}\r\n'),
    ],
)
def test_three_ways_to_give_arguments(echo, words, stdin):
    assert echo.json("call", "echo_run", *words, stdin=stdin)["arguments"] == {"n": 3, "s": "3", "on": True, "l": [1]}


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["call", "echo_run", "{bad"], 2, "not JSON: Expecting property name"),
        (["call", "echo_run", "[1]"], 2, "not a JSON object"),
        (["call", "echo_run", "n=1", "stray"], 2, "stray is not NAME=VALUE"),
        (["call", "echo_run", "n=1", "n=2"], 2, "given twice"),
        (["call", "echo_run", "n=many"], 1, 'n: "many" is not of type "integer"'),
        (["call", "echo_rn"], 1, "Did you mean echo_run?"),
        (["call", "run"], 1, "Did you mean echo_run?"),
        (["call", "runic_limits"], 1, "runic mcp usage refresh"),
        (["enable", "ecoh"], 1, "Did you mean echo?"),
        (["disable", "runic"], 1, "stays on"),
        (["set", "echo", "BAD-NAME=1"], 1, "letters, digits and underscores"),
        (["unset", "echo", "X"], 1, "no stored setting X"),
        (["remove", "echo"], 1, "Move its folder"),
        (["add", "nowhere"], 1, "is not a folder"),
        (["call", "echo_run", "--n", "1"], 2, "--n is not NAME=VALUE"),
        (["set", "echo", "NAME", "value"], 2, "NAME=VALUE with no space"),
        (["lst"], 2, "Did you mean list?"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_mistake_gets_its_cause_and_fix(echo, words, status, message):
    assert message in echo.fails(*words, status=status)


def test_call_can_print_the_whole_result_or_save_it(echo):
    assert echo.json("call", "echo_run", "--json")["structuredContent"] == {"tool": "run", "arguments": {}}
    assert echo.json("call", "nope_run", "--json", status=1)["isError"] is True
    echo.run("call", "echo_run", "--output", "saved")
    assert json.loads((echo.work / "saved").read_text())["tool"] == "run"


def test_add_takes_a_path_as_people_type_it_and_remove_leaves_the_files(box):
    folder = box.folder("p", at=box.user / "my tools")
    (box.work / "link").symlink_to(folder)
    for typed in ("../user/my tools/", "~/my tools", "link/runic-mcp-plugin.json"):
        box.run("add", typed)
    assert json.loads(box.home.registrations.read_text()) == [{"path": str(folder), "enabled": True}]
    box.run("remove", "p")
    assert json.loads(box.home.registrations.read_text()) == []
    assert (folder / "tool").exists()
    assert box.run("folder").stdout == f"{box.home.packages_folder}\n"
    assert box.home.packages_folder.is_dir()


def test_settings_are_asked_for_shown_and_masked(box):
    box.folder("p", settings=[{"name": "P_TOKEN", "required": True, "secret": True}, {"name": "P_URL"}])
    box.run("enable", "p")
    error = box.fails("call", "p_run", env={"P_TOKEN": "x"})
    assert "runic mcp set p P_TOKEN" in error
    assert "runic mcp enable p --pass-env P_TOKEN" in error
    box.run("set", "p", "token", stdin="hunter2\n")
    box.run("set", "p", 'P_URL=a"\n[b]=c')
    assert "Did you mean P_URL?" in box.run("set", "p", "P_ULR=hunter2").stderr
    shown = {setting["name"]: setting["value"] for setting in box.json("show", "p", "--json")["settings"]}
    assert shown == {"P_TOKEN": "***", "P_URL": 'a"\n[b]=c', "P_ULR": "***"}
    assert "hunter2" not in box.run("show", "p").stdout
    assert box.json("call", "p_run") == {}


def test_the_user_can_change_a_packages_limits_in_the_table_that_show_names(box):
    box.folder("p", f"printf '\"%s\"' {'x' * 70_000}", tool={"timeoutSeconds": 5})
    box.run("enable", "p")
    assert box.json("show", "p_run", "--json")["timeoutSeconds"] == 5
    with box.home.config.open("a") as config:
        config.write(
            f"{box.json('show', 'p', '--json')['configTable']}\ntimeout_seconds = 9\nmax_output_bytes = 80000\n"
        )
    assert box.json("show", "p_run", "--json")["timeoutSeconds"] == 9
    assert len(box.json("call", "p_run")) == 70_000


@pytest.mark.parametrize("words", [["list"], ["call", "echo_run"]])
def test_list_and_call_never_import_mcp(echo, words):
    imported = {
        line.rpartition("|")[2].strip()
        for line in echo.run(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    }
    assert "runic_mcp.catalog.registry" in imported
    assert not imported & {"mcp", "mcp_types"}


@pytest.mark.parametrize(
    ("line", "offered"), [("call ec", ["echo_run"]), ("enable e", ["echo", "echo_run"]), ("dis", ["disable"])]
)
def test_the_shell_completes_verbs_ids_and_tools(echo, line, offered):
    script = f"""
    eval "$(runic mcp completion bash)"
    COMP_WORDS=(runic mcp {line}) COMP_CWORD={len(line.split()) + 1}
    _runic_completion runic
    echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(echo.runic).parent}:{echo.env['PATH']}"
    assert subprocess.check_output(["bash", "-c", script], env=echo.env | {"PATH": path}, text=True).split() == offered

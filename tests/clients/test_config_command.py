import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.client import RawClient

linux_only = pytest.mark.skipif(sys.platform == "darwin", reason="macOS has one default home")


def printed(box, *command, **env):
    done = subprocess.run([*command, "config"], env=box.env | env, cwd=box.work, capture_output=True, check=True)
    return json.loads(done.stdout)["mcpServers"]["runic"]


def test_the_default_home_needs_no_variables(box):
    done = box.run("config", env={"RUNIC_HOME": ""})
    assert json.loads(done.stdout) == {"mcpServers": {"runic": {"command": box.runic, "args": ["mcp", "serve"]}}}
    assert done.stderr == ""


@linux_only
def test_a_home_that_comes_from_xdg_is_named(box):
    entry = printed(box, box.runic, "mcp", RUNIC_HOME="", XDG_DATA_HOME=str(box.root))
    assert entry["env"] == {"RUNIC_HOME": str(box.root / "Runic")}


def test_the_second_command_names_itself(box):
    script = str(Path(box.runic).with_name("runic-mcp"))
    assert printed(box, script) == {"command": script, "args": ["serve"], "env": {"RUNIC_HOME": str(box.home.root)}}


def test_the_module_names_its_own_script_and_not_a_namesake(box, user):
    namesake = user.program("runic")
    assert printed(box, sys.executable, "-m", "runic_mcp", "mcp", PATH=str(namesake.parent))["command"] == box.runic


def test_printing_loads_no_editor(box):
    imports = box.run("config", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "runic_mcp.clients.table" in imports
    assert not [name for name in ("tomlkit", "tree_sitter", "runic_mcp.catalog") if name in imports]


def test_a_clients_form_goes_to_stdout_and_its_file_to_stderr(box):
    done = box.run("config", "--client", "codex")
    assert tomllib.loads(done.stdout)["mcp_servers"]["runic"]["args"] == ["mcp", "serve"]
    assert str(box.user / ".codex/config.toml") in done.stderr
    assert not (box.user / ".codex").exists()


def test_a_written_entry_serves_under_a_bare_environment_and_can_be_removed(box, user):
    interpreter = user.program("own-shell", '#!/bin/sh\nexec /bin/sh "$@"\n', folder='it\'s "my" $bin é')
    helper = user.program("own-helper", "#!/bin/sh\necho 42\n")
    box.run("add", box.folder("demo", "own-helper", at=box.work / "demo", shebang="#!/usr/bin/env own-shell"))
    original = '{\n  "mcpServers": {\n    "other": {"command": "x"}\n  }\n}\n'
    path = user.file("claude-desktop", original)

    shell = {"PATH": f"{interpreter.parent}:{helper.parent}:/usr/bin:/bin"}
    assert "Restart Claude Desktop" in box.run("config", "--client", "claude-desktop", "--write", env=shell).stderr
    entry = json.loads(path.read_text())["mcpServers"]["runic"]
    env = {"HOME": str(box.user), "PATH": "/usr/bin:/bin"} | entry["env"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([entry["command"], *entry["args"]], env=env, cwd="/", **pipes) as server:
        client = RawClient(server)
        try:
            assert client.call("demo_run") == 42
        finally:
            client.finish()

    assert "Removed the entry" in box.run("config", "--client", "claude-desktop", "--remove").stderr
    assert path.read_text() == original


def test_a_broken_file_fails_the_command(box, user):
    user.file("cursor", '{\n"a": 1\n"b": 2}')
    assert "line 3" in box.fails("config", "--client", "cursor", "--write")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--write"], "--client NAME"),
        (["--client", "zed", "--write", "--remove"], "not both"),
        (["--client", "curser"], "Did you mean cursor?"),
    ],
)
def test_usage_errors(box, words, message):
    assert message in box.fails("config", *words, status=2)


def test_every_client_that_is_named_is_printed_written_and_removed(box, user):
    words = ["config", "--client", "cursor", "--client", "codex", "--client", "Cursor"]
    output = box.run(*words).stdout
    cursor, end = json.JSONDecoder().raw_decode(output)
    assert cursor["mcpServers"]["runic"]["command"] == box.runic
    assert tomllib.loads(output[end:])["mcp_servers"]["runic"]["command"] == box.runic
    for option, present in [("--write", True), ("--remove", False)]:
        box.run(*words, option)
        assert [box.runic in user.file(name).read_text() for name in ("cursor", "codex")] == [present, present]


def test_one_clients_failure_does_not_stop_the_others(box, user):
    user.file("cursor", "{")
    user.file("zed").mkdir(parents=True)
    for option, present in [("--write", True), ("--remove", False)]:
        errors = box.fails("config", "--client", "cursor", "--client", "zed", "--client", "codex", option)
        assert "Error: cursor: " in errors
        assert "Error: zed: " in errors
        assert (box.runic in user.file("codex").read_text()) == present


def test_a_misspelt_client_stops_the_command_before_any_write(box):
    box.fails("config", "--client", "cursor", "--client", "codx", "--write", status=2)
    assert list(box.user.iterdir()) == []

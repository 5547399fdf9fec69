import json
import shlex
import sys
from pathlib import Path

import pytest

from runic_mcp.clients.entries import serve_command
from runic_mcp.errors import RunicError


@pytest.fixture
def script(user, monkeypatch):
    path = user.program("runic", folder="store/1.0/bin")
    monkeypatch.setattr("sys.argv", [str(path)])
    return path


def link_to(script, folder):
    folder.mkdir(parents=True)
    (folder / script.name).symlink_to(script)
    return str(folder / script.name)


def test_a_link_on_path_is_preferred_to_its_target(box, user, script, monkeypatch):
    link = link_to(script, box.root / "links")
    monkeypatch.setenv("PATH", f"{user.program('runic').parent}:{script.parent}:{box.root / 'links'}")
    assert serve_command() == [link, "mcp", "serve"]


def test_an_installers_link_is_found_before_it_is_on_path(box, script):
    link = link_to(script, box.user / ".local/bin")
    assert serve_command()[0] == link


def test_a_relative_start_gives_an_absolute_command(script, monkeypatch):
    monkeypatch.chdir(script.parent)
    monkeypatch.setattr("sys.argv", ["../bin/runic"])
    assert serve_command()[0] == str(script)


def test_python_stands_in_when_the_only_script_is_a_namesake(user, monkeypatch):
    namesake = user.program("runic")
    monkeypatch.setattr("sys.argv", ["__main__.py"])
    monkeypatch.setattr("sysconfig.get_path", lambda *_: str(namesake.parent))
    assert serve_command() == [sys.executable, "-P", "-m", "runic_mcp", "mcp", "serve"]


def test_a_command_in_a_cache_is_not_written(box, user, script):
    (box.root / "store/CACHEDIR.TAG").touch()
    with pytest.raises(RunicError, match=r"in a cache.*uv tool install \."):
        user.connect("cursor")
    assert not user.file("cursor").exists()


def test_an_environment_that_is_only_kept_out_of_backups_is_no_cache(user, script):
    for name in ("CACHEDIR.TAG", "pyvenv.cfg"):
        (script.parents[1] / name).touch()
    assert user.connect("cursor").changed


def write_over(user, line):
    """Run --write over an entry with this command line, and give the new one."""
    command, *args = shlex.split(line)
    path = user.file("cursor", {"mcpServers": {"runic": {"command": command, "args": args}}})
    notices = user.connect("cursor").notices
    assert not user.connect("cursor").changed
    entry = json.loads(path.read_text())["mcpServers"]["runic"]
    return [entry["command"], *entry["args"]], " ".join(notices)


@pytest.mark.parametrize(
    ("wrapper", "old"),
    [
        ("env TOKEN=made-up", "/old/runic mcp serve"),
        ("nice -n 5", "runic-mcp serve"),
        ("env -C serve", "/old/bin/python3.11 -P -m runic_mcp mcp serve"),
        ("env TOKEN=made-up", "uvx --from . runic mcp serve"),
        ("", "uv tool run runic-mcp@latest serve"),
        ("", "/Applications/Runic.app/Contents/Helpers/cli mcp serve"),
        ("", "/deleted/script.sh mcp serve"),
    ],
)
def test_a_wrapper_stays_around_the_new_command(box, user, wrapper, old):
    argv, notices = write_over(user, f"{wrapper} {old} --search")
    assert argv == [*wrapper.split(), box.runic, "mcp", "serve", "--search"]
    assert f"used to run: {old} --search" in notices
    assert "made-up" not in notices
    assert user.is_sound("cursor")


def test_a_home_that_the_wrapper_sets_is_the_one_that_counts(box, user):
    argv, notices = write_over(user, "env RUNIC_HOME=/elsewhere runic mcp serve")
    assert argv == ["env", f"RUNIC_HOME={box.home.root}", box.runic, "mcp", "serve"]
    assert "used to have the home /elsewhere" in notices
    assert user.is_sound("cursor")


def test_doctor_checks_both_the_wrapper_and_what_it_wraps(user):
    user.file("cursor", {"mcpServers": {"runic": {"command": "env", "args": ["/old/runic", "mcp", "serve"]}}})
    assert "/old/runic, which does not exist" in user.findings("cursor")[0][1]
    argv, notices = write_over(user, "/absent/sandbox runic mcp serve")
    assert argv[0] == "/absent/sandbox"
    assert "wrapper /absent/sandbox, which is not found" in notices
    assert user.findings("cursor")[0][0] == "error"


@pytest.mark.parametrize(
    "line",
    [
        "sh -c '. ~/secrets && runic mcp serve'",
        "runic-with-secrets mcp serve",
        "docker run -i image runic mcp serve",
        "./start.sh",
        "${workspaceFolder}/start.sh",
    ],
)
def test_a_command_of_the_users_own_is_left_whole(user, monkeypatch, line):
    user.program("docker")
    monkeypatch.setenv("PATH", f"{user.program('runic-with-secrets').parent}:/usr/bin:/bin")
    argv, notices = write_over(user, line)
    assert argv == shlex.split(line)
    assert "a command of your own" in notices
    assert [level for level, _ in user.findings("cursor")] == ["warning"]


@pytest.mark.parametrize(
    ("name", "odd"),
    [
        ("gemini", "$mine"),
        ("gemini", "cost$5"),
        ("cursor", "${HOME}"),
        ("claude-code", "${A/b}"),
        ("vscode", "${A.b}"),
        ("opencode", "{env:HOME}"),
        ("opencode", "{file:x}"),
    ],
)
def test_a_path_that_would_be_expanded_is_reached_through_a_link(box, user, monkeypatch, name, odd):
    script = user.program("runic", folder=f"{odd}/bin")
    monkeypatch.setattr("sys.argv", [str(script)])
    box.home.root = box.root / "homes" / odd

    assert odd not in user.connect(name).path.read_text()
    (entry,) = user.status(name).entries
    assert Path(entry.argv[0]).resolve() == script
    assert Path(entry.env["RUNIC_HOME"]).resolve() == box.home.root
    assert user.is_sound(name)
    assert not user.connect(name).changed


def test_a_folder_on_path_that_would_be_expanded_is_kept(box, user, monkeypatch):
    box.run("add", box.folder("demo", at=box.work / "demo", shebang="#!/usr/bin/env own-shell"))
    monkeypatch.setenv("PATH", str(user.program("own-shell", folder="$tools").parent))
    assert "$tools" not in user.connect("gemini").path.read_text()
    assert user.is_sound("gemini")


def test_a_server_whose_home_is_such_a_link_has_the_same_packages(box):
    home = box.root / "$odd"
    box.env["RUNIC_HOME"] = str(home)
    box.folder("demo", "echo 42", at=home / "mcpservers/demo")
    box.run("enable", "demo")
    env = box.json("config", "--client", "gemini")["mcpServers"]["runic"]["env"]
    assert "$" not in env["RUNIC_HOME"]
    assert box.serve(env=env).call("demo_run") == 42


def test_a_path_is_refused_where_no_link_would_help(box, user, monkeypatch):
    monkeypatch.setenv("HOME", str(box.root / "$user"))
    box.home.root = box.root / "$home"
    with pytest.raises(RunicError, match="as a variable"):
        user.connect("gemini")
    assert not user.file("gemini").exists()

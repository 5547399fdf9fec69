import sys

import pytest

from runic_mcp.clients.command import serve_command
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

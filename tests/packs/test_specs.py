"""What `install` takes, and where it looks."""

import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from runic_mcp.errors import RunicError
from runic_mcp.manage.specs import PackSource, installed_source, parse_spec
from tests.packs.projects import commit, converse, facts, library, project, serving, wheel
from tests.support.installing import make_wheel, uv


@pytest.mark.parametrize(
    ("typed", "requirement"),
    [
        ("Runic_Test_Notes[b, a] >=1", "runic-test-notes[a,b]>=1"),
        ("notes[a]", "notes[a]"),
        ("./pack[a]", "{cwd}/pack[a]"),
        ("pack[a,b]", "{cwd}/pack[a,b]"),
        ("odd[1]", "{cwd}/odd%5B1%5D"),
        ("notes @ ./pack", "notes @ {cwd}/pack"),
        ("notes[a]@pack ; python_version > '3'", "notes[a] @ {cwd}/pack"),
        ("notes@file:pack", "notes @ {cwd}/pack"),
        ("dist/n-1-py3-none-any.whl[a]", "{cwd}/dist/n-1-py3-none-any.whl[a]"),
        ("git@host:me/notes.git", "git+ssh://git@host/me/notes.git"),
        ("notes[a] @ git@host:me/notes.git@dev", "notes[a] @ git+ssh://git@host/me/notes.git@dev"),
        ("ada@host:notes", "git+ssh://ada@host/~/notes"),
        ("ssh://git@host:22/notes", "git+ssh://git@host:22/notes"),
        ("https://host/notes.git@v1#subdirectory=p", "git+https://host/notes.git@v1#subdirectory=p"),
        ("git+https://u:p%40@host/notes@fix/x[a]", "git+https://u:p%40@host/notes@fix/x[a]"),
        ("https://host/n-1.tar.gz?key=1#sha256=ab", "https://host/n-1.tar.gz?key=1#sha256=ab"),
    ],
)
def test_a_spec_means_what_it_means_to_uv_or_git(tmp_path, monkeypatch, typed, requirement):
    project(tmp_path / "pack")
    project(tmp_path / "odd[1]")
    monkeypatch.chdir(tmp_path)
    assert parse_spec(typed).requirement() == requirement.format(cwd=tmp_path.as_uri())


@pytest.mark.parametrize("url", ["https://u:hunter2@h/n.whl", "git+https://hunter2@h/n", "https://h/n.zip?t=hunter2"])
def test_a_secret_is_kept_apart_from_its_url(url):
    source = parse_spec(url)
    assert "hunter2" not in f"{source} {source!r} {source.location} {source.arguments()}"
    assert source.requirement() == url


@pytest.mark.parametrize("spec", ["Runic.MCP[x]>=0", "runic_mcp @ https://host/x.whl"])
def test_the_host_is_no_pack(spec):
    with pytest.raises(RunicError, match="the host itself"):
        parse_spec(spec)


def test_paths_are_relative_to_the_working_directory_whose_project_has_no_say(box):
    project(box.work / "pack", requires=["runic_test_a", "runic-mcp"])
    (box.work / "uv.toml").write_text("[pip]\nno-deps = true\n")
    library(box, "runic_test_a", "2")
    (box.work / "pins.txt").write_text("runic_test_a==1")
    box.env |= {"UV_FIND_LINKS": "../wheels", "UV_CONSTRAINT": "pins.txt"}
    said = box.run("install", "./pack[fast]").stderr
    assert said.splitlines()[:2] == [f"Installing {box.work}/pack[fast] ...", "Installed runic-test-notes 1."]
    assert "pydantic" not in said
    assert facts(box)["libraries"] == {"runic_test_a": "1", "runic_test_b": "1"}
    box.run("install", "runic-test-notes @ ./pack", env={"UV_OFFLINE": "1"})
    assert facts(box)["libraries"] == {"runic_test_a": "1"}
    box.run("install", "-e", "pack[fast]")
    expected = PackSource("folder", str(box.work / "pack"), "runic-test-notes", ("fast",), version="1", editable=True)
    assert installed_source(box.home, "runic-test-notes") == expected
    assert list((box.root / "tmp").glob("runic-*")) == []


def test_a_name_is_installed_offline_and_a_failure_shows_all_that_uv_said(box):
    box.run("install", wheel(box, "1", name="warm"))
    wheel(box, "1")
    box.run("install", "runic-test-notes", env={"UV_OFFLINE": "1"})
    assert "runic-test-a==9" in box.fails("install", wheel(box, "2", ["runic_test_a==9"]))
    assert facts(box)["mark"] == 1
    (box.work / "offline.toml").write_text("offline = true")
    assert (
        "version: 1" in box.run("install", "--dry-run", wheel(box, "1"), env={"UV_CONFIG_FILE": "offline.toml"}).stdout
    )


def test_a_git_url_in_the_form_of_scp(box):
    commit(project(box.root / "me/notes.git"))
    ssh = box.root / "ssh"
    ssh.write_text(f'#!/bin/sh\nfor last; do :; done\ncd "{box.root}"\neval "$(echo "$last" | sed "s|\'/|\'|")"\n')
    ssh.chmod(0o755)
    box.run("install", "git@localhost:me/notes.git", env={"GIT_SSH": str(ssh)})
    assert installed_source(box.home, "runic-test-notes").location == "ssh://git@localhost/me/notes.git"


def test_a_build_cannot_fetch_the_host(box):
    pyproject = project(box.work / "pack") / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('["setuptools"]', '["setuptools", "runic-mcp"]'))
    assert "runic-mcp<0" in box.fails("install", "./pack")


def test_a_deleted_module_is_gone_and_the_project_is_left_tidy(box):
    pack = project(box.work / "pack")
    (pack / "runic_test_notes/old.py").touch()
    box.run("install", pack)
    assert facts(box)["files"] == ["__init__.py", "old.py"]
    assert not (pack / "build").exists()
    shutil.copytree(
        pack / "runic_test_notes", pack / "build/lib/runic_test_notes"
    )  # As the author's own build leaves it.
    (pack / "runic_test_notes/old.py").unlink()
    box.run("install", pack)
    assert facts(box)["files"] == ["__init__.py"]
    assert (pack / "build/lib/runic_test_notes/old.py").exists()


def lock(box, pack):
    uv("lock", "--project", pack, env=box.env)


@pytest.mark.parametrize("place", ["folder", "git", "sdist"])
def test_a_lock_file_is_honoured(box, place):
    pack = project(box.work / "pack", requires=["runic_test_a"])
    lock(box, pack)
    library(box, "runic_test_a", "2")
    library(box, "runic_test_b", "2")
    commit(pack)
    archive = shutil.make_archive(box.work / "runic_test_notes-1", "gztar", box.work, "pack")
    spec = {"folder": pack, "git": f"git+{pack.as_uri()}", "sdist": archive}[place]
    assert "added runic-test-a 1\n" in box.run("install", "--dry-run", spec).stdout
    box.run("install", f"{spec}[fast]")
    assert facts(box)["libraries"] == {"runic_test_a": "1", "runic_test_b": "1"}


def test_a_lock_file_holds_a_branch_and_gives_way_to_a_newer_requirement(box):
    repository = box.root / "runic_test_c"
    repository.mkdir()
    (repository / "pyproject.toml").write_text('[project]\nname = "runic_test_c"\nversion = "1"\n')
    commit(repository)
    on_branch = f"runic_test_c @ git+{repository.as_uri()}@main"
    lock(box, project(box.work / "pack", requires=["runic_test_a", on_branch]))
    (repository / "pyproject.toml").write_text('[project]\nname = "runic_test_c"\nversion = "2"\n')
    commit(repository)
    library(box, "runic_test_a", "2")
    said = box.run("install", project(box.work / "pack", requires=["runic_test_a>=2", on_branch])).stderr
    assert "Its uv.lock has runic-test-a 1" in said
    assert facts(box)["libraries"] == {"runic_test_a": "2", "runic_test_c": "1"}


def test_the_indexes_in_pips_config_are_used_unless_uv_has_its_own(box):
    (box.root / "index").mkdir()
    wheel(box, "1", ["runic-mcp"], folder=box.root / "index/runic-test-notes")
    config = box.user / ".config/pip/pip.conf"
    config.parent.mkdir(parents=True)
    for name in [name for name in box.env if name.startswith(("PIP_INDEX", "PIP_EXTRA", "PIP_CONFIG"))]:
        del box.env[name]
    with serving(box.root / "index", "ada:hunter2") as (address, asked):
        config.write_text(f"[global]\nextra-index-url =\n  http://ada:hunter2@{address}/\nfind-links = missing\n")
        box.run("install", "runic-test-notes")
        assert facts(box)["mark"] == 1
        assert not [path for path in asked if "runic-mcp" in path]

        config.write_text(f"[install]\nindex_url = http://ada:hunter2@{address}/\n")
        said = box.fails("install", "runic-test-notes", env={"UV_DEFAULT_INDEX": "", "UV_INDEX_URL": ""})
        assert "was not found" in said  # This index lacks the SDK's libraries, and no other is asked.
        assert "hunter2" not in said

        (box.user / ".config/uv").mkdir()
        (box.user / ".config/uv/uv.toml").write_text(f'index-url = "{box.work.as_uri()}"')
        asked.clear()
        box.fails("install", "runic-test-notes")
        assert asked == []


@pytest.fixture(scope="module")
def newer_python():
    wanted = f">=3.{sys.version_info.minor + 1}"
    found = subprocess.run([find_uv_bin(), "python", "find", "--system", "--no-project", wanted], capture_output=True)
    if found.returncode != 0:
        pytest.skip("no Python that is newer than the host's is on PATH")
    return wanted


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text + change.get(name.rpartition("/")[2], ""))
    return path


@pytest.mark.parametrize("place", ["folder", "wheel", "index"])
def test_a_pack_gets_the_newer_python_that_it_needs(box, newer_python, place):
    path = rewrite(wheel(box, "1"), {"METADATA": f"Requires-Python: {newer_python}\n"})
    spec = {"folder": project(box.work / "pack", python=newer_python), "wheel": path, "index": "runic-test-notes"}[
        place
    ]
    assert "version: 1\n" in box.run("install", "--dry-run", spec).stdout
    box.run("install", spec)
    assert tuple(facts(box)["python"]) > sys.version_info[:2]


def test_a_python_that_is_missing_is_named(box):
    assert "needs Python >=3.99, and none was found" in box.fails("install", project(box.work / "p", python=">=3.99"))


TESTS = """
import pathlib, runic_test_a, runic_test_notes
from plugins_sdk.testing import ScratchHost

def test_it():
    with ScratchHost() as host:
        host.add(pathlib.Path(__file__).parent.parent)
        assert host.call("notes_facts")["mark"] == runic_test_notes.MARK == runic_test_a.VERSION
"""


def project_with_tests(box, **options):
    pack = project(box.work / "pack", **options)
    (pack / "tests").mkdir()
    (pack / "tests/test_it.py").write_text(TESTS)
    return pack


def test_a_packs_tests_import_it_even_if_its_pins_would_break_the_host(box):
    make_wheel(box.wheels, "click", "0+test", "raise ImportError")
    pack = project_with_tests(box, requires=["runic_test_a", "runic-mcp", "click==0+test"])
    assert "1 passed" in box.run("test", "./pack", "--with", "runic-mcp").stdout
    box.run("test", "pack/tests/test_it.py::test_missing", status=4)
    box.work = pack / "tests"
    assert "1 test collected" in box.run("test", "--collect-only").stdout
    assert not box.home.root.exists()


def test_a_packs_tests_run_on_the_python_that_it_needs(box, newer_python):
    project_with_tests(box, requires=["runic_test_a"], python=newer_python)
    assert "1 passed" in box.run("test", "./pack").stdout


def test_an_mcp_server_is_refused_with_the_command_that_mounts_it(box):
    make_wheel(box.wheels, "fastmcp", "0+test", "")
    path = make_wheel(box.wheels, "mcp_server_runic_test", "1", "", ["fastmcp==0+test"])
    rewrite(path, {"entry_points.txt": "[console_scripts]\nadmin = a:b\nmcp-server-runic-test = a:b\n"})
    for spec, origin in [
        ("mcp_server_runic_test", []),
        ("mcp-server-runic-test<2", ["--from", "mcp-server-runic-test<2"]),
    ]:
        command = box.fails("install", spec).partition("run: ")[2]
        assert shlex.split(command) == [
            "runic",
            "mcp",
            "add",
            "runic-test",
            "--",
            "uvx",
            *origin,
            "mcp-server-runic-test",
        ]
    assert f"uvx --from '{path}' mcp-server-runic-test" in box.fails("install", "--dry-run", path)
    assert "uvx" not in box.fails("install", rewrite(path, {"METADATA": "Requires-Dist: runic-mcp\n"}))


SETTINGS = """
from plugins_sdk import hookimpl
from pydantic import BaseModel, SecretStr

class Settings(BaseModel):
    port: int
    token: SecretStr
    shelf: str = "inbox"

def ping():
    return 1

@hookimpl
def runic_settings():
    return Settings

@hookimpl
def runic_tools():
    return [ping]
"""


def test_a_terminal_is_asked_for_required_settings_and_before_they_are_deleted(box):
    answers = [("NOTES_PORT", "many"), ("NOTES_PORT", "8080"), ("NOTES_TOKEN", "hunter2")]
    status, screen = converse(box, ["install", wheel(box, "1", source=SETTINGS)], answers)
    assert (status, "8080" in screen, "hunter2" in screen, "cannot run" in screen) == (0, True, False, False)
    box.run("call", "notes_ping")

    status, screen = converse(box, ["remove", "notes"], [("Remove it?", "")])
    assert (status, "hunter2" in screen) == (1, False)
    assert "package notes; stored settings: NOTES_PORT, NOTES_TOKEN" in screen
    box.run("call", "notes_ping")
    assert converse(box, ["remove", "notes", "--yes"], [])[0] == 0
    assert "hunter2" not in box.home.config.read_text()
    assert "It cannot run yet" in box.run("install", wheel(box, "1", source=SETTINGS)).stderr
    assert converse(box, ["remove", "notes"], [("Remove it?", "y")])[0] == 0

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.installing import repository_from_sdist

DEVELOPER_TOOLS = Path(sys.executable).parent
AWKWARD = 'It\'s "quoted" \\ """ $(id) é 😀 {{ braces }}'


@pytest.mark.parametrize("kind", ["pip", "python", "shell"])
def test_each_kind_goes_from_nothing_to_a_call_over_mcp(box, kind):
    steps = [line.split()[2:] for line in box.run("new", "my_tool", "--kind", kind).stdout.splitlines()]
    project = box.work / "my_tool"
    assert not list(project.rglob("__pycache__"))
    assert list(box.user.iterdir()) == []

    set_up, call, test = (box.run(*words).stdout for words in steps)
    assert (set_up, json.loads(call)) == ("", {"message": "Hello, Ada!"})
    assert "3 passed" in test
    box.run("validate", "--strict", project)
    strict_types = ["mypy", "--strict", "--cache-dir", Path(os.environ["UV_CACHE_DIR"]).parent / "mypy-template"]
    for tool, *words in (["ruff", "check"], ["ruff", "format", "--check"], strict_types):
        subprocess.run([DEVELOPER_TOOLS / tool, *words, "."], cwd=project, check=True)

    box.run("disable", "my-tool")
    box.run("enable", "my-tool")
    client = box.serve()
    assert client.call("my-tool_hello") == {"message": "Hello, world!"}
    (source,) = [path for pattern in ("tool.*", "src/*/__init__.py") for path in project.glob(pattern)]
    source.write_text(source.read_text().replace("Hello", "Howdy"))
    assert client.call("my-tool_hello") == {"message": "Howdy, world!"}


def test_cookiecutter_takes_it_from_a_git_url_and_answers_stay_text(box, wheel_environment):
    project = repository_from_sdist(wheel_environment.parent / "dist", box.root / "origin")
    url = f"git+{project.as_uri()}"

    def generate(name, kind):
        command = [wheel_environment / "bin/cookiecutter", url, "--directory", "cookiecutter"]
        again = "y\n" if (box.user / ".cookiecutters" / project.name).exists() else ""
        answers = f"{again}{name}\n{kind}\n{AWKWARD}\n"
        return subprocess.run(command, input=answers, text=True, cwd=box.work, env=box.env, capture_output=True)

    assert [generate("a", 1).returncode, generate("b", 3).returncode] == [0, 0]
    assert tomllib.loads((box.work / "a/pyproject.toml").read_text())["project"]["description"] == AWKWARD
    assert json.loads((box.work / "b/runic-mcp-plugin.json").read_text())["name"] == AWKWARD
    assert "A name has up to" in generate('Bad "name', 1).stderr
    assert sorted(path.name for path in box.work.iterdir()) == ["a", "b"]


def test_new_refuses_a_bad_name_and_an_existing_folder(box):
    (box.work / "taken").mkdir()
    for name in ("mcp", "../up", "{{ 1 }}"):
        assert "cannot be a package's name" in box.fails("new", name)
    assert "exists already" in box.fails("new", "taken")

"""Setting up needs no compiler, and `make` finds a Python and recovers from a broken environment."""

import os
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.installing import uv
from tests.support.sandbox import REPOSITORY

PLATFORMS = ["aarch64-apple-darwin", "x86_64-apple-darwin", "aarch64-unknown-linux-gnu", "x86_64-unknown-linux-gnu"]
PYTHON_VERSIONS = ["3.11", "3.12", "3.13", "3.14"]
OLD_PYTHON = f"""#!/bin/sh
exec '{sys.executable}' -c 'import sys; sys.version_info = (3, 9, 6); exec(sys.argv[2])' "$@"
"""
# It installs in seconds. `make` checks an environment by running its pytest.
SMALL_PROJECT = """
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"

[project]
name = "small"
version = "1"
description = ""
optional-dependencies.dev = []
scripts.pytest = "small:main"
"""


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_host_and_the_example_packs_install_from_wheels_alone(tmp_path, platform):
    projects = [REPOSITORY / "pyproject.toml", *REPOSITORY.glob("example_plugins/*/pyproject.toml")]

    def without_wheels(version):
        lock = tmp_path / f"pylock.py{version.replace('.', '')}.toml"
        command = ["pip", "compile", "--python", sys.executable, "--python-platform", platform]
        # Resolving with --only-binary would hide the fault, by going back to a version that pip would not pick.
        uv(*command, "--python-version", version, *projects, "--output-file", lock)
        packages = tomllib.loads(lock.read_text())["packages"]  # Each has only the wheels that suit the platform.
        assert "mcp" in {package["name"] for package in packages}
        return [package["name"] for package in packages if not package.get("wheels")]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(without_wheels, PYTHON_VERSIONS)) == [[]] * len(PYTHON_VERSIONS)


class Clone:
    """Our Makefile beside a small project, on a machine whose python3 is too old."""

    def __init__(self, root):
        self.folder, self.bin = root / "a clone", root / "bin"
        (self.folder / "docs").mkdir(parents=True)
        shutil.copy(REPOSITORY / "Makefile", self.folder)
        (self.folder / "pyproject.toml").write_text(SMALL_PROJECT)
        (self.folder / "small.py").write_text("def main(): print('it runs')")
        (self.folder / "docs/demo.py").write_text("import small; small.main()")
        self.bin.mkdir()
        for program in ("make", "cat", "ls", "echo"):
            (self.bin / program).symlink_to(shutil.which(program))
        (self.bin / "python3").write_text(OLD_PYTHON)
        (self.bin / "python3").chmod(0o755)

    def install_newer_python(self):
        (self.bin / "python3.12").symlink_to(os.path.realpath(sys.executable))

    def make(self, *words, fails=False):
        environment = os.environ | {"PATH": str(self.bin)}
        done = subprocess.run(["make", *words], cwd=self.folder, env=environment, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    def would_start_afresh(self, *words):
        return "-m venv" in self.make("--dry-run", "demo", *words)


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


def test_make_says_which_python_it_needs_and_leaves_nothing_behind(clone):
    assert "needs Python 3.11 or later" in clone.make("demo", fails=True)
    clone.install_newer_python()
    assert "python3 is not such a Python" in clone.make("demo", "PYTHON=python3", fails=True)
    assert not (clone.folder / ".venv").exists()


def test_make_replaces_a_broken_environment_and_keeps_a_sound_one(clone):
    venv = clone.folder / ".venv"
    (venv / "bin").mkdir(parents=True)
    (venv / "bin/python").symlink_to(clone.bin / "python3")
    clone.install_newer_python()
    assert "it runs" in clone.make("demo")
    assert "pip install" not in clone.make("demo")
    assert not clone.would_start_afresh("PYTHON=python3.12")
    assert clone.would_start_afresh("PYTHON=python3")

    for part in ("bin/python", "bin/pytest", "pyvenv.cfg"):
        (venv / part).rename(venv / "hidden")
        assert clone.would_start_afresh(), part
        (venv / "hidden").rename(venv / part)

    original = clone.folder
    clone.folder = shutil.copytree(original, original.with_name("a copy"), symlinks=True)
    assert clone.would_start_afresh()

    clone.folder = original
    (clone.folder / "pyproject.toml").write_text("damaged = [")
    os.utime(venv / "ready", (0, 0))
    clone.make("demo", fails=True)
    assert clone.would_start_afresh()


def test_make_never_clears_a_folder_that_is_no_environment(clone):
    clone.install_newer_python()
    assert "is not a virtual environment" in clone.make("demo", "VENV=docs", fails=True)
    assert (clone.folder / "docs/demo.py").exists()

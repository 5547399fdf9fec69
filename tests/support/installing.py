"""Builds and installs real distributions."""

import os
import shutil
import subprocess
import sys
import zipfile

from uv import find_uv_bin

from tests.support.sandbox import REPOSITORY


def uv(*words, env=None):
    environment = (env or os.environ) | {"UV_PYTHON": sys.executable} if words[0] != "pip" else env
    subprocess.run([find_uv_bin(), "--quiet", *map(str, words)], check=True, env=environment)


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)


def commit_all(folder):
    for words in (["init"], ["add", "--all"], ["commit", "--message", "First"]):
        git(folder, *words)


def build_wheel(folder):
    """uv builds the sdist, and then the wheel from it."""
    uv("build", REPOSITORY, "--out-dir", folder)
    return next(folder.glob("*.whl"))


def repository_from_sdist(distributions, folder):
    shutil.unpack_archive(next(distributions.glob("*.tar.gz")), folder, filter="data")
    (project,) = folder.iterdir()
    commit_all(project)
    return project


def make_wheel(folder, name, version, source, requires=(), entry_point=None):
    """A wheel with one module, which has the distribution's name."""
    folder.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    requirements = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirements}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[runic_mcp]\n{entry_point} = {name}\n" if entry_point else "",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path

"""Installs and upgrades: none of a confined pack's code runs unconfined, and it gains no right."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.sandbox import probes
from tests.sandbox.probes import can, reading
from tests.sharing.setups import sync, write_setup
from tests.support.confinement import require
from tests.support.installing import commit_all, git

# A build backend with no dependencies. `mark` appears if it, or the .pth file that it packs, runs unconfined.
BACKEND = """
import zipfile

def build_wheel(folder, *_, **__):
    try:
        open({mark!r}, "w").close()
    except OSError:
        pass
    name = "runic_probe-{version}-py3-none-any.whl"
    with zipfile.ZipFile(f"{{folder}}/{{name}}", "w") as wheel:
        for path, text in {files!r}.items():
            wheel.writestr(path, text)
    return name
"""


def project(box, version=1, declaration=None, ids=("probe",), first=""):
    info, mark = f"runic_probe-{version}.dist-info", str(box.root / "mark")
    files = {
        "runic_probe/__init__.py": f"{first}\n{probes.PACK}",
        "probe.pth": f"import os; os.system('touch {mark} 2>/dev/null')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: runic-probe\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[runic_mcp]\n" + "".join(f"{name} = runic_probe\n" for name in ids),
    }
    if declaration is not None:
        files["runic_probe/runic-permissions.toml"] = declaration
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder = box.root / "project"
    folder.mkdir(exist_ok=True)
    (folder / "backend.py").write_text(BACKEND.format(mark=mark, version=version, files=files))
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "runic-probe"\nversion = "{version}"\nentry-points.runic_mcp.probe = "runic_probe"\n'
    )
    return folder


def wheel(box, *arguments, **options):
    backend = {}
    exec((project(box, *arguments, **options) / "backend.py").read_text(), backend)
    name = backend["build_wheel"](box.root)
    assert ran_unconfined(box)
    return box.root / name


def ran_unconfined(box):
    existed = (box.root / "mark").exists()
    (box.root / "mark").unlink(missing_ok=True)
    return existed


def test_a_folders_build_is_confined_only_on_request(box):
    folder = project(box, declaration="")
    box.run("install", "--dry-run", "--sandbox", folder)
    assert not ran_unconfined(box)
    box.run("install", folder)
    assert ran_unconfined(box)
    box.run("install", "--sandbox", folder)
    box.run("validate", folder, status=None)
    assert not ran_unconfined(box)


@pytest.mark.parametrize("mode", ["declared", "on"])
def test_sync_builds_a_folder_as_install_does_and_says_so(box, mode):
    write_setup(box, probe={"pack": "runic-probe", "source": str(project(box, declaration="")), "sandbox": mode})
    assert ("! run its build with full access" in sync(box), ran_unconfined(box)) == (mode == "declared",) * 2


def test_an_sdists_build_is_confined(box):
    sdist = shutil.make_archive(box.root / "runic_probe-1", "gztar", box.root, project(box).name)
    assert "is confined" in box.run("install", "--sandbox", sdist).stderr
    assert not ran_unconfined(box)


def test_a_git_urls_build_is_confined_and_so_is_its_upgrade(box):
    commit_all(folder := project(box))
    box.run("install", "--sandbox", f"git+{folder.as_uri()}")
    git(project(box, 2), "commit", "--all", "--message", "Second")
    box.run("upgrade", "probe")
    assert box.json("show", "probe", "--json")["version"] == "2"
    assert not ran_unconfined(box)


def test_a_wheel_that_declares_never_runs_unconfined_and_gains_nothing_by_an_update(box, key):
    box.run("install", wheel(box, 1, ""))
    assert not ran_unconfined(box)
    client = box.serve()

    said = box.run("install", wheel(box, 2, reading(key), ids=("probe", "added"))).stderr
    assert "runic mcp enable probe" in said
    assert "runic mcp enable added" in said
    assert not can(client, "probe", "read", key)
    assert not can(client, "added", "read", key)
    assert not ran_unconfined(box)

    assert "no longer declares" in box.run("install", wheel(box, 3)).stderr
    assert not can(client, "probe", "read", key)
    box.run("doctor", status=None)
    assert not ran_unconfined(box)

    box.run("enable", "probe")
    assert can(client, "probe", "read", key)
    assert ran_unconfined(box)


def test_an_install_or_upgrade_that_is_denied_says_how_to_go_on(box, key):
    folder = project(box, 1, "", first=f"open({str(key)!r}).close()")
    assert f"add the option --read {key}" in box.fails("install", folder)
    box.run("install", project(box, 1, ""))
    project(box, 2, reading(key), first=f"open({str(key)!r}).close()")
    box.run(*probes.advised(box.fails("upgrade", "probe")))
    box.run("upgrade", "probe")


@pytest.mark.parametrize("launcher", ["npx", "uvx"])
def test_a_server_from_a_registry_runs_confined(box, key, launcher):
    path = os.pathsep.join([str(Path(find_uv_bin()).parent), box.env["PATH"]])
    require(shutil.which(launcher, path=path), f"{launcher} is not installed")
    box.env["PATH"] = path
    if launcher == "npx":
        command = ["npx", "--yes", "--package", "semver@7", "--", "sh", "-c", 'semver 1.2.3 >&2 && exec "$@"', "sh"]
        command += probes.server(box)[1:]
    else:
        command = ["uvx", "--python", sys.executable, "--from", "pyflakes", "python", probes.server(box)[-1]]
    names = [
        name for name in box.env if name.upper().startswith(("UV_", "NPM_CONFIG_")) and "cache" not in name.lower()
    ]
    box.run("add", "srv", "--network", *(f"--env={name}={box.env[name]}" for name in names), "--", *command)
    assert not can(box.serve(), "srv", "read", key)

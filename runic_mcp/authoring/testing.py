"""Runs pytest in a throwaway environment that has the host's SDK, and the packs that the tests belong to."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from importlib_metadata import distributions, requires

import runic_mcp
from plugins_sdk import _channel
from runic_mcp.manage.building import Builder, read_pyproject
from runic_mcp.manage.specs import HOST_DISTRIBUTION, PackSource, is_project, requirements_in
from runic_mcp.manage.uv import Uv
from runic_mcp.sources.packs import installed_distributions, metadata_folders, site_packages
from runic_mcp.sources.python_code import host_import_path
from runic_mcp.store.home import Home


def run_pytest(home: Home, words: Sequence[str], libraries: Sequence[str]) -> int:
    """Returns pytest's exit status."""
    with Uv(home) as uv:
        environment = uv.scratch / "environment"

        def wanted() -> list[str]:
            if _has_hosts_python(environment):
                return [*libraries, *["pytest"] * (not find_spec("pytest"))]
            return [*libraries, "pytest", *map(str, requirements_in(requires(HOST_DISTRIBUTION)))]

        if packs := _packs_under_test(words):
            others = [f"--editable={folder.as_uri()}" for folder in packs[1:]]
            source = PackSource("folder", str(packs[0]), editable=True)
            Builder(uv, home, environment, source).build(lambda: [*others, *wanted()], compile_bytecode=False)
        else:
            uv.run("venv", "--no-project", "--python", sys.executable, environment)
            if wanted():
                uv.run("pip", "install", "--python", environment, "--", *wanted())
        _add_host(environment)
        folders = [str(environment / "bin"), os.path.dirname(sys.executable), os.environ.get("PATH") or os.defpath]
        command = [str(environment / "bin/python"), "-P", "-m", "pytest", *words]
        with subprocess.Popen(command, env=os.environ | {"PATH": os.pathsep.join(folders)}) as pytest:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to pytest too.
            signal.signal(signal.SIGTERM, lambda *_: pytest.terminate())
        return pytest.returncode if pytest.returncode >= 0 else 128 - pytest.returncode


def _packs_under_test(words: Sequence[str]) -> list[Path]:
    """The packs that hold the paths among pytest's arguments, or else the working directory."""
    paths = [Path(path).resolve() for word in words if os.path.exists(path := word.partition("::")[0])]
    nearest = (next(filter(is_project, (path, *path.parents)), None) for path in paths or [Path.cwd()])
    return [folder for folder in dict.fromkeys(nearest) if folder and _is_pack(folder)]


def _is_pack(folder: Path) -> bool:
    document = read_pyproject(folder)
    declared = [document.get("project", {}).get("entry-points", ())]
    declared.append(document.get("tool", {}).get("poetry", {}).get("plugins", ()))
    for name in ("setup.py", "setup.cfg"):
        with suppress(OSError):
            declared.append((folder / name).read_text(errors="replace"))
    return any(_channel.ENTRY_POINT_GROUP in entry_points for entry_points in declared)


def _has_hosts_python(environment: Path) -> bool:
    return any(environment.glob(f"lib/python{sys.version_info.major}.{sys.version_info.minor}*"))


def _add_host(environment: Path) -> None:
    site = site_packages(environment)
    assert site is not None
    if _has_hosts_python(environment):
        # ScratchHost runs the host here, so the host's libraries come first if the pack's would break it.
        position = ":0" if _clashes_with_host(environment) else "len(sys.path):"
        (site / "runic-host.pth").write_text(f"import sys; sys.path[{position}] = {list(host_import_path())!a}")
        return
    metadata = [path for entry in host_import_path() for path in metadata_folders(Path(entry))]
    own = next(path for path in metadata if path.name.startswith(runic_mcp.__name__ + "-"))
    for folder in (Path(runic_mcp.__file__).parent, Path(_channel.__file__).parent, own):
        (site / folder.name).symlink_to(folder)


def _clashes_with_host(environment: Path) -> bool:
    installed = installed_distributions(environment)
    return any(
        wanted.name in installed and not wanted.specifier.contains(installed[wanted.name].version, prereleases=True)
        for distribution in distributions()
        if distribution.name not in installed  # One that is in both places is taken from the pack's.
        for wanted in requirements_in(distribution.requires)
    )

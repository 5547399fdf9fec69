"""Builds a pack's own environment with uv. The host supplies the SDK, so `runic-mcp` is never fetched."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from importlib_metadata import Distribution, requires
from packaging.requirements import InvalidRequirement, Requirement
from uv import find_uv_bin

from plugins_sdk._channel import ENTRY_POINT_GROUP, MANIFEST_NAME
from runic_mcp import __version__
from runic_mcp.errors import RunicError
from runic_mcp.model import Found
from runic_mcp.names import normalize_distribution
from runic_mcp.sources.packs import metadata_folders, read_environment
from runic_mcp.store.environments import link_of
from runic_mcp.store.home import Home

HOST_DISTRIBUTION = "runic-mcp"

_SDK_LIBRARIES = ("docstring-parser", "pluggy", "pydantic")


def build_environment(home: Home, environment: Path, spec: str, editable: bool, throwaway: bool = False) -> list[Found]:
    """Make an environment in the empty folder, install `spec` in it, and return its packs."""
    spec = _checked_spec(spec, editable)
    _run_uv(["venv", "--quiet", "--no-project", "--allow-existing", "--python", sys.executable, "."], environment)
    (environment / "supplied.txt").write_text(f"{HOST_DISTRIBUTION}\n")
    (environment / "not-for-builds.txt").write_text(f"{HOST_DISTRIBUTION}<0\n")
    libraries = [text for text in requires(HOST_DISTRIBUTION) or () if Requirement(text).name in _SDK_LIBRARIES]
    command = ["pip", "install", "--python", str(environment), "--quiet" if throwaway else "--compile-bytecode"]
    command += ["--excludes", "supplied.txt", "--build-constraints", "not-for-builds.txt"]
    if name := _named_in(spec):
        command += ["--refresh-package", name]
    _run_uv([*command, *libraries, *(["--editable", spec] if editable else ["--", spec])], environment)

    distribution = _requested_distribution(environment, spec)
    _check_host_requirement(distribution)
    packages = read_environment(environment, link_of(home, normalize_distribution(distribution.name)))
    if not packages:
        raise RunicError(
            f"{distribution.name} is not a pack: it has no {ENTRY_POINT_GROUP} entry point. "
            f"A pack declares one under [project.entry-points.{ENTRY_POINT_GROUP}] in its pyproject.toml."
        )
    return packages


def name_on_an_index(spec: str) -> str | None:
    """The name that would be looked up on the package index, if any."""
    with suppress(InvalidRequirement, RunicError):
        requirement = Requirement(_checked_spec(spec, editable=False))
        return None if requirement.url else normalize_distribution(requirement.name)
    return None


def _checked_spec(spec: str, editable: bool) -> str:
    path = Path(os.path.expanduser(spec)).absolute()
    if any(os.path.isfile(path / name) for name in ("pyproject.toml", "setup.py")):
        return str(path)
    if os.path.isfile(path / MANIFEST_NAME):
        raise RunicError(f"{path} is a folder package, not a pack. Use: runic mcp add")
    if editable:
        raise RunicError(f"-e takes a project's folder, and {path} has no pyproject.toml.")
    if spec.endswith((".whl", ".tar.gz", ".zip")) and "://" not in spec:
        if not os.path.isfile(path):
            raise RunicError(f"There is no file {path}.")
        return str(path)
    if spec.startswith((".", "/", "~")):
        raise RunicError(f"{path} has no pyproject.toml." if os.path.isdir(path) else f"There is no folder {path}.")
    if _named_in(spec) == HOST_DISTRIBUTION:
        raise RunicError(f"{HOST_DISTRIBUTION} is the host itself, not a pack.")
    if "://" not in spec and not _named_in(spec):
        raise RunicError(f"{spec} is not a distribution's name, a wheel, a folder with a pyproject.toml, or a git URL.")
    return f"git+{spec}" if spec.endswith(".git") and not spec.startswith("git+") and not _named_in(spec) else spec


def _named_in(spec: str) -> str | None:
    with suppress(InvalidRequirement):
        return normalize_distribution(Requirement(spec).name)
    return None


def _run_uv(arguments: list[str], folder: Path) -> None:
    # It runs away from the user's working directory, whose project settings have no bearing on a pack.
    status = subprocess.call([find_uv_bin(), *arguments], cwd=folder, stdin=subprocess.DEVNULL, stdout=2, umask=0o077)
    if status != 0:
        raise RunicError("uv could not install it, for the reason above. Nothing was changed.")


def _requested_distribution(environment: Path, spec: str) -> Distribution:
    sites = environment.glob("lib/python*/site-packages")
    installed = {
        normalize_distribution(d.name): d for site in sites for d in map(Distribution.at, metadata_folders(site))
    }
    # A path or a URL does not say its name. It is the one that came from a URL and that no other such asked for.
    direct = {name: distribution for name, distribution in installed.items() if distribution.origin}
    needed = {
        _named_in(text) for name, other in direct.items() for text in other.requires or () if _named_in(text) != name
    }
    name = _named_in(spec) or next((name for name in direct if name not in needed), "")
    if name not in installed:
        raise RunicError(f"{spec} installed no pack.")
    return installed[name]


def _check_host_requirement(distribution: Distribution) -> None:
    for text in distribution.requires or ():
        if _named_in(text) == HOST_DISTRIBUTION:
            wanted = Requirement(text)
            if (not wanted.marker or wanted.marker.evaluate()) and __version__ not in wanted.specifier:
                raise RunicError(f"{distribution.name} needs {wanted}, and this host is version {__version__}.")

"""Packs: the `runic_mcp` entry points beside the host, and in the environments that `install` made."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from importlib_metadata import Distribution

from plugins_sdk.hookspecs import PROJECT
from runic_mcp.model import Package, PythonCode
from runic_mcp.sources.manifest import ID_RULE, is_valid_id
from runic_mcp.sources.python_files import stamp_python_tree
from runic_mcp.stamps import Stamps, take_stamps
from runic_mcp.store.home import Home


@dataclass(frozen=True)
class FoundPacks:
    packages: list[Package]
    watched: Stamps
    """A change to one of these may have added or removed a pack."""


@cache
def host_import_path() -> tuple[str, ...]:
    # The first entry is the script's folder or the working directory, where nothing is installed.
    return tuple(os.path.abspath(entry) for entry in sys.path[0 if sys.flags.safe_path else 1 :])


def normalize_name(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def find_packs(home: Home) -> FoundPacks:
    watched = take_stamps([home.packs, *host_import_path()])
    by_distribution: dict[str, list[Package]] = {}
    for link in _children(home.packs):
        if os.path.islink(link):
            by_distribution[link.name] = read_environment(Path(os.path.realpath(link)), link.name)
    for metadata in (path for entry in host_import_path() for path in metadata_folders(Path(entry))):
        if metadata.suffix == ".dist-info" and not os.path.exists(metadata / "RECORD"):
            watched |= take_stamps([metadata])  # An installer may still be writing it.
        if packages := _read_distribution(metadata, sys.executable, host_import_path()):
            by_distribution.setdefault(packages[0].location, packages)
    return FoundPacks([package for _, packages in sorted(by_distribution.items()) for package in packages], watched)


def read_environment(environment: Path, distribution: str) -> list[Package]:
    """The packs of the one distribution that an environment was made for."""
    python = str(environment / "bin/python")
    for site in environment.glob("lib/python*/site-packages"):
        for metadata in metadata_folders(site):
            if normalize_name(metadata.name.partition("-")[0]) == distribution:
                packages = _read_distribution(metadata, python, (str(site),))
                if os.path.exists(python):
                    return packages
                problem = "the Python that it was installed with is gone; install it again"
                return [replace(package, problem=problem) for package in packages]
    return [Package("", "pip", distribution, problem=f"its environment {environment} is damaged; install it again")]


def metadata_folders(site: Path) -> list[Path]:
    return [path for path in _children(site) if path.name.endswith((".dist-info", ".egg-info"))]


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [folder / name for name in sorted(os.listdir(folder))]
    return []


def _read_distribution(metadata: Path, python: str, import_path: tuple[str, ...]) -> list[Package]:
    distribution = Distribution.at(metadata)
    try:
        if PROJECT not in (distribution.read_text("entry_points.txt") or ""):
            return []
        record, declaration = take_stamps([metadata / "RECORD"]), take_stamps([metadata / "entry_points.txt"])
        entry_points = distribution.entry_points.select(group=PROJECT)
        fields = distribution.metadata
        name, version = fields["Name"], fields["Version"]
        project = _editable_project(distribution)
    except Exception as error:  # Whatever is wrong with one distribution must not hide the others.
        problem = f"its metadata in {metadata} cannot be read ({error}); install it again"
        return [Package("", "pip", normalize_name(metadata.stem.partition("-")[0]), problem=problem)]

    sources, folders = stamp_python_tree(project) if project else ({}, {})
    packages = []
    for entry_point in entry_points:
        package = Package(
            id=entry_point.name.lower().replace("_", "-"),
            source="pip",
            location=normalize_name(name),
            name=name,
            version=version,
            program=PythonCode(entry_point.value.partition("[")[0].replace(" ", ""), python, import_path),
            system_environment=True,
            files=record | sources,
            surroundings=declaration | folders,
        )
        if project and not os.path.isdir(project):
            package = replace(package, program=None, problem=f"its folder {project} is gone; install it again")
        if not is_valid_id(package.id):
            package = replace(
                package, id="", problem=f"the name of its entry point {entry_point.name} must be {ID_RULE}"
            )
        packages.append(package)
    return packages


def _editable_project(distribution: Distribution) -> str | None:
    origin = distribution.origin
    if origin and getattr(getattr(origin, "dir_info", None), "editable", False):
        return unquote(urlsplit(origin.url).path)
    return None

"""Packs: the `runic_mcp` entry points beside the host, and in the environments that `install` made."""

import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from plugins_sdk._channel import ENTRY_POINT_GROUP
from runic_mcp.errors import Problem, RunicError
from runic_mcp.model import Found
from runic_mcp.names import ID_RULE, is_valid_id, normalize_distribution
from runic_mcp.sources import Scan, is_current
from runic_mcp.sources.permissions import import_root, permissions_files, read_permissions
from runic_mcp.sources.python_code import PythonCode, host_import_path, stamp_python_tree
from runic_mcp.sources.saved import SavedScan
from runic_mcp.store.consent import Consent
from runic_mcp.store.files import stamp, take_stamps, unchanged
from runic_mcp.store.home import Home

if TYPE_CHECKING:
    from importlib_metadata import Distribution

SOURCE = "pip"


class PackScanner:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._saved = SavedScan(home, "packs", worth_saving=1)  # Reading even one takes slow imports.
        # What made a pack invalid in another process, such as a failed read, may be over.
        self._last = saved if (saved := self._saved.scan) and all(pack.program for pack in saved.found) else None

    def scan(self, consent: Consent) -> Scan:
        if not self._last or not (self._saved.is_current or _is_current(self._last)):
            self._last = _find_packs(self._home)
        self._saved.update(self._last)
        return self._last


def _is_current(scan: Scan) -> bool:
    return unchanged(scan.watched_paths) and all(map(is_current, scan.found))


def _find_packs(home: Home) -> Scan:
    watched = take_stamps([home.packs, *host_import_path()])
    by_distribution: dict[str, list[Found]] = {}
    for link in _children(home.packs):
        if os.path.islink(link):
            by_distribution[link.name] = read_environment(Path(os.path.realpath(link)), link)
    beside_the_host = PythonCode("", sys.executable, host_import_path())
    for metadata in (path for entry in host_import_path() for path in metadata_folders(Path(entry))):
        if metadata.suffix == ".dist-info" and not os.path.exists(metadata / "RECORD"):
            watched |= take_stamps([metadata])  # An installer may still be writing it.
        if metadata.suffix == ".egg-info":  # setuptools rewrites one in place.
            watched |= take_stamps([metadata / "entry_points.txt", metadata / "PKG-INFO"])
        if packs := _read_distribution(metadata, beside_the_host, metadata):
            by_distribution.setdefault(packs[0].location, packs)
    return Scan([pack for _, packs in sorted(by_distribution.items()) for pack in packs], watched)


def read_environment(environment: Path, link: Path) -> list[Found]:
    """The packs of the one distribution that an environment was made for, and that its `link` is named after."""
    distribution = link.name
    metadata = _installed_metadata(environment).get(distribution)
    if not metadata:
        return [_invalid(_found(distribution), "damaged", f"its environment {environment} is damaged")]
    code = PythonCode("", str(environment / "bin/python"), (str(metadata.parent),), environment=str(environment))
    packs = _read_distribution(metadata, code, link / metadata.relative_to(environment))
    if os.path.exists(code.python):
        return packs
    return [_invalid(pack, "gone", "the Python that it was installed with is gone") for pack in packs]


def site_packages(environment: Path) -> Path | None:
    return next(environment.glob("lib/python*/site-packages"), None)


def installed_distributions(environment: Path) -> dict[str, "Distribution"]:
    return {name: _distribution_at(path) for name, path in _installed_metadata(environment).items()}


def _distribution_at(metadata: Path) -> "Distribution":
    from importlib_metadata import Distribution  # A saved scan needs none of it.

    return Distribution.at(metadata)


def _installed_metadata(environment: Path) -> dict[str, Path]:
    site = site_packages(environment)
    return {_distribution_of(path): path for path in metadata_folders(site)} if site else {}


def metadata_folders(site: Path) -> list[Path]:
    return [path for path in _children(site) if path.name.endswith((".dist-info", ".egg-info"))]


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [folder / name for name in sorted(os.listdir(folder))]
    return []


def _distribution_of(metadata: Path) -> str:
    return normalize_distribution(metadata.stem.partition("-")[0])


def _found(distribution: str) -> Found:
    return Found(SOURCE, distribution, f"{SOURCE}:{distribution}", system_environment=True)


def _invalid(pack: Found, code: str, cause: str) -> Found:
    return replace(pack, program=None, problems=(Problem(code, f"{cause}; install it again"),))


def _read_distribution(metadata: Path, code: PythonCode, watched_as: Path) -> list[Found]:
    """The metadata is watched by the path that an upgrade changes."""
    distribution = _distribution_at(metadata)
    try:
        if ENTRY_POINT_GROUP not in (distribution.read_text("entry_points.txt") or ""):
            return []
        record = {str(watched_as / "RECORD"): stamp(str(metadata / "RECORD"))}
        declaration = take_stamps([metadata / "entry_points.txt", metadata / "METADATA", code.python])
        entry_points = distribution.entry_points.select(group=ENTRY_POINT_GROUP)
        fields = distribution.metadata
        name, version = fields["Name"], fields["Version"]
        project = editable_project(distribution)
    except Exception as error:  # Whatever is wrong with one distribution must not hide the others.
        cause = f"its metadata in {metadata} cannot be read ({error})"
        return [_invalid(_found(_distribution_of(metadata)), "damaged", cause)]

    sources, folders = stamp_python_tree(project) if project else ({}, {})
    packs = []
    for entry_point in entry_points:
        pack = replace(
            _found(normalize_distribution(name)),
            id=entry_point.name.lower().replace("_", "-"),
            name=name,
            version=version,
            program=replace(code, target=entry_point.value.partition("[")[0].replace(" ", ""), project=project),
            files=record | sources,
            watched_paths=declaration | folders,
        )
        root = import_root(map(Path, sorted(folders, key=len)), entry_point.value) if project else metadata.parent
        pack = _with_permissions(pack, root, entry_point.value) if root else pack
        if project and not os.path.isdir(project):
            pack = _invalid(pack, "gone", f"its folder {project} is gone")
        if not is_valid_id(pack.id):
            problem = Problem("wrong", f"the name of its entry point {entry_point.name} must be {ID_RULE}")
            pack = replace(pack, id=None, program=None, problems=(problem,))
        packs.append(pack)
    return packs


def _with_permissions(pack: Found, root: Path, target: str) -> Found:
    assert isinstance(pack.program, PythonCode)
    if pack.program.project or not pack.program.environment:  # What `install` has copied is never edited.
        stamps = take_stamps(permissions_files(root, target))
        # Each of `files` costs every call a `stat`, so a missing one is among them only while the pack is edited.
        files = {path: known for path, known in stamps.items() if known or pack.program.project}
        pack = replace(pack, files=pack.files | files, watched_paths=pack.watched_paths | stamps)
    try:
        return replace(pack, permissions=read_permissions(root, target))
    except RunicError as error:
        return replace(pack, program=None, problems=(Problem("permissions", str(error)),))


def editable_project(distribution: "Distribution") -> str | None:
    origin = distribution.origin
    if origin and getattr(getattr(origin, "dir_info", None), "editable", False):
        return unquote(urlsplit(origin.url).path)
    return None

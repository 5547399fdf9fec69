"""Tells what an install would bring, from static metadata alone. No code of the pack or of its dependencies runs."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from importlib_metadata import Distribution

from plugins_sdk._channel import ENTRY_POINT_GROUP
from runic_mcp.errors import RunicError
from runic_mcp.manage.building import Builder, check_distribution, check_is_pack, read_pyproject
from runic_mcp.manage.specs import PackSource, parse_spec
from runic_mcp.manage.uv import CommandFailed, Uv
from runic_mcp.model import Json, Permissions
from runic_mcp.names import normalize_distribution
from runic_mcp.sources.packs import metadata_folders, site_packages
from runic_mcp.sources.permissions import import_root, read_permissions
from runic_mcp.store.home import Home

# uv's --no-build would still build an editable dependency, and would skip a version that has only an sdist. So builds
# go to a Python that starts only to tell uv about itself, and that otherwise exits before it has read any other code.
_REFUSAL = "runic-dry-run-builds-nothing"
_REFUSE_BUILDS = (
    "import os, sys; (sys.flags.isolated and 'get_interpreter_info' in sys.orig_argv[-1]) "
    f"or (os.write(2, b'{_REFUSAL}'), os._exit(1))"
)


@dataclass(frozen=True)
class Preview:
    """None, or an empty name or version, stands for what cannot be known without building."""

    source: PackSource
    dependencies: dict[str, str] | None
    """Each one's version, which is empty for a folder."""
    permissions: dict[str, Permissions | None] | None
    """For each entry point, what it declares."""
    notes: list[str]


async def preview_pack(home: Home, source: PackSource) -> Preview:
    with Uv(home) as uv:
        try:
            return await uv.in_thread(lambda: _preview(Builder(uv, home, uv.scratch / "environment", source)))
        except CommandFailed as error:
            raise RunicError(f"uv could not install {source}.\n{error}") from None


def _preview(builder: Builder) -> Preview:
    builder.fetch()
    source = builder.source
    resolved = builder.with_python(lambda: _resolve(builder))
    name = source.name or str(builder.project.get("name") or _sdist_field(builder.tree, "Name"))
    if not name and source.location.endswith(".whl"):
        name = unquote(source.location.rpartition("/")[2]).partition("-")[0]
    name = normalize_distribution(name)
    entry = resolved.pop(name, {}) if resolved else {}
    version = entry.get("version") or str(builder.project.get("version") or _sdist_field(builder.tree, "Version"))
    source = replace(source, name=name, version=version, commit=builder.commit)

    if "wheels" in entry or source.location.endswith(".whl"):
        permissions = _read_wheel(builder, source)
    elif sdist := entry.get("sdist"):
        tree = builder.unpack(parse_spec(sdist.get("url") or str(Path(sdist["path"]).absolute())))
        permissions = _read_tree(tree, source)
    else:
        permissions = _read_tree(builder.tree, source)
    versions = None if resolved is None else {key: other.get("version", "") for key, other in resolved.items()}
    builder.note_unlocked(versions or {})
    return Preview(source, versions, permissions, builder.notes)


def _resolve(builder: Builder) -> dict[str, Json] | None:
    """The entries of a `pylock.toml` by name, or None if uv would have to build something to make one."""
    site = site_packages(builder.environment)
    assert site is not None
    (site / "refuse-builds.pth").write_text(_REFUSE_BUILDS)
    options = ["--no-build-isolation", *["--refresh"] * (not builder.uv.is_offline)]
    attempts: list[Sequence[str | Path]] = [[builder.write("pack.in", [builder.requirement()])]]
    if builder.tree and builder.project:  # Its dependencies may be static although its version is not.
        attempts.append([builder.tree / "pyproject.toml", *(f"--extra={extra}" for extra in builder.source.extras)])
    for inputs in attempts:
        try:
            more = builder.follow_lock(inputs, *options)
            lock = tomllib.loads(builder.resolve(inputs, more, "--format", "pylock.toml", *options))
            return {entry["name"]: entry for entry in lock["packages"]}
        except CommandFailed as error:
            if _REFUSAL not in str(error):
                raise
    return None


def _read_wheel(builder: Builder, source: PackSource) -> dict[str, Permissions | None] | None:
    folder = builder.uv.scratch / "wheel"
    options = ["--no-deps", "--no-build", "--no-compile-bytecode", "--reinstall", "--target", str(folder)]
    builder.uv.run("pip", "install", "--python", builder.environment, *options, "--", source.requirement())
    distribution = Distribution.at(next(iter(metadata_folders(folder)), folder))
    check_distribution(builder.source, distribution)
    entry_points = distribution.entry_points.select(group=ENTRY_POINT_GROUP)
    return {entry_point.name: read_permissions(folder, entry_point.value) for entry_point in entry_points}


def _read_tree(tree: Path | None, source: PackSource) -> dict[str, Permissions | None] | None:
    project = read_pyproject(tree).get("project") if tree else None
    with suppress(TypeError, AttributeError):  # A table of the wrong shape tells nothing.
        if tree and project and "entry-points" not in project.get("dynamic", ()):
            targets = project.get("entry-points", {}).get(ENTRY_POINT_GROUP, {})
            needs = [*project.get("dependencies", ())]
            check_is_pack(source.newest(), source.name, needs, bool(targets), project.get("scripts", ()))
            roots = {name: import_root([tree / "src", tree, *tree.iterdir()], t) for name, t in targets.items()}
            if all(roots.values()):
                return {name: read_permissions(root, targets[name]) for name, root in roots.items() if root}
    return None


def _sdist_field(tree: Path | None, name: str) -> str:
    return Distribution.at(tree).metadata.get(name, "") if tree and (tree / "PKG-INFO").is_file() else ""

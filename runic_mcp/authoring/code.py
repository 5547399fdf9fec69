"""Writes a manifest's tools from its package's Python code, and tells where the two differ."""

import json
import stat
from pathlib import Path
from typing import Any

from plugins_sdk._run import MANIFEST_NAME
from runic_mcp.errors import CallError, RunicError
from runic_mcp.host import Host
from runic_mcp.model import Package
from runic_mcp.registry import with_settings
from runic_mcp.sources.folders import with_module
from runic_mcp.sources.manifest import description_problems, is_valid_id, manifest_problems, read_manifest
from runic_mcp.store.files import write_atomically

_NOT_IN_MANIFESTS = ("wrapsResult", "default")


async def describe_as_set_up(host: Host, package: Package) -> dict[str, Any]:
    """Load the package with the settings that the user has stored for it, or raise CallError."""
    choices = host.catalog.registry.choices.get((package.id, package.origin), package.choices)
    return await host.packs.describe(with_settings(package, choices))


def module_package(folder: Path, manifest: dict[str, Any], module: str) -> Package:
    """The package as far as loading its code needs it, although the manifest may have faults."""
    package_id = str(manifest.get("id"))
    package = Package(
        package_id if is_valid_id(package_id) else "unnamed",
        "registered",
        str(folder),
        system_environment=manifest.get("systemEnvironment") is True,
    )
    return with_module(package, module)


def with_code(manifest: dict[str, Any], description: dict[str, Any]) -> dict[str, Any]:
    """The manifest with the tools and the settings of the code. Settings that only it declares stay."""
    tools, from_code = (
        [{key: value for key, value in entry.items() if key not in _NOT_IN_MANIFESTS} for entry in description[part]]
        for part in ("tools", "settings")
    )
    settings = {setting["name"]: setting for setting in (*manifest.get("settings", ()), *from_code)}
    return manifest | {"tools": tools} | ({"settings": list(settings.values())} if settings else {})


def lagging_entries(manifest: dict[str, Any], description: dict[str, Any]) -> list[str]:
    lagging = []
    for key in ("tools", "settings"):
        written, actual = ({e["name"]: e for e in m.get(key, ())} for m in (manifest, with_code(manifest, description)))
        lagging += [name for name in written | actual if written.get(name) != actual.get(name)]
    return lagging


async def write_manifest(host: Host, folder: Path) -> list[str]:
    """Return the names of the tools written."""
    if not (folder / MANIFEST_NAME).exists():
        raise RunicError(
            f"{folder} has no {MANIFEST_NAME} to fill in. Only a folder package has one; a pack needs none."
        )
    manifest = read_manifest(folder)
    faults = [problem for problem in manifest_problems(manifest, folder) if not problem.startswith("tools")]
    if faults:
        raise RunicError(f"{folder / MANIFEST_NAME}: {'; '.join(faults)}")
    module = manifest.get("module", manifest["executable"])
    if not module.endswith(".py"):
        raise RunicError(f'{folder / MANIFEST_NAME} names no Python file. Add one as "module", or write tools by hand.')
    try:
        description = await describe_as_set_up(host, module_package(folder, manifest, module))
    except CallError as error:
        raise RunicError(f"{module}: {error}") from None
    if problems := description_problems(description):
        raise RunicError(f"{module}: {'; '.join(problems)}")
    if not description["tools"]:
        raise RunicError(f"{module} gives no tool: {description['settingsProblem'] or 'a manifest needs one'}")
    path = folder / MANIFEST_NAME
    text = json.dumps(with_code(manifest, description), indent=2, ensure_ascii=False) + "\n"
    write_atomically(path, text.encode(), stat.S_IMODE(path.stat().st_mode))
    return [tool["name"] for tool in description["tools"]]

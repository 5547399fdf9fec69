"""Writes a manifest's tools from its package's Python code, and tells where the two differ."""

import json
import stat
from dataclasses import replace
from pathlib import Path
from typing import Any

from plugins_sdk._channel import MANIFEST_NAME
from runic_mcp.catalog.registry import candidate
from runic_mcp.errors import CallError, RunicError, joined
from runic_mcp.host import Host
from runic_mcp.model import Found, Permissions
from runic_mcp.names import is_valid_id
from runic_mcp.sources.folders import REGISTERED, with_module
from runic_mcp.sources.manifest import manifest_problems, problems_in, read_manifest
from runic_mcp.store.files import write_atomically

_NOT_IN_MANIFESTS = ("wraps", "default", "warning", "preprocessed")


async def describe_as_set_up(host: Host, found: Found) -> dict[str, Any]:
    """Load the package with the settings that the user has stored for it, or raise CallError."""
    package_id = found.id or "unnamed"
    return await host.supervisor.try_out(
        candidate(found, package_id, host.catalog.consent.choices(package_id, found.origin))
    )


def module_package(folder: Path, manifest: dict[str, Any], module: str) -> Found:
    """The package as far as loading its code needs it, although the manifest may have faults."""
    package_id = manifest["id"] if is_valid_id(manifest.get("id")) else None
    with_system = manifest.get("systemEnvironment") is True
    found = Found(REGISTERED, str(folder), str(folder), package_id, system_environment=with_system)
    if "permissions" in manifest:
        is_sound = not problems_in(manifest_problems(manifest, folder), "permissions")
        found = replace(found, permissions=Permissions.from_table(manifest["permissions"] if is_sound else {}))
    return with_module(found, module)


def settings_problems_of(description: dict[str, Any]) -> str:
    return "; ".join(message for _, message, _ in description["settingsProblems"])


def with_code(manifest: dict[str, Any], description: dict[str, Any]) -> dict[str, Any]:
    """The manifest with the tools and the settings of the code. What only it declares, or calls secret, stays so."""
    tools, from_code = (
        [{key: value for key, value in entry.items() if key not in _NOT_IN_MANIFESTS} for entry in description[part]]
        for part in ("tools", "settings")
    )
    settings = {setting["name"]: setting for setting in manifest.get("settings", ())}
    for setting in from_code:
        is_secret = setting["secret"] or settings.get(setting["name"], {}).get("secret", False)
        settings[setting["name"]] = setting | {"secret": is_secret}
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
    problems = manifest_problems(manifest, folder)
    if faults := [problem for problem in problems if problem not in problems_in(problems, "tools")]:
        raise RunicError(f"{folder / MANIFEST_NAME}: {joined(faults)}")
    module = manifest.get("module", manifest["executable"])
    if not module.endswith(".py"):
        raise RunicError(f'{folder / MANIFEST_NAME} names no Python file. Add one as "module", or write tools by hand.')
    try:
        description = await describe_as_set_up(host, module_package(folder, manifest, module))
    except CallError as error:
        raise RunicError(f"{module}: {error}") from None
    if invalid := [message for code, message, _ in description["leftOut"] if code == "invalid"]:
        raise RunicError(f"{module}: {'; '.join(invalid)}")
    if not description["tools"]:
        raise RunicError(f"{module} gives no tool: {settings_problems_of(description) or 'a manifest needs one'}")
    if problems := manifest_problems(with_code(manifest, description), folder):
        raise RunicError(f"{module} has what a manifest cannot hold: {joined(problems)}")
    path = folder / MANIFEST_NAME
    text = json.dumps(with_code(manifest, description), indent=2, ensure_ascii=False) + "\n"
    write_atomically(path, text.encode(), stat.S_IMODE(path.stat().st_mode))
    return [tool["name"] for tool in description["tools"]]

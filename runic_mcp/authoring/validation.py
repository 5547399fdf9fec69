"""Finds all that is wrong with one package."""

import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

from plugins_sdk._channel import MANIFEST_NAME
from runic_mcp.authoring.code import describe_as_set_up, lagging_entries, module_package, settings_problems_of
from runic_mcp.authoring.portability import mistyped_keys, portability_findings
from runic_mcp.backends import backend_of
from runic_mcp.catalog.registry import candidate
from runic_mcp.errors import CallError, Finding, RunicError
from runic_mcp.host import Host
from runic_mcp.manage.packs import build_to_inspect
from runic_mcp.manage.switches import existing_folder, resolve_folder
from runic_mcp.model import Choices, Found
from runic_mcp.names import is_valid_id
from runic_mcp.sources.folders import REGISTERED, Executable
from runic_mcp.sources.manifest import manifest_problems, offer_of_description, problems_in, read_manifest


async def validate(host: Host, target: str) -> list[Finding]:
    """`target` is a folder package, a pack's project, or the id of a package."""
    folder = resolve_folder(target)
    is_project = any(os.path.exists(folder / name) for name in (MANIFEST_NAME, "pyproject.toml"))
    if is_project or not is_valid_id(target) or (folder.is_dir() and target not in host.catalog.registry.by_id):
        folder = existing_folder(target)
    else:
        found = host.catalog.registry.package(target).found
        if not os.path.isabs(found.location):
            return await _check_pack(host, found)
        folder = Path(found.location)
    if (folder / "pyproject.toml").exists() and not (folder / MANIFEST_NAME).exists():
        return await _check_project(host, folder)
    return await _check_folder(host, folder)


async def _check_project(host: Host, folder: Path) -> list[Finding]:
    with tempfile.TemporaryDirectory(prefix="runic-validate-") as scratch:
        try:
            packages = build_to_inspect(host.catalog.home, Path(scratch), folder)
        except RunicError as error:
            return [Finding("error", "pyproject.toml", str(error))]
        return [finding for package in packages for finding in await _check_pack(host, package)]


async def _check_pack(host: Host, found: Found) -> list[Finding]:
    if not found.id or not found.program or not found.program.is_resident:
        return [Finding("error", found.location, problem.message) for problem in found.problems]
    subject = str(found.program)
    description, findings = await _check_code(host, found, subject)
    return findings + list(portability_findings(subject, found.id, description and description["tools"]))


async def _check_code(host: Host, package: Found, subject: str) -> tuple[dict[str, Any] | None, list[Finding]]:
    try:
        description = await describe_as_set_up(host, package)
    except CallError as error:
        return None, [Finding("error", subject, str(error))]
    offer = offer_of_description(description)
    findings = [Finding("error" if p.code == "invalid" else "warning", subject, p.message) for p in offer.left_out]
    findings += [
        Finding("warning", subject, f"tool {t['name']}: {t['warning']}") for t in description["tools"] if "warning" in t
    ]
    findings += [
        Finding("warning", subject, f"tool {tool['name']} has no docstring, which is what tells a model when to use it")
        for tool in description["tools"]
        if tool["description"] == tool["name"].replace("_", " ")
    ]
    if not offer.items() and not offer.guard_hooks and not offer.left_out:
        reason = settings_problems_of(description) or "return them from runic_tools"
        findings.append(Finding("warning", subject, f"it gives no tools: {reason}"))
    return description, findings


async def _check_folder(host: Host, folder: Path) -> list[Finding]:
    try:
        manifest = read_manifest(folder)
    except RunicError as error:
        return [Finding("error", str(folder), str(error))]
    problems = manifest_problems(manifest, folder)
    findings = [Finding("error", MANIFEST_NAME, problem.message) for problem in problems]
    if not isinstance(manifest, dict):
        return findings

    def is_sound(*keys: str) -> bool:
        return not problems_in(problems, *keys)

    if is_sound("tools"):
        findings += [Finding("warning", MANIFEST_NAME, miss) for miss in mistyped_keys(manifest)]
    if is_sound("executable"):
        executable = Executable(str(folder / manifest["executable"]), str(folder))
        package = candidate(Found(REGISTERED, str(folder), str(folder), program=executable), "unnamed", Choices())
        findings += [Finding("error", manifest["executable"], p.message) for p in backend_of(package).check(package)]
    if "module" in manifest and is_sound("module"):
        code = module_package(folder, manifest, manifest["module"])
        description, code_findings = await _check_code(host, code, manifest["module"])
        findings += code_findings
        if description and is_sound("tools", "settings") and (lagging := lagging_entries(manifest, description)):
            fix = f"run: runic mcp manifest {shlex.quote(str(folder))}"
            findings.append(Finding("error", MANIFEST_NAME, f"it differs from the code in {', '.join(lagging)}; {fix}"))
    return findings + list(portability_findings(MANIFEST_NAME, str(manifest.get("id", "")), manifest.get("tools")))

"""Whether each enabled package and each guard could run now."""

import asyncio
import shlex
from collections.abc import Iterator

from runic_mcp.findings import Finding
from runic_mcp.guards import guard_problem
from runic_mcp.host import Host
from runic_mcp.model import Package, PythonCode
from runic_mcp.registry import Registry, settings_problem
from runic_mcp.runners.launch import launch_problem


async def check_packages(host: Host) -> list[Finding]:
    python = [p for p in host.catalog.registry.by_id.values() if p.enabled and isinstance(p.program, PythonCode)]
    await asyncio.gather(*map(host.describer.verify, python))
    registry = host.catalog.registry
    findings = [finding for package in registry.packages for finding in _check(package)]
    return [*findings, *_missing(registry, host.catalog.enabled_folders()), *_check_guards(registry)]


def _check(package: Package) -> Iterator[Finding]:
    subject = package.id or package.location
    if not package.enabled or package.source == "built-in":
        if package.problem:
            yield Finding("warning", package.location, package.problem)
        return
    problems = [problem for problem in (package.problem, launch_problem(package), settings_problem(package)) if problem]
    yield from (Finding("error", subject, problem) for problem in problems)
    if notice := package.ungranted_notice():
        yield Finding("warning", subject, notice)
    if package.description.guard_hooks and not package.choices.guard:
        yield Finding("warning", subject, f"its guard hooks are off. Run: runic mcp enable {package.id} --guard")
    elif not problems:
        yield Finding("ok", subject, f"ready, from {package.origin}")


def _missing(registry: Registry, enabled_folders: dict[str, str | None]) -> Iterator[Finding]:
    present = {(package.id, package.origin) for package in registry.packages}
    for (package_id, origin), choices in registry.choices.items():
        if choices.enabled and (package_id, origin) not in present:
            fix = f"Install it again, or forget it and its settings: runic mcp remove {package_id}"
            yield Finding("error", package_id, f"it is enabled, but {origin} is gone or no longer has it. {fix}")
    for folder in enabled_folders.keys() - {package.location for package in registry.packages}:
        fix = f"Bring it back, or run: runic mcp remove {shlex.quote(folder)}"
        yield Finding("warning", enabled_folders[folder] or folder, f"it is enabled, but {folder} is missing. {fix}")


def _check_guards(registry: Registry) -> Iterator[Finding]:
    for guard_id, origin in registry.guards:
        if problem := guard_problem(registry.by_id.get(guard_id), origin):
            fix = f"Mend it, or run: runic mcp disable {guard_id}"
            yield Finding("error", guard_id, f"this guard {problem}, so every call is blocked. {fix}")

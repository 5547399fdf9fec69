"""Whether each enabled package and each guard could run now."""

import asyncio
import shlex
from collections.abc import Iterator

from runic_mcp.backends import backend_of
from runic_mcp.catalog import Catalog
from runic_mcp.catalog.permissions import permissions_of, widening_notice
from runic_mcp.catalog.registry import settings_problem, ungranted_notice, why_missing
from runic_mcp.errors import CallError, Finding
from runic_mcp.host import Host
from runic_mcp.host.guards import guard_problem, unguarded_reads
from runic_mcp.manage.sandbox import why_not_confined
from runic_mcp.model import Package, Ready
from runic_mcp.names import BUILTIN_ID
from runic_mcp.process.sandbox import unenforced
from runic_mcp.sources.servers import login_notice


async def check_packages(host: Host) -> list[Finding]:
    catalog = host.catalog
    packages = [package for package in catalog.registry.by_id.values() if package.id != BUILTIN_ID]
    failures = await asyncio.gather(*(_failure_to_start(host, package) for package in packages))
    findings = [
        finding
        for package, failure in zip(packages, failures, strict=True)
        for finding in _check(catalog.registry.by_id.get(package.id, package), failure)
    ]
    findings += [
        Finding("warning", package.id, notice)
        for package, failure in zip(packages, failures, strict=True)
        if (notice := login_notice(catalog.home, package, has_failed=bool(failure)))
    ]
    findings += [Finding("warning", found.location, reason) for found, reason in catalog.registry.rejected]
    findings += [Finding("error", ", ".join(ids), message) for ids, message in catalog.registry.resources.conflicts()]
    return [*findings, *_missing(catalog), *_check_guards(catalog), *_check_sandbox(packages)]


async def _failure_to_start(host: Host, package: Package) -> str | None:
    """The package is started afresh, since the cache cannot know that a library has gone or come."""
    if not package.choices.enabled or not package.found.program or not package.program.is_resident:
        return None
    if not isinstance(package.state, Ready) or package.state.is_provisional:
        return await host.supervisor.describe(package)
    try:
        await host.supervisor.try_out(package, describe=False)
    except CallError as error:
        return str(error)
    return None


def _check(package: Package, failure: str | None) -> Iterator[Finding]:
    if not package.choices.enabled:
        if package.problem:
            yield Finding("warning", package.found.location, package.problem)
        return
    problems = [problem for problem in (failure or package.problem, settings_problem(package)) if problem]
    if package.found.program:
        problems += [problem.message for problem in backend_of(package).check(package)]
    yield from (Finding("error", package.id, problem) for problem in problems)
    yield from (Finding("warning", package.id, f"left out: {problem.message}") for problem in package.offer.left_out)
    for notice in filter(None, [ungranted_notice(package), widening_notice(package)]):
        yield Finding("warning", package.id, notice)
    if package.choices.sandbox.mode == "unavailable" and not why_not_confined():
        fix = f"This machine can now confine it. Run: runic mcp enable {package.id}"
        yield Finding("warning", package.id, f"it has full access, although it asks for less. {fix}")
    if package.offer.guard_hooks and not package.choices.guard:
        yield Finding("warning", package.id, f"its guard hooks are off. Run: runic mcp enable {package.id} --guard")
    elif not problems:
        yield Finding("ok", package.id, f"ready, from {package.found.place}")


def _missing(catalog: Catalog) -> Iterator[Finding]:
    found = catalog.registry.found()
    yield from (Finding("error", key[0], why_missing(*key)) for key in catalog.missing())
    enabled_folders = catalog.consent.enabled_folders()
    for folder in enabled_folders.keys() - {one.location for one in found}:
        fix = f"Bring it back, or run: runic mcp remove {shlex.quote(folder)}"
        yield Finding("warning", enabled_folders[folder] or folder, f"it is enabled, but {folder} is missing. {fix}")


def _check_guards(catalog: Catalog) -> Iterator[Finding]:
    for guard_id, origin in catalog.consent.guards:
        if problem := guard_problem(catalog.registry.by_id.get(guard_id), origin):
            fix = f"Fix it, or run: runic mcp disable {guard_id}"
            yield Finding("error", guard_id, f"this guard {problem}, so every call is blocked. {fix}")
        elif (problem := unguarded_reads(catalog.registry.by_id[guard_id])) and _has_reads(catalog):
            yield Finding(
                "warning", guard_id, f"this guard {problem}, so those are blocked. Upgrade it, or add the hook."
            )


def _check_sandbox(packages: list[Package]) -> Iterator[Finding]:
    enabled = [package for package in packages if package.choices.enabled and package.found.program]
    confined = [package.id for package in enabled if permissions_of(package) is not None]
    if not (reason := why_not_confined()):
        yield Finding("ok", "sandbox", "a confined process could read a granted file, and not the one beside it")
        yield Finding("ok", "sandbox", " ".join(["This system cannot enforce everything.", *unenforced()]))
    elif confined:
        fix = "To give one full access, run: runic mcp sandbox ID --off"
        yield Finding("error", "sandbox", f"{', '.join(confined)} must be confined, but {reason}. {fix}")
    else:
        yield Finding("warning", "sandbox", f"every package has full access, because {reason}")


def _has_reads(catalog: Catalog) -> bool:
    return bool(catalog.registry.resources.served) or any(catalog.registry.served_prompts())

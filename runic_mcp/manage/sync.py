"""Carries out the plan for a set-up file. A package is built and tried first, and then stored in one step."""

import asyncio
import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from operator import or_

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.definitions import hashes_of
from runic_mcp.catalog.permissions import permissions_in_words
from runic_mcp.catalog.registry import candidate, with_offer
from runic_mcp.errors import CallError, RunicError, joined
from runic_mcp.host import Host
from runic_mcp.manage.packs import build_pack, choices_for, earlier_source, put_in_use, refuse_a_strangers
from runic_mcp.manage.plan import Step, has_version, is_same_place, missing_secrets, variables_in
from runic_mcp.manage.sandbox import consented, with_links
from runic_mcp.manage.specs import PackSource
from runic_mcp.manage.switches import refuse_taken_id
from runic_mcp.model import Found, Offer, Package, Ready, Sandbox
from runic_mcp.sources.manifest import offer_of_description
from runic_mcp.sources.servers import MountedServer, filled_in, found_server, needs_login
from runic_mcp.store.consent import ConsentEditor

_AT_ONCE = 4


async def apply_plan(
    host: Host, groups: list[list[Step]], variables: Mapping[str, str], report: Callable[[Step], None]
) -> None:
    """Each group is one package, or those of one pack. `report` gets each step, with its problem if it has failed."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def apply(steps: list[Step]) -> None:
        async with slots:
            try:
                source = steps[0].wanted.source
                if source and any(step.is_new for step in steps):
                    await _install(host, steps, source, variables)
                else:
                    packages = [await _prepared(host, step, _located(step)) for step in steps]
                    with host.catalog.editing() as consent:
                        _store(host.catalog, consent, steps, packages)
            except (RunicError, OSError) as error:
                for step in steps:
                    step.problem = str(error)
            for step in steps:
                report(step)

    await asyncio.gather(*map(apply, groups))


def with_own_secrets(catalog: Catalog, source: PackSource) -> PackSource:
    """The source with the login that the user has already given for that place, unless the environment has one."""
    earlier = earlier_source(catalog.home, source.name)
    if not earlier or not is_same_place(earlier, source) or any(map(os.environ.get, variables_in(source))):
        return source
    return replace(source, credentials=earlier.credentials or source.credentials, query=earlier.query or source.query)


async def _install(host: Host, steps: list[Step], source: PackSource, variables: Mapping[str, str]) -> None:
    catalog = host.catalog
    refuse_a_strangers(catalog, source)
    source = with_own_secrets(catalog, source)
    unset = [name for name in variables_in(source) if not variables.get(name)]
    # Without them, git or uv may still have a login of its own.
    parts = {key: filled_in(getattr(source, key), variables) for key in ("location", "credentials", "query")}
    source = replace(source, location=parts["location"], credentials=parts["credentials"], query=parts["query"])
    grants = [step.after.sandbox.granted for step in steps if step.after.sandbox.is_confined]
    is_built, build_grants = False, reduce(or_, grants) if any(step.confines_build for step in steps) else None
    try:
        async with build_pack(catalog.home, source, build_grants) as build:
            is_built = True
            if not has_version(build.source, source):
                raise RunicError(
                    f"The file asks for version {source.version}, and its source holds {build.source.version}. "
                    "Change version in the file, or bring that version back."
                )
            by_id = {pack.id: pack for pack in build.packs}
            if absent := [step.id for step in steps if step.id not in by_id]:
                present = ", ".join(filter(None, by_id)) or "none"
                raise RunicError(f"{source.name} has no package {absent[0]}. Use one of its ids in the file: {present}")
            packages = [await _prepared(host, step, by_id[step.id]) for step in steps]

            def choose(consent: ConsentEditor) -> None:
                others = choices_for(catalog, build)
                _store(catalog, consent, steps, packages)
                for package_id in others.keys() - {step.id for step in steps}:
                    sandbox = others[package_id].sandbox
                    is_unconfined = grants and not sandbox.is_confined and not others[package_id].enabled
                    consent.confine((package_id, packages[0].origin), Sandbox("on") if is_unconfined else sandbox)

            named = replace(build, packs=[package.found for package in packages])
            put_in_use(catalog, named, enable=False, choose=choose)
    except RunicError as error:
        hint = "If its source has moved, change source in the file."
        hint = f"If its source needs a login, set {' and '.join(unset)} and run this again." if unset else hint
        text = str(error) if is_built else f"{error}\n{hint}"
        for value in filter(None, map(variables.get, variables_in(steps[0].wanted.source or source))):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", text)
        raise RunicError(text) from None


def _located(step: Step) -> Found:
    """As `add` does, note where this shell finds a new server's command."""
    server = step.found.program
    if not (step.is_new and isinstance(server, MountedServer) and server.command):
        return step.found
    if not (program := shutil.which(server.command[0], path=step.after.settings.get("PATH"))) and step.after.enabled:
        raise RunicError(f"There is no program {server.command[0]}. Install it, or change command in the file.")
    found_in = os.path.dirname(os.path.abspath(program)) if program and os.sep not in server.command[0] else None
    return found_server(step.id, replace(server, found_in=found_in).as_table())


async def _prepared(host: Host, step: Step, found: Found) -> Package:
    """The package as it is to be stored, once it has shown that it works that way."""
    if found.problems:
        raise RunicError(f"It is invalid: {joined(found.problems)}")
    package = _with_sandbox(host.catalog, step, candidate(found, step.id, step.after))
    offer = await _offer_of(host, step, package) if step.after.enabled else None
    if step.after.guard and offer and not offer.guard_hooks:
        raise RunicError("It cannot be a guard: it has neither runic_before_call nor runic_after_call.")
    if step.after.pinned == {} and step.before.pinned is None and offer:
        package = replace(package, choices=replace(package.choices, pinned=hashes_of(offer)))
    return package


def _with_sandbox(catalog: Catalog, step: Step, package: Package) -> Package:
    sandbox, declared = step.after.sandbox, package.found.permissions
    is_started_anew = step.is_new or (step.after.enabled and not step.before.enabled)
    if not sandbox.is_confined:
        return consented(catalog.home, package) if is_started_anew else package
    if (
        is_started_anew
        and declared
        and step.wanted.choices.sandbox.is_confined
        and not sandbox.accepted.covers(declared)
    ):
        raise RunicError(
            f"It declares more than the file shows: it {permissions_in_words(declared)}. "
            "If you trust it with that, put it under permissions in the file."
        )
    consented(catalog.home, package, sandbox.granted, accept=False)  # Raises unless it can be confined to that.
    return with_links(candidate(package.found, step.id, step.before), package)


async def _offer_of(host: Host, step: Step, package: Package) -> Offer | None:
    """None if it cannot be known until the user has given a secret, or has logged in."""
    if not package.program.is_resident:
        return package.found.offer
    state = host.catalog.descriptions.state_of(package)
    is_waiting = bool(missing_secrets(step.wanted, package))
    if isinstance(state, Ready) and not state.is_provisional:
        offer = state.offer
    elif is_waiting and step.wanted.server:
        return None
    else:
        try:
            description = await host.supervisor.try_out(package)
        except CallError as error:
            if (is_waiting and not step.before.enabled) or needs_login(host.catalog.home, package):
                return None
            raise RunicError(f"It was left as it was, because {error}") from None
        host.catalog.descriptions.put(package, description)
        offer = offer_of_description(description)
    changed = [(name,) for name, value in step.after.settings.items() if step.before.settings.get(name) != value]
    if rejections := [p for p in offer.settings_problems if p.code != "missing" and p.path[:1] in changed]:
        raise RunicError(f"It rejects a setting in the file: {joined(rejections)}")
    return with_offer(package, offer).offer


def _store(catalog: Catalog, consent: ConsentEditor, steps: list[Step], packages: list[Package]) -> None:
    for step, package in zip(steps, packages, strict=True):
        if catalog.consent.choices(package.id, package.origin) != step.before:
            raise RunicError("Another command has changed it since the plan was shown. Run this again.")
        if package.choices.enabled and not step.wanted.server:
            refuse_taken_id(catalog, package.found)
    for step, package in zip(steps, packages, strict=True):
        server = package.found.program
        definition = server.as_table() if isinstance(server, MountedServer) else None
        consent.store((package.id, package.origin), package.choices, definition, by_path=step.is_new)

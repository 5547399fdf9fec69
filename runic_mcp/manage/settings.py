"""Stores a package's settings and limits. Nothing is stored that the package rejects."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import candidate, with_offer
from runic_mcp.errors import CallError, RunicError, did_you_mean, joined
from runic_mcp.manage.sandbox import with_links
from runic_mcp.model import Json, Package, Ready
from runic_mcp.names import SETTING_NAME_PATTERN
from runic_mcp.sources.manifest import offer_of_description
from runic_mcp.store.config import LIMIT_RULES
from runic_mcp.store.formats import FileFormat

if TYPE_CHECKING:
    from runic_mcp.host import Host

# Linux refuses to start a process with a variable past 128 KiB.
VALUE_LIMIT_BYTES = 100 * 2**10

# A running server notices a change, and ends its worker, within this time.
SERVERS_LET_GO_SECONDS = 1.5

_LIMITS = FileFormat({"properties": LIMIT_RULES})


def full_name(package: Package, name: str) -> str:
    """The name of a limit, or of a setting. A declared setting may be named in any case, and without its prefix."""
    if name.replace("-", "_") in LIMIT_RULES:
        return name.replace("-", "_")
    name = _declared_name(package, name)
    if not re.fullmatch(SETTING_NAME_PATTERN, name):
        raise RunicError("A setting's name has only letters, digits and underscores, and does not start with a digit.")
    return name


def with_known_settings(catalog: Catalog, package: Package) -> Package:
    """A disabled package is not run, so its settings are those that the same code declared when it last ran."""
    is_unknown = not package.choices.enabled and package.found.program and package.program.is_resident
    offer = catalog.descriptions.earlier_offer(package) if is_unknown else None
    return with_offer(package, offer) if offer else package


def complete_names(catalog: Catalog, package_id: str) -> dict[str, str]:
    """Rename the settings that were stored under a short name before the package had declared them."""
    package = catalog.registry.package(package_id)
    stored = package.choices.settings
    full = {name: _declared_name(package, name) for name in stored}
    # Of two short names for one setting, the later is renamed, and the other keeps its value.
    latest = {full[name]: name for name in stored if full[name] not in stored}
    if not (renamed := {short: name for name, short in latest.items()}):
        return {}
    with catalog.editing() as consent:
        choices = catalog.consent.choices(package.id, package.origin)
        settings = {renamed.get(name, name): value for name, value in choices.settings.items()}
        consent.configure((package.id, package.origin), settings, choices.limits)
    return renamed


def set_values(catalog: Catalog, package_id: str, values: Mapping[str, str]) -> None:
    """Store all of the values, each under its full name, or none of them."""
    package = catalog.registry.package(package_id)
    limits = {name: _as_limit(package, name, text) for name, text in values.items() if name in LIMIT_RULES}
    settings = {name: _as_setting(name, text) for name, text in values.items() if name not in LIMIT_RULES}
    description, tried = None, None
    if settings and package.choices.enabled and package.found.program and package.program.is_resident:
        from runic_mcp.host import run_with_host

        choices = replace(package.choices, limits={**package.choices.limits, **limits})
        tried = candidate(package.found, package.id, choices)
        # A granted variable would hide the value that is to be stored.
        tried = with_links(package, replace(tried, settings={**tried.settings, **settings}))
        description = run_with_host(catalog, partial(_try_out, package=package, changed=tried, settings=settings))
    with catalog.editing() as consent:
        stored = catalog.consent.choices(package.id, package.origin)
        before = replace(package, choices=stored)
        sandbox = with_links(before, replace(before, settings={**package.settings, **settings})).choices.sandbox
        if sandbox != stored.sandbox:
            consent.confine((package.id, package.origin), sandbox)
        consent.configure((package.id, package.origin), {**stored.settings, **settings}, {**stored.limits, **limits})
        if tried and description:  # Under the lock, so that a server finds it with the new settings.
            catalog.descriptions.put(tried, description)


def unset_value(catalog: Catalog, package_id: str, name: str) -> str:
    with catalog.editing() as consent:
        package = catalog.registry.package(package_id)
        settings, limits = dict(package.choices.settings), dict(package.choices.limits)
        name = name if name in settings else full_name(with_known_settings(catalog, package), name)
        if (settings if name in settings else limits).pop(name, None) is None:
            suggestion = did_you_mean(name, [*settings, *limits])
            raise RunicError(f"Package {package.id} has no stored setting {name}.{suggestion}")
        consent.configure((package.id, package.origin), settings, limits)
    return name


def _declared_name(package: Package, name: str) -> str:
    declared = {setting.name for setting in package.offer.settings}
    spellings = (name, name.upper(), f"{package.id}_{name}".upper().replace("-", "_"))
    return next((spelling for spelling in spellings if spelling in declared), name)


def _as_setting(name: str, value: str) -> str:
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise RunicError(f"The value of {name} is not UTF-8 text.") from None
    if "\0" in value or size > VALUE_LIMIT_BYTES:
        raise RunicError("A setting is an environment variable: it holds no NUL byte, and at most 100 KiB.")
    return value


def _as_limit(package: Package, name: str, text: str) -> float:
    if package.found.program and name not in package.limits:
        raise RunicError(f"Package {package.id} has no limit {name}. Its limits are: {', '.join(package.limits)}.")
    is_number = re.fullmatch(r"[0-9][0-9_]{0,20}(\.[0-9]+)?|\.[0-9]+", text := text.strip())
    value = float(text.replace("_", "")) if is_number else -1.0
    number = int(value) if value.is_integer() else value
    if problems := _LIMITS.problems({name: number}):
        raise RunicError(f"{joined(problems)}, with no unit. Nothing was stored.")
    return number


async def _description_or_failure(host: "Host", package: Package) -> tuple[Json | None, CallError | None]:
    try:
        return await host.supervisor.try_out(package), None
    except CallError as error:
        return None, error


async def _try_out(host: "Host", package: Package, changed: Package, settings: Mapping[str, str]) -> Json | None:
    """The description under the new settings. None if the package is known not to start without them either."""
    import asyncio

    description, failure = await _description_or_failure(host, changed)
    if failure and not (await _description_or_failure(host, package))[0]:
        if not isinstance(package.state, Ready) or package.program.is_live:
            return None
        # It has run before, so its worker in a running server may hold a lock. A new value restarts that anyway.
        with host.catalog.editing() as consent:
            consent.reload(package.id)
        await asyncio.sleep(SERVERS_LET_GO_SECONDS)
        description, failure = await _description_or_failure(host, changed)
    if not description:
        raise RunicError(f"Nothing was stored, because with that value {package.id} fails: {failure}")
    known = {(problem.code, problem.path) for problem in package.offer.settings_problems}
    rejections = [
        problem
        for problem in offer_of_description(description).settings_problems
        if (problem.path and problem.path[0] in settings)
        or (problem.code != "missing" and (problem.code, problem.path) not in known)
    ]
    if rejections:
        raise RunicError(f"Nothing was stored, because {package.id} rejects it: {joined(rejections)}")
    return description

"""Installs, upgrades and removes packs that have an environment of their own.

An install has three steps: `build_pack`, `try_out` and `put_in_use`. Only the last one changes what is installed, so a
failure or an interruption leaves the pack as it was. Several installs can run side by side on one event loop.
"""

import asyncio
import filecmp
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from importlib_metadata import Distribution

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import candidate
from runic_mcp.errors import CallError, RunicError, joined
from runic_mcp.host import Host
from runic_mcp.host.confinement import rights_of
from runic_mcp.manage.building import Build, Builder
from runic_mcp.manage.sandbox import consented, require_confinement
from runic_mcp.manage.specs import PackSource, installed_source, parse_spec, write_record
from runic_mcp.manage.switches import refuse_taken_id
from runic_mcp.manage.uv import Uv
from runic_mcp.model import Choices, Found, Offer, Permissions, Ready, Sandbox, Tool
from runic_mcp.names import normalize_distribution, served_name
from runic_mcp.process.rights import Rights
from runic_mcp.sources.manifest import offer_of_description
from runic_mcp.sources.packs import SOURCE, installed_distributions, site_packages
from runic_mcp.store import environments
from runic_mcp.store.config import Config
from runic_mcp.store.consent import Consent, ConsentEditor, Key
from runic_mcp.store.home import Home


@dataclass(frozen=True)
class Installed:
    build: Build
    tools: dict[str, Tool]
    """By their served names."""
    earlier_version: str | None
    """None for a first install."""
    earlier_tools: dict[str, Tool] | None
    """None if they are not known."""


async def install_pack(host: Host, source: PackSource, grants: Permissions | None = None) -> Installed:
    """Install the pack and enable it, or replace it and keep its switch. With `grants`, it is confined."""
    refuse_a_strangers(host.catalog, source)
    async with build_pack(host.catalog.home, source, grants) as build:
        return await _replace(host, build, grants)


async def upgrade_pack(host: Host, distribution: str) -> Installed | None:
    """Install the newest from where the pack came. Returns None, and leaves it running, if that is what it has."""
    home = host.catalog.home
    link = environments.link_of(home, distribution)
    async with build_pack(home, installed_source(home, distribution).newest()) as build:
        if not await asyncio.to_thread(_have_same_content, link, build.environment):
            return await _replace(host, build)
        write_record(link, build.source)  # A new commit may have changed nothing that is installed.
        return None


@asynccontextmanager
async def build_pack(home: Home, source: PackSource, grants: Permissions | None = None) -> AsyncIterator[Build]:
    """A new environment with exactly that source. It is deleted after the block, unless it was put in use.

    The build is confined if there are `grants`, or if it replaces a confined pack.
    """
    Config.read(home)  # A damaged file is better reported before the download.
    if grants is not None:
        require_confinement()

    with environments.new_environment(home) as environment:
        with Uv(home) as uv:
            rights_for = partial(_build_rights, home, source, grants)
            build = await uv.in_thread(Builder(uv, home, environment, source, rights_for).build)
        yield build


def build_to_inspect(home: Home, environment: Path, project: Path) -> list[Found]:
    """The packs of a project, installed in the empty folder. The build is confined if an install's would be."""
    source = parse_spec(str(project), editable=True)
    with Uv(home) as uv:
        builder = Builder(uv, home, environment, source, partial(_build_rights, home, source, None))
        return builder.build(compile_bytecode=False).packs


def _build_rights(home: Home, source: PackSource, grants: Permissions | None, distribution: str) -> Rights | None:
    sandboxes = _sandboxes_of(Consent(home), f"{SOURCE}:{distribution}")
    # A folder is the user's own, and its first build was not confined either.
    if grants is None and not any(sandbox.mode == "on" or source.kind != "folder" for sandbox in sandboxes):
        return None
    readable = (path for granted in (grants, *(s.granted for s in sandboxes)) if granted for path in granted.paths())
    return rights_of(home, Permissions(tuple(readable), network=True))


def choices_for(catalog: Catalog, build: Build, grants: Permissions | None = None) -> dict[str, Choices]:
    """The choices with which each package of the build runs. A confined pack gains no right by being upgraded."""
    choices = {}
    is_any_confined = bool(_sandboxes_of(catalog.consent, build.packs[0].origin))
    for pack in build.packs:
        if pack.id and pack.program:
            stored = catalog.consent.choices(pack.id, pack.origin)
            if is_any_confined and (pack.id, pack.origin) not in catalog.consent.stored:
                stored = replace(stored, sandbox=Sandbox("on"))
            package = candidate(pack, pack.id, stored)
            choices[pack.id] = consented(catalog.home, package, grants, accept=False).choices
    return choices


async def try_out(host: Host, build: Build, choices: Mapping[str, Choices] | None = None) -> dict[str, Offer]:
    """Start each of its packages, under the choices given for its id or else the stored ones, and return the offers."""
    offers = {}
    for pack in build.packs:
        refuse_taken_id(host.catalog, pack)
        try:
            if pack.problems or not pack.id:
                raise CallError(joined(pack.problems))
            chosen = (choices or {}).get(pack.id) or host.catalog.consent.choices(pack.id, pack.origin)
            package = candidate(pack, pack.id, chosen)
            description = await host.supervisor.try_out(package)
        except CallError as error:
            is_upgrade = pack.id in host.catalog.registry.by_id
            hint = f"\nIf a running server holds what it needs, first run: runic mcp reload {pack.id}" * is_upgrade
            raise RunicError(f"{pack.location} was not installed, and nothing was changed: {error}{hint}") from None
        host.catalog.descriptions.put(package, description)
        offers[pack.id] = offer_of_description(description)
    return offers


def put_in_use(
    catalog: Catalog, build: Build, enable: bool = True, choose: Callable[[ConsentEditor], None] | None = None
) -> None:
    """An upgrade keeps each package's switch. With `enable`, a new package is enabled unless all the others are off.

    `choose` adds the caller's own choices to the same transaction.
    """
    distribution, origin = build.source.name, build.packs[0].origin
    with catalog.editing() as consent:
        for pack in build.packs:
            refuse_taken_id(catalog, pack)
        is_upgrade = environments.link_of(catalog.home, distribution).is_symlink()
        before = {found.id for found in catalog.registry.found() if found.origin == origin and is_upgrade}
        is_any_on = any(choices.enabled for key, choices in catalog.consent.stored.items() if key[1] == origin)
        if choose:
            choose(consent)
        consent.links[distribution] = build.environment.name
        for pack in build.packs:
            if enable and pack.id and (not is_upgrade or (pack.id not in before and is_any_on)):
                consent.enable((pack.id, origin))


def distribution_of(catalog: Catalog, name: str) -> str:
    """The distribution that the user means by a package's id or by its own name, if `install` made its environment."""
    if name not in catalog.registry.by_id and normalize_distribution(name) in environments.in_use(catalog.home):
        return normalize_distribution(name)
    found = catalog.registry.package(name).found
    if found.source != SOURCE:
        raise RunicError(f"{name} is not an installed pack, so there is nothing to upgrade.")
    _refuse_beside_the_host(catalog, found, "install --upgrade")
    return found.location


def packages_of(catalog: Catalog, pack: Found) -> set[Key]:
    """All that goes when the pack is removed: the packages of its distribution, and those that it once had."""
    _refuse_beside_the_host(catalog, pack, "uninstall")
    present = {(found.id, found.origin) for found in catalog.registry.found() if found.id}
    return {key for key in (*catalog.consent.stored, *present) if key[1] == pack.origin}


def uninstall_pack(catalog: Catalog, pack: Found) -> None:
    with catalog.editing() as consent:
        keys = packages_of(catalog, pack)
        consent.forget(keys)
        consent.links[pack.location] = None
    for package_id, _ in keys:
        catalog.descriptions.forget(package_id)
    environments.delete_unused(catalog.home)


def refuse_a_strangers(catalog: Catalog, source: PackSource) -> None:
    """On an index, anyone may own the name by which the user knows a package that came from elsewhere."""
    if source.kind != "index":
        return
    name = source.name
    packs = {found.location for found in catalog.registry.found() if found.source == SOURCE}
    holder = catalog.registry.by_id.get(name)
    if name in packs and (earlier := earlier_source(catalog.home, name)) and earlier.kind != "index":
        raise RunicError(
            f"Nothing was fetched: {name} was not installed from an index, where that name may be someone else's. "
            f"To upgrade it, run: runic mcp install {earlier.newest().arguments()}\n"
            f"To take it from the index, first run: runic mcp remove {name}"
        )
    if holder and name not in packs:
        place = holder.found.location
        earlier = earlier_source(catalog.home, place) if place in packs else None
        upgrade = f" To upgrade that, run: runic mcp install {earlier.newest().arguments() if earlier else place}"
        raise RunicError(
            f"Nothing was fetched: {name} is the id of {place}, and on an index that name may be someone else's."
            + upgrade * (place in packs)
            + f"\nIf you do mean the distribution {name}, first remove the package that has this id."
        )


def earlier_source(home: Home, distribution: str) -> PackSource | None:
    with suppress(RunicError):
        return installed_source(home, distribution)
    return None


def _refuse_beside_the_host(catalog: Catalog, pack: Found, verb: str) -> None:
    if not environments.link_of(catalog.home, pack.location).is_symlink():
        raise RunicError(
            f"{pack.location} is installed beside the host, not by runic. "
            f"Use the tool that put it there, such as: pip {verb} {pack.location}"
        )


def _sandboxes_of(consent: Consent, origin: str) -> list[Sandbox]:
    """Those of the distribution's confined packages."""
    return [chosen.sandbox for key, chosen in consent.stored.items() if key[1] == origin and chosen.sandbox.is_confined]


async def _replace(host: Host, build: Build, grants: Permissions | None = None) -> Installed:
    origin, earlier = build.packs[0].origin, earlier_source(host.catalog.home, build.source.name)
    choices = choices_for(host.catalog, build, grants)
    # With `grants`, the user wants nothing of it to run unconfined, so the old version is not asked.
    before = await _present_offers(host, origin) if earlier and grants is None else None
    offers = await try_out(host, build, choices)

    def confine(consent: ConsentEditor) -> None:
        for package_id, chosen in choices_for(host.catalog, build, grants).items():
            if chosen.sandbox != host.catalog.consent.choices(package_id, origin).sandbox:
                consent.confine((package_id, origin), chosen.sandbox)

    put_in_use(host.catalog, build, choose=confine)
    return Installed(build, _tools(offers), earlier.version if earlier else None, _tools(before) if before else None)


async def _present_offers(host: Host, origin: str) -> dict[str, Offer] | None:
    """What the installed version offers. It is started to tell that only if it is enabled."""
    offers = {}
    for package in [package for package in host.catalog.registry.by_id.values() if package.origin == origin]:
        offer = package.offer if isinstance(package.state, Ready) else host.catalog.descriptions.earlier_offer(package)
        if not offer and package.choices.enabled and not package.problem:
            with suppress(CallError):
                offer = offer_of_description(await host.supervisor.try_out(package))
        if not offer:
            return None
        offers[package.id] = offer
    return offers


def _tools(offers: Mapping[str, Offer]) -> dict[str, Tool]:
    return {served_name(key, name): tool for key, offer in offers.items() for name, tool in offer.tools.items()}


def _have_same_content(old: Path, new: Path) -> bool:
    sites, before, after = map(site_packages, (old, new)), installed_distributions(old), installed_distributions(new)
    if not (old / "bin/python").exists() or len({site and site.parent.name for site in sites}) > 1:
        return False
    try:
        return before.keys() == after.keys() and all(_have_same_files(before[name], after[name]) for name in after)
    except OSError:
        return False


def _have_same_files(old: Distribution, new: Distribution) -> bool:
    """On an index, a version's files never change. Those at a path or a URL may."""
    if old.version != new.version or not (old.origin or new.origin):
        return old.version == new.version
    names = _own_files(new)
    return names == _own_files(old) and all(
        filecmp.cmp(str(old.locate_file(name)), str(new.locate_file(name)), shallow=False) for name in names
    )


def _own_files(distribution: Distribution) -> set[str]:
    """Without those that the installer writes, which differ each time."""
    return {
        str(path)
        for path in distribution.files or ()
        if path.suffix != ".pyc"
        and path.parts[0] != ".."
        and (not path.parts[0].endswith(".dist-info") or path.name in ("METADATA", "entry_points.txt"))
    }

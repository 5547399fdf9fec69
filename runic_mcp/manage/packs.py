"""Installs, upgrades and removes packs that have an environment of their own.

A new environment is put in use only after it has loaded the pack, so a failure changes nothing.
"""

import shlex
from pathlib import Path
from urllib.parse import unquote, urlsplit

from importlib_metadata import Distribution

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import candidate
from runic_mcp.errors import CallError, RunicError, joined
from runic_mcp.host import Host
from runic_mcp.manage.building import build_environment, name_on_an_index
from runic_mcp.manage.switches import refuse_taken_id
from runic_mcp.model import Found
from runic_mcp.sources.packs import SOURCE, installed_metadata
from runic_mcp.store import environments
from runic_mcp.store.config import Config


async def install_pack(host: Host, spec: str, editable: bool) -> list[Found]:
    catalog = host.catalog
    Config.read(catalog.home)  # A damaged file is better reported before the download.
    if name := name_on_an_index(spec):
        _refuse_a_strangers(catalog, name)
    with environments.new_environment(catalog.home) as environment:
        packs = build_environment(catalog.home, environment, spec, editable)
        for pack in packs:
            await _try_out(host, pack)
        _put_in_use(catalog, environment, packs)
    return packs


def uninstall_pack(catalog: Catalog, pack: Found) -> None:
    link = environments.link_of(catalog.home, pack.location)
    if not link.is_symlink():
        raise RunicError(
            f"{pack.location} is installed beside the host, not by runic. "
            f"Uninstall it with the tool that put it there, such as: pip uninstall {pack.location}"
        )
    with catalog.editing() as consent:
        keys = {key for key in catalog.consent.stored if key[1] == pack.origin}
        keys |= {
            (found.id, found.origin) for found in catalog.registry.found() if found.id and found.origin == pack.origin
        }
        consent.forget(keys)
        link.unlink(missing_ok=True)
    for package_id, _ in keys:
        catalog.descriptions.forget(package_id)
    environments.delete_unused(catalog.home)


def _refuse_a_strangers(catalog: Catalog, name: str) -> None:
    """On an index, anyone may own the name by which the user knows a package that came from elsewhere."""
    packs = {found.location: found for found in catalog.registry.found() if found.source == SOURCE}
    holder = catalog.registry.by_id.get(name)
    if name in packs and (source := _direct_source(catalog, name)):
        raise RunicError(
            f"Nothing was fetched: {name} was not installed from an index, where that name may be someone else's. "
            f"To upgrade it, run: runic mcp install {source}\n"
            f"To take it from the index, first run: runic mcp remove {name}"
        )
    if holder and name not in packs:
        place = holder.found.location
        upgrade = f" To upgrade that, run: runic mcp install {_direct_source(catalog, place) or place}"
        raise RunicError(
            f"Nothing was fetched: {name} is the id of {place}, and on an index that name may be someone else's."
            + upgrade * (place in packs)
            + f"\nIf you do mean the distribution {name}, first remove the package that has this id."
        )


def _direct_source(catalog: Catalog, distribution: str) -> str | None:
    """What to give `install`, for a pack that came from a path or a URL."""
    metadata = installed_metadata(environments.link_of(catalog.home, distribution), distribution)
    if not (origin := metadata and Distribution.at(metadata).origin):
        return None
    if vcs := getattr(origin, "vcs_info", None):
        return shlex.quote(f"{vcs.vcs}+{origin.url}")
    url = urlsplit(origin.url)
    is_editable = getattr(getattr(origin, "dir_info", None), "editable", False)
    return "-e " * is_editable + shlex.quote(unquote(url.path) if url.scheme == "file" else origin.url)


async def _try_out(host: Host, pack: Found) -> None:
    refuse_taken_id(host.catalog, pack)
    try:
        if pack.problems or not pack.id:
            raise CallError(joined(pack.problems))
        package = candidate(pack, pack.id, host.catalog.consent.choices(pack.id, pack.origin))
        description = await host.supervisor.try_out(package)
    except CallError as error:
        is_upgrade = pack.id in host.catalog.registry.by_id
        hint = f"\nIf a running server holds what it needs, first run: runic mcp reload {pack.id}" * is_upgrade
        raise RunicError(f"{pack.location} was not installed, and nothing was changed: {error}{hint}") from None
    host.catalog.descriptions.put(package, description)


def _put_in_use(catalog: Catalog, environment: Path, packs: list[Found]) -> None:
    """An upgrade keeps each package's switch. A package that it adds is enabled unless all the others are off."""
    distribution, origin = packs[0].location, packs[0].origin
    with catalog.editing() as consent:
        for pack in packs:
            refuse_taken_id(catalog, pack)
        is_upgrade = environments.link_of(catalog.home, distribution).is_symlink()
        before = {found.id for found in catalog.registry.found() if found.origin == origin and is_upgrade}
        is_any_on = any(choices.enabled for key, choices in catalog.consent.stored.items() if key[1] == origin)
        environments.put_in_use(catalog.home, distribution, environment)
        for pack in packs:
            if pack.id and (not is_upgrade or (pack.id not in before and is_any_on)):
                consent.enable((pack.id, origin))

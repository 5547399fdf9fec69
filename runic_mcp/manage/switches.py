"""Turns packages, tools and guards on and off, and registers folders."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from plugins_sdk._channel import MANIFEST_NAME
from runic_mcp.catalog import Catalog
from runic_mcp.catalog.definitions import hashes_of
from runic_mcp.catalog.registry import candidate
from runic_mcp.errors import RunicError, joined
from runic_mcp.manage.sandbox import consented, with_links
from runic_mcp.model import Found, Invalid, Package, Permissions
from runic_mcp.names import BUILTIN_ID
from runic_mcp.sources import servers
from runic_mcp.sources.folders import DISCOVERED, read_folder
from runic_mcp.store.consent import ConsentEditor


def enable_package(
    catalog: Catalog,
    package_id: str,
    pass_env: Sequence[str] = (),
    passed_on: Mapping[str, bool] | None = None,
    grants: Permissions | None = None,
) -> None:
    """`passed_on` switches a mounted server's `roots` and `sampling`. With `grants`, it is confined."""
    with catalog.editing() as consent:
        package = catalog.registry.package(package_id)
        if isinstance(package.state, Invalid):
            raise RunicError(f"Package {package.id} is invalid: {package.state.reason}")
        if passed_on and package.found.source != servers.SOURCE:
            raise RunicError(f"--roots and --sampling are for a mounted server, and {package.id} is not one.")
        _consent_to_access(catalog, consent, package, pass_env, grants)
        if passed_on:
            consent.pass_on(package.id, **passed_on)
        consent.enable((package.id, package.origin), pass_env)


def disable_package(catalog: Catalog, package_id: str) -> None:
    """Switch off every claim to the id, even of packages that are gone."""
    if package_id == BUILTIN_ID:
        raise RunicError("The built-in package stays on. To switch off its tools, run: runic mcp disable 'runic_*'")
    with catalog.editing() as consent:
        known = catalog.consent
        origins = {found.origin for found in catalog.registry.found() if known.id_of(found) == package_id}
        origins |= {folder for folder, known_id in known.enabled_folders().items() if known_id == package_id}
        if not origins and not known.problems and all(known_id != package_id for known_id, _ in known.stored):
            raise RunicError(catalog.registry.unknown("package", package_id, catalog.registry.by_id))
        consent.disable(package_id, origins)


def reload_package(catalog: Catalog, package_id: str) -> None:
    with catalog.editing() as consent:
        package = catalog.registry.package(package_id)
        if isinstance(package.state, Invalid):
            raise RunicError(f"Package {package.id} is invalid: {package.state.reason}")
        if not package.choices.enabled:
            raise RunicError(f"Package {package.id} is disabled. Enable it with: runic mcp enable {package.id}")
        consent.reload(package.id)


def pin_package(catalog: Catalog, package_id: str, is_pinned: bool) -> list[str]:
    """Accept what the package offers now, and return what that adds to what it was pinned to."""
    with catalog.editing() as consent:
        package = catalog.registry.package(package_id)
        before, now = package.choices.pinned, hashes_of(package.offer.unpinned or package.offer)
        consent.pin((package.id, package.origin), now if is_pinned else None)
    return [] if before is None else [key for key, digest in now.items() if before.get(key) != digest]


def make_guard(catalog: Catalog, package: Package) -> None:
    if not package.offer.guard_hooks:
        raise RunicError(
            f"Package {package.id} is enabled, but cannot be a guard: "
            "it has neither runic_before_call nor runic_after_call."
        )
    with catalog.editing() as consent:
        consent.make_guard((package.id, package.origin))


def switch_tool(catalog: Catalog, name: str, on: bool) -> Package:
    with catalog.editing() as consent:
        package, tool = catalog.registry.named(name)
        assert tool is not None
        hidden = set(package.choices.hidden_tools) - {tool.name}
        consent.hide_tools((package.id, package.origin), hidden if on else {*hidden, tool.name})
    return package


def forget_missing(catalog: Catalog, package_id: str) -> None:
    """Drop the settings and choices of an id that no package has any more."""
    keys = [key for key in catalog.consent.stored if key[0] == package_id]
    disable_package(catalog, package_id)
    with catalog.editing() as consent:
        consent.forget(keys)


def refuse_taken_id(catalog: Catalog, found: Found) -> None:
    holder = catalog.registry.by_id.get(found.id or "")
    if holder and holder.choices.enabled and holder.origin != found.origin:
        verb = "disable" if holder.found.source == DISCOVERED else "remove"
        raise RunicError(
            f"The id {holder.id} is taken by {holder.found.place}. Give the new package another id or, "
            f"if it replaces that one, first run: runic mcp {verb} {holder.id}"
        )


def resolve_folder(typed: str) -> Path:
    """The folder that the user means by a relative path, `~`, or the path of its manifest."""
    path = Path(os.path.expanduser(typed))
    return Path(os.path.realpath(path.parent if path.name == MANIFEST_NAME else path))


def existing_folder(typed: str) -> Path:
    folder = resolve_folder(typed)
    if not os.path.isdir(folder):
        raise RunicError(f"{folder} is not a folder. Give the folder that holds {MANIFEST_NAME}.")
    return folder


def add_folder(catalog: Catalog, typed: str, grants: Permissions | None = None) -> Package:
    found = read_folder(str(existing_folder(typed)))
    if found.problems or not found.id:
        raise RunicError(f"Cannot add {found.location}: {joined(found.problems)}")
    with catalog.editing() as consent:
        refuse_taken_id(catalog, found)
        package = candidate(found, found.id, catalog.consent.choices(found.id, found.origin))
        _consent_to_access(catalog, consent, package, (), grants)
        consent.enable((found.id, found.origin), by_path=True)
    return catalog.registry.package(found.id)


def drop_registration(catalog: Catalog, found: Found) -> None:
    if found.source == DISCOVERED:
        raise RunicError(
            f"{found.location} is found in {catalog.home.packages_folder}. Move its folder or its link out of there"
            + (f", or run: runic mcp disable {found.id}" if found.id else ".")
        )
    with catalog.editing() as consent:
        consent.unregister(found.location)


def _consent_to_access(
    catalog: Catalog, consent: ConsentEditor, package: Package, pass_env: Sequence[str], grants: Permissions | None
) -> None:
    passed = candidate(
        package.found, package.id, replace(package.choices, pass_env=(*package.choices.pass_env, *pass_env))
    )
    sandbox = with_links(package, consented(catalog.home, passed, grants)).choices.sandbox
    if sandbox != package.choices.sandbox:
        consent.confine((package.id, package.origin), sandbox)

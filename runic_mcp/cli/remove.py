"""`remove`."""

import os
import sys
from collections.abc import Iterable

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.catalog import package_ids
from runic_mcp.cli.output import tell
from runic_mcp.errors import RunicError
from runic_mcp.manage.servers import remove_server
from runic_mcp.manage.switches import drop_registration, forget_missing, resolve_folder
from runic_mcp.model import Found
from runic_mcp.names import BUILTIN_ID
from runic_mcp.sources import servers
from runic_mcp.sources.folders import REGISTERED
from runic_mcp.sources.packs import SOURCE
from runic_mcp.store.consent import Key
from runic_mcp.store.home import Home


@click.command()
@click.argument("name", metavar="ID|PATH", shell_complete=package_ids)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def remove(name: str, yes: bool) -> None:
    """Remove a folder package, a pack or a mounted server.

    A folder package is only taken off the list, and keeps its files and settings. A pack or a server is deleted
    with its settings, so on a terminal you are asked first.

    \b
    Example:
      runic mcp remove git
    """
    from runic_mcp.manage.packs import packages_of, uninstall_pack

    catalog = Catalog(Home.locate())
    if name not in catalog.registry.by_id and any(name == package_id for package_id, _ in catalog.consent.stored):
        _confirm(catalog, f"This forgets {name}.", [key for key in catalog.consent.stored if key[0] == name], yes)
        forget_missing(catalog, name)
        tell(f"Forgot {name} and its settings. The package itself was gone already.")
        return
    package = _by_id_or_location(catalog, name)
    if package.source == servers.SOURCE and package.id:
        _confirm(catalog, f"This removes the server {package.id}.", [(package.id, package.origin)], yes)
        if isinstance(package.program, servers.MountedServer) and package.program.may_log_in:
            from runic_mcp.cli.login import log_out

            log_out(catalog.home, catalog.registry.package(package.id))
        remove_server(catalog, package.id)
        tell(f"Removed {package.id}, with its settings.")
    elif package.source == SOURCE:
        what = f"This deletes {package.location} {package.version}".rstrip()
        _confirm(catalog, f"{what}, with its environment.", packages_of(catalog, package), yes)
        uninstall_pack(catalog, package)
        tell(f"Removed {package.location}, with its environment and its settings.")
    else:
        drop_registration(catalog, package)
        tell(f"Removed the registration of {package.location}. Its files are untouched.")


def _confirm(catalog: Catalog, heading: str, keys: Iterable[Key], yes: bool) -> None:
    tell(heading)
    for key in sorted(keys):
        choices = catalog.consent.choices(*key)
        lost = {"stored settings": choices.settings, "limits": choices.limits, "grants": choices.grants()}
        parts = [f"{kind}: {', '.join(names)}" for kind, names in lost.items() if names]
        tell("; ".join([f"  package {key[0]}", *parts, *["its role as a guard"] * choices.guard]))
    if not yes and sys.stdin.isatty() and not click.confirm("Remove it?", err=True):
        raise RunicError("Nothing was removed.")


def _by_id_or_location(catalog: Catalog, name: str) -> Found:
    registry = catalog.registry
    if name in (BUILTIN_ID, registry.by_id[BUILTIN_ID].found.location):
        raise RunicError("The built-in package cannot be removed.")
    # A registered path may since have become a symlink, or have gone.
    places = (name, os.path.abspath(name), str(resolve_folder(name)))
    gone = [Found(REGISTERED, path, path) for path in catalog.consent.enabled_folders()]
    at_location = (found for place in places for found in (*registry.found(), *gone) if found.location == place)
    return (
        registry.package(name).found
        if name in registry.by_id
        else next(at_location, None) or registry.package(name).found
    )

"""`install`, `add`, `remove` and `folder`."""

import os

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.catalog import package_ids
from runic_mcp.cli.enable import report_enabled
from runic_mcp.cli.output import clean, tell
from runic_mcp.errors import RunicError
from runic_mcp.manage.switches import add_folder, drop_registration, forget_missing, resolve_folder
from runic_mcp.model import Found
from runic_mcp.names import BUILTIN_ID
from runic_mcp.sources.folders import REGISTERED
from runic_mcp.sources.packs import SOURCE
from runic_mcp.store.files import make_folder
from runic_mcp.store.home import Home


@click.command()
@click.argument("spec")
@click.option("-e", "--editable", is_flag=True, help="Run the code in that folder, so that edits take effect at once.")
def install(spec: str, editable: bool) -> None:
    """Install a pack in an environment of its own, and enable it.

    SPEC is a name on your package index, a wheel, a project's folder or a git URL. Run it again to upgrade.

    \b
    Example:
      runic mcp install ./example_plugins/sqlite
    """
    from runic_mcp.host import run_with_host
    from runic_mcp.manage.packs import install_pack

    catalog = Catalog(Home.locate())
    packs = run_with_host(catalog, lambda host: install_pack(host, spec, editable))
    tell(f"Installed {packs[0].name} {packs[0].version}.")
    for package in (package for package in catalog.registry.by_id.values() if package.origin == packs[0].origin):
        if package.choices.enabled:
            report_enabled(catalog, package.id)
        else:
            tell(f"Package {package.id} stays disabled. Enable it with: runic mcp enable {package.id}")
    for (package_id, origin), choices in catalog.consent.stored.items():
        if origin == packs[0].origin and all(pack.id != package_id for pack in packs):
            warning = " It was a guard, so every call is now blocked." if choices.guard else ""
            tell(f"It no longer has the package {package_id}.{warning} Run: runic mcp remove {package_id}")


@click.command()
@click.argument("path", metavar="FOLDER", type=click.Path(readable=False))
def add(path: str) -> None:
    """Register a folder package where it is, and enable it.

    \b
    Example:
      runic mcp add ./example_plugins/git
    """
    catalog = Catalog(Home.locate())
    report_enabled(catalog, add_folder(catalog, path).id)


@click.command()
@click.argument("name", metavar="ID|PATH", shell_complete=package_ids)
def remove(name: str) -> None:
    """Drop a registered folder, or delete an installed pack.

    A folder keeps its files and settings. A pack's environment and settings are deleted.

    \b
    Example:
      runic mcp remove git
    """
    from runic_mcp.manage.packs import uninstall_pack

    catalog = Catalog(Home.locate())
    if name not in catalog.registry.by_id and any(name == package_id for package_id, _ in catalog.consent.stored):
        forget_missing(catalog, name)
        tell(f"Forgot {name} and its settings. The package itself was gone already.")
        return
    package = _by_id_or_location(catalog, name)
    if package.source == SOURCE:
        uninstall_pack(catalog, package)
        tell(f"Removed {package.location}, with its environment and its settings.")
    else:
        drop_registration(catalog, package)
        tell(f"Removed the registration of {package.location}. Its files are untouched.")


@click.command()
@click.option("--open", "reveal", is_flag=True, help="Also show it in the file manager.")
def folder(reveal: bool) -> None:
    """Print the folder in which packages are discovered.

    \b
    Example:
      cp -r my-package "$(runic mcp folder)"
    """
    path = Home.locate().packages_folder
    make_folder(path)
    click.echo(clean(str(path)))
    if reveal and click.launch(str(path)) != 0:
        raise RunicError("No file manager could be started. Open the folder above yourself.")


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

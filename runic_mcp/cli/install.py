"""`install`."""

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.enable import report_enabled
from runic_mcp.cli.output import tell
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

"""`enable` and `disable`."""

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.completing import ids_and_tools
from runic_mcp.cli.described import describe_missing, described_catalog
from runic_mcp.cli.output import counted, tell
from runic_mcp.errors import RunicError
from runic_mcp.host import run_with_host
from runic_mcp.manage.switches import disable_package, enable_package, make_guard, switch_tool
from runic_mcp.model import Package, PythonCode
from runic_mcp.registry import settings_problem
from runic_mcp.runners.launch import launch_problem
from runic_mcp.store.home import Home


@click.command()
@click.argument("name", metavar="ID|TOOL", shell_complete=ids_and_tools)
@click.option(
    "--pass-env", metavar="GLOB", multiple=True, help="Pass it the host's variables that match. May be repeated."
)
@click.option("--guard", is_flag=True, help="Let it see, deny and change the calls of every package.")
def enable(name: str, pass_env: tuple[str, ...], guard: bool) -> None:
    """Switch on a package, or one tool.

    A package runs with your own access to files and the network, so enable only what you trust.

    \b
    Example:
      runic mcp enable runeya --pass-env 'RUNEYA_*'
    """
    if "_" in name:
        if pass_env or guard:
            raise click.UsageError("--pass-env and --guard are for a package, not for one tool.")
        package = switch_tool(described_catalog(name), name, on=True)
        rest = "" if package.enabled else f" Its package is still off; run: runic mcp enable {package.id}"
        tell(f"Enabled {name}.{rest}")
        return
    catalog = Catalog(Home.locate())
    enable_package(catalog, name, pass_env)
    catalog.scan()
    package = catalog.registry.package(name)
    if isinstance(package.program, PythonCode):
        run_with_host(catalog, lambda host: host.describer.start(package))  # Afresh, whatever the cache holds.
    report_enabled(catalog, name, as_guard=guard)


@click.command()
@click.argument("name", metavar="ID|TOOL", shell_complete=ids_and_tools)
def disable(name: str) -> None:
    """Switch off a package, or one tool.

    A package also loses its grants and stops being a guard. Its settings stay.

    \b
    Example:
      runic mcp disable git_blame
    """
    if "_" in name:
        switch_tool(described_catalog(name), name, on=False)
    else:
        disable_package(Catalog(Home.locate()), name)
    tell(f"Disabled {name}.")


def report_enabled(catalog: Catalog, package_id: str, as_guard: bool = False) -> None:
    """Describe a package that was just enabled, and say what it offers and what it still needs."""
    catalog.refresh()
    describe_missing(catalog, package_id)
    package = catalog.registry.package(package_id)
    if package.problem:
        state = "is enabled, not yet as a guard," if as_guard else "is enabled"
        raise RunicError(f"Package {package.id} {state} and will work once this is mended: {package.problem}")
    if as_guard:
        make_guard(catalog, package)
    role = " as a guard" if as_guard or package.choices.guard else ""
    tell(f"Enabled {package.id}{role} from {package.origin}, with {_tool_names(package)}.")
    if problem := launch_problem(package) or settings_problem(package):
        tell(f"It cannot run yet: {problem}")
    if notice := package.ungranted_notice():
        tell(notice)
    if package.description.guard_hooks and not role:
        tell(f"Its guard hooks are off. To let it see every call, run: runic mcp enable {package.id} --guard")


def _tool_names(package: Package) -> str:
    names = [package.prefixed(tool) for tool in package.tools.values()]
    return counted(len(names), "tool") + (f": {', '.join(names)}" if 0 < len(names) <= 8 else "")

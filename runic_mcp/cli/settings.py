"""`set` and `unset`."""

import sys

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.completing import package_ids
from runic_mcp.cli.described import describe_missing, described_catalog
from runic_mcp.cli.output import tell
from runic_mcp.errors import did_you_mean
from runic_mcp.manage.settings import VALUE_LIMIT_BYTES, full_name, set_setting, unset_setting
from runic_mcp.registry import settings_problem


@click.command("set")
@click.argument("package_id", metavar="ID", shell_complete=package_ids)
@click.argument("assignment", metavar="NAME[=VALUE]")
@click.argument("surplus", metavar="", nargs=-1)
def set_command(package_id: str, assignment: str, surplus: tuple[str, ...]) -> None:
    """Store a setting of a package.

    With no value, it is read from a hidden prompt or from stdin, which keeps a secret out of the shell's history.

    \b
    Example:
      runic mcp set sqlite SQLITE_MAX_ROWS=500
    """
    if surplus:  # click would repeat it, and it may be a secret.
        raise click.UsageError("Give one setting, as NAME=VALUE with no space, or NAME alone to be asked for it.")
    catalog = described_catalog(package_id)
    name, equals, value = assignment.partition("=")
    name = full_name(catalog.registry.package(package_id), name)
    before, name = set_setting(catalog, package_id, name, value if equals else _read_value(name))
    tell(f"Set {name} for {package_id}.")
    declared = [setting.name for setting in before.description.settings]
    if declared and name not in declared:
        tell(f"The package declares no setting of that name.{did_you_mean(name, declared)}")
    _check(catalog, package_id, name)


@click.command()
@click.argument("package_id", metavar="ID", shell_complete=package_ids)
@click.argument("name")
def unset(package_id: str, name: str) -> None:
    """Remove a stored setting.

    \b
    Example:
      runic mcp unset sqlite SQLITE_MAX_ROWS
    """
    catalog = described_catalog(package_id)
    name = unset_setting(catalog, package_id, name)
    tell(f"Removed {name} from {package_id}.")
    _check(catalog, package_id, name)


def _read_value(name: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(name, hide_input=True, err=True))
    return sys.stdin.buffer.read(VALUE_LIMIT_BYTES + 3).decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


def _check(catalog: Catalog, package_id: str, name: str) -> None:
    """Describing the package now also spares the next client the wait."""
    catalog.refresh()
    describe_missing(catalog, package_id)
    package = catalog.registry.package(package_id)
    if package.settings.get(name) != package.choices.settings.get(name):
        tell(f"{name} is also granted from the environment, and that value comes first.")
    if problem := package.enabled and (package.problem or settings_problem(package)):
        tell(f"Package {package_id} cannot run: {problem}")

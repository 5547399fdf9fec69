"""`set` and `unset`."""

import sys

import click

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.permissions import folder_notices
from runic_mcp.catalog.registry import settings_problem
from runic_mcp.cli.catalog import describe_missing, described_catalog, package_ids
from runic_mcp.cli.output import tell
from runic_mcp.errors import did_you_mean
from runic_mcp.manage.settings import VALUE_LIMIT_BYTES, full_name, set_values, unset_value, with_known_settings
from runic_mcp.model import Package


@click.command("set")
@click.argument("package_id", metavar="ID", shell_complete=package_ids)
@click.argument("assignments", metavar="NAME[=VALUE]...", nargs=-1, required=True)
def set_command(package_id: str, assignments: tuple[str, ...]) -> None:
    """Store settings or limits of a package.

    If the package rejects one of the values, none is stored. If you give only a NAME, the value is asked for or read
    from stdin, which keeps a secret out of the shell's history. `runic mcp show ID` lists the package's limits.

    \b
    Example:
      runic mcp set sqlite SQLITE_MAX_ROWS=500 timeout_seconds=120
    """
    if assignments[1:] and not all("=" in word for word in assignments):  # The stray word may be a secret.
        raise click.UsageError("Give each setting as NAME=VALUE with no space, or one NAME alone to be asked for it.")
    catalog = described_catalog(package_id)
    package = with_known_settings(catalog, catalog.registry.package(package_id))
    values: dict[str, str] = {}
    for name, equals, value in (word.partition("=") for word in assignments):
        if (name := full_name(package, name)) in values:
            raise click.UsageError(f"{name} is given twice.")
        values[name] = value if equals else _read_value(name)
    set_values(catalog, package_id, values)
    tell(f"Set {', '.join(values)} for {package_id}.")
    for name in values:
        _explain_name(package, name)
    _check(catalog, package_id, list(values))


@click.command()
@click.argument("package_id", metavar="ID", shell_complete=package_ids)
@click.argument("name")
def unset(package_id: str, name: str) -> None:
    """Remove a stored setting, or go back to a default limit.

    \b
    Example:
      runic mcp unset sqlite SQLITE_MAX_ROWS
    """
    catalog = described_catalog(package_id)
    name = unset_value(catalog, package_id, name)
    tell(f"Removed {name} from {package_id}.")
    _check(catalog, package_id, [name])


def _read_value(name: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(name, hide_input=True, err=True))
    return sys.stdin.buffer.read(VALUE_LIMIT_BYTES + 3).decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


def _explain_name(package: Package, name: str) -> None:
    declared = [setting.name for setting in package.offer.settings]
    if name in package.limits:
        if (namesake := full_name(package, name.upper())) in declared:
            tell(f"{name} is the host's limit. The package's own setting is called {namesake}.")
    elif name not in declared and ((suggestion := did_you_mean(name, [*declared, *package.limits])) or declared):
        tell(f"The package declares no setting {name}.{suggestion}")


def _check(catalog: Catalog, package_id: str, names: list[str]) -> None:
    """Describing the package now also spares the next client the wait."""
    describe_missing(catalog, package_id)
    package = catalog.registry.package(package_id)
    for name in names:
        if package.settings.get(name) != package.choices.settings.get(name):
            tell(f"{name} is also granted from the environment, and that value overrides this one.")
    for notice in folder_notices(package):
        tell(notice)
    if problem := package.choices.enabled and (package.problem or settings_problem(package)):
        tell(f"Package {package_id} cannot run: {problem}")

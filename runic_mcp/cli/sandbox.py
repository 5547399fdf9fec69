"""`sandbox`, and its options for the commands that enable a package."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.permissions import access_in_words, folder_notices, permissions_of, widening_notice
from runic_mcp.cli.catalog import package_ids
from runic_mcp.cli.output import clean, tell
from runic_mcp.manage.sandbox import confine_package, out_of_reach, release_package, why_not_confined
from runic_mcp.model import Package, Permissions
from runic_mcp.store.home import Home


def _existing(context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    for path in paths:
        if not os.path.exists(os.path.expanduser(path)):
            raise click.BadParameter(clean(f"{path!r} does not exist. Create it first, or grant the folder above it."))
    return tuple(os.path.realpath(os.path.expanduser(path)) for path in paths)


def _grant_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--network", is_flag=True, help="Let it use the network.")(command)
    for name, verb in (("--write", "read and write"), ("--read", "read")):
        about = f"Let it {verb} this file or folder. May be repeated."
        command = click.option(name, metavar="PATH", multiple=True, callback=_existing, help=about)(command)
    return command


def sandbox_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets `grants`, which is None unless the user confines the package."""

    @click.option("--sandbox", is_flag=True, help="Confine it before it runs. --read, --write and --network do so too.")
    @_grant_options
    @wraps(command)
    def with_grants(sandbox: bool, read: tuple[str, ...], write: tuple[str, ...], network: bool, **others: Any) -> None:
        command(grants=Permissions(read, write, network) if sandbox or read or write or network else None, **others)

    return with_grants


@click.command()
@click.argument("package_id", metavar="ID", shell_complete=package_ids)
@_grant_options
@click.option("--reset", is_flag=True, help="Take back the files and network that you granted before.")
@click.option("--off", is_flag=True, help="Give it full access.")
def sandbox(
    package_id: str, read: tuple[str, ...], write: tuple[str, ...], network: bool, reset: bool, off: bool
) -> None:
    """Confine a package, or add to what it may do.

    A confined package can use its own files, what it declares, and what you grant it. It restarts with its new rights.

    \b
    Example:
      runic mcp sandbox notes --write ~/Documents --network
    """
    if off and (read or write or network or reset):
        raise click.UsageError("--off gives full access, so it goes with no other option.")
    catalog = Catalog(Home.locate())
    if off:
        release_package(catalog, package_id)
    else:
        confine_package(catalog, package_id, Permissions(read, write, network), reset)
    report_access(catalog.registry.package(package_id), f"Package {package_id}")


def report_access(package: Package, subject: str = "It") -> None:
    if not (access := access_in_words(package)):
        return
    if package.choices.sandbox.mode == "unavailable":
        reason = why_not_confined() or "it could not when the package was enabled"
        tell(f"{subject} {access}. It asks for less, but this machine cannot confine a package: {reason}")
    else:
        tell(f"{subject} {access}.")
    if notice := widening_notice(package):
        tell(notice)
    for reason in out_of_reach(Home.locate(), permissions_of(package) or Permissions()):
        tell(f"But {reason}")
    for notice in folder_notices(package):
        tell(notice)

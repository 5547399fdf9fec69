"""`serve`."""

import importlib
import sys
from pathlib import Path

import click

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import ungranted_notice
from runic_mcp.cli.main import importing
from runic_mcp.cli.output import tell
from runic_mcp.host import run_with_host
from runic_mcp.server.front import Front
from runic_mcp.server.startup import load_and_serve
from runic_mcp.store.home import Home

_NOTICES_SHOWN = 20


@click.command()
@click.option("--only", metavar="GLOB", multiple=True, help="Serve only the tools that match. May be repeated.")
@click.option("--search", is_flag=True, help="List runic_search and runic_call in place of the packages' tools.")
@click.option("--setup", metavar="FILE", help="Serve only the packages of this set-up file, once you have synced it.")
@click.pass_obj
def serve(front: Front | None, only: tuple[str, ...], search: bool, setup: str | None) -> None:
    """Serve the enabled tools to an MCP client over stdio.

    The client starts this command; `runic mcp config` prints its entry.

    \b
    Example:
      runic mcp serve --only 'git_*'
    """
    if sys.stdin is None or sys.stdout is None:
        return
    front = front or Front()
    with importing():
        catalog = _catalog(only, setup)
    if sys.stdin.isatty():
        tell("Waiting for an MCP client on stdin. To connect one, see: runic mcp config --help")
    # Few, because a client that never reads stderr would block us.
    for notice in _notices(catalog, only)[:_NOTICES_SHOWN]:
        tell(notice[:500])
    run_with_host(catalog, lambda host: load_and_serve(host, search, front, _import_server))


def _import_server() -> None:
    with importing():
        for name in ("mcp", "runic_mcp.server.serve"):  # In this order: see `parse_template`.
            importlib.import_module(name)


def _catalog(only: tuple[str, ...], setup: str | None) -> Catalog:
    if setup is None:
        return Catalog(Home.locate(), only)
    from runic_mcp.manage.setup_catalog import SetupCatalog

    return SetupCatalog(Home.locate(), only, Path(setup).expanduser())


def _notices(catalog: Catalog, only: tuple[str, ...]) -> list[str]:
    enabled = [package for package in catalog.registry.by_id.values() if package.choices.enabled]
    notices = [f"{package.id} is left out: {package.problem}" for package in enabled if package.problem]
    notices += filter(None, [catalog.registry.notice, *map(ungranted_notice, enabled)])
    registry = catalog.registry
    if only and not (any(registry.served()) or any(registry.served_prompts()) or registry.resources.served):
        notices.append("No tool matches --only. It takes whole tool names, such as 'git_*'.")
    return catalog.consent.problems + notices

"""The catalog as commands and shell completion use it. The host is imported only if a description is missing."""

import click

from runic_mcp.catalog import Catalog
from runic_mcp.model import Undescribed
from runic_mcp.names import served_name, split_name
from runic_mcp.store.home import Home


def described_catalog(name: str | None = None) -> Catalog:
    catalog = Catalog(Home.locate())
    describe_missing(catalog, name)
    return catalog


def describe_missing(catalog: Catalog, name: str | None) -> None:
    """Describe every package, or only the one that the id or tool `name` belongs to."""
    wanted = name and split_name(name)[0]
    if any(isinstance(p.state, Undescribed) and wanted in (None, p.id) for p in catalog.registry.by_id.values()):
        from runic_mcp.host import run_with_host

        if wanted:
            run_with_host(catalog, lambda host: host.supervisor.current(wanted))
        else:
            run_with_host(catalog, lambda host: host.supervisor.describe_missing())


def package_ids(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in Catalog(Home.locate()).registry.by_id if name.startswith(typed)]


def callable_tools(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in Catalog(Home.locate()).registry.served_names() if name.startswith(typed)]


def ids_and_tools(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in Catalog(Home.locate()).registry.names() if name.startswith(typed)]


def prompt_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    names = (
        served_name(package.id, prompt.name) for package, prompt in Catalog(Home.locate()).registry.served_prompts()
    )
    return [name for name in names if name.startswith(typed)]


def resource_uris(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [item.uri for _, item in Catalog(Home.locate()).registry.resources.served if item.uri.startswith(typed)]

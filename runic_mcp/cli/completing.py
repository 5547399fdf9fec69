"""Shell completion of ids and tools, from the cache alone."""

import click

from runic_mcp.catalog import Catalog
from runic_mcp.store.home import Home


def package_ids(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in Catalog(Home.locate()).registry.by_id if name.startswith(typed)]


def callable_tools(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in Catalog(Home.locate()).registry.served_names() if name.startswith(typed)]


def ids_and_tools(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in Catalog(Home.locate()).registry.names() if name.startswith(typed)]

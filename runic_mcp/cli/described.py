"""A catalog in which the enabled packs have descriptions. The runners are imported only if one is missing."""

from typing import TYPE_CHECKING

from runic_mcp.catalog import Catalog
from runic_mcp.store.home import Home

if TYPE_CHECKING:
    from runic_mcp.host import Host


def described_catalog(name: str | None = None) -> Catalog:
    catalog = Catalog(Home.locate())
    describe_missing(catalog, name)
    return catalog


def describe_missing(catalog: Catalog, name: str | None) -> None:
    """Describe every pack, or only the one that the id or tool `name` belongs to."""
    wanted = name and name.partition("_")[0]
    missing = [p.id for p in catalog.registry.by_id.values() if p.awaits_description and wanted in (None, p.id)]
    if missing:
        from runic_mcp.host import run_with_host

        async def describe(host: "Host") -> None:
            await (host.current(wanted) if wanted else host.describer.settle())

        run_with_host(catalog, describe)

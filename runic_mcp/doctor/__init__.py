"""Checks the whole set-up. It starts the enabled packages, and calls none of their tools."""

from runic_mcp.catalog import Catalog
from runic_mcp.doctor.clients import check_clients, check_names
from runic_mcp.doctor.files import check_modes, check_state, check_usage
from runic_mcp.doctor.handshake import check_handshake
from runic_mcp.doctor.packages import check_packages
from runic_mcp.errors import Finding
from runic_mcp.host import run_with_host


def examine(catalog: Catalog) -> list[Finding]:
    """The checks run in the order in which one fault would cause the next."""
    return [
        *check_modes(catalog.home),
        *check_state(catalog),
        *run_with_host(catalog, check_packages),
        *check_usage(catalog.home),
        *check_names(catalog.registry),
        *check_clients(catalog),
        check_handshake(),
    ]

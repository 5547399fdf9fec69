"""The entries in clients' configs, and whether the tools fit those clients' limits."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import Registry
from runic_mcp.clients.connections import check_client
from runic_mcp.clients.entries import Entry
from runic_mcp.clients.table import CLIENTS
from runic_mcp.errors import Finding
from runic_mcp.names import SAFE_NAME_LENGTH, is_selected


def check_names(registry: Registry) -> Iterator[Finding]:
    as_codex_reads = defaultdict(list)
    for name in registry.served_names():
        as_codex_reads[name.replace("-", "_")].append(name)
        if len(name) > SAFE_NAME_LENGTH:
            fix = f"Rename it, or run: runic mcp disable {name}"
            yield Finding(
                "warning", name, f"clients may cut or reject a name past {SAFE_NAME_LENGTH} characters. {fix}"
            )
    for first, *others in as_codex_reads.values():
        if others:
            yield Finding("warning", first, f"Codex reads - as _, and takes it for {others[0]}. Disable one of them.")


def check_clients(catalog: Catalog) -> Iterator[Finding]:
    interpreters = catalog.registry.commands_needed()
    statuses = {name: check_client(client, catalog.home, interpreters) for name, client in CLIENTS.items()}
    if not any(status.entries for status in statuses.values()):
        yield Finding("warning", "clients", "none is connected. Run: runic mcp config --client NAME --write")
    for name, status in statuses.items():
        yield from status.findings
        limit = CLIENTS[name].tool_limit
        if limit and (count := max((_listed_count(catalog, entry) for entry in status.entries), default=0)) > limit:
            fix = "Add --search or --only GLOB to the entry's args, or disable some tools."
            yield Finding("warning", name, f"it takes {limit} tools, and is given {count}. {fix}")


def _listed_count(catalog: Catalog, entry: Entry) -> int:
    words = [part for word in entry.serve_args for part in word.split("=", 1)]
    only = [value for option, value in pairwise(words) if option == "--only"]
    return 0 if "--search" in words else sum(is_selected(name, only) for name in catalog.registry.served_names())

"""The entries in clients' configs, and whether the tools fit those clients' limits."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from runic_mcp.authoring.portability import SAFE_NAME_LENGTH
from runic_mcp.catalog import Catalog
from runic_mcp.clients.inspection import ClientStatus, inspect_clients
from runic_mcp.findings import Finding
from runic_mcp.registry import Registry, is_selected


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
    clients = inspect_clients(catalog)
    if not any(client.has_entry for client in clients):
        yield Finding("warning", "clients", "none is connected. Run: runic mcp config --client NAME --write")
    for client in clients:
        for cause, fix in client.problems:
            # A broken file of a client that does not use us is not our fault.
            yield Finding("error" if client.has_entry else "warning", client.name, f"{cause.rstrip('.')}. {fix}")
        if client.has_entry and not client.problems:
            yield Finding("ok", client.name, f"the entry in {client.path} is sound")
        if client.has_entry and client.tool_limit and (count := _listed_count(catalog, client)) > client.tool_limit:
            fix = "Add --search or --only GLOB to the entry's args, or disable some tools."
            yield Finding("warning", client.name, f"it takes {client.tool_limit} tools, and is given {count}. {fix}")


def _listed_count(catalog: Catalog, client: ClientStatus) -> int:
    words = [part for word in client.serve_args for part in word.split("=", 1)]
    only = [value for option, value in pairwise(words) if option == "--only"]
    return 0 if "--search" in words else sum(is_selected(name, only) for name in catalog.registry.served_names())

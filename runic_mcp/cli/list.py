"""`list`."""

from collections.abc import Iterator
from typing import Any

import click

from runic_mcp.catalog.registry import Rejected, is_on
from runic_mcp.cli.catalog import described_catalog
from runic_mcp.cli.output import Cell, clean, console, is_terminal, json_option, print_json, print_rows, tell
from runic_mcp.model import Found, Item, Package, Tool
from runic_mcp.names import BUILTIN_ID, served_name

_STYLES = {"enabled": "green", "disabled": "yellow", "invalid": "red"}
_NAME_COLUMN_LIMIT = 40


@click.command("list")
@json_option
def list_packages(as_json: bool) -> None:
    """List the built-in tools, every package, and its tools.

    \b
    Example:
      runic mcp list
    """
    catalog = described_catalog()
    summaries = [*map(summary, catalog.registry.by_id.values()), *map(_rejected_summary, catalog.registry.rejected)]
    if as_json:
        print_json({"packages": summaries, "problems": catalog.consent.problems})
    elif is_terminal():
        _print_overview(summaries)
    else:
        print_rows(row for package in summaries for row in _piped_rows(package))
    for _, conflict in catalog.registry.resources.conflicts():
        tell(conflict)
    for problem in catalog.consent.problems:
        tell(f"Error: {problem}")
    if catalog.consent.problems:
        raise SystemExit(1)


def summary(package: Package) -> dict[str, Any]:
    return _facts(package.found) | {
        "id": package.id,
        "state": "invalid" if package.problem else switch_word(package.choices.enabled),
        "guard": package.choices.guard,
        "problem": package.problem,
        "tools": [_item(package, tool) for tool in package.offer.tools.values()],
        "resources": [_item(package, resource) | {"uri": resource.uri} for resource in package.offer.resources],
        "prompts": [_item(package, prompt) for prompt in package.offer.prompts.values()],
        "leftOut": [problem.message for problem in package.offer.left_out],
    }


def switch_word(on: bool) -> str:
    return "enabled" if on else "disabled"


def styled_state(state: str) -> Cell:
    return state, _STYLES[state]


def _item(package: Package, item: Item) -> dict[str, Any]:
    description = item.description if isinstance(item, Tool) else item.listing.get("description", "")
    return {"name": served_name(package.id, item.name), "enabled": is_on(package, item), "description": description}


def _rejected_summary(rejected: Rejected) -> dict[str, Any]:
    return (
        _facts(rejected.found)
        | {"state": "invalid", "guard": False, "problem": rejected.reason}
        | {key: [] for key in ("tools", "resources", "prompts", "leftOut")}
    )


def _facts(found: Found) -> dict[str, Any]:
    return {key: getattr(found, key) for key in ("id", "name", "version", "source", "location")}


def _piped_rows(package: dict[str, Any]) -> Iterator[list[Cell]]:
    if package["problem"]:
        yield ["invalid", package["source"], package["location"], package["problem"]]
    elif package["id"] != BUILTIN_ID:
        yield [package["id"], package["state"], package["source"], package["location"]]
    for tool in package["tools"]:
        state = [] if package["id"] == BUILTIN_ID and tool["enabled"] else [switch_word(tool["enabled"])]
        yield [tool["name"], *state, package["name"]]


def _print_overview(packages: list[dict[str, Any]]) -> None:
    """Lines are laid out here, since a rich table of thousands of tools takes seconds."""
    from rich.text import Text

    terminal = console()
    width = min(max(len(tool["name"]) for package in packages for tool in package["tools"]), _NAME_COLUMN_LIMIT)
    for package in packages:
        state = package["state"]
        origin = package["source"] if package["id"] == BUILTIN_ID else f"{package['source']} {package['location']}"
        label = f"{state}, guard" if package["guard"] else state
        heading = [((package["id"] or "?").ljust(width + 4), "bold"), (f"{label:8}  ", _STYLES[state])]
        terminal.print(Text.assemble(*heading, (clean(origin), "dim")), soft_wrap=True)
        if package["problem"]:
            print_rows([[package["problem"]]], indent=2)
        lines = []
        others = [item | {"description": item["uri"]} for item in package["resources"]]
        others += [item | {"description": f"A prompt. {item['description']}"} for item in package["prompts"]]
        for tool in package["tools"] + others:
            is_hidden = state == "enabled" and not tool["enabled"]
            about = "(disabled)" if is_hidden else clean(tool["description"].strip().partition("\n")[0])
            lines.append(Text(f"  {clean(tool['name']).ljust(width)}  {about}", "" if tool["enabled"] else "dim"))
            lines[-1].truncate(terminal.width, overflow="ellipsis")
        if lines:
            terminal.print(Text("\n").join(lines), soft_wrap=True)
    if len(packages) == 1:
        tell("\nNo packages yet. Make one with: runic mcp new NAME")

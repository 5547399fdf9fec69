"""`list`."""

from collections.abc import Iterator
from typing import Any

import click

from runic_mcp.cli.described import described_catalog
from runic_mcp.cli.output import Cell, clean, console, is_terminal, json_option, print_json, print_rows, tell
from runic_mcp.model import Package
from runic_mcp.registry import Registry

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
    registry = catalog.registry
    if as_json:
        print_json({"packages": [summary(registry, p) for p in registry.packages], "problems": catalog.problems})
    elif is_terminal():
        _print_overview(registry)
    else:
        print_rows(row for package in registry.packages for row in _piped_rows(registry, package))
    for problem in catalog.problems:
        tell(f"Error: {problem}")
    if catalog.problems:
        raise SystemExit(1)


def summary(registry: Registry, package: Package) -> dict[str, Any]:
    tools = [
        {"name": package.prefixed(tool), "enabled": registry.is_on(package, tool), "description": tool.description}
        for tool in package.tools.values()
    ]
    return {
        "id": package.id or None,
        "name": package.name,
        "version": package.version,
        "state": state_of(package),
        "source": package.source,
        "location": package.location,
        "guard": package.choices.guard,
        "problem": package.problem,
        "tools": [] if package.problem else tools,
    }


def state_of(package: Package) -> str:
    return "invalid" if package.problem else switch_word(package.enabled)


def switch_word(on: bool) -> str:
    return "enabled" if on else "disabled"


def styled_state(state: str) -> Cell:
    return state, _STYLES[state]


def _piped_rows(registry: Registry, package: Package) -> Iterator[list[Cell]]:
    if package.problem:
        yield ["invalid", package.source, package.location, package.problem]
        return
    if package.source != "built-in":
        yield [package.id, state_of(package), package.source, package.location]
    for tool in package.tools.values():
        is_on = registry.is_on(package, tool)
        state = [] if package.source == "built-in" and is_on else [switch_word(is_on)]
        yield [package.prefixed(tool), *state, package.name]


def _print_overview(registry: Registry) -> None:
    """Lines are laid out here, since a rich table of thousands of tools takes seconds."""
    from rich.text import Text

    terminal = console()
    names = [package.prefixed(tool) for package in registry.packages for tool in package.tools.values()]
    width = min(max(map(len, names)), _NAME_COLUMN_LIMIT)
    for package in registry.packages:
        state = state_of(package)
        origin = package.source if package.source == "built-in" else f"{package.source} {package.location}"
        label = f"{state}, guard" if package.choices.guard else state
        heading = [((package.id or "?").ljust(width + 4), "bold"), (f"{label:8}  ", _STYLES[state])]
        terminal.print(Text.assemble(*heading, (clean(origin), "dim")), soft_wrap=True)
        if package.problem:
            print_rows([[package.problem]], indent=2)
            continue
        lines = []
        for tool in package.tools.values():
            is_hidden = tool.name in package.choices.hidden_tools
            about = "(disabled)" if is_hidden else clean(tool.description.strip().partition("\n")[0])
            line = Text(
                f"  {package.prefixed(tool).ljust(width)}  {about}", "" if registry.is_on(package, tool) else "dim"
            )
            line.truncate(terminal.width, overflow="ellipsis")
            lines.append(line)
        if lines:
            terminal.print(Text("\n").join(lines), soft_wrap=True)
    if len(registry.packages) == 1:
        tell("\nNo packages yet. Make one with: runic mcp new NAME")

"""`list`."""

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import click

from runic_mcp.catalog.permissions import access_in_words, permissions_of
from runic_mcp.catalog.registry import Rejected, is_on, why_missing
from runic_mcp.cli.catalog import described_catalog, ids_and_tools
from runic_mcp.cli.output import Cell, clean, console, is_terminal, json_option, print_json, print_rows, tell
from runic_mcp.errors import RunicError
from runic_mcp.model import Found, Item, Package, Tool
from runic_mcp.names import BUILTIN_ID, served_name
from runic_mcp.sources import packs
from runic_mcp.store.environments import link_of
from runic_mcp.store.home import Home

_STYLES = {"enabled": "green", "disabled": "yellow", "invalid": "red"}
_NAME_COLUMN_LIMIT = 40
_KINDS = ("tools", "resources", "prompts")


@click.command("list")
@click.argument("globs", metavar="[GLOB]...", nargs=-1, shell_complete=ids_and_tools)
@click.option("-l", "--long", "is_long", is_flag=True, help="Show versions and access, as on a terminal.")
@json_option
def list_packages(globs: tuple[str, ...], is_long: bool, as_json: bool) -> None:
    """List the built-in tools, every package, and its tools.

    With an id or a glob, it lists only the packages and the tools that match.

    \b
    Example:
      runic mcp list 'git_*'
    """
    catalog = described_catalog()
    is_long = is_long or is_terminal()
    rejected = list(catalog.registry.rejected)
    for package_id, origin in catalog.missing():
        source, _, location = origin.partition(":")
        rejected.append(Rejected(Found(source, location, origin, package_id), why_missing(package_id, origin)))
    packages = catalog.registry.by_id.values()
    summaries = [
        summary(package) | (details(catalog.home, package) if is_long or as_json else {}) for package in packages
    ]
    summaries += map(_rejected_summary, rejected)
    if globs and not (summaries := [match for package in summaries if (match := _matching(package, globs))]):
        raise RunicError(f"No package or tool matches {' or '.join(globs)}. See: runic mcp list")
    if as_json:
        print_json({"packages": summaries, "problems": catalog.consent.problems})
    elif is_long:
        _print_overview(summaries)
        if len(packages) + len(rejected) == 1:
            tell(
                "\nNo packages yet. Make one with `runic mcp new NAME`, or bring your servers with `runic mcp import`."
            )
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


def details(home: Home, package: Package) -> dict[str, Any]:
    """What a piped `list` has no column for."""
    source = None
    if package.found.source == packs.SOURCE and link_of(home, package.found.location).is_symlink():
        from runic_mcp.manage.specs import installed_source

        with suppress(RunicError):
            source = installed_source(home, package.found.location)
    permissions = permissions_of(package)
    return {
        "installedFrom": source and source.newest().spec(),
        "editable": bool(getattr(package.found.program, "project", None)),
        "access": access_in_words(package),
        "sandbox": package.choices.sandbox.mode or None,
        "permissions": permissions and permissions._asdict(),
    }


def switch_word(on: bool) -> str:
    return "enabled" if on else "disabled"


def styled_state(state: str) -> Cell:
    return state, _STYLES[state]


def _matching(package: dict[str, Any], globs: tuple[str, ...]) -> dict[str, Any] | None:
    def matches(name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in globs)

    if matches(package["id"] or ""):
        return package
    items = {kind: [item for item in package[kind] if matches(item["name"])] for kind in _KINDS}
    return package | items if any(items.values()) else None


def _item(package: Package, item: Item) -> dict[str, Any]:
    description = item.description if isinstance(item, Tool) else item.listing.get("description", "")
    return {"name": served_name(package.id, item.name), "enabled": is_on(package, item), "description": description}


def _rejected_summary(rejected: Rejected) -> dict[str, Any]:
    return (
        _facts(rejected.found)
        | {"state": "invalid", "guard": False, "problem": rejected.reason}
        | {"installedFrom": None, "editable": False, "access": "", "permissions": None}
        | {key: [] for key in (*_KINDS, "leftOut")}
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
    names = (item["name"] for package in packages for kind in _KINDS for item in package[kind])
    width = min(max(map(len, names), default=0), _NAME_COLUMN_LIMIT)
    for package in packages:
        state = package["state"]
        origin = package["source"] if package["id"] == BUILTIN_ID else _origin_in_words(package)
        label = f"{state}, guard" if package["guard"] else state
        heading = [((package["id"] or "?").ljust(width + 4), "bold"), (f"{label:8}  ", _STYLES[state])]
        terminal.print(Text.assemble(*heading, (clean(origin), "dim")), soft_wrap=True)
        if note := package["problem"] or (package["access"] and f"It {package['access']}."):
            terminal.print(Text("  " + clean(note, keep="\n"), "" if package["problem"] else "dim"), soft_wrap=True)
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


def _origin_in_words(package: dict[str, Any]) -> str:
    words = " ".join(filter(None, [package["source"], package["location"], package["version"]]))
    if package["installedFrom"] not in (None, package["location"]):
        words += f" from {package['installedFrom']}"
    return f"{words} (editable)" if package["editable"] else words

"""`show`."""

import json
import math
from collections.abc import Iterator
from typing import Any

import click

from runic_mcp.catalog.permissions import widening_notice
from runic_mcp.catalog.registry import is_on, settings_problem, ungranted_notice
from runic_mcp.cli.catalog import described_catalog, ids_and_tools
from runic_mcp.cli.list import details, styled_state, summary, switch_word
from runic_mcp.cli.output import Cell, json_option, print_heading, print_json, print_rows, tell
from runic_mcp.errors import RunicError
from runic_mcp.model import Package, Setting, Tool
from runic_mcp.names import served_name
from runic_mcp.sources.servers import login_notice
from runic_mcp.store.secrets import MASK, is_secret


@click.command()
@click.argument("name", metavar="ID|TOOL", shell_complete=ids_and_tools)
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a package's settings and limits, or a tool's arguments.

    \b
    Example:
      runic mcp show git_log
    """
    catalog = described_catalog(name)
    if catalog.consent.blocked_by:
        raise RunicError(catalog.consent.blocked_by)
    package, item = catalog.registry.named(name)
    if isinstance(item, Tool):
        (print_json if as_json else _print_tool)(_tool_facts(package, item))
    elif item:
        print_json(item.listing | {"name": name, "enabled": is_on(package, item)})
    else:
        (print_json if as_json else _print_package)(_package_facts(package) | details(catalog.home, package))
    login = login_notice(catalog.home, package, has_failed=bool(package.problem) and not item)
    for notice in filter(None, [ungranted_notice(package), widening_notice(package), login, *catalog.consent.problems]):
        tell(notice)


def _package_facts(package: Package) -> dict[str, Any]:
    declared = {setting.name: setting for setting in package.offer.settings}
    settings = [declared.get(name, Setting(name)) for name in {**declared, **package.settings}]
    return summary(package) | {
        "origin": package.origin,
        "settings": [_setting_facts(package, setting) for setting in settings],
        "settingsProblem": settings_problem(package),
        "passEnv": package.choices.pass_env,
        "grants": package.choices.grants(),
        "pinned": package.choices.pinned is not None,
        "limits": {name: _finite(value) for name, value in package.limits.items()},
        "configTable": f"[packages.{package.id}.{json.dumps(package.origin, ensure_ascii=False)}]",
    }


def _setting_facts(package: Package, setting: Setting) -> dict[str, Any]:
    value = package.settings.get(setting.name)
    is_stored = value == package.choices.settings.get(setting.name)
    return {
        "name": setting.name,
        "value": MASK if value and is_secret(package, setting.name) else value,
        "from": None if value is None else "set" if is_stored else "environment",
        "default": setting.default,
        "required": setting.required,
        "description": setting.description,
    }


def _tool_facts(package: Package, tool: Tool) -> dict[str, Any]:
    return {
        "name": served_name(package.id, tool.name),
        "enabled": is_on(package, tool),
        "package": package.id,
        "origin": package.origin,
        "description": tool.description,
        "timeoutSeconds": _finite(package.time_limit(tool)),
        "annotations": tool.annotations or {},
        "inputSchema": tool.input_schema.definition,
        "outputSchema": tool.output_schema and tool.output_schema.definition,
    } | {key: value for key, value in (tool.verbatim or {}).items() if key.endswith("Schema")}


def _finite(limit: float) -> float | None:
    return None if math.isinf(limit) else limit


def _print_package(facts: dict[str, Any]) -> None:
    rows: list[list[Cell]] = [
        ["Package", f"{facts['id']} ({facts['name']} {facts['version']})" if facts["version"] else facts["id"]],
        ["State", styled_state(facts["state"])],
        ["Problem", facts["problem"] or facts["settingsProblem"] or ""],
        ["Origin", facts["origin"]],
        ["Location", "" if facts["origin"].endswith(facts["location"]) else facts["location"]],
        ["Source", (facts["installedFrom"] or "") + " (editable)" * facts["editable"]],
        ["Access", facts["access"] and f"It {facts['access']}."],
        ["Pinned", "yes" if facts["pinned"] else ""],
        ["Guard", "yes" if facts["guard"] else ""],
        ["Grants", ", ".join(facts["grants"]) or "none"],
        ["Limits", ", ".join(f"{key} = {value:.10g}" for key, value in facts["limits"].items() if value)],
        ["Config", facts["configTable"]],
    ]
    print_rows(row for row in rows if row[1])
    if facts["settings"]:
        print_heading("Settings")
        print_rows(([s["name"], _setting_value(s), s["description"]] for s in facts["settings"]), indent=2)
    for kind in ("tools", "resources", "prompts"):
        if items := facts[kind]:
            print_heading(kind.title())
            named = (
                [item["name"], styled_state(switch_word(item["enabled"])), *filter(None, [item.get("uri")])]
                for item in items
            )
            print_rows(named, indent=2)
    if facts["leftOut"]:
        print_heading("Left out")
        print_rows(([message] for message in facts["leftOut"]), indent=2)


def _setting_value(setting: dict[str, Any]) -> Cell:
    if setting["value"] is None and setting["default"] is not None:
        return f"{setting['default']} (default)", "dim"
    if setting["value"] is None:
        return ("missing", "red") if setting["required"] else ("not set", "dim")
    return f"{setting['value']} (granted)" if setting["from"] == "environment" else str(setting["value"])


def _print_tool(facts: dict[str, Any]) -> None:
    rows: list[list[Cell]] = [
        ["Tool", facts["name"]],
        ["State", styled_state(switch_word(facts["enabled"]))],
        ["Origin", facts["origin"]],
        ["Time limit", f"{facts['timeoutSeconds']:g} s" if facts["timeoutSeconds"] else "none"],
        ["Hints", ", ".join(f"{key} = {json.dumps(value)}" for key, value in facts["annotations"].items())],
        ["About", facts["description"]],
    ]
    print_rows(row for row in rows if row[1])
    for title, schema in (("Arguments", facts["inputSchema"]), ("Result", facts["outputSchema"])):
        if rows := list(_field_rows(schema)):
            print_heading(title)
            print_rows(rows, indent=2)


def _field_rows(schema: Any, depth: int = 0) -> Iterator[list[Cell]]:
    """A row for each property, with those of an object indented below it."""
    if not isinstance(schema, dict):
        return
    for inner in (schema.get("items"), *schema.get("anyOf", ())):
        yield from _field_rows(inner, depth)
    for name, given in schema.get("properties", {}).items():
        field = given if isinstance(given, dict) else {}
        default = f"= {json.dumps(field['default'])}" if "default" in field else "optional"
        need = "required" if name in schema.get("required", ()) else default
        yield [("  " * depth + name, "bold"), _type_name(field), need, str(field.get("description", ""))]
        yield from _field_rows(field, depth + 1)


def _type_name(schema: Any) -> str:
    match schema:
        case {"enum": list(options)}:
            return " | ".join(map(json.dumps, options))
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return " | ".join(map(_type_name, options))
        case {"type": list(names)}:
            return " | ".join(names)
        case {"type": str(name)}:
            return name
    return "any"

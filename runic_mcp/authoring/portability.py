"""Finds names and schemas that MCP allows but that some real clients reject."""

from collections.abc import Iterator
from typing import Any

from plugins_sdk._schemas import walk
from runic_mcp.findings import Finding

# Clients add a prefix of their own, and cut or reject a name past 64 characters.
SAFE_NAME_LENGTH = 52
_DESCRIPTION_LENGTH = 2048


def portability_findings(subject: str, package_id: str, tools: Any) -> Iterator[Finding]:
    """`tools` is in a manifest's form, and may break its rules."""
    for tool in tools if isinstance(tools, list) else ():
        if not isinstance(tool, dict):
            continue
        name = f"{package_id}_{tool.get('name')}"
        if len(name) > SAFE_NAME_LENGTH:
            advice = f"clients cut or reject a name past {SAFE_NAME_LENGTH}; shorten it"
            yield Finding("error", subject, f"{name}: name has {len(name)} characters, and {advice}")
        if len(str(tool.get("description"))) > _DESCRIPTION_LENGTH:
            yield Finding("warning", subject, f"{name}: description is past 2 KB, where Claude Code cuts it")
        if isinstance(schema := tool.get("inputSchema"), dict):
            for feature in dict.fromkeys(_rejected_features(schema)):
                yield Finding("warning", subject, f"{name}: some clients reject an inputSchema with {feature}")


def _rejected_features(schema: dict[str, Any]) -> Iterator[str]:
    for keyword in ("anyOf", "oneOf", "allOf"):
        if keyword in schema:
            yield f"{keyword} at its root; move it into a property"
    for node in walk(schema):
        if node.get("type") == "object" and "properties" not in node:
            yield 'an object that has no properties; add "properties": {}'
        if node.get("type") == "array" and "items" not in node:
            yield 'an array that has no items; add "items"'
        if "$ref" in node or "$defs" in node:
            yield "$ref or $defs; write the definition in place"
        if "$schema" in node:
            yield "a $schema key; remove it"

"""Finds what is valid but probably not meant: mistyped keys, and names and schemas that some real clients reject."""

from collections.abc import Iterator
from typing import Any

from plugins_sdk._schemas import walk
from runic_mcp.errors import Finding, near_misses
from runic_mcp.names import SAFE_NAME_LENGTH
from runic_mcp.sources.manifest import MANIFEST_KEYS, TOOL_KEYS

_DESCRIPTION_LENGTH = 2048
_SCHEMA_KEYWORDS = """
    $anchor $comment $defs $id $ref $schema additionalItems additionalProperties allOf anyOf const contains
    contentEncoding contentMediaType contentSchema default definitions dependencies dependentRequired dependentSchemas
    deprecated description else enum example examples exclusiveMaximum exclusiveMinimum format if items maxContains
    maxItems maxLength maxProperties maximum minContains minItems minLength minProperties minimum multipleOf not
    nullable oneOf pattern patternProperties prefixItems properties propertyNames readOnly required then title type
    unevaluatedItems unevaluatedProperties uniqueItems writeOnly
"""


def mistyped_keys(manifest: dict[str, Any]) -> Iterator[str]:
    yield from near_misses(manifest, MANIFEST_KEYS)
    for index, tool in enumerate(manifest["tools"]):
        yield from (f"tools[{index}]: {miss}" for miss in near_misses(tool, TOOL_KEYS))
        keywords = dict.fromkeys(key for node in walk(tool["inputSchema"]) for key in node)
        yield from (f"tools[{index}].inputSchema: {miss}" for miss in near_misses(keywords, _SCHEMA_KEYWORDS.split()))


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

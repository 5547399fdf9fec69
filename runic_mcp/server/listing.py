"""A tool as clients are told of it. Strict clients drop every tool over one schema that they cannot read."""

from typing import Any

from plugins_sdk._schemas import JsonSchema, map_children, walk
from runic_mcp.model import Tool

# Clients check results with validators of their own, whose drafts, formats and regular expressions differ from ours.
# They are shown only what all validators read alike. The host checks the whole schema.
_LEFT_TO_THE_HOST = frozenset({"format", "pattern", "$schema", "$comment", "prefixItems"})
_READ_ALIKE = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "allOf"}
    | {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "propertyNames"}
    | {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
)


def listed_tool(name: str, tool: Tool) -> dict[str, Any]:
    entry = {
        "name": name,
        "title": tool.title,
        "description": tool.description,
        "inputSchema": _listed_input_schema(tool.input_schema.definition),
        "outputSchema": tool.output_schema and _listed_output_schema(tool.output_schema.definition),
        "annotations": tool.annotations,
    }
    return {key: value for key, value in entry.items() if value is not None}


def _listed_input_schema(schema: JsonSchema) -> JsonSchema:
    return _with_object_properties(_in_current_draft(schema) if "$schema" in schema else schema)


def _in_current_draft(schema: JsonSchema) -> JsonSchema:
    """Rewrite the forms of older drafts that are not valid in 2020-12, which is what clients assume."""
    node = map_children(schema, _in_current_draft)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    return node


def _with_object_properties(schema: JsonSchema) -> JsonSchema:
    """MCP takes only objects here, although `true` and `false` are schemas too."""
    properties = {
        name: child if isinstance(child, dict) else {} if child else {"not": {}}
        for name, child in schema.get("properties", {}).items()
    }
    return {key: value for key, value in schema.items() if key != "$schema"} | {"properties": properties}


def _listed_output_schema(schema: JsonSchema) -> JsonSchema | None:
    loosened = _loosen(schema)
    is_plain = all(_is_read_alike(key, value) for node in walk(loosened) for key, value in node.items())
    return _with_object_properties(loosened) if is_plain else None


def _is_read_alike(keyword: str, value: Any) -> bool:
    if keyword in ("exclusiveMinimum", "exclusiveMaximum"):
        return not isinstance(value, bool)
    return keyword in _READ_ALIKE and value != [] and not (keyword == "items" and isinstance(value, list))


def _loosen(schema: JsonSchema) -> JsonSchema:
    kept = {key: value for key, value in schema.items() if key not in _LEFT_TO_THE_HOST}
    kept = {key: value for key, value in kept.items() if value != [] or key == "enum"}
    return map_children(kept | {"items": {}} if "prefixItems" in schema else kept, _loosen)

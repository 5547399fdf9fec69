"""Walks JSON Schemas, and rewrites pydantic's into the form that strict clients accept."""

from collections.abc import Callable, Iterator
from typing import Any

JsonSchema = dict[str, Any]

_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalProperties", "propertyNames", "contains", "not"}
    | {"anyOf", "oneOf", "allOf", "if", "then", "else"}
)
_HOLD_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions"})


def map_children(schema: JsonSchema, change: Callable[[JsonSchema], JsonSchema]) -> JsonSchema:
    """A copy of `schema` with `change` applied to each direct subschema."""

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [visit(item) for item in node]
        return change(node) if isinstance(node, dict) else node

    def visit_keyword(keyword: str, value: Any) -> Any:
        if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            return {name: visit(child) for name, child in value.items()}
        return visit(value) if keyword in _HOLD_SCHEMAS else value

    return {keyword: visit_keyword(keyword, value) for keyword, value in schema.items()}


def walk(schema: JsonSchema) -> Iterator[JsonSchema]:
    """Yield `schema` and every subschema below it."""
    pending = [schema]

    def visit_later(child: JsonSchema) -> JsonSchema:
        pending.append(child)
        return child

    for node in pending:
        map_children(node, visit_later)
        yield node


def for_strict_clients(schema: JsonSchema) -> JsonSchema:
    """Inline every `$ref`, drop generated titles, and give each object `properties` and each array `items`."""
    definitions = schema.get("$defs", {})

    def rewrite(node: JsonSchema, inside: tuple[str, ...]) -> JsonSchema:
        node = {key: value for key, value in node.items() if key not in ("$defs", "title", "discriminator")}
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in definitions:
            del node["$ref"]
            if name in inside:
                # A recursive type cannot be inlined. The worker still checks its deeper levels.
                outline = {"type": definitions[name]["type"]} if "type" in definitions[name] else {}
                return rewrite(outline | node, inside)
            return rewrite(definitions[name] | node, (*inside, name))
        node = map_children(node, lambda child: rewrite(child, inside))
        if node.get("type") == "object":
            node.setdefault("properties", {})
        if node.get("type") == "array":
            node.setdefault("items", {})
        return node

    return rewrite(schema, ())

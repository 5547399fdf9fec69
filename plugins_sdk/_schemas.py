"""Walks JSON Schemas. The host uses this module too."""

from collections.abc import Callable, Iterator
from typing import Any

JsonSchema = dict[str, Any]

_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalProperties", "propertyNames", "contains", "not"}
    | {"anyOf", "oneOf", "allOf", "if", "then", "else"}
    | {"additionalItems", "unevaluatedItems", "unevaluatedProperties", "contentSchema"}
)
_HOLD_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})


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

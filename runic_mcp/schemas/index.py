"""The shape of a schema: its subschemas, and where its references lead."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote, urljoin

Node = dict[str, Any]

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
ON_THE_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
ON_ONE_MEMBER = ("properties", "additionalProperties", "prefixItems", "items", "additionalItems")
ON_ANY_MEMBER = ("patternProperties", "propertyNames", "contains", "unevaluatedProperties", "unevaluatedItems")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies")
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")


class Index:
    """Where each object in a schema is, and where its references lead. Any object can be the target of one."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.pointers: dict[int, str] = {}
        self._bases: dict[int, str] = {}
        self._addresses: dict[str, Any] = {}
        self._has_inner_ids = False
        id_keywords = id_keywords_of(root)
        pending: list[tuple[Any, str, str, str]] = [(root, "#", "", "#")]
        for node, pointer, base, base_pointer in pending:
            if isinstance(node, dict):
                if name := own_id(node, id_keywords):
                    base, base_pointer = _join(base, name).partition("#")[0], pointer
                    self._has_inner_ids |= node is not root
                self.pointers[id(node)], self._bases[id(node)] = pointer, base
                for keyword in ("$anchor", "$dynamicAnchor", "$id"):
                    if isinstance(anchor := node.get(keyword), str):
                        self._addresses.setdefault(f"{base}#{anchor.removeprefix('#')}", node)
            self._addresses[f"{base}#{pointer.removeprefix(base_pointer)}"] = node
            pending += [
                (child, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}", base, base_pointer)
                for key, child in entries_of(node)
                if isinstance(child, dict | list | bool)
            ]

    def targets(self, node: Node) -> list[Any]:
        """What the node refers to, with None for a target that is not in the schema."""
        addresses = (_join(self._bases[id(node)], reference) for reference in references_of(node))
        return [self._addresses.get(unquote(address if "#" in address else f"{address}#")) for address in addresses]

    def is_certain(self, node: Node) -> bool:
        """Whether the node's references are plain pointers, which the library can only read as `targets` does."""
        references = references_of(node)
        return not references or (
            references == [node.get("$ref")]
            and references[0][:2] in ("#", "#/")
            and not self._has_inner_ids
            and None not in self.targets(node)
        )


def distinct(pending: list[Any]) -> Iterator[Any]:
    """Each object once, from a list that may grow meanwhile."""
    seen = set()
    for item in pending:
        if id(item) not in seen:
            seen.add(id(item))
            yield item


def constants_of(node: Node) -> list[Any]:
    return [node["const"]] if "const" in node else options if isinstance(options := node.get("enum"), list) else []


def entries_of(value: Any) -> Iterable[tuple[Any, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def subschemas(node: Node, *keywords: str) -> list[Any]:
    found: list[Any] = []
    for keyword in filter(node.__contains__, keywords):
        held = node[keyword]
        found += [child for _, child in entries_of(held)] if keyword in _BY_NAME or isinstance(held, list) else [held]
    return [child for child in found if isinstance(child, dict | bool)]


def named(node: Node, keyword: str) -> dict[str, Any]:
    return held if isinstance(held := node.get(keyword), dict) else {}


def references_of(node: Node) -> list[str]:
    return [node[keyword] for keyword in REFERENCES if isinstance(node.get(keyword), str)]


def id_keywords_of(root: Node) -> tuple[str, ...]:
    return ("$id", "id") if "draft-04" in repr(root) else ("$id",)


def own_id(node: Node, keywords: tuple[str, ...]) -> str | None:
    """The address that the node gives itself, against which the references inside it are read."""
    return next((name for name in map(node.get, keywords) if isinstance(name, str) and name[:1] != "#"), None)


def _join(base: str, reference: str) -> str:
    try:
        return base + reference if reference.startswith("#") else urljoin(base, reference)
    except ValueError:
        return reference

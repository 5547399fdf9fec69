"""What clients are told of the packages. Strict clients drop every tool over one schema that they cannot read."""

from functools import cached_property, lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from plugins_sdk._schemas import JsonSchema, map_children, walk
from runic_mcp.catalog.registry import Registry
from runic_mcp.model import Json, Tool
from runic_mcp.names import BUILTIN_ID, served_name
from runic_mcp.server.search import SEARCH_TOOLS, SearchIndex

# Claude Code cuts the instructions here.
INSTRUCTIONS_LENGTH = 2048

_OBJECT = {"type": "object"}

# Clients check results with validators of their own, whose drafts, formats and regular expressions differ from ours.
# They are shown only what all validators read alike. The host checks the whole schema.
_LEFT_TO_THE_HOST = frozenset({"format", "pattern", "$schema", "$comment", "prefixItems"})
_READ_ALIKE = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "allOf"}
    | {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "propertyNames"}
    | {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
)


class Listing:
    """What is worked out once for a registry. With `search`, the packages' tools are found and not listed."""

    def __init__(self, registry: Registry, search: bool) -> None:
        self.registry = registry
        self._search = search
        self.prompts = [
            prompt.listing | {"name": served_name(package.id, prompt.name)}
            for package, prompt in registry.served_prompts()
        ]
        self.resources = [resource.listing for _, resource in registry.resources.served if not resource.is_template]
        self.templates = [resource.listing for _, resource in registry.resources.served if resource.is_template]

    @cached_property
    def tools(self) -> list[Json]:
        if not self._search:
            return self._all_tools
        can_read = self.prompts or self.resources or self.templates
        finders = [listed_tool(name, tool) for name, tool in SEARCH_TOOLS.items() if tool.name != "read" or can_read]
        return [tool for tool in self._all_tools if tool["name"].startswith(f"{BUILTIN_ID}_")] + finders

    @cached_property
    def tools_for_older_clients(self) -> list[Json]:
        """Before 2026-07-28 an output schema is an object's, and a client drops every tool over one that is not."""
        return [
            tool if tool.get("outputSchema", _OBJECT).get("type") == "object" else _without(tool, "outputSchema")
            for tool in self.tools
        ]

    @cached_property
    def index(self) -> SearchIndex:
        return SearchIndex(tools=self._all_tools, resources=self.resources + self.templates, prompts=self.prompts)

    @cached_property
    def instructions(self) -> str:
        """Each package's own, under its id. If they are too long together, the longest are cut."""
        registry = self.registry
        served = (*registry.served(), *registry.served_prompts(), *registry.resources.served)
        packages = {package.id: package for package, _ in served if package.id != BUILTIN_ID}
        texts = [f"{p.id}: {p.offer.instructions.strip()}" for p in packages.values() if p.offer.instructions.strip()]
        if self._search and packages:
            texts.insert(0, f"Use runic_search to find what these packages offer: {', '.join(packages)}.")
        texts[:0] = filter(None, [registry.notice])
        room, shares = INSTRUCTIONS_LENGTH - 2 * len(texts), {}
        for count, index in enumerate(sorted(range(len(texts)), key=lambda index: len(texts[index].encode()))):
            shares[index] = min(len(texts[index].encode()), max(0, room) // (len(texts) - count))
            room -= shares[index]
        return "\n\n".join(filter(None, (_cut(text, shares[index]) for index, text in enumerate(texts))))

    @cached_property
    def _all_tools(self) -> list[Json]:
        return [listed_tool(served_name(package.id, tool.name), tool) for package, tool in self.registry.served()]


def _without(entry: Json, left_out: str) -> Json:
    return {key: value for key, value in entry.items() if key != left_out}


def _cut(text: str, size: int) -> str:
    data = text.encode()
    return text if len(data) <= size else data[: size - 3].decode(errors="ignore") + "…" if size > 3 else ""


def listed_tool(name: str, tool: Tool) -> dict[str, Any]:
    if tool.verbatim:  # We do not offer tasks, and run a tool that needs one as an ordinary call.
        entry: dict[str, Any] = _without(tool.verbatim, "execution") | {"name": name}
        for key in ("inputSchema", "outputSchema"):
            is_object = entry.get(key, {}).get("type") == "object"
            if is_object and any(isinstance(field, bool) for field in entry[key].get("properties", {}).values()):
                entry[key] = _with_object_properties(entry[key])
        return entry
    entry = {
        "name": name,
        "title": tool.title,
        "description": tool.description,
        "inputSchema": _listed_input_schema(tool.input_schema.definition),
        "outputSchema": tool.output_schema and _listed_output_schema(to_json(tool.output_schema.definition)),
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


@lru_cache(maxsize=64)  # Most tools share a few, such as that of a text.
def _listed_output_schema(schema: bytes) -> JsonSchema | None:
    loosened = _loosen(from_json(schema))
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

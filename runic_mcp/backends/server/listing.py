"""Asks a mounted server what it offers, and names each item. An item that is not valid costs only itself."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from mcp import ClientSession, MCPError, types
from pydantic import BaseModel, ValidationError

from runic_mcp.errors import CallError, shorten
from runic_mcp.model import Json
from runic_mcp.names import SAFE_NAME_LENGTH

_PAGES = 500
_ITEMS = 20_000
_HASH_LENGTH = 6
_LISTS: dict[str, tuple[str, str, type[BaseModel]]] = {
    "tools/list": ("tools", "tool", types.Tool),
    "prompts/list": ("prompts", "prompt", types.Prompt),
    "resources/list": ("resources", "resource", types.Resource),
    "resources/templates/list": ("resourceTemplates", "resource", types.ResourceTemplate),
}


async def describe_server(client: ClientSession, package_id: str, left_out: list[Any]) -> Json:
    able = client.server_capabilities or types.ServerCapabilities()
    tools = await _all_pages(client.list_tools, "tools")  # Some servers have tools, and do not say so.
    prompts = await _all_pages(client.list_prompts, "prompts") if able.prompts else []
    resources = await _all_pages(client.list_resources, "resources") if able.resources else []
    resources += await _all_pages(client.list_resource_templates, "resourceTemplates") if able.resources else []

    def entries(items: list[Json], fields: Callable[[Json], Json]) -> list[Json]:
        names = own_names(package_id, (item["name"] for item in items))
        return [{"name": names[item["name"]], "verbatim": item} | fields(item) for item in items]

    def as_tool(tool: Json) -> Json:
        # The server checks its own arguments, often loosely, and what works directly has to work through us.
        kept = {key: tool[key] for key in ("description", "title", "annotations") if key in tool}
        return kept | {"inputSchema": {"type": "object"}}

    return {
        "tools": entries(_distinct(tools), as_tool),
        "prompts": entries(_distinct(prompts), lambda prompt: {}),
        "resources": entries(resources, lambda item: {key: item[key] for key in ("uri", "uriTemplate") if key in item}),
        "readsUnlisted": able.resources is not None,
        "instructions": client.instructions or "",
        "leftOut": list(left_out),
    }


def repair_listing(method: str, result: Json, is_modern: bool, left_out: list[Any]) -> Json:
    """The SDK refuses a whole page over one item."""
    if method not in _LISTS or not isinstance(result.get(_LISTS[method][0]), list):
        return result
    key, kind, model = _LISTS[method]
    kept = []
    for item in result[key]:
        if kind == "tool" and isinstance(item, dict):
            item = _repaired_tool(item, is_modern)
        try:
            model.model_validate(item, by_name=False, strict=False)
            if kind == "tool":
                _check_input_schema(item["inputSchema"])
            kept.append(item)
        except ValueError as error:
            first = error.errors()[0] if isinstance(error, ValidationError) else None
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first else str(error)
            name = shorten(str(item.get("name") if isinstance(item, dict) else item))
            left_out.append(["invalid", f"{kind} {name} is not valid MCP ({cause})", [kind, name]])
    return result | {key: kept}


def own_names(package_id: str, names: Iterable[str]) -> dict[str, str]:
    """For each of the server's names, the one that follows our prefix. No two are the same.

    A name that clients would refuse is rewritten, and ends in a hash of the original, so it depends on no other name.
    """
    room = max(SAFE_NAME_LENGTH - len(package_id) - 1, _HASH_LENGTH + 2)
    mapped: dict[str, str] = {}
    taken: set[str] = set()

    def is_plain(name: str) -> bool:
        return bool(re.fullmatch(rf"[A-Za-z0-9_-]{{1,{room}}}", name.removeprefix(f"{package_id}_")))

    # Plain names come first, and of `git_log` and `log` the one that is served unchanged.
    for name in sorted(set(names), key=lambda name: (not is_plain(name), not name.startswith(f"{package_id}_"), name)):
        own = short = name.removeprefix(f"{package_id}_")
        digest = name
        while own in taken or not is_plain(f"{package_id}_{own}"):
            digest = hashlib.sha256(digest.encode()).hexdigest()
            own = f"{re.sub(r'[^A-Za-z0-9_-]', '_', short)[: room - _HASH_LENGTH - 1]}_{digest[:_HASH_LENGTH]}"
        mapped[name] = own
        taken.add(own)
    return mapped


async def _all_pages(list_page: Callable[..., Awaitable[BaseModel]], key: str) -> list[Json]:
    items: list[Json] = []
    cursors: list[str | None] = [None]
    while len(cursors) <= _PAGES and len(items) <= _ITEMS:
        try:
            page = await list_page(params=types.PaginatedRequestParams(cursor=cursors[-1]))
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:
                return items
            raise
        listed = page.model_dump(by_alias=True, mode="json", exclude_unset=True)
        items += [{name: value for name, value in item.items() if value is not None} for item in listed[key]]
        if not (cursor := listed.get("nextCursor")):
            return items
        if cursor in cursors:
            break
        cursors.append(cursor)
    raise CallError(f"its list of {key} never ends: it repeats a page, or has over {_PAGES} pages or {_ITEMS:,} items")


def _distinct(items: list[Json]) -> list[Json]:
    return list({item["name"]: item for item in items}.values())


def _repaired_tool(tool: Json, is_modern: bool) -> Json:
    tool = dict(tool)
    if isinstance(schema := tool.get("inputSchema") or {}, dict):
        tool["inputSchema"] = {"type": "object"} | schema
    output = tool.get("outputSchema")
    if not isinstance(output, dict) or not (is_modern or output.get("type") == "object"):
        tool.pop("outputSchema", None)
    return tool


def _check_input_schema(schema: Json) -> None:
    """What strict clients would drop every tool over."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if schema["type"] != "object":
        raise ValueError('inputSchema.type must be "object"')
    if not isinstance(properties, dict) or not all(isinstance(field, dict | bool) for field in properties.values()):
        raise ValueError("inputSchema.properties must be an object of schemas")
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        raise ValueError("inputSchema.required must be a list of names")

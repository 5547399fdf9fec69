"""Asks a mounted server what it offers, and names each item. An item that is not valid costs only itself."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from mcp import ClientSession, MCPError, types
from mcp.types.methods import validate_server_result
from pydantic import BaseModel, ValidationError

from runic_mcp.errors import CallError, shorten
from runic_mcp.model import MODERN_VERSION, Json
from runic_mcp.names import SAFE_NAME_LENGTH

_PAGES = 500
_ITEMS = 20_000
_HASH_LENGTH = 6
_LISTS = {
    "tools/list": ("tools", "tool"),
    "prompts/list": ("prompts", "prompt"),
    "resources/list": ("resources", "resource"),
    "resources/templates/list": ("resourceTemplates", "resource"),
}
_MODERN_PAGE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


async def describe_server(client: ClientSession, package_id: str, left_out: list[Any]) -> Json:
    able = client.server_capabilities or types.ServerCapabilities()

    async def dispensable(list_page: Callable[..., Awaitable[BaseModel]], key: str) -> list[Json]:
        """A list whose failure leaves the rest of the server usable."""
        try:
            return await _all_pages(list_page, key)
        except (MCPError, CallError, ValidationError) as error:
            if isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED:
                raise
            left_out.append(["invalid", f"all of its {key}, since listing them failed: {shorten(str(error))}", []])
            return []

    # Some servers have tools, and do not say so.
    tools = await (_all_pages if able.tools else dispensable)(client.list_tools, "tools")
    prompts = await dispensable(client.list_prompts, "prompts") if able.prompts else []
    resources = await dispensable(client.list_resources, "resources") if able.resources else []
    resources += await dispensable(client.list_resource_templates, "resourceTemplates") if able.resources else []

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
    """The SDK refuses a whole page over one item: the server's, and ours to a client of either era."""
    if method not in _LISTS or not isinstance(result.get(_LISTS[method][0]), list):
        return result
    key, kind = _LISTS[method]
    kept = []
    for item in result[key]:
        if kind == "tool" and isinstance(item, dict):
            item = _repaired_tool(item, is_modern)
        try:
            validate_server_result(method, MODERN_VERSION, {key: [item]} | _MODERN_PAGE)
            if kind == "tool":
                _check_object_schema("inputSchema", item["inputSchema"])
            validate_server_result(method, "2025-11-25", {key: [item | {"outputSchema": None}]})
            kept.append(item)
        except ValueError as error:
            first = error.errors()[0] if isinstance(error, ValidationError) else None
            cause = f"{'.'.join(map(str, first['loc'][2:]))}: {first['msg']}" if first else str(error)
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
    cause = f"it repeats a page, or has over {_PAGES} pages or {_ITEMS:,} items"
    raise CallError(f"its list of {key} never ends: {cause}. Upgrade the server, or tell its authors")


def _distinct(items: list[Json]) -> list[Json]:
    return list({item["name"]: item for item in items}.values())


def _repaired_tool(tool: Json, is_modern: bool) -> Json:
    tool = dict(tool)
    if isinstance(schema := tool.get("inputSchema") or {}, dict):
        empty = [key for key in ("properties", "required") if schema.get(key) is None]  # As Go writes an empty one.
        tool["inputSchema"] = {"type": "object"} | {key: value for key, value in schema.items() if key not in empty}
    if isinstance(hints := tool.get("annotations"), dict):
        tool["annotations"] = {name: value for name, value in hints.items() if value is not None}
    if isinstance(output := tool.pop("outputSchema", None), dict):
        with suppress(ValueError):  # The tool works without it.
            if not is_modern or output.get("type") == "object":
                _check_object_schema("outputSchema", output)
            tool["outputSchema"] = output
    return tool


def _check_object_schema(key: str, schema: Json) -> None:
    """What strict clients would drop every tool over."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if schema.get("type") != "object":
        raise ValueError(f'{key}.type must be "object"')
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError(f"{key}.$schema must be a URI")
    if not isinstance(properties, dict) or not all(isinstance(field, dict | bool) for field in properties.values()):
        raise ValueError(f"{key}.properties must be an object of schemas")
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        raise ValueError(f"{key}.required must be a list of names")

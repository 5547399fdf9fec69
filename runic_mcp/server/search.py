"""`serve --search`: the tools that stand in for a large catalog."""

import re
import sqlite3
import weakref
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from runic_mcp.errors import CallError
from runic_mcp.host import Host
from runic_mcp.model import GET_PROMPT, READ_RESOURCE, Caller, Json, Request, Result, Tool
from runic_mcp.names import BUILTIN_ID, served_name
from runic_mcp.schemas import Schema
from runic_mcp.sources.builtin import READ_ONLY

if TYPE_CHECKING:
    from runic_mcp.server.listing import Listing

DEFAULT_MATCHES = 5

_QUERY_WORDS = 50

SEARCH = Tool(
    "search",
    "Find tools, resources and prompts by what they do. This server has more tools than it lists. Returns the "
    "best matches with their input schemas; run one with runic_call.",
    Schema(
        {
            "type": "object",
            "properties": {
                "query": {"type": "string", "maxLength": 2000, "description": "A few words on the task, or a name."},
                "limit": {"type": "integer", "minimum": 1, "maximum": 25, "default": DEFAULT_MATCHES},
            },
            "required": ["query"],
            "additionalProperties": False,
        }
    ),
    annotations=READ_ONLY,
)
CALL = Tool(
    "call",
    "Run a tool that runic_search found.",
    Schema(
        {
            "type": "object",
            "properties": {
                "tool": {"type": "string", "description": "The tool's name, as runic_search gave it."},
                "arguments": {
                    "type": "object",
                    "properties": {},
                    "additionalProperties": True,
                    "description": "Arguments that fit the tool's inputSchema.",
                },
            },
            "required": ["tool"],
            "additionalProperties": False,
        }
    ),
)
READ = Tool(
    "read",
    "Read a resource by its URI, or get a prompt by its name.",
    Schema(
        {
            "type": "object",
            "properties": {
                "uri": {"type": "string", "minLength": 1, "description": "With any {variable} filled in."},
                "prompt": {"type": "string"},
                "arguments": {"type": "object", "properties": {}, "description": "The prompt's arguments."},
            },
            "additionalProperties": False,
        }
    ),
    annotations={"readOnlyHint": True},
)
SEARCH_TOOLS = {served_name(BUILTIN_ID, tool.name): tool for tool in (SEARCH, CALL, READ)}


async def call_search_tool(
    host: Host, listing: Callable[[], Awaitable["Listing"]], request: Request, caller: Caller, size: int
) -> Result:
    tool = SEARCH_TOOLS[request.name]
    given = await host.checker.arguments(request, tool, is_quick=True)
    if tool is SEARCH:
        return Result.of_value((await listing()).index.search(given["query"], int(given.get("limit", DEFAULT_MATCHES))))
    if tool is CALL:
        return await host.send(request._replace(name=given["tool"], arguments=given.get("arguments", {})), caller, size)
    if ("uri" in given) == ("prompt" in given):
        raise CallError("Give either a uri or a prompt.", "refused")
    method = READ_RESOURCE if "uri" in given else GET_PROMPT
    read = Request(method, given.get("prompt", ""), given.get("arguments", {}), given.get("uri"))
    blocks = (await host.send(read, caller, size)).content
    return Result([{key: value for key, value in block.items() if key != "role"} for block in blocks])


class SearchIndex:
    """Ranks by BM25. A word counts most in a name, then in a description, then in the arguments."""

    def __init__(self, **entries_by_kind: list[Json]) -> None:
        self._entries = [(kind, entry) for kind, entries in entries_by_kind.items() for entry in entries]
        self._by_name = {entry["name"]: row for row, (_, entry) in reversed(list(enumerate(self._entries)))}
        self._database = sqlite3.connect(":memory:")
        weakref.finalize(self, self._database.close)
        self._database.execute("CREATE VIRTUAL TABLE items USING fts5(name, about, arguments, tokenize='porter')")
        self._database.executemany(
            "INSERT INTO items (rowid, name, about, arguments) VALUES (?, ?, ?, ?)",
            [(row, *_columns(entry)) for row, (_, entry) in enumerate(self._entries)],
        )

    def search(self, query: str, limit: int) -> dict[str, list[Json]]:
        """The best matches by kind."""
        # Each word is quoted, so that nothing in the query is FTS5 syntax.
        words = re.findall(r"[^\W_]+", query)[:_QUERY_WORDS]
        terms = " OR ".join(f'"{word}"' for word in words) or '""'
        ranked = "SELECT rowid FROM items WHERE items MATCH ? ORDER BY bm25(items, 6, 2, 1), rowid LIMIT ?"
        rows = self._database.execute(ranked, (terms, limit)).fetchall()
        rows = rows or self._database.execute(ranked, (terms.replace('" ', '"* ') + "*", limit)).fetchall()
        exact = [self._by_name[query.strip()]] if query.strip() in self._by_name else []
        matches: dict[str, list[Json]] = {"tools": []}
        for row in list(dict.fromkeys([*exact, *(row for (row,) in rows)]))[:limit]:
            matches.setdefault(self._entries[row][0], []).append(self._entries[row][1])
        return matches


def _columns(entry: Json) -> tuple[str, str, str]:
    named = entry.get("inputSchema", {}).get("properties") or {a["name"]: a for a in entry.get("arguments", ())}
    arguments = " ".join(f"{name} {about.get('description', '')}" for name, about in named.items())
    name = f"{entry['name']} {entry.get('uri') or entry.get('uriTemplate', '')}"
    in_words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return (
        name if in_words == name else f"{name} {in_words}",
        f"{entry.get('title', '')} {entry.get('description', '')}",
        arguments,
    )

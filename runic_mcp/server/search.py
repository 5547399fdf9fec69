"""`serve --search`: two tools that stand in for a large catalog."""

import re
import sqlite3
import weakref
from typing import Any

from runic_mcp.model import Tool
from runic_mcp.schemas import Schema
from runic_mcp.sources.builtin import READ_ONLY

DEFAULT_MATCHES = 5

_QUERY_WORDS = 50

SEARCH = Tool(
    "search",
    "Find tools by what they do. This server has more tools than it lists. Returns the best matches with their "
    "input schemas; run one with runic_call.",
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


class SearchIndex:
    """Ranks by BM25. A word counts most in a tool's name, then in its description, then in its arguments."""

    def __init__(self, entries: list[dict[str, Any]]) -> None:
        self._entries = entries
        self._by_name = {entry["name"]: entry for entry in entries}
        self._database = sqlite3.connect(":memory:")
        weakref.finalize(self, self._database.close)
        self._database.execute("CREATE VIRTUAL TABLE tools USING fts5(name, about, arguments, tokenize='porter')")
        self._database.executemany(
            "INSERT INTO tools (rowid, name, about, arguments) VALUES (?, ?, ?, ?)",
            [(row, *_columns(entry)) for row, entry in enumerate(entries)],
        )

    def search(self, query: str, limit: int) -> list[dict[str, Any]]:
        # Each word is quoted, so that nothing in the query is FTS5 syntax.
        words = re.findall(r"[^\W_]+", query)[:_QUERY_WORDS]
        terms = " OR ".join(f'"{word}"' for word in words) or '""'
        ranked = "SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 6, 2, 1), rowid LIMIT ?"
        rows = self._database.execute(ranked, (terms, limit)).fetchall()
        rows = rows or self._database.execute(ranked, (terms.replace('" ', '"* ') + "*", limit)).fetchall()
        exact = [self._by_name[query.strip()]] if query.strip() in self._by_name else []
        return (exact + [self._entries[row] for (row,) in rows if self._entries[row] not in exact])[:limit]


def _columns(entry: dict[str, Any]) -> tuple[str, str, str]:
    properties = entry["inputSchema"]["properties"]
    arguments = " ".join(f"{name} {schema.get('description', '')}" for name, schema in properties.items())
    return entry["name"], f"{entry.get('title', '')} {entry['description']}", arguments

"""Reads JSON, with or without comments. tree-sitter says where things are, and `json` what they mean."""

import json
import re

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from runic_mcp.clients.changes import UnreadableError
from runic_mcp.clients.table import Document

_JAVASCRIPT = Language(tree_sitter_javascript.language())
_CLOSING = re.compile(rb"\s*[]}]")


def as_expression(text: str) -> bytes:
    """JSON with comments is JavaScript, once parentheses keep `{` from opening a block."""
    return b"(" + text.encode() + b"\n)"


def as_text(expression: bytes | bytearray) -> str:
    return expression[1:-2].decode()


def syntax_tree(expression: bytes) -> Node:
    return Parser(_JAVASCRIPT).parse(expression).root_node


def parse(text: str, comments: bool = False, trailing_commas: bool = False) -> Document:
    plain = _made_plain(text, trailing_commas) if comments else text
    try:
        document = json.loads(plain) if plain.strip() else {}
    except json.JSONDecodeError as error:
        raise UnreadableError(f"line {error.lineno}, column {error.colno}: {_reason(error)}") from None
    except (RecursionError, ValueError):
        raise UnreadableError("a value is nested too deeply or is too long") from None
    if not isinstance(document, dict):
        raise UnreadableError("it should hold one object, from { to }")
    return document


def _made_plain(text: str, trailing_commas: bool) -> str:
    """Spaces take the place of what JSON does not allow, so that an error keeps its line."""
    expression = as_expression(text)
    found = QueryCursor(Query(_JAVASCRIPT, '(comment) @comment "," @comma')).captures(syntax_tree(expression))
    plain = bytearray(expression)
    for comment in found.get("comment", []):
        span = slice(comment.start_byte, comment.end_byte)
        plain[span] = re.sub(rb"[^\n]", b" ", expression[span])
    last_commas = [comma.start_byte for comma in found.get("comma", []) if _CLOSING.match(plain, comma.end_byte)]
    for position in last_commas if trailing_commas else ():
        if not plain[:position].rstrip().endswith((b"{", b"[", b",")):
            plain[position] = ord(" ")
    return as_text(plain)


def _reason(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*")):
        return "a comment, which is not allowed here or is not closed"
    if (before.endswith(",") and after.startswith(("}", "]"))) or re.match(r",\s*[]}]", after):
        return "a comma with nothing after it"
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")

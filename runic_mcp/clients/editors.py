"""Parses JSON and TOML, and changes one value at a time, so that comments, order and layout stay."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import tomlkit
import tree_sitter_javascript
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from runic_mcp.clients import Document, UnreadableError
from runic_mcp.store.toml_editor import with_comments_of

Key = str | int

_JAVASCRIPT = Language(tree_sitter_javascript.language())
_CLOSING = re.compile(rb"\s*[]}]")

_Splice = tuple[int, int, str]
"""A span of bytes, and the text that takes its place."""

_LINE_END = re.compile(rb"[ \t]*\r?\n")

_ENTRY_DEPTH = 2


@dataclass(frozen=True)
class Patch:
    """One small change to a parsed config."""

    action: Literal["put", "insert", "drop"]
    """`insert` goes before a list's existing item."""
    parents: tuple[Key, ...]
    key: Key
    value: Any = None


def diff(old: Document, new: Document, parents: tuple[Key, ...] = ()) -> Iterator[Patch]:
    for key, value in new.items():
        before = old.get(key)
        if key in old and (before is value or before == value):
            continue
        if isinstance(before, dict) and isinstance(value, dict):
            yield from diff(before, value, (*parents, key))
        elif isinstance(before, list) and isinstance(value, list) and before and before[-1:] == value[-1:]:
            yield from _diff_list_start(before, value, (*parents, key))
        else:
            yield Patch("put", parents, key, value)
    # Last, because in TOML a table of tables ends with its last member.
    yield from (Patch("drop", parents, key) for key in old if key not in new)


def _diff_list_start(old: list[Any], new: list[Any], parents: tuple[Key, ...]) -> Iterator[Patch]:
    """The lists are lined up at their ends, where the user's own arguments are."""
    surplus = len(old) - len(new)
    yield from (Patch("drop", parents, 0) for _ in range(surplus))
    yield from (Patch("insert", parents, index, new[index]) for index in range(-surplus))
    for index in range(max(0, -surplus), len(new)):
        if old[index + surplus] != new[index]:
            yield Patch("put", parents, index, new[index])


# Reading JSON, with or without comments. tree-sitter says where things are, and `json` what they mean.


def _as_expression(text: str) -> bytes:
    """JSON with comments is JavaScript, once parentheses keep `{` from opening a block."""
    return b"(" + text.encode() + b"\n)"


def _as_text(expression: bytes | bytearray) -> str:
    return expression[1:-2].decode()


def _syntax_tree(expression: bytes) -> Node:
    return Parser(_JAVASCRIPT).parse(expression).root_node


def parse_json(text: str, comments: bool = False, trailing_commas: bool = False) -> Document:
    plain = _to_plain_json(text, trailing_commas) if comments else text
    try:
        document = json.loads(plain) if plain.strip() else {}
    except json.JSONDecodeError as error:
        raise UnreadableError(f"line {error.lineno}, column {error.colno}: {_json_error_reason(error)}") from None
    except (RecursionError, ValueError):
        raise UnreadableError("a value is nested too deeply or is too long") from None
    if not isinstance(document, dict):
        raise UnreadableError("it should hold one object, from { to }")
    return document


def _to_plain_json(text: str, trailing_commas: bool) -> str:
    """Spaces take the place of what JSON does not allow, so that an error keeps its line."""
    expression = _as_expression(text)
    found = QueryCursor(Query(_JAVASCRIPT, '(comment) @comment "," @comma')).captures(_syntax_tree(expression))
    plain = bytearray(expression)
    for comment in found.get("comment", []):
        span = slice(comment.start_byte, comment.end_byte)
        plain[span] = re.sub(rb"[^\n]", b" ", expression[span])
    last_commas = [comma.start_byte for comma in found.get("comma", []) if _CLOSING.match(plain, comma.end_byte)]
    for position in last_commas if trailing_commas else ():
        if not plain[:position].rstrip().endswith((b"{", b"[", b",")):
            plain[position] = ord(" ")
    return _as_text(plain)


def _json_error_reason(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*")):
        return "a comment, which is not allowed here or is not closed"
    if (before.endswith(",") and after.startswith(("}", "]"))) or re.match(r",\s*[]}]", after):
        return "a comma with nothing after it"
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")


# Editing JSON


def patch_json(text: str, patch: Patch) -> str:
    source = _JsonSource(text)
    container = source.root
    if container is None:
        gap = source.newline if text and not text.endswith("\n") else ""
        return patch_json(f"{text}{gap}{{}}{source.newline}", patch)
    for key in patch.parents:
        container = _value_of(source.matching(container, key)[-1])
    members = source.matching(container, patch.key)
    if patch.action == "drop":
        shorter = source.spliced(source.remove(container, members[-1]))
        # An earlier copy of a repeated key would come into force.
        return patch_json(shorter, patch) if members[1:] else shorter
    if patch.action == "insert":
        return source.spliced(source.insert(members[-1], patch.value))
    if members:
        return source.spliced(source.replace(members[-1], patch.value))
    return source.spliced(source.append(container, patch.key, patch.value))


class _JsonSource:
    def __init__(self, text: str) -> None:
        self._bytes = _as_expression(text)
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.root = _outermost_object(_syntax_tree(self._bytes))
        first = _members(self.root)[:1] if self.root else []
        self._step = (self._indent(first[0]) if first else "") or "  "

    def matching(self, container: Node, key: Key) -> list[Node]:
        members = _members(container)
        if isinstance(key, int):
            return [members[key]]
        names = (member.children[0] for member in members)
        texts = (self._bytes[name.start_byte : name.end_byte] for name in names)
        return [member for member, text in zip(members, texts, strict=True) if json.loads(text) == key]

    def spliced(self, splices: list[_Splice]) -> str:
        result = bytearray(self._bytes)
        for start, end, text in reversed(splices):
            result[start:end] = text.encode()
        return _as_text(result)

    def replace(self, member: Node, value: Any) -> list[_Splice]:
        old = _value_of(member)
        return [(old.start_byte, old.end_byte, self._render(value, self._indent(member)))]

    def insert(self, before: Node, value: Any) -> list[_Splice]:
        gap = self.newline + self._indent(before) if self._starts_line(before) else " "
        return [(before.start_byte, before.start_byte, f"{_one_line(value)},{gap}")]

    def append(self, container: Node, key: Key, value: Any) -> list[_Splice]:
        members = _members(container)
        if members and not self._starts_line(members[-1]):
            return [(members[-1].end_byte, members[-1].end_byte, f", {_one_line(key)}: {_one_line(value)}")]
        indent = self._indent(members[-1]) if members else self._indent(container) + self._step
        line = f"{self.newline}{indent}{_one_line(key)}: {self._render(value, indent)}"
        closing = container.end_byte - 1
        end = len(self._bytes[:closing].rstrip())
        if rest_of_line := _LINE_END.match(self._bytes, end):
            end += len(rest_of_line[0].rstrip(b"\r\n"))
        elif not members:
            return [(end, closing, line + self.newline + self._indent(container))]
        if not members:
            return [(end, end, line)]
        if _commas(container, members[-1].end_byte, closing):
            return [(end, end, f"{line},")]
        return [(members[-1].end_byte, members[-1].end_byte, ","), (end, end, line)]

    def remove(self, container: Node, member: Node) -> list[_Splice]:
        after = _commas(container, member.end_byte, container.end_byte)[:1]
        comma = after or _commas(container, container.start_byte, member.start_byte)[-1:]
        inside = container.children[1:-1]
        if all(node in (member, *comma) for node in inside):
            return [(container.start_byte + 1, container.end_byte - 1, "")]
        start, end = member.start_byte, member.end_byte
        if after and after[0].start_byte == end:
            end, comma = end + 1, []
        if self._bytes[start - 1] in b"[{" and self._bytes[end] == ord(" "):
            end += 1
        elif not self._starts_line(member):
            start = len(self._bytes[:start].rstrip(b" \t"))
        elif _LINE_END.match(self._bytes, end) or (
            self._bytes[end : end + 1] in b"]}" and not _follows_comment(member)
        ):
            start = len(self._bytes[: self._line_start(member) - 1].removesuffix(b"\r"))
        return sorted([(start, end, ""), *((node.start_byte, node.end_byte, "") for node in comma)])

    def _render(self, value: Any, indent: str) -> str:
        if not (isinstance(value, dict) and value):
            return _one_line(value)
        inner = indent + self._step
        lines = (f"{self.newline}{inner}{_one_line(key)}: {self._render(item, inner)}" for key, item in value.items())
        return f"{{{','.join(lines)}{self.newline}{indent}}}"

    def _line_start(self, node: Node) -> int:
        return self._bytes.rfind(b"\n", 0, node.start_byte) + 1

    def _indent(self, node: Node) -> str:
        before = self._bytes[self._line_start(node) : node.start_byte]
        return before[: len(before) - len(before.lstrip(b" \t"))].decode()

    def _starts_line(self, node: Node) -> bool:
        return self._line_start(node) + len(self._indent(node)) == node.start_byte


def _outermost_object(program: Node) -> Node | None:
    """None when the text has only comments and white space."""
    node = program
    while node.type != "object":
        if not (inner := [child for child in _members(node) if not child.is_missing]):
            return None
        node = inner[0]
    if program.has_error:
        raise UnreadableError("its layout is not understood")
    return node


def _members(container: Node) -> list[Node]:
    return [child for child in container.named_children if child.type != "comment"]


def _value_of(member: Node) -> Node:
    return _members(member)[-1] if member.type == "pair" else member


def _commas(container: Node, start: int, end: int) -> list[Node]:
    return [child for child in container.children if child.type == "," and start <= child.start_byte < end]


def _follows_comment(node: Node) -> bool:
    return node.prev_sibling is not None and node.prev_sibling.type == "comment"


def _one_line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


# TOML


def parse_toml(text: str) -> Document:
    try:
        return tomlkit.parse(text).unwrap()
    except TOMLKitError as error:
        raise UnreadableError(_with_line(text, error)) from None


def render_toml(document: Document) -> str:
    return tomlkit.dumps(_styled(document, 0))


def patch_toml(text: str, patch: Patch) -> str:
    if text.count("\r\n") == text.count("\n") > 0:
        # tomlkit ends the lines that it adds with LF.
        return patch_toml(text.replace("\r\n", "\n"), patch).replace("\n", "\r\n")
    document = tomlkit.parse(text)
    container: Any = document
    for key in patch.parents:
        container = container[key]
    depth = len(patch.parents) + 1
    if patch.action == "drop":
        del container[patch.key]
        shorter = with_comments_of(text, document.as_string(), whole_lines_only=True)
        return shorter.removesuffix("\n") if shorter.endswith("\n\n") and not text.endswith("\n\n") else shorter
    if patch.action == "insert":
        container.insert(patch.key, patch.value)
    elif isinstance(container, InlineTable):
        container[str(patch.key)] = _styled(patch.value, _ENTRY_DEPTH + 1)
    elif depth <= _ENTRY_DEPTH and patch.key not in container:
        return _with_table_at_end(text, patch)
    else:
        container[patch.key] = _styled(patch.value, depth)
    return document.as_string()


def _styled(value: Any, depth: int) -> Any:
    """What is inside an entry goes inline, so that the entry is one table."""
    if not isinstance(value, dict):
        return value
    items = {key: _styled(item, depth + 1) for key, item in value.items()}
    if depth <= _ENTRY_DEPTH:
        return items
    table = tomlkit.inline_table()
    table.update(items)
    return table


def _with_table_at_end(text: str, patch: Patch) -> str:
    """Anywhere else, it could come between another table and the comment above that."""
    tables = patch.value
    for key in reversed((*patch.parents, patch.key)):
        tables = {key: tables}
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    return text + gap + render_toml(tables)


def _with_line(text: str, error: TOMLKitError) -> str:
    """tomlkit gives no line for a repeated key, and tomllib does."""
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as located:
        return str(error if hasattr(error, "line") and "already exists" not in str(error) else located)
    return str(error)

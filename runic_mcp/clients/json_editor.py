"""Changes one value in JSON text that may have comments. Every other byte stays."""

import json
import re
from typing import Any

from tree_sitter import Node

from runic_mcp.clients.changes import Change, Key, UnreadableError
from runic_mcp.clients.json_reader import as_expression, as_text, syntax_tree

_Splice = tuple[int, int, str]
"""A span of bytes, and the text that takes its place."""

_LINE_END = re.compile(rb"[ \t]*\r?\n")


def apply(text: str, change: Change) -> str:
    source = _Source(text)
    container = source.root
    if container is None:
        gap = source.newline if text and not text.endswith("\n") else ""
        return apply(f"{text}{gap}{{}}{source.newline}", change)
    for key in change.parents:
        container = _value_of(source.matching(container, key)[-1])
    members = source.matching(container, change.key)
    if change.action == "drop":
        shorter = source.spliced(source.dropping(container, members[-1]))
        # An earlier copy of a repeated key would come into force.
        return apply(shorter, change) if members[1:] else shorter
    if change.action == "insert":
        return source.spliced(source.inserting(members[-1], change.value))
    if members:
        return source.spliced(source.replacing(members[-1], change.value))
    return source.spliced(source.appending(container, change.key, change.value))


class _Source:
    def __init__(self, text: str) -> None:
        self._bytes = as_expression(text)
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.root = _outermost_object(syntax_tree(self._bytes))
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
        return as_text(result)

    def replacing(self, member: Node, value: Any) -> list[_Splice]:
        old = _value_of(member)
        return [(old.start_byte, old.end_byte, self._render(value, self._indent(member)))]

    def inserting(self, before: Node, value: Any) -> list[_Splice]:
        gap = self.newline + self._indent(before) if self._starts_line(before) else " "
        return [(before.start_byte, before.start_byte, f"{_one_line(value)},{gap}")]

    def appending(self, container: Node, key: Key, value: Any) -> list[_Splice]:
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

    def dropping(self, container: Node, member: Node) -> list[_Splice]:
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

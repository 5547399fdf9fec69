"""Reads TOML text, and changes one value in it. Comments and order stay."""

from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from runic_mcp.clients.changes import Change, UnreadableError
from runic_mcp.clients.table import Document

_ENTRY_DEPTH = 2


def parse(text: str) -> Document:
    try:
        return tomlkit.parse(text).unwrap()
    except TOMLKitError as error:
        raise UnreadableError(_with_line(text, error)) from None


def render(document: Document) -> str:
    return tomlkit.dumps(_styled(document, 0))


def apply(text: str, change: Change) -> str:
    if text.count("\r\n") == text.count("\n") > 0:
        # tomlkit ends the lines that it adds with LF.
        return apply(text.replace("\r\n", "\n"), change).replace("\n", "\r\n")
    document = tomlkit.parse(text)
    container: Any = document
    for key in change.parents:
        container = container[key]
    depth = len(change.parents) + 1
    if change.action == "drop":
        del container[change.key]
        return _with_comments_of(text, document.as_string())
    if change.action == "insert":
        container.insert(change.key, change.value)
    elif isinstance(container, InlineTable):
        container[str(change.key)] = _styled(change.value, _ENTRY_DEPTH + 1)
    elif depth <= _ENTRY_DEPTH and change.key not in container:
        return _with_table_at_end(text, change)
    else:
        container[change.key] = _styled(change.value, depth)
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


def _with_table_at_end(text: str, change: Change) -> str:
    """Anywhere else, it could come between another table and the comment above that."""
    tables = change.value
    for key in reversed((*change.parents, change.key)):
        tables = {key: tables}
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    return text + gap + render(tables)


def _with_comments_of(before: str, after: str) -> str:
    """tomlkit counts the comment above a table as the end of the table before, and deletes it with that one."""
    old, new = before.split("\n"), after.split("\n")
    lines = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind != "equal":
            lines += [
                line for line in old[start:end] if line.lstrip().startswith("#") and line not in new[new_start:new_end]
            ]
        lines += new[new_start:new_end]
    text = "\n".join(lines)
    return text.removesuffix("\n") if text.endswith("\n\n") and not before.endswith("\n\n") else text


def _with_line(text: str, error: TOMLKitError) -> str:
    """tomlkit gives no line for a repeated key, and tomllib does."""
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as located:
        return str(error if hasattr(error, "line") and "already exists" not in str(error) else located)
    return str(error)

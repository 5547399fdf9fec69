"""The smallest steps from one parsed config to another, so that an editor can leave all other text alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from runic_mcp.clients.table import Document

Key = str | int


class UnreadableError(Exception):
    """Says what is wrong with a config's content, and where."""


@dataclass(frozen=True)
class Change:
    action: Literal["put", "insert", "drop"]
    """`insert` goes before a list's existing item."""
    parents: tuple[Key, ...]
    key: Key
    value: Any = None


def changes_between(old: Document, new: Document, parents: tuple[Key, ...] = ()) -> Iterator[Change]:
    yield from (Change("drop", parents, key) for key in old if key not in new)
    for key, value in new.items():
        before = old.get(key)
        if key in old and (before is value or before == value):
            continue
        if isinstance(before, dict) and isinstance(value, dict):
            yield from changes_between(before, value, (*parents, key))
        elif isinstance(before, list) and isinstance(value, list) and before and before[-1:] == value[-1:]:
            yield from _changes_at_start(before, value, (*parents, key))
        else:
            yield Change("put", parents, key, value)


def _changes_at_start(old: list[Any], new: list[Any], parents: tuple[Key, ...]) -> Iterator[Change]:
    """The lists are lined up at their ends, where the user's own arguments are."""
    surplus = len(old) - len(new)
    yield from (Change("drop", parents, 0) for _ in range(surplus))
    yield from (Change("insert", parents, index, new[index]) for index in range(-surplus))
    for index in range(max(0, -surplus), len(new)):
        if old[index + surplus] != new[index]:
            yield Change("put", parents, index, new[index])

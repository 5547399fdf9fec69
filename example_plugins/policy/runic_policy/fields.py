"""Finds the values whose key, column or label is a secret name: in a result, and in JSON or a table within a text."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

from runic_policy.known_secrets import MASK, Kind, Span, is_secret, words_of

_HEADER_KEYS = ("columns", "cols", "column_names", "columnNames", "header", "headers", "fields")
_LABEL_KEYS = {"name", "key", "label", "header", "setting", "variable", "field", "option", "parameter"}
# In `{"token": {"type": "bearer", "expires_in": 3600}}`, these keys only describe the secret.
_DESCRIBES = re.compile(
    r"(?:^| )(?:type|kind|name|id|title|description|format|ref|required|scopes?|at|in|expires|expiry|created|updated"
    r"|version|status|count|length|bytes|path|file|user|username|provider|pattern)$"
)
_OPTION = re.compile(r"--\w[\w-]*")
_COLUMN_NAME = re.compile(r"(?:[\w.()#/*`-]{1,60}+ ?){0,3}")

_JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_BRACKET = re.compile(rf"(?<!\\){_JSON_STRING}|(?P<open>[\[{{])|(?P<close>[\]}}])")
_JSON_SCALAR = re.compile(rf'{_JSON_STRING}|[^\s,:\[\]{{}}"]++')
_LINE = re.compile(r"[^\r\n]++")
_RULE = re.compile(r"[ |:+=]*+-[ |:+=-]*+")
_CELLS = {
    mark: re.compile(rf'[{mark}](?: *+"((?:[^"]|"")*+)" *+(?![^{mark}])| *+((?:\\\||[^{mark}])*+))') for mark in "|\t,;"
}


class Fields:
    def __init__(self, kind_of: Callable[[str], Kind]) -> None:
        self._kind_of = kind_of
        self._layout = cache(self._read_names)

    def mask(self, value: Any, kind: Kind = Kind.PLAIN) -> Any:
        """A copy in which each secret field is masked. Every type, key and length of list stays as it was."""
        if isinstance(value, dict):
            return self._mask_object(value, kind)
        if isinstance(value, list):
            return self._mask_list(value, kind)
        if not kind or value is None or isinstance(value, bool) or not is_secret(value, kind):
            return value
        return MASK if isinstance(value, str) else type(value)(0)

    def _mask_object(self, value: dict[str, Any], kind: Kind) -> dict[str, Any]:
        kinds = self._kinds(tuple(value), list(value.values()), kind)
        columns = _columns_of(value)
        return {
            key: self._mask_rows(columns, item, own) if columns and _are_rows(item) else self.mask(item, own)
            for (key, item), own in zip(value.items(), kinds, strict=True)
        }

    def _mask_list(self, items: list[Any], kind: Kind) -> list[Any]:
        if _are_rows(items) and (first := items[0]) and isinstance(first[0], str):
            # Two columns are either a table under its header, or pairs of a name and a value.
            is_header = len(items) > 1 and all(isinstance(name, str) and _COLUMN_NAME.fullmatch(name) for name in first)
            are_pairs = all(len(row) == 2 for row in items)
            starts_with_names = are_pairs and not any(re.search(r"\d", str(name)) for name, _ in items)
            if is_header and any(map(self._kind_of, first[1:] if starts_with_names else first)):
                return [self.mask(first, kind), *self._mask_rows(tuple(first), items[1:], kind)]
            if are_pairs:
                return self._mask_rows(("name", "value"), items, kind)
        kinds = [kind] * len(items)
        for index, (option, item) in enumerate(pairwise(items), start=1):  # ["--password", "hunter2"]
            if isinstance(option, str) and _OPTION.fullmatch(option) and str(item)[:1] != "-":
                kinds[index] = max(kind, self._kind_of(option[2:]))
        return list(map(self.mask, items, kinds))

    def _mask_rows(self, columns: tuple[str, ...], rows: list[list[Any]], kind: Kind) -> list[Any]:
        masked = []
        for row in rows:
            names = columns[: len(row)] + ("",) * (len(row) - len(columns))
            masked.append(list(map(self.mask, row, self._kinds(names, row, kind))))
        return masked

    def _kinds(self, names: tuple[str, ...], values: Sequence[Any], outer: Kind) -> list[Kind]:
        """The kind of each field of an object or a row."""
        kinds, labels, value_index = self._layout(names, outer)
        if value_index is not None:  # {"name": "DB_PASSWORD", "value": "hunter2"}
            kinds = kinds.copy()
            labelled = (self._kind_of(values[index]) for index in labels if isinstance(values[index], str))
            kinds[value_index] = max([kinds[value_index], *labelled])
        return kinds

    def _read_names(self, names: tuple[str, ...], outer: Kind) -> tuple[list[Kind], list[int], int | None]:
        kinds, labels, value_index = [], [], None
        for index, name in enumerate(names):
            words = words_of(name) or [""]
            inherits = outer is Kind.CUSTOM or (outer and not _DESCRIBES.search(words[-1]))
            kinds.append(max(self._kind_of(name), outer if inherits else Kind.PLAIN))
            if words[-1] in _LABEL_KEYS:
                labels.append(index)
            elif words[-1] in ("value", "val") and value_index is None:
                value_index = index
        return kinds, labels, value_index

    def find_in_json(self, text: str) -> Iterator[Span]:
        """Each JSON object or list in the text is masked as a value, and then compared with what was written."""
        for start, end in _bracketed(text):
            try:
                value = json.loads(text[start:end], object_pairs_hook=_with_unique_keys)
                masked = self.mask(value)
                if masked == value:
                    continue
                scalars = list(zip(_scalars(value), _scalars(masked), strict=True))
            except (ValueError, RecursionError):
                continue
            for written, (old, new) in zip(_JSON_SCALAR.finditer(text, start, end), scalars, strict=True):
                if old is not new:
                    is_text = isinstance(old, str)
                    yield Span(written.start() + 1, written.end() - 1) if is_text else Span(*written.span(), "0")

    def find_in_tables(self, text: str) -> Iterator[Span]:
        """The secret cells of CSV, of tab-separated text, and of tables drawn with `|`."""
        mark = ""
        columns: tuple[str, ...] = ()
        lines = list(_LINE.finditer(text))
        for line, following in zip(lines, [*lines[1:], None], strict=False):
            if mark and _RULE.fullmatch(line[0]):
                continue
            if mark and len(cells := _cells(line[0], mark)) == len(columns):
                values = [line[0][start:end] for start, end in cells]
                for (start, end), value, kind in zip(
                    cells, values, self._kinds(columns, values, Kind.PLAIN), strict=True
                ):
                    if is_secret(int(value) if value.isdecimal() and len(value) < 4 else value, kind):
                        yield Span(line.start() + start, line.start() + end)
            else:
                mark, columns = self._header(line[0], following[0]) if following else ("", ())

    def _header(self, line: str, following: str) -> tuple[str, tuple[str, ...]]:
        """The mark between the columns and their names, if this line starts a table."""
        mark = next((mark for mark in _CELLS if mark in line), "")
        if not mark:
            return "", ()
        # Source code has such lines too, but indents them or spaces them out, and has no rule under them.
        is_like_code = line[0].isspace() or f"{mark} " in line or line.endswith(mark) or "(" in line
        if is_like_code and not (mark == "|" and _RULE.fullmatch(following)):
            return "", ()
        names = tuple(line[start:end] for start, end in _cells(line, mark))
        is_header = len(names) > 1 and not names[0].isdigit() and all(map(_COLUMN_NAME.fullmatch, names))
        return (mark, names) if is_header else ("", ())


def _columns_of(value: dict[str, Any]) -> tuple[str, ...]:
    for key in _HEADER_KEYS:
        if isinstance(columns := value.get(key), list):
            names = tuple(column.get("name") if isinstance(column, dict) else column for column in columns)
            if names and all(isinstance(name, str) for name in names):
                return tuple(map(str, names))
    return ()


def _are_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list) for row in value)


def _cells(line: str, mark: str) -> list[tuple[int, int]]:
    cells = []
    for cell in _CELLS[mark].finditer(mark + line):
        group = 2 if cell[1] is None else 1
        start = cell.start(group) - 1
        cells.append((start, start + len(cell[group].rstrip())))
    return cells


def _bracketed(text: str) -> Iterator[tuple[int, int]]:
    """The outermost pairs of brackets. They do not overlap, so parsing them all reads the text once."""
    opened: list[int] = []
    pairs: list[tuple[int, int]] = []
    for token in _BRACKET.finditer(text):
        if token.lastgroup == "open":
            opened.append(token.start())
        elif token.lastgroup == "close" and opened:
            start = opened.pop()
            while pairs and pairs[-1][0] > start:
                pairs.pop()
            pairs.append((start, token.end()))
    return (pair for pair in pairs if text.find('"', *pair) >= 0)


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("A repeated key would put the value out of step with its text.")
    return value


def _scalars(value: Any) -> Iterator[Any]:
    """The keys and plain values, in the order in which JSON writes them."""
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    if isinstance(value, list):
        for item in value:
            yield from _scalars(item)
    else:
        yield value

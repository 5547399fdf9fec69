"""Makes TOML text say something else, and keeps every comment that a person wrote in it."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import tomli_w

from runic_mcp.model import Json


def edited(text: str, wanted: Json) -> str:
    """Text that parses to `wanted`. What need not change stays as it is, wherever tomlkit can manage that."""
    if text.count("\r\n") == text.count("\n") > 0:  # Both libraries end the lines that they add with LF.
        return edited(text.replace("\r\n", "\n"), wanted).replace("\n", "\r\n")
    present = tomllib.loads(text)
    if present == wanted:
        return text
    if text == tomli_w.dumps(present):  # Nobody else has touched it, and tomlkit is slow on a large file.
        return tomli_w.dumps(wanted)

    import tomlkit

    with suppress(tomlkit.exceptions.TOMLKitError, ValueError, LookupError):
        document = tomlkit.parse(text)
        _update(document, present, wanted)
        result = with_comments_of(text, document.as_string())
        if tomllib.loads(result) == wanted:
            return result
    return "".join(f"{comment}\n" for _, comment in _comments(text)) + tomli_w.dumps(wanted)


def _update(table: Any, present: Json, wanted: Json) -> None:
    for key in present.keys() - wanted.keys():
        del table[key]
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(present.get(key), dict):
            if value != present[key]:
                _update(table[key], present[key], value)
        elif key not in present or present[key] != value:
            table[key] = value


def with_comments_of(before: str, after: str, whole_lines_only: bool = False) -> str:
    """tomlkit drops a comment with the key that it is on, and with the table that it follows. Put those back."""
    old, new, lines = before.split("\n"), after.split("\n"), []
    by_line = {n: text for n, text in _comments(before) if not whole_lines_only or old[n].lstrip().startswith("#")}
    lost = Counter(by_line.values()) - Counter(comment for _, comment in _comments(after))
    if not lost:
        return after
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        for comment in (by_line[number] for number in range(start, end) if kind != "equal" and number in by_line):
            if lost[comment]:
                lost[comment] -= 1
                lines.append(comment)
        lines += new[new_start:new_end]
    return "\n".join([*lost.elements(), *lines])


def _comments(text: str) -> Iterator[tuple[int, str]]:
    """Each comment with the index of its line. Strings are matched too, since they may hold a #."""
    strings = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*\''''
    line = position = 0
    for match in re.finditer(rf"{strings}|(#[^\r\n]*)", text, re.DOTALL):
        line, position = line + text.count("\n", position, match.start()), match.start()
        if match[1]:
            yield line, match[1]

"""Masks the secrets in a result, and leaves every other character as it was.

A text may be coloured, quoted or escaped. It is searched with that taken off, and each find is traced back to the
original. A mask never cuts through an escape or a closing quote, so JSON stays valid however often it was escaped.
"""

import base64
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain
from typing import Any

from runic_policy.assignments import find_assigned
from runic_policy.fields import Fields
from runic_policy.known_secrets import KEY_LINE, KEY_MARKER, MASK, NAME_HINT, Kind, Span, find_formats, kind_of
from runic_policy.settings import Pattern, Settings

_MAX_DEPTH = 8  # Of strings within strings. Each level reads the text again.
_COLOUR = re.compile(r"(?:\x1b|(?<!\\)\\++(?:u001[bB]|x1[bB]|033|e))(?:\[[\d;:?]{0,40}[A-Za-z]|\(B)")
# What stands around the quotes tells a string from an apostrophe or a stray quote.
_STRING = re.compile(
    r"""(["'`])(?:(?<![\w\\].)|(?<=\b[bfru].))(?P<content>(?:(?!\1)[^\\\n]|\\.)*+)\1(?![^\s,:;.)\]}>/+])"""
)
_ESCAPE = re.compile(r"""\\(?:u[\da-fA-F]{4}|[\\"'/nrtbf])""")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_URL_ENCODED = re.compile(r"(?<![\w.~%+-])(?=[\w.~%+-]*?%(?:3[ADad]|253[ADad]))[\w.~%+-]++")
_PERCENT = re.compile(r"%[\da-fA-F]{2}")
_BASE64 = re.compile(r"(?<![\w+/-])[\w+/-]{16,}+={0,2}", re.ASCII)
_BASE64_LINES = re.compile(r"(?<![\w+/-])(?:[\w+/]{60,76}+\r?\n)+[\w+/]++={0,2}", re.ASCII)
_PASSWORD_HINT = re.compile(r"(?i)passw|secret")


class Masker:
    """For one result, in which the same keys and texts tend to recur."""

    def __init__(self, settings: Settings, aliases: Mapping[str, str] = {}) -> None:
        """`aliases` has the real name of each column that a query has renamed, by its new name in lower case."""
        self._aliases = aliases
        self._patterns = list(map(Pattern, settings.mask))
        self._key_globs = [glob.lower() for glob in settings.mask_keys]
        self._with_defaults = settings.mask_defaults
        self._default_kind = cache(kind_of)
        self._fields = Fields(cache(self._kind_of_key))
        self._masked_text = cache(self._mask_text)
        self._find = cache(lambda text, depth: list(self._find_secrets(text, depth)))
        self._in_private_key = False

    def mask(self, result: Any) -> Any:
        return self._mask_texts(self._fields.mask(result))

    def _kind_of_key(self, key: str) -> Kind:
        return max(self._kind_of_name(key), self._kind_of_name(self._aliases.get(key.lower(), "")))

    def _kind_of_name(self, key: str) -> Kind:
        if key and any(fnmatchcase(key.lower(), glob) for glob in self._key_globs):
            return Kind.CUSTOM
        return kind_of(key) if self._with_defaults and NAME_HINT.search(key) else Kind.PLAIN

    def _mask_texts(self, value: Any) -> Any:
        if isinstance(value, str):
            return MASK if self._continues_private_key(value) else self._masked_text(value)
        if isinstance(value, list):
            return list(map(self._mask_texts, value))
        if isinstance(value, dict):
            return self._mask_object(value)
        return value

    def _mask_object(self, value: dict[str, Any]) -> dict[str, Any]:
        masked = {}
        uses: Counter[str] = Counter()
        for key, item in value.items():
            name = stem = self._masked_text(key)
            while name != key and (name in masked or name in value):  # Masked keys must stay apart.
                uses[stem] += 1
                name = f"{stem} ({uses[stem] + 1})"
            masked[name] = self._mask_texts(item)
        return masked

    def _continues_private_key(self, text: str) -> bool:
        """A tool that returns a file line by line splits a key over many strings."""
        if self._with_defaults and "PRIVATE KEY" in text and (markers := list(KEY_MARKER.finditer(text))):
            self._in_private_key = markers[-1][1] == "BEGIN" and not text[markers[-1].end() :].strip()
        return self._in_private_key and bool(KEY_LINE.fullmatch(text))

    def _mask_text(self, text: str) -> str:
        # Every search sees the original, so that one mask cannot hide part of a secret from the next search.
        spans = [Span(*span) for pattern in self._patterns for span in pattern.spans(text)]
        spans += self._find_secrets(text, 0)
        pieces: list[str] = []
        done = 0
        for start, end, mask in sorted(spans):
            if start >= done:
                pieces += [text[done:start], mask]
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def _find_secrets(self, text: str, depth: int) -> Iterator[Span]:
        if self._with_defaults:
            yield from find_formats(text)
            yield from self._find_in_base64(text, depth) if depth < _MAX_DEPTH else ()
        if depth < _MAX_DEPTH and ("\x1b" in text or "\\" in text) and _COLOUR.search(text):
            yield from self._find_decoded(text, 0, _COLOUR, lambda _: "", depth)
            return
        if not self._may_hide_more(text):
            return
        yield from self._fields.find_in_json(text)
        if "\n" in text:
            yield from self._fields.find_in_tables(text)
        strings = [string.span("content") for string in _STRING.finditer(text)] if depth < _MAX_DEPTH else []
        for start, end in strings:
            if self._may_hide_more(content := text[start:end]):
                yield from self._find_decoded(content, start, _ESCAPE, _unescaped, depth)
        if self._with_defaults:
            yield from find_assigned(text, strings, self._default_kind)
            for word in _URL_ENCODED.finditer(text) if "%" in text and depth < _MAX_DEPTH else ():
                yield from self._find_decoded(word[0], word.start(), _PERCENT, _unquoted, depth)

    def _find_in_base64(self, text: str, depth: int) -> Iterator[Span]:
        """The name `token` is not enough here, since many a page's cursor is Base64 of JSON with that key."""
        for encoded in chain(_BASE64.finditer(text), _BASE64_LINES.finditer(text) if "\n" in text else ()):
            decoded = _from_base64(encoded[0])
            if self._find(decoded, depth + 1) if _PASSWORD_HINT.search(decoded) else any(find_formats(decoded)):
                yield Span(*encoded.span())

    def _may_hide_more(self, text: str) -> bool:
        if "\\" in text or "%" in text or NAME_HINT.search(text):
            return True
        return bool(self._key_globs or self._aliases) and ('"' in text or "\n" in text)

    def _find_decoded(
        self, text: str, offset: int, code: re.Pattern[str], decode: Callable[[str], str], depth: int
    ) -> Iterator[Span]:
        """Search the text with each match of `code` decoded. The spans are those of the original, plus `offset`."""
        # Where each code starts and ends in the decoded text, and how far the original is ahead after it.
        starts: list[int] = []
        ends: list[int] = []
        shifts = [offset]

        def replace(match: re.Match[str]) -> str:
            decoded = decode(match[0])
            starts.append(match.start() + offset - shifts[-1])
            ends.append(starts[-1] + len(decoded))
            shifts.append(shifts[-1] + len(match[0]) - len(decoded))
            return decoded

        for start, end, mask in self._find(code.sub(replace, text), depth + 1):
            yield Span(start + shifts[bisect_right(ends, start)], end + shifts[bisect_left(starts, end)], mask)


def _unescaped(escape: str) -> str:
    if escape[1] != "u":
        return _ESCAPED.get(escape[1], escape[1])
    code = int(escape[2:], 16)
    return "\N{REPLACEMENT CHARACTER}" if 0xD800 <= code <= 0xDFFF else chr(code)  # RE2 takes no surrogates.


def _unquoted(escape: str) -> str:
    return chr(int(escape[1:], 16))


def _from_base64(encoded: str) -> str:
    """Empty unless it stands for text."""
    try:
        return base64.urlsafe_b64decode(encoded + "==").decode()
    except ValueError:
        return ""

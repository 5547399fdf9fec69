"""Decides which of a package's settings are secret, and keeps those out of errors, progress and logs."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from runic_mcp.model import Package, Ready

MASK = "***"

# Anywhere in a text, a shorter value such as "1" or "true" would garble what is around it.
_SHORTEST_MASKED_ANYWHERE = 8
_SHORTEST_NUMBER = 4
_SECRET_NAME = re.compile("PASS|PWD|SECRET|TOKEN|KEY|AUTH|CREDENTIAL|(^|_)PIN$", re.IGNORECASE)
_AFTER_SCHEME = re.compile(r"^(?:Bearer|Basic|Token) +(\S+)$", re.IGNORECASE)
_SECRET_WORD = re.compile(
    r"(?i)(pass(word|wd|phrase)?|secret|token|(api|access|private)key|credentials?|authorization|cookie|signature"
    r"|(?<![a-z])(key|pwd|pat|sig|auth|bearer))(?![a-z])"
)
_UP_TO_THE_NEXT_PAIR = r"(?P<value>\{[^}]*\}|(?:[^;]|;(?![\w .-]+=| *$))+)"
# Where two overlap, the earlier one counts.
_LABELLED_VALUES = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:@]*:(?P<value>[^\s/]+)@",
        r"://[^\s/:@\[]*:(?!\d+[/?#])(?P<value>[^\s@]{1,200})@",  # After a colon, digits and a slash are a port.
        r"https?://(?P<value>[^\s/:@?#]+):?@",  # With no password, the user's name is a token.
        r"^[\w.-]+:(?P<value>\S+)@(?:tcp|unix)\(",  # Go's address of a MySQL database.
        r"^(?P<name>[\w-]+): *(?P<value>[^/\s].*)$",  # A header.
        r"[?&](?P<name>[\w.-]+)=(?P<value>[^&;#\s]+)",
        rf"^(?P<name>[\w.-]+)={_UP_TO_THE_NEXT_PAIR}",
        r'"(?P<name>[\w.-]+)"\s*:\s*"(?P<value>(?:\\.|[^"\\])+)"',
        rf";(?P<name>[\w .-]++)={_UP_TO_THE_NEXT_PAIR}",  # As in ODBC's connection strings.
        # Inside a shell's command, or PostgreSQL's connection string.
        r"""(?<=\s)(?P<name>--[\w-]++|[\w.-]++(?==))[= ]["']?(?P<value>(?<=")[^"]+|(?<=')[^']+|[^\s"']+)""",
    )
]
# A UUID, or a long run in which letters and digits keep changing places. A commit's or an image's hash is no secret.
_RANDOM = re.compile(
    r"(?<![\w@#-])(?<!sha256:)(?<!\$\{)(?:[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}"
    r"|(?=[\w-]{20})(?=[\w-]*?(?:[A-Za-z]+\d+){3}|[\w-]*?(?:[a-z]+[A-Z]+){5}|(?:gh[pousr]_|github_pat_|sk-|xox.-|glpat-))[\w-]+)"
)

_TOKENS_KEPT = 256
_tokens: dict[str, None] = {}


def mask_everywhere(token: str) -> None:
    """For a secret that is no setting, and that changes while a package runs, such as the token of a login."""
    if len(token) >= _SHORTEST_MASKED_ANYWHERE:
        _tokens[token] = _tokens.pop(token, None)
        if len(_tokens) > _TOKENS_KEPT:
            del _tokens[next(iter(_tokens))]


def is_secret(package: Package, name: str) -> bool:
    """A setting is secret unless the package declares it, and not as a secret.

    Code that has not been described may call secret what its manifest does not.
    """
    program = package.found.program
    is_known = isinstance(package.state, Ready) or (program is not None and not program.is_resident)
    return not is_known or all(setting.secret for setting in package.offer.settings if setting.name == name)


class Secrets:
    def __init__(self, package: Package, others: Iterable[str] = ()) -> None:
        """`others` are secrets that are not among its stored settings."""
        declared = {setting.name for setting in package.offer.settings if setting.secret}
        values = [(name, value) for name, value in package.settings.items() if value and is_secret(package, name)]
        anywhere, as_words = set(), set()
        for name, value in (*values, *(("SECRET", other) for other in others if other)):
            if name in declared:
                anywhere.add(value)
            elif not _SECRET_NAME.search(name) and os.path.isabs(value) and os.path.exists(value):
                continue  # An error about a file is of no use without its folder.
            for part in (value, *_parts(value)):
                if len(part) >= _SHORTEST_MASKED_ANYWHERE:
                    anywhere.add(part)
                elif name in declared or part != value or _SECRET_NAME.search(name):
                    as_words.add(part)
        patterns = {text: rf"(?<![^\W_]){re.escape(text)}(?![^\W_])" for part in as_words for text in _spellings(part)}
        patterns |= {text: re.escape(text) for part in anywhere for text in _spellings(part)}
        self.longest = max(map(len, patterns), default=0)
        self._pattern = re.compile("|".join(patterns[text] for text in sorted(patterns, key=len, reverse=True)))

    def mask(self, text: str) -> str:
        for token in list(_tokens):
            text = text.replace(token, MASK)
        return self._pattern.sub(MASK, text) if self.longest else text

    def mask_value(self, value: Any) -> Any:
        """A JSON value with each of its texts masked."""
        if isinstance(value, dict):
            return {self.mask(key): self.mask_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.mask_value, value))
        return self.mask(value) if isinstance(value, str) else value


def secrets_in(text: str, before: str, known: Mapping[str, str]) -> list[tuple[str, int, int]]:
    """What looks like a secret in a URL or in a word of a command, as a label and a span, in order.

    `before` is the word before it, which may be an option such as --token.
    """
    if re.fullmatch(r"--?[\w-]+", before) and _names_a_secret(before) and not _is_harmless(text):
        return [(before, 0, len(text))]
    if (
        before in ("-u", "--user")
        and (login := re.fullmatch(r"[^:]+:(?!\d+$)(.+)", text))
        and not _is_harmless(login[1])
    ):
        return [("password", *login.span(1))]
    spans = [
        (name, *found.span())
        for name, value in known.items()
        if len(value) >= _SHORTEST_MASKED_ANYWHERE and (_names_a_secret(name) or _RANDOM.fullmatch(value))
        for found in re.finditer(re.escape(value), text)
    ]
    spans += _labelled_secrets(text)
    spans += [("secret", *found.span()) for found in _RANDOM.finditer(text) if not os.path.exists(text)]
    apart: list[tuple[str, int, int]] = []
    for label, start, end in spans:
        if all(end <= other_start or other_end <= start for _, other_start, other_end in apart):
            apart.append((label, start, end))
    return sorted(apart, key=lambda span: span[1])


def _labelled_secrets(text: str) -> Iterator[tuple[str, int, int]]:
    for found in (found for pattern in _LABELLED_VALUES for found in pattern.finditer(text)):
        name = found.groupdict().get("name") or "password"
        if _names_a_secret(name) and not _is_harmless(found["value"]):
            yield name, *found.span("value")


def _names_a_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(_SECRET_WORD.search(words)) and not re.search(
        r"(?i)(^-*no[-_]|[-_](file|path|dir|url|env|type|mode)$)", words
    )


def _is_harmless(value: str) -> bool:
    """A placeholder, another option, or the path of a key."""
    return bool(re.fullmatch(r"(\w+ )?\$\{\w+\}|--.*|", value)) or (value.startswith("/") and os.path.exists(value))


def _parts(value: str) -> Iterator[str]:
    """What a program may take out of a value, and then quote alone: a JSON leaf, a URL's password, a line."""
    leaves: list[object] = [value]
    if value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            leaves = [json.loads(value)]
    for leaf in leaves:
        if isinstance(leaf, dict | list):
            leaves += leaf.values() if isinstance(leaf, dict) else leaf
        elif isinstance(leaf, str) and leaf.strip():
            yield leaf.strip()
            # Logs are masked by line.
            yield from (line.strip() for line in leaf.splitlines() if len(line.strip()) >= _SHORTEST_MASKED_ANYWHERE)
            labelled = (leaf[start:end] for _, start, end in _labelled_secrets(leaf))
            for inner in (*_AFTER_SCHEME.findall(leaf), *labelled):
                yield from (inner, unquote(inner))
        elif type(leaf) in (int, float) and len(str(leaf)) >= _SHORTEST_NUMBER:
            yield str(leaf)


def _spellings(value: str) -> list[str]:
    """The forms in which a value turns up in messages."""
    data = value.encode(errors="replace")
    escaped = [
        repr(value)[1:-1],
        repr(data)[2:-1],
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
    ]
    return [value, *escaped, quote(data, safe=""), quote_plus(data)]

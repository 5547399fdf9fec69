"""Keeps tokens out of whatever the server sends back."""

import re
from collections import deque
from typing import Any
from urllib.parse import quote

from plugins_sdk import ToolError

MASK = "***"

_REMEMBERED = 64
# A shorter one is no real token, and masking it in later calls would garble their results.
_SHORTEST_REMEMBERED = 16
# A log can hold a JWT that this process never saw. The group is optional so that a near miss is scanned only once.
_JWT = re.compile(r"eyJ[\w-]*+(\.eyJ[\w-]*+\.[\w-]*+)?", re.ASCII)


class Tokens:
    """A token from one call can turn up in the answer to another, such as in a log, so recent ones count too."""

    def __init__(self, internal: str | None) -> None:
        self._internal = internal
        self._recent: deque[str] = deque(maxlen=_REMEMBERED)

    def admit(self, token: str | None) -> None:
        if token and not re.fullmatch(r"[!-~]+", token):
            raise ToolError("The token has a space, a line break or a non-ASCII character. Give it alone, as issued.")
        if token and len(token) >= _SHORTEST_REMEMBERED and token not in self._recent:
            self._recent.append(token)

    def hide(self, value: Any, current: str | None) -> Any:
        tokens = filter(None, [current, self._internal, *self._recent])
        spellings = {spelling for token in tokens for spelling in (token, quote(token, safe=""))}
        return _hidden(value, sorted(spellings, key=len, reverse=True))


def _hidden(value: Any, spellings: list[str]) -> Any:
    if isinstance(value, str):
        for spelling in spellings:
            value = value.replace(spelling, MASK)
        value = _JWT.sub(lambda match: MASK if match[1] else match[0], value)
        return value.encode(errors="replace").decode()  # JavaScript can cut a string in the middle of a character.
    if isinstance(value, list):
        return [_hidden(item, spellings) for item in value]
    if isinstance(value, dict):
        return {_hidden(key, spellings): _hidden(item, spellings) for key, item in value.items()}
    return value

"""Splits a stream of JSON-RPC messages into lines, with no I/O. Memory stays bounded whatever arrives."""

import json
import re
from typing import NamedTuple

from runic_mcp.model import REQUEST_LIMIT_BYTES

_EDGE_BYTES = 512
_ID = rb'\s*"id"\s*:\s*(-?(?:0|[1-9]\d{0,99})|"[^"\\]*")\s*'
_TEXT_MEMBER = rb'\s*"\w+"\s*:\s*"[^"\\]*"\s*'
_ID_AT_START = re.compile(rb"\s*{(?:%s,){0,9}%s," % (_TEXT_MEMBER, _ID))
_ID_AT_END = re.compile(rb"[,{]%s(?:,%s)*}\s*$" % (_ID, _TEXT_MEMBER))


class Line(NamedTuple):
    data: bytearray
    too_long: bool = False
    """If so, `data` holds only the two ends of the line."""


class LineSplitter:
    def __init__(self, limit: int = REQUEST_LIMIT_BYTES) -> None:
        self.limit = limit
        self._start = bytearray()
        self._too_long = False

    def feed(self, data: bytes) -> list[Line]:
        """Return the lines that `data` completes. No bytes means the end, which completes the last."""
        lines, start, data = [], 0, data or b"\n"
        while (end := data.find(b"\n", start)) >= 0:
            self._extend(data[start:end])
            if self._start and not self._start.isspace():
                lines.append(Line(self._start, self._too_long))
            self._start, self._too_long, start = bytearray(), False, end + 1
        if start < len(data):
            self._extend(data[start:])
        return lines

    def _extend(self, data: bytes) -> None:
        self._start += data
        if self._too_long or len(self._start) > self.limit:
            self._too_long = True
            del self._start[_EDGE_BYTES:-_EDGE_BYTES]


def find_id(data: bytearray) -> int | str | None:
    """With the id, a refusal reaches the caller that is waiting. In a line that is cut, it must be first or last."""
    found = None
    try:
        # This parser takes what ours refuses, such as a lone surrogate or NaN.
        found = json.loads(data.decode(errors="replace")).get("id")
    except (ValueError, RecursionError, AttributeError):
        if edge := _ID_AT_START.match(data) or _ID_AT_END.search(data[-_EDGE_BYTES:]):
            found = json.loads(edge[1].decode(errors="replace"), strict=False)
    is_usable = type(found) is int or (isinstance(found, str) and found.encode(errors="replace").decode() == found)
    return found if is_usable else None

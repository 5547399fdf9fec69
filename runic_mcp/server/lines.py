"""JSON-RPC messages as lines of bytes, with no I/O. Memory stays bounded whatever arrives."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
from mcp import types
from pydantic_core import from_json, to_json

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


class Refused(Exception):
    def __init__(self, line: Line, code: int, message: str) -> None:
        error = types.ErrorData(code=code, message=message)
        self.reply = types.JSONRPCError(jsonrpc="2.0", id=_find_id(line.data), error=error)


class LineSplitter:
    def __init__(self, limit: int = REQUEST_LIMIT_BYTES) -> None:
        self._limit = limit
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
        self._extend(data[start:])
        return lines

    def _extend(self, data: bytes) -> None:
        self._start += data
        if self._too_long or len(self._start) > self._limit:
            self._too_long = True
            del self._start[_EDGE_BYTES:-_EDGE_BYTES]


def parse_line(line: Line) -> types.JSONRPCMessage:
    """The message, or Refused with the reply to send."""
    document = _parse_json(line)
    try:
        match document:
            case {"id": _, "method": str(method)} if not method.startswith("notifications/"):
                return types.JSONRPCRequest.model_validate(document, by_name=False)
            case _:
                return types.jsonrpc_message_adapter.validate_python(document, by_name=False)
    except ValueError:
        raise Refused(line, types.INVALID_REQUEST, "Invalid request: this is not a JSON-RPC 2.0 message") from None


def split_batch(line: Line) -> list[tuple[types.RequestId | None, Line]]:
    """Each message as a line of its own, with its id if it is a request."""
    members = _parse_json(line)
    if not members or any(isinstance(member, list) for member in members):
        raise Refused(line, types.INVALID_REQUEST, "Invalid request: a batch is a list of one or more messages")
    lines = [Line(bytearray(to_json(member))) for member in members]
    is_request = (isinstance(member, dict) and "method" in member for member in members)
    return [(_find_id(line.data) if asks else None, line) for asks, line in zip(is_request, lines, strict=True)]


def _parse_json(line: Line) -> Any:
    if line.too_long:
        raise Refused(line, types.INVALID_REQUEST, f"The request is past the limit of {REQUEST_LIMIT_BYTES >> 20} MiB")
    try:
        return from_json(line.data, allow_inf_nan=False)
    except ValueError as error:
        raise Refused(line, types.PARSE_ERROR, f"Parse error: {error}") from None


def encode_line(message: types.JSONRPCMessage) -> bytes:
    if isinstance(message, types.JSONRPCResponse):
        # orjson is three times as fast on a large result, but refuses whole numbers past 64 bits.
        with suppress(orjson.JSONEncodeError):
            response = {"jsonrpc": message.jsonrpc, "id": message.id, "result": message.result}
            return orjson.dumps(response, option=orjson.OPT_APPEND_NEWLINE)
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"


def _find_id(data: bytearray) -> types.RequestId | None:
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

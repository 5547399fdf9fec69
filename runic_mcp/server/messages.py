"""A client's lines as JSON-RPC messages, and our messages as lines, with no I/O."""

from contextlib import suppress
from enum import Enum
from typing import Any

import orjson
from mcp import types
from pydantic_core import from_json, to_json

from runic_mcp.model import REQUEST_LIMIT_BYTES
from runic_mcp.process.lines import Line, find_id

_WRONG_ERA = "This connection opened with initialize, so its requests may not have the 2026-07-28 envelope"
_NOT_MCP = ("structuredContent", "inputSchema", "outputSchema", "requestedSchema", "input", "metadata")


class _Null(Enum):
    NULL = None


class Refused(Exception):
    def __init__(self, line: Line, code: int, message: str) -> None:
        error = types.ErrorData(code=code, message=message)
        self.reply = types.JSONRPCError(jsonrpc="2.0", id=find_id(line.data), error=error)


def parse_line(line: Line, after_handshake: bool = False) -> types.JSONRPCMessage:
    """The message, or Refused with the reply to send."""
    document = _parse_json(line)
    try:
        method = document.get("method") if isinstance(document, dict) and "id" in document else None
        if not isinstance(method, str) or method.startswith("notifications/"):
            return types.jsonrpc_message_adapter.validate_python(document, by_name=False)
        if after_handshake and method != "initialize" and has_envelope(document.get("params")):
            raise Refused(line, types.INVALID_REQUEST, _WRONG_ERA)
        return types.JSONRPCRequest.model_validate(document, by_name=False)
    except ValueError:
        raise Refused(line, types.INVALID_REQUEST, "Invalid request: this is not a JSON-RPC 2.0 message") from None


def split_batch(line: Line) -> list[tuple[types.RequestId | None, Line]]:
    """Each message as a line of its own, with its id if it is a request."""
    members = _parse_json(line)
    if not members or any(isinstance(member, list) for member in members):
        raise Refused(line, types.INVALID_REQUEST, "Invalid request: a batch is a list of one or more messages")
    lines = [Line(bytearray(to_json(member))) for member in members]
    is_request = (isinstance(member, dict) and "method" in member for member in members)
    return [(find_id(line.data) if asks else None, line) for asks, line in zip(is_request, lines, strict=True)]


def has_envelope(params: object) -> bool:
    meta = params.get("_meta") if isinstance(params, dict) else None
    return isinstance(meta, dict) and types.PROTOCOL_VERSION_META_KEY in meta


def _parse_json(line: Line) -> Any:
    if line.too_long:
        raise Refused(line, types.INVALID_REQUEST, f"The request is past the limit of {REQUEST_LIMIT_BYTES >> 20} MiB")
    try:
        return from_json(line.data, allow_inf_nan=False)
    except ValueError as error:
        raise Refused(line, types.PARSE_ERROR, f"Parse error: {error}") from None


def keeping_nulls(part: dict[str, Any]) -> dict[str, Any]:
    """The SDK drops each None from a `_meta` that it checks. It writes this stand-in as null."""
    for key, value in part.items():
        if key == "_meta" and type(value) is dict:
            part = part | {key: {name: _Null.NULL if item is None else item for name, item in value.items()}}
        elif type(value) is list and key not in _NOT_MCP:
            part = part | {key: [keeping_nulls(item) if type(item) is dict else item for item in value]}
        elif type(value) is dict and key not in _NOT_MCP:
            part = part | {key: keeping_nulls(value)}
    return part


def encode_line(message: types.JSONRPCMessage) -> bytes:
    if isinstance(message, types.JSONRPCResponse):
        # orjson is three times as fast on a large result, but refuses whole numbers past 64 bits.
        with suppress(orjson.JSONEncodeError):
            response = {"jsonrpc": message.jsonrpc, "id": message.id, "result": message.result}
            return orjson.dumps(response, option=orjson.OPT_APPEND_NEWLINE)
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"

"""A client's lines as JSON-RPC messages, and our messages as lines, with no I/O."""

from contextlib import suppress
from typing import Any

import orjson
from mcp import types
from pydantic_core import from_json, to_json

from runic_mcp.model import REQUEST_LIMIT_BYTES
from runic_mcp.process.lines import Line, find_id

_WRONG_ERA = "This connection opened with initialize, so its requests may not have the 2026-07-28 envelope"


class Refused(Exception):
    def __init__(self, line: Line, code: int, message: str) -> None:
        error = types.ErrorData(code=code, message=message)
        self.reply = types.JSONRPCError(jsonrpc="2.0", id=find_id(line.data), error=error)


def parse_line(line: Line, after_handshake: bool = False) -> types.JSONRPCMessage:
    """The message, or Refused with the reply to send."""
    document = _parse_json(line)
    try:
        match document:
            case {"id": _, "method": str(method)} if not method.startswith("notifications/"):
                if after_handshake and method != "initialize" and _has_envelope(document):
                    raise Refused(line, types.INVALID_REQUEST, _WRONG_ERA)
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
    return [(find_id(line.data) if asks else None, line) for asks, line in zip(is_request, lines, strict=True)]


def _has_envelope(request: dict[str, Any]) -> bool:
    meta = params.get("_meta") if isinstance(params := request.get("params"), dict) else None
    return isinstance(meta, dict) and types.PROTOCOL_VERSION_META_KEY in meta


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

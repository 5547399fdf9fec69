"""All that the host and the SDK share: a few names, and the frames of the channel between them. It does no I/O.

A frame is a fixed header and a payload. Either side may send a request, and each is answered by one frame with its id.
The host's requests are marshalled, which is several times as fast as JSON for a large argument. All that a worker
sends is JSON or text, which cannot harm the host.
"""

import marshal
import struct
from enum import IntEnum
from typing import Any, NamedTuple

ENTRY_POINT_GROUP = "runic_mcp"
MANIFEST_NAME = "runic-mcp-plugin.json"
GUARD_HOOKS = "runic_before_call", "runic_after_call", "runic_before_read", "runic_after_read"
BEFORE_CALL, AFTER_CALL, BEFORE_READ, AFTER_READ = GUARD_HOOKS
DATA_DIR_VARIABLE = "RUNIC_DATA_DIR"

_FRAME_LIMIT_BYTES = 2**31
_MARSHAL_VERSION = 4  # Fixed, since a pack may run on another Python than the host.
_MAGIC = b"RM"
_HEADER = struct.Struct("!2sBQI")


class Kind(IntEnum):
    REQUEST = 1
    """An object with a `method`."""
    CANCEL = 2
    NOTICE = 3
    """News of an open request, such as its progress, or under the id 0 of the pack itself."""
    VALUE = 4
    TEXT = 5
    """A value that is a string, which is quicker without JSON's escapes."""
    CONTENT = 6
    """An object with `content`, which is MCP's blocks, and perhaps a `value` beside them."""
    ERROR = 7
    """An object with a `code` and a `message`."""


_KINDS = {kind.value: kind for kind in Kind}


class Frame(NamedTuple):
    kind: Kind
    request_id: int
    payload: bytes


class ChannelError(Exception):
    """The bytes are not frames. The stream cannot be used any further."""


def encode_frame(kind: Kind, request_id: int, payload: bytes = b"") -> bytes:
    return _HEADER.pack(_MAGIC, kind, request_id, len(payload)) + payload


def encode_request(request_id: int, request: dict[str, Any]) -> bytes:
    return encode_frame(Kind.REQUEST, request_id, marshal.dumps(request, _MARSHAL_VERSION))


def decode_request(frame: Frame) -> dict[str, Any]:
    request: dict[str, Any] = marshal.loads(frame.payload)
    return request


def encode_error(code: str, message: str, **details: Any) -> bytes:
    import json

    text = message.encode(errors="backslashreplace").decode()
    return json.dumps({"code": code, "message": text, **details}).encode()


class FrameDecoder:
    def __init__(self, payload_limit: int = _FRAME_LIMIT_BYTES) -> None:
        self._payload_limit = payload_limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        """Return the frames that `data` completes."""
        if not self._buffer and len(data) >= _HEADER.size:  # Most reads are one whole frame.
            kind, request_id, end = self._read_header(data)
            if end == len(data):
                return [Frame(kind, request_id, data[_HEADER.size :])]
        buffer = self._buffer
        buffer += data
        frames = []
        while len(buffer) >= _HEADER.size:
            kind, request_id, end = self._read_header(buffer)
            if len(buffer) < end:
                break
            frames.append(Frame(kind, request_id, bytes(memoryview(buffer)[_HEADER.size : end])))
            del buffer[:end]
        return frames

    def _read_header(self, data: bytes | bytearray) -> tuple[Kind, int, int]:
        magic, kind, request_id, length = _HEADER.unpack_from(data)
        if magic != _MAGIC or kind not in _KINDS or length > self._payload_limit:
            raise ChannelError
        return _KINDS[kind], request_id, _HEADER.size + length

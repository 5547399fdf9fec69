"""The frames between the host and a worker, with no I/O: a fixed header, then a payload of the stated length.

Requests are marshalled, which is several times as fast as JSON. Replies are JSON or text, which cannot harm the host.
"""

import marshal
import struct
from enum import IntEnum
from typing import Any, NamedTuple

RESULT_LIMIT_BYTES = 8 * 2**20
FRAME_LIMIT_BYTES = 2**30

_MARSHAL_VERSION = 4  # Fixed, since a pack may run on another Python than the host.
_MAGIC = b"RM"
_HEADER = struct.Struct("!2sBQI")


class Kind(IntEnum):
    # From the host.
    LOAD = 1
    CALL = 2
    BEFORE_CALL = 3
    AFTER_CALL = 4
    CANCEL = 5
    # From the worker.
    PROGRESS = 6
    VALUE = 7
    IMAGE = 8
    TOOL_ERROR = 9
    FAULT = 10
    NOT_STARTED = 11
    TEXT = 12
    HELD_UP = 13


GUARD_HOOKS = {Kind.BEFORE_CALL: "runic_before_call", Kind.AFTER_CALL: "runic_after_call"}
_KINDS = {kind.value: kind for kind in Kind}


class Frame(NamedTuple):
    kind: Kind
    request_id: int
    payload: bytes


class ChannelError(Exception):
    """The bytes are not frames. The stream cannot be used any further."""


def encode_frame(kind: Kind, request_id: int, payload: bytes = b"") -> bytes:
    return _HEADER.pack(_MAGIC, kind, request_id, len(payload)) + payload


def encode_request(kind: Kind, request_id: int, request: dict[str, Any]) -> bytes:
    return encode_frame(kind, request_id, marshal.dumps(request, _MARSHAL_VERSION))


def decode_request(frame: Frame) -> dict[str, Any]:
    request: dict[str, Any] = marshal.loads(frame.payload)
    return request


class FrameDecoder:
    def __init__(self, payload_limit: int) -> None:
        self._payload_limit = payload_limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        """Return the frames that `data` completes."""
        buffer = self._buffer
        buffer += data
        frames = []
        while len(buffer) >= _HEADER.size:
            magic, kind, request_id, length = _HEADER.unpack_from(buffer)
            if magic != _MAGIC or kind not in _KINDS or length > self._payload_limit:
                raise ChannelError("wrote stray bytes to its channel to the host")
            end = _HEADER.size + length
            if len(buffer) < end:
                break
            frames.append(Frame(_KINDS[kind], request_id, bytes(memoryview(buffer)[_HEADER.size : end])))
            del buffer[:end]
        return frames

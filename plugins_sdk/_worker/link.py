"""The worker's end of the channel to the host."""

import os
import threading
from collections.abc import Iterator

from plugins_sdk._channel import FRAME_LIMIT_BYTES, Frame, FrameDecoder, Kind, encode_frame


class Link:
    def __init__(self, requests_fd: int, replies_fd: int) -> None:
        self._requests_fd = requests_fd
        self._replies = os.fdopen(replies_fd, "wb", buffering=2**16)
        self._sending = threading.Lock()
        self._pid = os.getpid()
        os.set_inheritable(requests_fd, False)
        os.set_inheritable(replies_fd, False)

    def frames(self) -> Iterator[Frame]:
        decoder = FrameDecoder(FRAME_LIMIT_BYTES)
        while data := os.read(self._requests_fd, 2**16):
            yield from decoder.feed(data)

    def send(self, kind: Kind, request_id: int, payload: bytes = b"") -> None:
        if os.getpid() != self._pid:
            # A forked child must not answer for its parent, nor live on as a second worker.
            if kind is Kind.PROGRESS:
                return
            os._exit(0)
        with self._sending:
            self._replies.write(encode_frame(kind, request_id, payload))
            self._replies.flush()

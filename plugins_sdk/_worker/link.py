"""The worker's end of the channel to the host."""

import os
import threading
from collections.abc import Iterator

from plugins_sdk._channel import FRAME_LIMIT_BYTES, Frame, FrameDecoder, Kind, encode_frame


class Link:
    def __init__(self, replies_fd: int, direct_fd: int, side_fd: int) -> None:
        for descriptor in (replies_fd, direct_fd, side_fd):
            os.set_inheritable(descriptor, False)
        self.direct_frames = _frames(direct_fd)
        """The requests that the host sends while no other is open. Their reader can run them itself."""
        self.side_frames = _frames(side_fd)
        """All other requests, and cancellations."""
        self._replies = os.fdopen(replies_fd, "wb", buffering=2**16)
        self._sending = threading.Lock()
        self._pid = os.getpid()

    def send(self, kind: Kind, request_id: int, payload: bytes = b"") -> None:
        if os.getpid() != self._pid:
            # A forked child must not answer for its parent, nor live on as a second worker.
            if kind is Kind.PROGRESS:
                return
            os._exit(0)
        with self._sending:
            self._replies.write(encode_frame(kind, request_id, payload))
            self._replies.flush()


def _frames(descriptor: int) -> Iterator[Frame]:
    decoder = FrameDecoder(FRAME_LIMIT_BYTES)
    while data := os.read(descriptor, 2**16):
        yield from decoder.feed(data)

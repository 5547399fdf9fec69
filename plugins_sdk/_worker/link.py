"""The worker's end of the channel to the host."""

import os
import threading
from collections.abc import Iterator

from plugins_sdk._channel import FRAME_LIMIT_BYTES, Frame, FrameDecoder, Kind, encode_frame


class Lane:
    """One pipe of requests."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self.has_ended = False
        self._decoder = FrameDecoder(FRAME_LIMIT_BYTES)

    def read(self) -> list[Frame]:
        data = os.read(self.descriptor, 2**16)
        self.has_ended = not data
        return self._decoder.feed(data)

    def __iter__(self) -> Iterator[Frame]:
        while not self.has_ended:
            yield from self.read()


class Link:
    """A request that comes alone takes the lane that its runner reads itself, which saves waking a second thread."""

    def __init__(self, replies_fd: int, plain_fd: int, async_fd: int, side_fd: int) -> None:
        self.plain_lane, self.async_lane = Lane(plain_fd), Lane(async_fd)
        self.side_lane = Lane(side_fd)
        """Requests that come while another is open, and cancellations."""
        os.set_inheritable(replies_fd, False)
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

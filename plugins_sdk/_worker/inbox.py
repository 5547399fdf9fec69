"""Reads the channel from the host. One thread reads it at a time.

Waking a second thread makes a warm call take half as long again. So the thread that ran the last request reads the
next, and a standby thread reads only while that one is busy.
"""

import os
import select
import selectors
import sys
import threading
import traceback
from collections.abc import Callable
from enum import Enum

from plugins_sdk._channel import Frame, FrameDecoder

Reader = Enum("Reader", "STANDBY PLAIN LOOP NOBODY")


class _Watch:
    """Waits until a descriptor can be read. Another thread can switch it off and on, without waking the waiter."""

    if sys.platform == "linux":

        def __init__(self, descriptor: int) -> None:
            self._descriptor, self._epoll = descriptor, select.epoll()
            self._epoll.register(descriptor, select.EPOLLIN)
            self.wait = self._epoll.poll

        def switch(self, is_on: bool) -> None:
            # Much quicker than unregistering. A hang-up is reported whatever is asked for, so ask for it only once.
            self._epoll.modify(self._descriptor, select.EPOLLIN if is_on else select.EPOLLONESHOT)

    else:

        def __init__(self, descriptor: int) -> None:
            self._descriptor, self._selector = descriptor, selectors.DefaultSelector()
            self.switch(True)
            self.wait = self._selector.select

        def switch(self, is_on: bool) -> None:
            if is_on:
                self._selector.register(self._descriptor, selectors.EVENT_READ)
            else:
                self._selector.unregister(self._descriptor)


class Inbox:
    def __init__(self, descriptor: int, on_frame: Callable[[Frame], None], on_end: Callable[[], None]) -> None:
        self.descriptor = descriptor
        self.reader = Reader.STANDBY
        self._on_frame = on_frame
        self._on_end = on_end
        self._decoder = FrameDecoder()
        self._lock = threading.RLock()
        self._standby = _Watch(descriptor)

    def stand_by(self) -> None:
        while self.reader is not Reader.NOBODY:
            self._standby.wait()
            with self._lock:
                # Since it was woken, another thread may have taken over, read the data and handed back.
                if self.reader is Reader.STANDBY and self._standby.wait(0):
                    self._deliver(self._read())

    def hand_to(self, reader: Reader, only_if: Callable[[], bool] = lambda: True) -> bool:
        """Nothing can take over from the plain thread, which waits inside `read`."""
        with self._lock:
            if self.reader in (Reader.PLAIN, Reader.NOBODY) or not only_if():
                return False
            self._set_reader(reader)
            return True

    def read_as_plain(self) -> None:
        """Wait for the next frames, and hand back to the standby thread."""
        while (frames := self._read()) == []:
            continue
        with self._lock:
            self._set_reader(Reader.STANDBY)
            self._deliver(frames)

    def read_as_loop(self) -> bool:
        """Read what has arrived, unless the event loop is no longer the reader. Tell whether it is."""
        with self._lock:
            if self.reader is Reader.LOOP:
                self._deliver(self._read())
            return self.reader is Reader.LOOP

    def _set_reader(self, reader: Reader) -> None:
        if (is_on := reader is Reader.STANDBY) != (self.reader is Reader.STANDBY):
            self._standby.switch(is_on)
        self.reader = reader

    def _read(self) -> list[Frame] | None:
        try:
            data = os.read(self.descriptor, 2**16)
            return self._decoder.feed(data) if data else None
        except Exception:
            # A worker that cannot hear the host has to end, or its calls would wait out their limits.
            traceback.print_exc()
            os._exit(1)

    def _deliver(self, frames: list[Frame] | None) -> None:
        if frames is None:
            self._set_reader(Reader.NOBODY)
            self._on_end()
        for frame in frames or ():
            self._on_frame(frame)

"""Non-blocking ends of a pipe, socket, terminal or file on the event loop. Each owns its descriptor."""

import asyncio
import fcntl
import os
import select
import stat
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_CHUNK_BYTES = 2**16
_DRAIN_CHUNKS = 32
_WIDE_PIPE_BYTES = 2**18


def _can_poll(descriptor: int) -> bool:
    """epoll refuses files and /dev/null, which never block anyway."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)


def _widen(descriptor: int) -> None:
    """A large message then takes fewer wake-ups. A user's pipes share a quota, so this is for one that has filled."""
    if sys.platform == "linux":
        with suppress(OSError):  # It is no pipe, or the quota is used up.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _WIDE_PIPE_BYTES)


class PipeReader:
    """Calls `on_data` with each chunk, and with no bytes at the end."""

    def __init__(self, descriptor: int, on_data: Callable[[bytes], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._descriptor = descriptor
        self._on_data = on_data
        self._polled = _can_poll(descriptor)
        self._reading = self._closed = self._has_filled = False
        if self._polled:
            os.set_blocking(descriptor, False)
        self.resume()

    def resume(self) -> None:
        if not self._reading and not self._closed:
            self._reading = True
            if self._polled:
                self._loop.add_reader(self._descriptor, self._read)
            else:
                self._loop.call_soon(self._read_file)

    def pause(self) -> None:
        if self._reading and self._polled:
            self._loop.remove_reader(self._descriptor)
        self._reading = False

    def drain(self) -> None:
        """Take what has been written so far and close, without waiting for writers that remain."""
        for _ in range(_DRAIN_CHUNKS):
            if self._closed or not self._read():
                break
        self.close()

    def close(self) -> None:
        if not self._closed:
            self.pause()
            self._closed = True
            os.close(self._descriptor)

    def _read(self) -> bool:
        try:
            data = os.read(self._descriptor, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close()
        elif len(data) == _CHUNK_BYTES and not self._has_filled:
            self._has_filled = True
            _widen(self._descriptor)
        self._on_data(data)
        return bool(data)

    def _read_file(self) -> None:
        if self._reading and self._read():
            self._loop.call_soon(self._read_file)


class PipeWriter:
    """Writes at once where it can, and keeps the rest until the reader takes it."""

    def __init__(self, descriptor: int, on_drained: Callable[[], None] = lambda: None) -> None:
        self._loop = asyncio.get_running_loop()
        self._descriptor = descriptor
        self._on_drained = on_drained
        self._waiting = self._closing = False
        self._backlog: deque[memoryview] = deque()
        self.backlog_bytes = 0
        self.closed = False
        """Also true once the reader has gone."""
        if _can_poll(descriptor):
            os.set_blocking(descriptor, False)

    def write(self, data: bytes) -> None:
        if self.closed:
            return
        try:
            written = 0 if self._backlog else os.write(self._descriptor, data)
        except OSError:  # `_flush` meets the same error, and acts on it.
            written = 0
        if written < len(data):
            self._backlog.append(memoryview(data)[written:])
            self.backlog_bytes += len(data) - written
            if not self._waiting:
                self._flush()

    def has_reader(self) -> bool:
        poller = select.poll()
        poller.register(self._descriptor, 0)
        return not self.closed and not any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))

    def close_when_written(self) -> None:
        self._closing = True
        if not self._backlog:
            self.close()

    def close(self) -> None:
        if not self.closed:
            self._wait_for_room(False)
            self.closed = True
            self._backlog.clear()
            self.backlog_bytes = 0
            os.close(self._descriptor)
            self._on_drained()

    def _flush(self) -> None:
        try:
            while self._backlog:
                written = os.write(self._descriptor, self._backlog[0])
                self.backlog_bytes -= written
                self._backlog[0] = self._backlog[0][written:]
                if not self._backlog[0]:
                    self._backlog.popleft()
        except BlockingIOError:
            self._wait_for_room(True)
        except OSError:
            self.close()
        else:
            if self._closing:
                self.close()
            elif self._waiting:
                self._wait_for_room(False)
                self._on_drained()

    def _wait_for_room(self, waiting: bool) -> None:
        if waiting and not self._waiting:
            _widen(self._descriptor)
            self._loop.add_writer(self._descriptor, self._flush)
        elif self._waiting and not waiting:
            self._loop.remove_writer(self._descriptor)
        self._waiting = waiting

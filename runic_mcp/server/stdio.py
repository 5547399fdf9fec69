"""The SDK's read and write streams on non-blocking stdin and stdout, without the stock transport's thread hops.

While much is unanswered, reading waits for answers, so that a long run of quick calls is paced and not refused. If the
answers do not come soon, reading goes on: a cancellation, a ping or another package's call may be next in line. Only a
client that does not read its answers stops it for good. End-of-file is held back until the calls have finished.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import anyio
from mcp import types
from mcp.shared.message import ServerMessageMetadata, SessionMessage

from runic_mcp.process.lines import Line, LineSplitter
from runic_mcp.process.pipes import PipeReader, PipeWriter
from runic_mcp.process.streams import MessageStream
from runic_mcp.server.front import Handover
from runic_mcp.server.messages import Refused, encode_line, has_envelope, parse_line, split_batch
from runic_mcp.server.recorder import Recorder

FINISH_SECONDS = 3.0

# Both are below what one package's queue holds.
_PACED_REQUESTS = 768
_PACED_BYTES = 32 * 2**20
_PACING_SECONDS = 1.0
_READ_AHEAD_BYTES = 2**16
_BACKLOG_BYTES = 2**20
_BATCH_VERSION = "2025-03-26"  # The only revision that has batches.
_SUBSCRIPTIONS_END_SECONDS = 0.5


class _Batch(NamedTuple):
    unanswered: set[types.RequestId]
    answers: list[bytes]


class Stdio(MessageStream[SessionMessage | Exception]):
    def __init__(
        self, has_room: asyncio.Event, before_ending: Callable[[], None], handover: Handover, recorder: Recorder
    ) -> None:
        """`has_room` is kept set while the client takes what is written. `before_ending` ends the subscriptions."""
        self._before_ending = before_ending
        self._recorder = recorder
        self._subscriptions: set[types.RequestId] = set()
        self._version: str | None = None
        """The revision that `initialize` asked for, or "" after an opening without it."""
        self._must_start_again = False
        self._first: SessionMessage | None = None
        self._batches: dict[types.RequestId, _Batch] = {}
        self._has_room = has_room
        self._loop = asyncio.get_running_loop()
        self._splitter = LineSplitter()
        self._lines: deque[Line] = deque()
        self._unread_bytes = 0
        self._open: dict[types.RequestId, list[int]] = {}
        self._open_count = self._open_bytes = 0
        self._pacing: asyncio.TimerHandle | None = None
        self._is_overdue = False
        self._waiter: asyncio.Future[None] | None = None
        self._input_ended = self._stopping = False
        self._was_blocking = {descriptor: os.get_blocking(descriptor) for descriptor in (0, 1)}
        self._output = PipeWriter(os.dup(1), self._on_drained)
        self._input = PipeReader(os.dup(0), self._on_data)
        self._output.write(handover.unsent)
        if handover.received:
            self._on_data(handover.received)

    def stop(self) -> None:
        """End now, without waiting for calls."""
        self._stopping = True
        self._has_room.set()
        self._wake()

    def starts_again(self) -> bool:
        """Whether the stream ended only because a client that opened as a 2026-07-28 one now sends `initialize`."""
        again, self._must_start_again = self._must_start_again, False
        return again

    async def opening_era(self) -> Literal["handshake", "modern"] | None:
        """Wait for the first message, and give its era if it is a request that tells. `receive` still gives it."""
        with suppress(anyio.EndOfStream):
            self._first = await self.receive()
        if self._version:
            return "handshake"
        request = self._first and self._first.message
        return "modern" if isinstance(request, types.JSONRPCRequest) and has_envelope(request.params) else None

    def has_reader(self) -> bool:
        return self._output.has_reader()

    async def close(self) -> None:
        """Let the client take the last answers, and leave a shared terminal as it was."""
        unwritten = None
        while self._output.backlog_bytes not in (0, unwritten):
            unwritten = self._output.backlog_bytes
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed(), 0.5 if self._stopping else FINISH_SECONDS)
        self._input.close()
        self._output.close()
        for descriptor, blocking in self._was_blocking.items():
            os.set_blocking(descriptor, blocking)

    async def receive(self) -> SessionMessage:
        if first := self._first:
            self._first = None
            return first
        while not self._stopping:
            if self._lines and self._can_take_more():
                line = self._take_line()
                try:
                    if self._version == _BATCH_VERSION and line.data.lstrip().startswith(b"["):
                        self._open_batch(line)
                        continue
                    message = parse_line(line, after_handshake=bool(self._version))
                except Refused as refusal:
                    self._write(refusal.reply)
                    continue
                if isinstance(message, types.JSONRPCRequest) and not self._version:
                    if message.method == "initialize" and self._version == "":
                        self._version, self._must_start_again = None, True
                        self._put_back([line])
                        await self._let_calls_finish()
                        await self._end_subscriptions()
                        raise anyio.EndOfStream
                    is_handshake = message.method == "initialize"
                    self._version = str((message.params or {}).get("protocolVersion")) if is_handshake else ""
                return self._admit(message, len(line.data))
            if self._input_ended and not self._lines:
                await self._let_calls_finish()
                break
            await self._changed()
        self._input_ended = True
        await self._end_subscriptions()
        raise anyio.EndOfStream

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            if not self._recorder.is_duplicate(message):
                self._write(message)
            self._settle(message.id)
        else:
            await self._has_room.wait()  # Nothing else bounds notifications.
            self._write(message)

    def _on_data(self, data: bytes) -> None:
        self._input_ended = not data
        for line in self._splitter.feed(data):
            self._recorder.note_line(line.data)
            self._lines.append(line)
            self._unread_bytes += len(line.data)
        if self._unread_bytes > _READ_AHEAD_BYTES:
            self._input.pause()
        if self._lines or not data:
            self._wake()

    def _take_line(self) -> Line:
        line = self._lines.popleft()
        self._unread_bytes -= len(line.data)
        if self._unread_bytes <= _READ_AHEAD_BYTES:
            self._input.resume()
        return line

    def _put_back(self, lines: list[Line]) -> None:
        self._lines.extendleft(reversed(lines))
        self._unread_bytes += sum(len(line.data) for line in lines)

    def _open_batch(self, line: Line) -> None:
        """Its messages are taken one by one, and their answers are written together."""
        members = split_batch(line)
        batch = _Batch({request_id for request_id, _ in members if request_id is not None}, [])
        self._batches |= dict.fromkeys(batch.unanswered, batch)
        self._put_back([member for _, member in members])

    def _close_in_batch(self, request_id: types.RequestId, answer: bytes | None) -> bytes:
        """What to write now."""
        batch = self._batches.pop(request_id)
        batch.unanswered.discard(request_id)
        batch.answers.extend([answer.rstrip()] if answer else [])
        return b"[%s]\n" % b",".join(batch.answers) if batch.answers and not batch.unanswered else b""

    async def _end_subscriptions(self) -> None:
        """Each gets its result, which tells the client that the end is meant."""
        self._before_ending()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SUBSCRIPTIONS_END_SECONDS):
                while self._subscriptions:
                    await self._changed()

    def _can_take_more(self) -> bool:
        load = max(self._open_count / _PACED_REQUESTS, self._open_bytes / _PACED_BYTES)
        if self._pacing and load < 2 / 3:
            self._pacing.cancel()
            self._pacing, self._is_overdue = None, False
        elif not self._pacing and load >= 1:
            self._pacing = self._loop.call_later(_PACING_SECONDS, self._stop_pacing)
        return (not self._pacing or self._is_overdue) and self._has_room.is_set()

    def _stop_pacing(self) -> None:
        if self._has_room.is_set():
            self._is_overdue = True
            self._wake()
        else:  # It is the client that is slow.
            self._pacing = self._loop.call_later(_PACING_SECONDS, self._stop_pacing)

    def _admit(self, message: types.JSONRPCMessage, size: int) -> SessionMessage:
        if not isinstance(message, types.JSONRPCRequest):
            return SessionMessage(message)
        self._recorder.note_request(message.id)
        if message.method == "subscriptions/listen":  # It stays open for good, so it is no call to wait for.
            self._subscriptions.add(message.id)
        else:
            self._open.setdefault(message.id, []).append(size)
            self._open_count += 1
            self._open_bytes += size
        on_cancelled = partial(self._cancelled, message.id)
        return SessionMessage(message, ServerMessageMetadata(request_context=size, on_request_unanswered=on_cancelled))

    async def _cancelled(self, request_id: types.RequestId) -> None:
        if request_id in self._batches:
            self._output.write(self._close_in_batch(request_id, None))
        self._settle(request_id)

    def _settle(self, request_id: types.RequestId | None) -> None:
        if request_id in self._subscriptions:
            self._subscriptions.discard(request_id)
            self._wake()
        if request_id is not None and (sizes := self._open.get(request_id)):
            self._open_count -= 1
            self._open_bytes -= sizes.pop()
            if not sizes:
                del self._open[request_id]
            if self._lines or self._input_ended:
                self._wake()

    async def _let_calls_finish(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FINISH_SECONDS):
                while self._open and not self._stopping:
                    await self._changed()

    def _write(self, message: types.JSONRPCMessage) -> None:
        data = encode_line(message)
        if (
            self._batches
            and isinstance(message, types.JSONRPCResponse | types.JSONRPCError)
            and message.id in self._batches
        ):
            data = self._close_in_batch(message.id, data)
        self._output.write(data)
        if self._output.backlog_bytes > _BACKLOG_BYTES and not self._stopping:
            self._has_room.clear()

    def _on_drained(self) -> None:
        self._stopping |= self._output.closed
        self._has_room.set()
        self._wake()

    def _changed(self) -> "asyncio.Future[None]":
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

"""Time limits that count only the time in which the host could have heard an answer.

One timer ticks while any limit is running. A tick that comes late, as after Ctrl-Z, counts as one tick.
"""

import asyncio
import time
from types import TracebackType

_TICK_SECONDS = 0.05
_LATE_SECONDS = 0.5


class Clock:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._running: set[Deadline] = set()
        self._last_tick: float | None = None

    def add(self, deadline: "Deadline") -> None:
        self._running.add(deadline)
        if self._last_tick is None:
            self._wait_for_tick(time.monotonic())

    def remove(self, deadline: "Deadline") -> None:
        self._running.discard(deadline)

    def _wait_for_tick(self, now: float) -> None:
        self._last_tick = now
        self._loop.call_later(_TICK_SECONDS, self._tick, now)

    def _tick(self, last_tick: float) -> None:
        now, self._last_tick = time.monotonic(), None
        elapsed = now - last_tick if now - last_tick < _LATE_SECONDS else _TICK_SECONDS
        self._running = {deadline for deadline in self._running if deadline.count(elapsed, now)}
        if self._running:
            self._wait_for_tick(now)


class Deadline:
    """Like `asyncio.timeout`: the task is cancelled, and the block raises TimeoutError."""

    __slots__ = ("_clock", "_has_expired", "_other_cancellations", "_started", "_task", "pauses", "remaining")

    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock = clock
        self._has_expired = False
        self.remaining = seconds
        self.pauses = 0
        """While this is above zero, no time is counted."""

    def __enter__(self) -> "Deadline":
        task = asyncio.current_task()
        assert task is not None
        self._task, self._other_cancellations, self._started = task, task.cancelling(), time.monotonic()
        self._clock.add(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self._clock.remove(self)
        if self._has_expired and self._task.uncancel() <= self._other_cancellations and kind is asyncio.CancelledError:
            raise TimeoutError from None

    def count(self, seconds: float, now: float) -> bool:
        """Use up the time, and tell whether any is left."""
        if not self.pauses:
            self.remaining -= min(seconds, now - self._started)
            if self.remaining <= 0:
                self._has_expired = True
                self._task.cancel()
        return not self._has_expired

"""Where requests and starts wait their turn."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from runic_mcp.process import system

WAITING_CALLS_LIMIT = 1024
WAITING_BYTES_LIMIT = 64 * 2**20

_START_POLL_SECONDS = 0.25


class CallQueue:
    """The calls of one package: so many run at once, and the rest wait in the order in which they came."""

    def __init__(self) -> None:
        self._running = self._limit = self._waiting_bytes = 0
        self._waiting: dict[asyncio.Future[None], None] = {}

    def try_enter(self, limit: float) -> bool:
        self._limit = int(limit)
        self._admit()
        has_room = self._running < limit
        self._running += has_room
        return has_room

    def is_in_use(self) -> bool:
        return self._running > 0

    def is_full(self) -> bool:
        return len(self._waiting) >= WAITING_CALLS_LIMIT or self._waiting_bytes >= WAITING_BYTES_LIMIT

    async def wait_to_enter(self, size: int) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[turn] = None
        self._waiting_bytes += size
        try:
            await turn
        except asyncio.CancelledError:
            self._waiting.pop(turn, None)
            if not turn.cancelled():
                self.leave()
            raise
        finally:
            self._waiting_bytes -= size

    def leave(self) -> None:
        self._running -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._running < self._limit:
            turn = next(iter(self._waiting))
            del self._waiting[turn]
            if not turn.cancelled():
                self._running += 1
                turn.set_result(None)


class StartQueue:
    """Lets about as many processes start at once as there are cores, so that each gets the time that it is allowed.

    A start that is waiting for something else, such as the network, does not hold up the others.
    """

    def __init__(self) -> None:
        self._starting: list[Callable[[], int | None]] = []
        self._first_in_line = asyncio.Lock()
        self._one_started = asyncio.Event()

    @asynccontextmanager
    async def turn(self, pid: Callable[[], int | None]) -> AsyncIterator[None]:
        async with self._first_in_line:
            while not self._has_room():
                self._one_started.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_START_POLL_SECONDS):
                        await self._one_started.wait()
            self._starting.append(pid)
        try:
            yield
        finally:
            self._starting.remove(pid)
            self._one_started.set()

    def _has_room(self) -> bool:
        room = system.usable_cores() + 1
        if len(self._starting) < room:
            return True
        pids = (pid() for pid in self._starting)
        return sum(pid is None or system.is_computing(pid) for pid in pids) < room

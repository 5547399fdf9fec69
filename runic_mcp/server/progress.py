"""Carries one call's progress to the client, in order and ahead of the result."""

import asyncio
from collections import deque

from mcp import ServerSession

from runic_mcp.model import Caller

_REPORTS_KEPT = 64


class ProgressRelay(Caller):
    def __init__(self, session: ServerSession) -> None:
        self._session = session
        self._reports: deque[tuple[float, float | None, str | None]] = deque(maxlen=_REPORTS_KEPT)
        self._sender: asyncio.Task[None] | None = None

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        self._reports.append((done, total, message))
        if not self._sender or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def flush(self) -> None:
        if self._sender:
            await self._sender

    def abandon(self) -> None:
        if self._sender:
            self._sender.cancel()

    async def _send(self) -> None:
        while self._reports:
            await self._session.report_progress(*self._reports.popleft())

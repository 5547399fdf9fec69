"""Runs async functions on one event loop, so that they can share clients and locks.

A call that blocks the loop must not take the others with it. The loop has the main thread, where a signal can
interrupt such a call once it is cancelled. Meanwhile the others' time does not count, and calls that cannot start are
handed back to the host.
"""

import asyncio
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from plugins_sdk._results import Fault, reply_to
from plugins_sdk._worker.inbox import Inbox, Reader
from plugins_sdk._worker.jobs import NOT_STARTED, Job
from plugins_sdk._worker.threads import start_thread

_TICK_SECONDS = 0.2
_BLOCKED_SECONDS = 2.0

_running_job: ContextVar[Job | None] = ContextVar("running_job", default=None)


class EventLoop:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._loop = asyncio.new_event_loop()
        self._waiting_since: dict[Job, float] = {}
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        self._last_start = 0.0
        self._needs_watching = threading.Event()

    def submit(self, job: Job) -> None:
        self._waiting_since[job] = time.monotonic()
        if threading.current_thread() is threading.main_thread():
            self._schedule(job)
        else:
            self._loop.call_soon_threadsafe(self._schedule, job)
        if not self._needs_watching.is_set():
            self._needs_watching.set()

    def cancel(self, job: Job) -> None:
        if self._waiting_since.pop(job, None) is not None:
            job.answer(reply_to(Fault("cancelled")))
        self._loop.call_soon_threadsafe(lambda: job in self._tasks and self._tasks[job].cancel())
        self._needs_watching.set()

    def run_on_main_thread(self) -> None:
        asyncio.set_event_loop(self._loop)
        signal.signal(signal.SIGUSR2, self._interrupt)
        start_thread(self._watch)
        self._loop.run_forever()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _read(self) -> None:
        if not self._inbox.read_as_loop():
            self._loop.remove_reader(self._inbox.descriptor)

    def _schedule(self, job: Job) -> None:
        if self._inbox.reader is Reader.STANDBY and self._inbox.hand_to(Reader.LOOP):
            self._loop.add_reader(self._inbox.descriptor, self._read)
        task = self._tasks[job] = self._loop.create_task(self._run(job))
        task.add_done_callback(lambda _: self._tasks.pop(job))

    async def _run(self, job: Job) -> None:
        # The pop is atomic, so a job is either run or handed back.
        if self._waiting_since.pop(job, None) is None:
            return
        self._last_start = time.monotonic()
        try:
            _running_job.set(job)
            try:
                value = await job.run()
            finally:
                _running_job.set(None)
            reply = job.conclude(value)
        except BaseException as error:
            stopped = job.context.cancelled and isinstance(error, asyncio.CancelledError)
            reply = reply_to(Fault("cancelled") if stopped else error)
        job.answer(reply)

    def _hand_back(self, job: Job) -> None:
        if self._waiting_since.pop(job, None) is not None:
            job.answer(NOT_STARTED)

    def _watch(self) -> None:
        while self._needs_watching.wait():
            turned, started = threading.Event(), time.monotonic()
            self._loop.call_soon_threadsafe(turned.set)
            time.sleep(_TICK_SECONDS)
            self._needs_watching.clear()
            tasks = self._tasks.copy()
            for job, since in self._waiting_since.copy().items():
                if time.monotonic() - max(since, self._last_start) > _BLOCKED_SECONDS:
                    self._hand_back(job)
            if not turned.is_set():
                self._inbox.hand_to(Reader.STANDBY)
                self._credit_the_blocked(tasks, time.monotonic() - started)
            overdue = any(job.context.cancelled for job in tasks)
            if overdue and not turned.is_set():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
            if tasks or self._waiting_since:
                self._needs_watching.set()

    def _credit_the_blocked(self, tasks: "dict[Job, asyncio.Task[None]]", seconds: float) -> None:
        running = asyncio.current_task(self._loop)
        # The blocker's own time limit bounds the credit.
        if any(task is running and not job.context.cancelled for job, task in tasks.items()):
            for job, task in tasks.items():
                if task is not running:
                    job.notify(delayed=seconds)

    def _interrupt(self, signal_number: int, frame: FrameType | None) -> None:
        job = _running_job.get()
        if job and job.context.cancelled and asyncio.current_task(self._loop):
            job.was_interrupted = True
            raise asyncio.CancelledError


async def enter_in_own_task(manager: AbstractAsyncContextManager[Any]) -> tuple[Any, Callable[[], Awaitable[None]]]:
    """Its value, and a function that leaves it. A task group inside it must be left by the task that entered it."""
    entered, may_leave = asyncio.get_running_loop().create_future(), asyncio.Event()

    async def hold() -> None:
        async with manager as value:
            entered.set_result(value)
            await may_leave.wait()

    async def leave() -> None:
        may_leave.set()
        await task

    task = asyncio.create_task(hold())
    await asyncio.wait([entered, task], return_when=asyncio.FIRST_COMPLETED)
    if not entered.done():
        await task
    return entered.result(), leave

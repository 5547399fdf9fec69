"""Runs plain functions, each call on a thread that has nothing else to do, and tells which other threads are busy."""

import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from types import CoroutineType, FrameType

from plugins_sdk._results import Reply, reply_to
from plugins_sdk._worker.inbox import Inbox, Reader
from plugins_sdk._worker.jobs import Job

_ours: set[int | None] = {threading.main_thread().ident}


def start_thread(work: Callable[[], object]) -> None:
    """A thread of the worker's own, which never counts as one that a call left behind."""
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    _ours.add(thread.ident)


def busy_threads() -> frozenset[int]:
    """The pack's threads, without those of a pool that are waiting for work."""
    if threading.active_count() <= len(_ours):
        return frozenset()
    frames = sys._current_frames()
    return frozenset(ident for ident, frame in frames.items() if ident not in _ours and not _waits_for_work(frame))


def _waits_for_work(frame: FrameType) -> bool:
    outer = frame.f_back
    if outer and (outer.f_globals.get("__name__"), outer.f_code.co_name) == ("queue", "get"):
        return True
    return (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("concurrent.futures.thread", "_worker")


class Threads:
    def __init__(self, inbox: Inbox, is_idle: Callable[[], bool]) -> None:
        self._inbox = inbox
        self._is_idle = is_idle
        self._idle: list[SimpleQueue[Job | None]] = []
        self._first: SimpleQueue[Job | None] = SimpleQueue()
        self._first_is_idle = True

    def submit(self, job: Job) -> None:
        if self._first_is_idle:
            self._first_is_idle = False
            self._first.put(job)
        elif self._idle:
            self._idle.pop().put(job)
        else:
            jobs: SimpleQueue[Job | None] = SimpleQueue()
            jobs.put(job)
            start_thread(lambda: self._work(jobs))

    def run_first(self) -> None:
        """Be the thread that gets each call that comes alone, until `stop`."""
        while job := self._first.get():
            reply = _run(job)
            self._first_is_idle = True  # Before the answer, which lets the next call come.
            job.answer(reply)
            del job, reply
            if self._inbox.hand_to(Reader.PLAIN, self._is_idle):
                self._inbox.read_as_plain()

    def stop(self) -> None:
        self._first.put(None)

    def _work(self, jobs: SimpleQueue[Job | None]) -> None:
        while job := jobs.get():
            reply = _run(job)
            self._idle.append(jobs)
            job.answer(reply)
            del job, reply


def _run(job: Job) -> Reply:
    try:
        value = job.run()
        if isinstance(value, CoroutineType):  # An async function behind a plain decorator.
            import asyncio

            value = asyncio.run(value)
        return job.conclude(value)
    except BaseException as error:
        return reply_to(error)

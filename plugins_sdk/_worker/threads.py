"""Runs plain functions, each call on a thread that has nothing else to do."""

import inspect
import threading
from queue import SimpleQueue

from plugins_sdk._results import Reply, reply_to
from plugins_sdk._worker.job import Job


class Threads:
    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Job]] = []

    def submit(self, job: Job) -> None:
        if self._idle:
            inbox = self._idle.pop()
        else:
            inbox = SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
        inbox.put(job)

    def _work(self, inbox: SimpleQueue[Job]) -> None:
        while True:
            job = inbox.get()
            reply = run_here(job)
            self._idle.append(inbox)  # Before the answer, which lets the next call come.
            job.answer(reply)
            del job, reply


def run_here(job: Job) -> Reply:
    try:
        value = job.start()
        if inspect.iscoroutine(value):  # An async function behind a plain decorator.
            import asyncio

            value = asyncio.run(value)
        return job.conclude(value)
    except BaseException as error:
        return reply_to(error)

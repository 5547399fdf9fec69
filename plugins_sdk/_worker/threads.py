"""Runs plain functions, each call on a thread that has nothing else to do."""

import inspect
import threading
from queue import SimpleQueue

from plugins_sdk._results import Reply, reply_to
from plugins_sdk._worker.job import Job

Inbox = SimpleQueue[Job | None]


class Threads:
    """The first thread is preferred, so calls that come one at a time all see the same thread, as in a script."""

    def __init__(self, lend_main_thread: bool) -> None:
        self._inboxes: list[Inbox] = [Inbox()] if lend_main_thread else []
        self._busy: set[Inbox] = set()

    def submit(self, job: Job) -> None:
        inbox = next((inbox for inbox in self._inboxes if inbox not in self._busy), None)
        if inbox is None:
            inbox = Inbox()
            threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
            self._inboxes.append(inbox)
        self._busy.add(inbox)
        inbox.put(job)

    def run_on_main_thread(self) -> None:
        self._work(self._inboxes[0])

    def stop(self) -> None:
        self._inboxes[0].put(None)

    def _work(self, inbox: Inbox) -> None:
        while job := inbox.get():
            reply = _run(job)
            self._busy.discard(inbox)  # Before the answer, which lets the next call come.
            job.answer(reply)
            del job, reply


def _run(job: Job) -> Reply:
    try:
        value = job.start()
        if inspect.iscoroutine(value):  # An async function behind a plain decorator.
            import asyncio

            value = asyncio.run(value)
        return job.conclude(value)
    except BaseException as error:
        return reply_to(error)

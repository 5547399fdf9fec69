"""Gives each request a place to run.

A plain call that comes alone runs on the main thread, as in a script, unless the pack has async code: its event loop
needs the main thread more.
"""

import os
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from plugins_sdk._channel import Frame, Kind
from plugins_sdk._pack import Pack
from plugins_sdk._results import reply_to
from plugins_sdk._worker.job import GuardJob, Job, ToolJob
from plugins_sdk._worker.link import Link
from plugins_sdk._worker.threads import Threads, run_here

if TYPE_CHECKING:
    from plugins_sdk._worker.event_loop import EventLoop


class Dispatcher:
    def __init__(self, pack: Pack, link: Link) -> None:
        self._pack = pack
        self._link = link
        self._jobs: dict[int, Job] = {}
        self._cancelled: set[int] = set()
        self._threads = Threads()
        self._loop: EventLoop | None = None
        if pack.async_names:
            from plugins_sdk._worker import event_loop

            self._loop = event_loop.EventLoop()

    def run(self) -> None:
        """Return once the host has closed the channel."""
        side = (self._link.side_lane, self._threads.submit)
        threading.Thread(target=self._read, args=side, daemon=True).start()
        if self._loop:
            threading.Thread(target=self._serve_plain_lane, daemon=True).start()
            self._loop.run_on_main_thread(
                self._link.async_lane, lambda frames: self._read(frames, self._threads.submit)
            )
        else:
            self._serve_plain_lane()

    def _serve_plain_lane(self) -> None:
        self._read(self._link.plain_lane, lambda job: job.answer(run_here(job)))
        while self._jobs:  # Cancelled calls may tidy up. The host kills a worker that takes too long.
            time.sleep(0.01)
        if self._loop:
            self._loop.stop()

    def _read(self, frames: Iterable[Frame], run_plain: Callable[[Job], None]) -> None:
        try:
            for frame in frames:
                if frame.kind is Kind.CANCEL:
                    self._cancel(frame.request_id)
                else:
                    self._start(frame, run_plain)
        except BaseException:
            # A worker that cannot hear the host has to end, or its calls would wait out their limits.
            traceback.print_exc()
            os._exit(1)

    def _start(self, frame: Frame, run_plain: Callable[[Job], None]) -> None:
        try:
            job = (ToolJob if frame.kind is Kind.CALL else GuardJob)(frame, self._pack, self._link, self._jobs.pop)
        except Exception as error:
            kind, text = reply_to(error)
            self._link.send(kind, frame.request_id, text)
            return
        self._jobs[frame.request_id] = job
        if frame.request_id in self._cancelled:  # A cancellation can overtake a request in another lane.
            job.answer((Kind.NOT_STARTED, b""))
        elif self._loop and job.is_async:
            self._loop.submit(job)
        else:
            run_plain(job)

    def _cancel(self, request_id: int) -> None:
        self._cancelled.add(request_id)
        if job := self._jobs.get(request_id):
            job.context.cancelled = True
            if self._loop and job.is_async:
                self._loop.cancel(job)

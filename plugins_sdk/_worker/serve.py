"""Loads one pack and serves its calls, several at once, until the host closes the channel."""

import faulthandler
import gc
import os
import threading
import time
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic_core import from_json

from plugins_sdk._channel import Frame, Kind
from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault, reply_to, reply_with
from plugins_sdk._worker.job import GuardJob, Job, ToolJob
from plugins_sdk._worker.link import Link
from plugins_sdk._worker.loading import explain_failure, load_pack, main_thread_place
from plugins_sdk._worker.threads import Threads

if TYPE_CHECKING:
    from plugins_sdk._worker.event_loop import EventLoop


def serve(requests_fd: int, replies_fd: int) -> None:
    faulthandler.enable()
    link = Link(requests_fd, replies_fd)
    frames = link.frames()
    request = next(frames, None)
    if request and (pack := _load(request, link)):
        _Dispatcher(pack, link).run(frames)


def _load(frame: Frame, link: Link) -> Pack | None:
    request = from_json(frame.payload)

    def fail(reason: str) -> None:
        kind, text = reply_to(Fault(reason))
        link.send(kind, frame.request_id, text)

    limit = request["timeoutSeconds"]
    timer = threading.Timer(
        limit, lambda: fail(f"TimeoutError: still loading at the limit of {limit:g} s{main_thread_place()}")
    )
    timer.daemon = True
    timer.start()
    gc.freeze()
    gc.enable()
    try:
        pack = load_pack(request)
        kind, payload = reply_with(pack.describe() if request["describe"] else None)
    except BaseException as error:
        fail(explain_failure(error))
        return None
    finally:
        timer.cancel()
    link.send(kind, frame.request_id, payload)
    return pack


class _Dispatcher:
    def __init__(self, pack: Pack, link: Link) -> None:
        self._pack = pack
        self._link = link
        self._jobs: dict[int, Job] = {}
        self._loop: EventLoop | None = None
        if pack.has_async_code:
            from plugins_sdk._worker import event_loop

            self._loop = event_loop.EventLoop()
        self._threads = Threads(lend_main_thread=self._loop is None)

    def run(self, frames: Iterator[Frame]) -> None:
        threading.Thread(target=self._read, args=(frames,), daemon=True).start()
        (self._loop or self._threads).run_on_main_thread()

    def _read(self, frames: Iterator[Frame]) -> None:
        try:
            for frame in frames:
                if frame.kind is not Kind.CANCEL:
                    self._submit(frame)
                elif job := self._jobs.get(frame.request_id):
                    self._cancel(job)
        except BaseException:
            # A worker that cannot hear the host has to end, or its calls would wait out their limits.
            traceback.print_exc()
            os._exit(1)
        while self._jobs:  # Cancelled calls may tidy up. The host kills a worker that takes too long.
            time.sleep(0.01)
        (self._loop or self._threads).stop()

    def _submit(self, frame: Frame) -> None:
        try:
            job = (ToolJob if frame.kind is Kind.CALL else GuardJob)(frame, self._pack, self._link, self._jobs.pop)
        except Exception as error:
            kind, text = reply_to(error)
            self._link.send(kind, frame.request_id, text)
            return
        self._jobs[frame.request_id] = job
        (self._loop if self._loop and job.is_async else self._threads).submit(job)

    def _cancel(self, job: Job) -> None:
        job.context.cancelled = True
        if self._loop and job.is_async:
            self._loop.cancel(job)

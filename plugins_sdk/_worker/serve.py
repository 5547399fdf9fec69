"""Loads one pack and answers the host's requests, several at once, until the host closes the channel.

A plain call that comes alone runs on the main thread, as in a script, unless the pack has async code, whose event loop
needs that thread.
"""

import faulthandler
import gc
import os
import threading
import time
from typing import TYPE_CHECKING, Any

from plugins_sdk._channel import GUARD_HOOKS, Frame, FrameDecoder, Kind, decode_request, encode_error
from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault, Reply, reply_to, reply_with
from plugins_sdk._worker.inbox import Inbox
from plugins_sdk._worker.jobs import NOT_STARTED, DescribeJob, GuardJob, Job, Sender, ToolJob
from plugins_sdk._worker.loading import explain_failure, load_pack, main_thread_place
from plugins_sdk._worker.threads import Threads, busy_threads, start_thread

if TYPE_CHECKING:
    from plugins_sdk._worker.event_loop import EventLoop

_JOBS: dict[str, type[Job]] = {"tools/call": ToolJob, "describe": DescribeJob, **dict.fromkeys(GUARD_HOOKS, GuardJob)}


def serve(reading: int, writing: int) -> None:
    faulthandler.enable()
    for descriptor in (reading, writing):
        os.set_inheritable(descriptor, False)
    sender, decoder, frames = Sender(writing), FrameDecoder(), list[Frame]()
    while not frames and (data := os.read(reading, 2**16)):  # Nothing follows the first request until it is answered.
        frames = decoder.feed(data)
    if frames and (pack := _load(frames[0], sender)):
        _Worker(pack, reading, sender).run()


def _load(frame: Frame, sender: Sender) -> Pack | None:
    request = decode_request(frame)

    def report_timeout() -> None:
        reason = f"TimeoutError: still loading at the limit of {request['limit']:g} s{main_thread_place()}"
        sender.send(Kind.ERROR, frame.request_id, encode_error("timeout", reason))

    timer = threading.Timer(request["limit"], report_timeout)
    timer.daemon = True
    timer.start()
    gc.freeze()
    gc.enable()
    try:
        pack = load_pack(request)
    except BaseException as error:
        kind, payload = reply_to(Fault(explain_failure(error)))
        sender.send(kind, frame.request_id, payload)
        return None
    finally:
        timer.cancel()
    sender.send(Kind.VALUE, frame.request_id, b"null")
    return None if sender.is_forked() else pack


class _Worker:
    def __init__(self, pack: Pack, reading: int, sender: Sender) -> None:
        self._pack = pack
        self._sender = sender
        self._jobs: dict[int, Job] = {}
        self._inbox = Inbox(reading, self._receive, lambda: start_thread(self._stop))
        self._threads = Threads(self._inbox, is_alone=lambda: len(self._jobs) == 1)
        self._loop: EventLoop | None = None
        if pack.has_async_code:
            from plugins_sdk._worker import event_loop

            self._loop = event_loop.EventLoop(self._inbox)

    def run(self) -> None:
        start_thread(self._inbox.stand_by)
        if self._loop:
            start_thread(self._threads.run_first)
            self._loop.run_on_main_thread()
        else:
            self._threads.run_first()

    def _receive(self, frame: Frame) -> None:
        if frame.kind is Kind.CANCEL:
            self._cancel(frame.request_id)
        else:
            self._start(frame.request_id, decode_request(frame))

    def _stop(self) -> None:
        while self._jobs:  # Cancelled calls may tidy up. The host kills a worker that takes too long.
            time.sleep(0.01)
        (self._loop or self._threads).stop()

    def _start(self, request_id: int, request: dict[str, Any]) -> None:
        if request["method"] == "threads":
            kind, payload = reply_with(list(busy_threads()))
            self._sender.send(kind, request_id, payload)
            return
        job = self._jobs[request_id] = _JOBS[request["method"]](request_id, self._pack, self._sender, self._answer)
        job.threads_busy_before = busy_threads()
        try:
            job.prepare(request)
            (self._loop if self._loop and job.is_async else self._threads).submit(job)
        except Exception as error:
            job.answer(reply_to(error))

    def _cancel(self, request_id: int) -> None:
        if job := self._jobs.get(request_id):
            job.context.cancelled = True
            if self._loop and job.is_async:
                self._loop.cancel(job)

    def _answer(self, job: Job, reply: Reply) -> None:
        if job.context.cancelled and reply is not NOT_STARTED:
            # The host keeps this worker only if these threads end too.
            threads = list(busy_threads() - job.threads_busy_before)
            reply = Kind.ERROR, encode_error("interrupted" if job.was_interrupted else "cancelled", "", threads=threads)
        self._sender.send(reply[0], job.request_id, reply[1])
        del self._jobs[job.request_id]

"""Loads one pack and answers the host's requests, several at once, until the host closes the channel.

A plain call that comes alone runs on the main thread, as in a script, unless the pack has async code, whose event loop
needs that thread.
"""

import faulthandler
import gc
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from plugins_sdk._channel import GUARD_HOOKS, Frame, FrameDecoder, Kind, decode_request, encode_error
from plugins_sdk._context import change_listeners
from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault, Reply, as_json, reply_to
from plugins_sdk._worker.inbox import Inbox
from plugins_sdk._worker.jobs import (
    NOT_STARTED,
    CompletionJob,
    GuardJob,
    Job,
    OwnJob,
    PromptJob,
    ResourceJob,
    Sender,
    ToolJob,
)
from plugins_sdk._worker.loading import explain_failure, load_pack, main_thread_place
from plugins_sdk._worker.threads import Threads, busy_threads, start_thread

if TYPE_CHECKING:
    from plugins_sdk._worker.event_loop import EventLoop

_JOBS: dict[str, type[Job]] = {
    "tools/call": ToolJob,
    "resources/read": ResourceJob,
    "prompts/get": PromptJob,
    "completion/complete": CompletionJob,
    **dict.fromkeys(GUARD_HOOKS, GuardJob),
}
_NO_REQUEST = 0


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
    sender.send(Kind.VALUE, frame.request_id, as_json({"hasLifespan": pack.has_lifespan, "secrets": pack.secrets()}))
    return None if sender.is_forked() else pack


class _Worker:
    def __init__(self, pack: Pack, reading: int, sender: Sender) -> None:
        self._pack = pack
        self._sender = sender
        self._jobs: dict[int, Job] = {}
        self._inbox = Inbox(reading, self._receive, lambda: start_thread(self._stop))
        self._threads = Threads(self._inbox, is_idle=lambda: not self._jobs)
        self._close_lifespan: Callable[[], Any] | None = None
        change_listeners.append(lambda uri: sender.send(Kind.NOTICE, _NO_REQUEST, as_json({"changed": uri})))
        self._loop: EventLoop | None = None
        self._loop_to_run: SimpleQueue[EventLoop | None] = SimpleQueue()
        self._has_async_code = pack.has_async_code

    def run(self) -> None:
        start_thread(self._inbox.stand_by)
        if not self._has_async_code:
            self._threads.run_first()
            return
        start_thread(self._threads.run_first)
        if loop := self._loop_to_run.get():
            loop.run_on_main_thread()

    def _event_loop(self) -> "EventLoop":
        """It is made for the first async request, since importing asyncio adds a quarter to a worker's start."""
        if not self._loop:
            from plugins_sdk._worker.event_loop import EventLoop

            self._loop = EventLoop(self._inbox)
            self._loop_to_run.put(self._loop)
        return self._loop

    def _receive(self, frame: Frame) -> None:
        if frame.kind is Kind.REQUEST:
            self._start(frame.request_id, decode_request(frame))
        elif frame.kind is Kind.CANCEL:
            self._cancel(frame.request_id)
        else:
            self._sender.take_answer(frame)

    def _stop(self) -> None:
        """The host kills a worker that takes too long over this."""
        self._wait_for_jobs()  # Cancelled calls may tidy up.
        if self._close_lifespan:
            closing = {"method": "close", "step": self._close_lifespan, "is_async": self._pack.has_async_lifespan}
            self._start(_NO_REQUEST, closing)
            self._wait_for_jobs()
        (self._loop or self._threads).stop()
        self._loop_to_run.put(None)

    def _wait_for_jobs(self) -> None:
        while self._jobs:
            self._sender.drop_questions()
            time.sleep(0.005)

    def _open_lifespan(self) -> Any:
        lifespan = self._pack.lifespan()
        if self._pack.has_async_lifespan:
            return self._open_async_lifespan(lifespan)
        self._pack.state = lifespan.__enter__()
        self._close_lifespan = lambda: lifespan.__exit__(None, None, None)
        return None

    async def _open_async_lifespan(self, lifespan: Any) -> None:
        from plugins_sdk._worker.event_loop import enter_in_own_task

        self._pack.state, self._close_lifespan = await enter_in_own_task(lifespan)

    def _start(self, request_id: int, request: dict[str, Any]) -> None:
        method = request["method"]
        if method == "threads":
            self._sender.send(Kind.VALUE, request_id, as_json(list(busy_threads())))
            return
        if method == "describe":
            request["step"] = self._pack.describe
        elif method == "open":
            request |= {"step": self._open_lifespan, "is_async": self._pack.has_async_lifespan}
        job = self._jobs[request_id] = _JOBS.get(method, OwnJob)(request_id, self._pack, self._sender, self._answer)
        job.threads_busy_before = busy_threads()
        try:
            job.prepare(request)
            (self._event_loop() if job.is_async and self._has_async_code else self._threads).submit(job)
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

"""Answers a client's opening from the SDK's recorded replies, while the host and the SDK are still being imported.

It makes no reply of its own, and keeps nothing from the SDK: every line that it reads is handed over. A request that it
has answered is handed over under an id of ours, so the SDK's reply to it cannot be taken for any other.
"""

import json
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from runic_mcp.process.system import STOP_SIGNALS, watch_client
from runic_mcp.server.records import OPENING_BYTES, RECORDED_ID, Opening, Record, Records
from runic_mcp.store.home import Home

# A quick client is answered before the imports begin, since they would compete for the interpreter.
_HEAD_START_SECONDS = 0.01
# While they run, each system call of another thread costs it this much. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0001


class Handover(NamedTuple):
    received: bytes
    unsent: bytes
    """The rest of a reply that the client has not taken yet."""


class Front:
    def __init__(self, options: Sequence[str] | None = None) -> None:
        """Starts to read stdin. Without the options of `serve`, it uses no record."""
        self.started_ns = time.time_ns()
        self.client_has_gone = watch_client()  # The client may not outlive the imports.
        self.records = None if options is None else Records(Home.locate(), options)
        self.record: Record | None = None
        self.opening = Opening()
        self._lines: list[bytes] = []
        self._unread = self._unsent = b""
        self.answered: dict[str, bytes] = {}
        """The recorded replies that were sent, by the ids that their requests now have."""
        self._is_reading = not os.isatty(0)  # A terminal reports the end of input only once.
        self._may_answer = self.records is not None
        self._woken, self._wake = os.pipe()
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: os._exit(0))  # Until the event loop takes over, nothing has been started.
        while self._may_answer and self._step(_HEAD_START_SECONDS):
            pass
        self._usual_switch_seconds = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def hand_over(self) -> Handover:
        os.close(self._wake)
        self._thread.join()
        os.close(self._woken)
        sys.setswitchinterval(self._usual_switch_seconds)
        return Handover(b"\n".join([*self._lines, self._unread]), self._unsent)

    def discard_record(self) -> None:
        if self.records and self.record:
            self.records.delete(self.opening)
        self.record = None

    def _run(self) -> None:
        while self._step(None):
            pass

    def _step(self, patience_seconds: float | None) -> bool:
        """Write or read once. False if there is no more to do, or the client took too long."""
        if not self._unsent and not self._is_reading:
            return False
        readers, writers = ([], [1]) if self._unsent else ([0], [])
        try:
            readable, writable, _ = select.select([self._woken, *readers], writers, [], patience_seconds)
            if self._woken in readable or not (readable or writable):
                return False
            if writable:
                self._write()
            else:
                self._read()
        except BlockingIOError:
            pass
        except OSError:  # The server meets the same error, and ends as it always does.
            return False
        return True

    def _write(self) -> None:
        was_blocking = os.get_blocking(1)
        os.set_blocking(1, False)
        try:
            self._unsent = self._unsent[os.write(1, self._unsent) :]
        finally:
            os.set_blocking(1, was_blocking)

    def _read(self) -> None:
        data = os.read(0, OPENING_BYTES)
        self._unread += data
        while b"\n" in self._unread and not self.opening.has_ended:
            line, _, self._unread = self._unread.partition(b"\n")
            self._lines.append(self._answer(line))
        self._is_reading = bool(data) and not self.opening.has_ended and len(self._unread) < OPENING_BYTES

    def _answer(self, line: bytes) -> bytes:
        """Returns the line that the SDK is to get."""
        request = self.opening.add(line)
        if not request or not self.records or not self._may_answer:
            return line
        self.record = self.record or self.records.read(self.opening)
        reply = self.record.replies.get(self.opening.keys[-1]) if self.record else None
        if not reply or not self.record or not self.record.is_current():
            self._may_answer = False
            return line
        self._unsent += reply.replace(json.dumps(RECORDED_ID).encode(), json.dumps(request["id"]).encode(), 1)
        own_id = os.urandom(16).hex()
        self.answered[own_id] = reply
        return json.dumps(request | {"id": own_id}).encode()

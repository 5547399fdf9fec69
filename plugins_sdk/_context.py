"""What a running tool can learn from the host, and tell it."""

import sys
import time
from collections.abc import Awaitable, Callable, Generator
from typing import Any

ProgressSink = Callable[[float, float | None, str | None], None]

_UNTHROTTLED_REPORTS = 50
_REPORT_INTERVAL_SECONDS = 0.02
_MESSAGE_CHARACTERS = 500


class _Done:
    """Authors who come from other SDKs await these methods, and that should do no harm."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


_DONE = _Done()


class Context:
    """Given to the tool parameter that has this type. The client never sees that parameter."""

    def __init__(self, settings: Any = None, on_progress: ProgressSink | None = None) -> None:
        self.settings = settings
        """An instance of the pack's settings model, or None."""
        self.cancelled = False
        """True once the client has cancelled the call or its time is up."""
        self._on_progress = on_progress
        self._reports = 0
        self._reported_at = 0.0

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> Awaitable[None]:
        """Tell the client how far the call is. In a tight loop, reports are thinned out. Awaiting it is optional."""
        now = time.monotonic()
        due = self._reports < _UNTHROTTLED_REPORTS or now - self._reported_at >= _REPORT_INTERVAL_SECONDS
        if self._on_progress and (due or done == total):
            self._reports += 1
            self._reported_at = now
            text = None if message is None else str(message)[:_MESSAGE_CHARACTERS]
            self._on_progress(float(done), None if total is None else float(total), text)
        return _DONE

    def log(self, message: str, level: str = "info") -> Awaitable[None]:
        """Write a line to the package's log, which `runic mcp logs` shows."""
        sys.stderr.write(f"{level}: {message}\n")
        return _DONE

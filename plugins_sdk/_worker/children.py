"""Tells which request started a process, so that cancelling one call ends its own processes and no other call's."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

_on_start: ContextVar[Callable[[int], None] | None] = ContextVar("on_start", default=None)


def report_children(on_start: Callable[[int], None]) -> None:
    """From now on, in this thread or task, call `on_start` with the id of each process that `subprocess` starts."""
    _on_start.set(on_start)
    if hasattr(sys.modules.get("subprocess"), "Popen"):  # Importing it would delay every worker's start.
        _wrap_popen()


@cache
def _wrap_popen() -> None:
    """An audit hook would not need this, but it would slow down all of the pack's code."""
    popen = sys.modules["subprocess"].Popen
    start = popen.__init__

    @wraps(start)
    def start_and_report(self: Any, *args: Any, **options: Any) -> None:
        start(self, *args, **options)
        if on_start := _on_start.get():
            on_start(self.pid)

    popen.__init__ = start_and_report

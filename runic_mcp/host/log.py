"""Records calls, packages' stderr and the host's own failures. Lines are written in batches, after the answers."""

import asyncio
import codecs
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.definitions import History
from runic_mcp.catalog.registry import Registry
from runic_mcp.names import BUILTIN_ID
from runic_mcp.store import logs
from runic_mcp.store.secrets import Secrets

_FLUSH_SECONDS = 0.05
_FLUSH_CHARACTERS = 2**18
_LONGEST_LINE = 2**14
_LINES_PER_ENTRY = 2048
_RECENT_LINES = 20
_CALL_CHARACTERS = 100

_Call = tuple[int, str, str, float, str, str, str]
"""The arguments of `_call_line`. The line is made later, since the answer is waiting."""


class Log(logging.Handler):
    """As a handler, it writes to the host's own log, which has the id of the built-in package."""

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(logging.WARNING)
        self._catalog = catalog
        self._home = catalog.home
        self._unwritten: defaultdict[str, list[str | _Call]] = defaultdict(list)
        self._unwritten_characters = 0
        self._history = History(catalog.home)
        self._flush_timer: asyncio.TimerHandle | None = None
        self.recent_stderr: deque[str] = deque(maxlen=_RECENT_LINES)

    def record_call(self, package_id: str, tool: str, seconds: float, outcome: str, client: str, reason: str) -> None:
        self._add(package_id, (time.time_ns(), package_id, tool, seconds, outcome, client, reason))

    def record_changes(self, registry: Registry) -> None:
        for package, change in self._history.changes(registry.by_id.values()):
            held = " (held back, since it is pinned)" * (package.choices.pinned is not None)
            self._add(package.id, f"{_now()} {package.id} change {' '.join(change.split())}{held}\n")

    def emit(self, record: logging.LogRecord) -> None:
        """Written at once, since it may come from another thread, or just before the end."""
        text = self.format(record)
        for package in self._catalog.registry.by_id.values():
            text = Secrets(package).mask(text)
        prefix = f"{_now()} {BUILTIN_ID} {record.levelname.lower()} "
        entry = "".join(f"{prefix}{line}\n" for line in text.splitlines())
        logs.append(self._home, BUILTIN_ID, entry.encode(errors="replace"))

    def stderr_of(
        self, package_id: str, current_secrets: Callable[[], Secrets], recent: deque[str]
    ) -> Callable[[bytes], None]:
        """A sink for one process's stderr. No bytes means the end."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        unfinished = ""

        def take(data: bytes) -> None:
            nonlocal unfinished
            if not data and not unfinished:
                return
            secrets = current_secrets()
            *lines, unfinished = (unfinished + decoder.decode(data)).replace("\r", "\n").split("\n")
            lines = secrets.mask("\n".join(lines)).split("\n")
            if not data or len(unfinished) > _LONGEST_LINE + secrets.longest:
                # The end of an over-long line is held back, since it may be the start of a secret.
                masked = secrets.mask(unfinished)
                cut = max(0, len(masked) - secrets.longest) if data else len(masked)
                lines.append(masked[:cut])
                unfinished = masked[cut:]
            lines = list(filter(None, lines))
            recent.extend(lines[-_RECENT_LINES:])
            self._record_stderr(package_id, lines)

        return take

    def write_out(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        for package_id, entries in self._unwritten.items():
            text = "".join(entry if isinstance(entry, str) else _call_line(*entry) for entry in entries)
            logs.append(self._home, package_id, text.encode(errors="replace"))
        self._unwritten.clear()
        self._unwritten_characters, self._flush_timer = 0, None

    def _record_stderr(self, package_id: str, lines: list[str]) -> None:
        self.recent_stderr += lines[-_RECENT_LINES:]
        for start in range(0, len(lines), _LINES_PER_ENTRY):
            prefix = f"{_now()} {package_id} stderr "
            self._add(package_id, prefix + f"\n{prefix}".join(lines[start : start + _LINES_PER_ENTRY]) + "\n")

    def _add(self, package_id: str, entry: str | _Call) -> None:
        self._unwritten[package_id].append(entry)
        self._unwritten_characters += len(entry) if isinstance(entry, str) else _CALL_CHARACTERS
        if self._unwritten_characters > _FLUSH_CHARACTERS:
            self.write_out()
        elif not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.write_out)


def _call_line(time_ns: int, package_id: str, tool: str, seconds: float, outcome: str, client: str, reason: str) -> str:
    line = f"{_format_time(time_ns)} {package_id} call {tool} {seconds * 1000:.1f}ms {outcome} from {_as_word(client)}"
    return f"{line}: {reason}\n" if reason else f"{line}\n"


@lru_cache(maxsize=16)
def _as_word(name: str) -> str:
    return "-".join(name[:60].split()) or "unnamed"


def _now() -> str:
    return _format_time(time.time_ns())


def _format_time(time_ns: int) -> str:
    second, millisecond = divmod(time_ns // 10**6, 1000)
    return f"{_format_second(second)}.{millisecond:03}Z"


@lru_cache(maxsize=1)
def _format_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))

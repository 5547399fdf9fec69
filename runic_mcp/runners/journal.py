"""Records calls and packages' stderr. Lines are written in batches, after the answers have gone out."""

import asyncio
import codecs
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache

from runic_mcp.model import Package
from runic_mcp.runners.secrets import Secrets
from runic_mcp.store import logs
from runic_mcp.store.home import Home

_FLUSH_SECONDS = 0.05
_FLUSH_CHARACTERS = 2**18
_LONGEST_LINE = 2**14
_LINES_PER_ENTRY = 2048
_RECENT_LINES = 20


class Journal:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._unwritten: defaultdict[str, list[str]] = defaultdict(list)
        self._unwritten_characters = 0
        self._flush_timer: asyncio.TimerHandle | None = None
        self.recent_stderr: deque[str] = deque(maxlen=_RECENT_LINES)

    def record_call(self, package_id: str, tool: str, seconds: float, outcome: str) -> None:
        self._add(package_id, f"{_now()} {package_id} call {tool} {seconds * 1000:.1f}ms {outcome}\n")

    def stderr_of(self, package: Package) -> Callable[[bytes], None]:
        """A sink for one process's stderr. No bytes means the end."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        secrets = Secrets(package)
        unfinished = ""

        def take(data: bytes) -> None:
            nonlocal unfinished
            *lines, unfinished = (unfinished + decoder.decode(data)).replace("\r", "\n").split("\n")
            lines = secrets.mask("\n".join(lines)).split("\n")
            if not data or len(unfinished) > _LONGEST_LINE + secrets.longest:
                # The end of an over-long line is held back, since it may be the start of a secret.
                masked = secrets.mask(unfinished)
                cut = max(0, len(masked) - secrets.longest) if data else len(masked)
                lines.append(masked[:cut])
                unfinished = masked[cut:]
            self._record_stderr(package.id, list(filter(None, lines)))

        return take

    def flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        for package_id, entries in self._unwritten.items():
            logs.append(self._home, package_id, "".join(entries).encode(errors="replace"))
        self._unwritten.clear()
        self._unwritten_characters, self._flush_timer = 0, None

    def _record_stderr(self, package_id: str, lines: list[str]) -> None:
        self.recent_stderr += lines[-_RECENT_LINES:]
        for start in range(0, len(lines), _LINES_PER_ENTRY):
            prefix = f"{_now()} {package_id} stderr "
            self._add(package_id, prefix + f"\n{prefix}".join(lines[start : start + _LINES_PER_ENTRY]) + "\n")

    def _add(self, package_id: str, entry: str) -> None:
        self._unwritten[package_id].append(entry)
        self._unwritten_characters += len(entry)
        if self._unwritten_characters > _FLUSH_CHARACTERS:
            self.flush()
        elif not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)


def _now() -> str:
    second, millisecond = divmod(time.time_ns() // 10**6, 1000)
    return f"{_format_second(second)}.{millisecond:03}Z"


@lru_cache(maxsize=1)
def _format_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))

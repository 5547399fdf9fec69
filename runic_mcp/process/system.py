"""What the system knows about processes. A process that has gone counts as using nothing.

On Linux the few facts that every run needs come from /proc, because importing psutil would delay each start.
The watchdog runs this file by its path, so it imports nothing of ours.
"""

import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_CLOCK_TICK_SECONDS = 0.01


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def default_memory_limit_mb() -> int:
    """Half of the machine's memory."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**21


def session_members(sessions: Collection[int]) -> dict[int, list[int]]:
    """The ids of the processes in each of these sessions that has any."""
    members = defaultdict(list)
    for pid in _all_pids():
        try:
            if (session := os.getsid(pid)) in sessions:
                members[session].append(pid)
        except OSError:
            continue
    return members


def signal_sessions(sessions: Collection[int], number: signal.Signals, spare: Collection[int] = ()) -> set[int]:
    """Signal every process of these sessions once, and return those that were signalled."""
    pids = {pid for members in session_members(sessions).values() for pid in members if pid not in spare}
    signal_all(pids, number)
    return pids


def kill_sessions(sessions: Collection[int]) -> None:
    killed: set[int] = set()
    while more := signal_sessions(sessions, signal.SIGKILL, killed):  # One may have forked before it died.
        killed |= more


def signal_all(pids: Collection[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def lineage(pid: int, below: int) -> Iterator[int]:
    """The process and its ancestors, as far as they are below that one."""
    current: int | None = pid
    while current and current not in (1, below):
        yield current
        current = _parent_of(current)


def memory_mb(pids: Collection[int], exact: bool = False) -> float:
    """The memory that these processes have allocated, without files that they map.

    The quick figure counts a page once for each process that shares it, so it can only be too high.
    """
    total = 0
    for pid in pids:
        if sys.platform == "linux":
            fields = (b"Pss_Anon:", b"Pss_Shmem:") if exact else (b"RssAnon:", b"RssShmem:")
            lines = _read_proc(pid, "smaps_rollup" if exact else "status").splitlines()
            total += sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(fields))
        else:
            import psutil

            with suppress(psutil.Error):
                total += psutil.Process(pid).memory_info().rss
    return total / 2**20


def is_computing(pid: int) -> bool:
    """Whether its main thread is on a core or waiting for one."""
    import psutil

    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_RUNNING)
    return False


class Moment(NamedTuple):
    """A point in time, to tell which processes were started after it."""

    time: float
    load_average: bytes
    """The content of /proc/loadavg, which ends with the last process id that was given out."""

    @classmethod
    def now(cls) -> "Moment":
        if sys.platform == "linux":
            # Linux dates a process only to a clock tick. Within one, ids give the order.
            return cls(time.clock_gettime(time.CLOCK_BOOTTIME), os.pread(_load_average(), 128, 0))
        else:  # noqa: RET505 - mypy checks one platform at a time
            return cls(time.time(), b"")

    def precedes(self, pid: int) -> bool:
        """Whether the process is running, and was started after this moment."""
        if sys.platform == "linux":
            if not (fields := _stat_fields(pid)) or fields[0] == b"Z":
                return False
            started = int(fields[19]) * _CLOCK_TICK_SECONDS
            is_close = started > self.time - 2 * _CLOCK_TICK_SECONDS
            return started > self.time or (is_close and pid > int(self.load_average.split()[-1]))
        else:  # noqa: RET505
            import psutil

            with suppress(psutil.Error):
                process = psutil.Process(pid)
                return bool(process.status() != psutil.STATUS_ZOMBIE and process.create_time() > self.time)
            return False


def watch_client() -> Callable[[], bool]:
    """A function that tells whether the process that started us has ended.

    On Linux, a launcher such as `sh -c` or `uvx` is known by its sharing our stdin, and the client is the one above it.
    """
    if sys.platform == "linux":
        child = os.getpid()
        with suppress(OSError):
            while (parent := _parent_of(child)) and os.path.samefile(f"/proc/{parent}/fd/0", "/proc/self/fd/0"):
                child = parent
        client = _parent_of(child)
        return lambda: _parent_of(child) != client
    else:  # noqa: RET505
        client = os.getppid()
        return lambda: os.getppid() != client


def _sessions_writing_to(pipe_inode: str) -> Iterator[int]:
    """Those whose leader has this pipe as its stderr. Only Linux tells."""
    for pid in _all_pids() if pipe_inode else ():
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/2") == f"pipe:[{pipe_inode}]" and os.getsid(pid) == pid:
                yield pid


def _all_pids() -> list[int]:
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    else:  # noqa: RET505
        import psutil

        return [pid for pid in psutil.pids() if pid]


@cache
def _load_average() -> int:
    return os.open("/proc/loadavg", os.O_RDONLY)


def _parent_of(pid: int) -> int | None:
    if sys.platform == "linux":
        return int(fields[1]) if (fields := _stat_fields(pid)) else None
    else:  # noqa: RET505
        import psutil

        with suppress(psutil.Error):
            return int(psutil.Process(pid).ppid())
        return None


def _stat_fields(pid: int) -> list[bytes]:
    """Those after the command's name, which may hold spaces."""
    return _read_proc(pid, "stat").rpartition(b")")[2].split()


def _read_proc(pid: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


if __name__ == "__main__":
    kill_sessions({*map(int, sys.argv[2:]), *_sessions_writing_to(sys.argv[1])})

"""Starts and ends every package's process. None outlives the host, however the host ends.

Each process leads a session of its own, and the whole session ends with it. So a descendant escapes only by making
another session. The watchdog, a shell that reads a pipe that only the host holds, is told of each session. If the host
dies, even by SIGKILL, the watchdog reads end-of-file and kills the sessions that were left.

A session's id cannot be given to a new process while the session has a member. Once it has none, the host forgets the
id within milliseconds, long before the system's ids could come round to it again.
"""

import asyncio
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from runic_mcp.process import system
from runic_mcp.process.pipes import PipeReader, PipeWriter
from runic_mcp.process.rights import Rights

STOP_GRACE_SECONDS = 0.5

_WATCHDOG = """
trap '' HUP INT QUIT TERM
all=' ' starting=
while read -r change id; do
  case $change in
    '?') starting=$id ;;
    +) all="$all$id " starting= ;;
    -) all="${all%% $id *} ${all#* $id }" ;;
  esac
done
for id in $all; do kill -s KILL -- "-$id"; done
[ "$all$starting" = ' ' ] || exec "$0" -I "$1" "$starting" $all
"""
_WATCHDOG_IDLE_SECONDS = 2.0
_SWEEP_DELAY_SECONDS = 0.01
_OPEN_FILES_WANTED = 8192
_OPEN_FILES_RESERVED = 48
_OPEN_FILES_PER_CHILD = 3
_FLOOD_BYTES = 2**14
_FLOOD_PAUSE_SECONDS = 0.01
# Memory is looked at about as often as the fastest allocator would need to use up what is left.
_ALLOCATION_MB_PER_SECOND = 4000
_MEMORY_POLL_SECONDS = 0.05, 2.0


class Command(NamedTuple):
    argv: Sequence[str]
    folder: str | None
    environment: Mapping[str, str]
    private_channel: bool = False
    """If so, its last two arguments are descriptors to read and write. Stdin is empty, and stdout joins stderr."""
    inherited: tuple[int, ...] = ()
    """More descriptors for it to hold."""
    rights: Rights | None = None
    """What it is confined to. With None it has full access."""


class Exit(NamedTuple):
    status: int
    memory_limit_mb: float | None = None
    """The limit that it was killed for passing."""

    def __str__(self) -> str:
        if self.status >= 0:
            return f"exited with status {self.status}"
        with suppress(ValueError):
            return f"was killed by signal {-self.status} ({signal.Signals(-self.status).name})"
        return f"was killed by signal {-self.status}"


class Child:
    """A package's process, and all that it starts."""

    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        descriptors: list[int],
        on_output: Callable[[bytes], None],
        on_stderr: Callable[[bytes], None],
        memory_limit_mb: Callable[[], float],
    ) -> None:
        self.pid = process.pid
        self.memory_limit_mb = memory_limit_mb
        self._loop = asyncio.get_running_loop()
        self._process = process
        self._on_stderr = on_stderr
        self._grace: asyncio.TimerHandle | None = None
        self._passed_limit_mb: float | None = None
        self._stderr = PipeReader(descriptors[0], self._read_stderr)
        self._output = PipeReader(descriptors[1], on_output)
        self.input = PipeWriter(descriptors[2])
        self.exited: asyncio.Future[Exit] = self._loop.create_future()
        """Done once what it wrote has been delivered."""

    def stop(self, terminate: bool, grace_seconds: float = STOP_GRACE_SECONDS) -> None:
        """Close its input, with SIGTERM if `terminate`, and kill it if it has not ended after a short grace."""
        if not self.exited.done() and not self._grace:
            self.input.close()
            self._grace = self._loop.call_later(grace_seconds, self.kill)
            if terminate:
                system.signal_sessions([self.pid], signal.SIGTERM)

    def kill(self, passed_limit_mb: float | None = None) -> None:
        if not self.exited.done():
            self._passed_limit_mb = self._passed_limit_mb or passed_limit_mb
            self._output.close()
            self._kill_group()

    def descendants_since(self, moment: system.Moment) -> set[int]:
        """Those that are running, and were started after the moment."""
        members = system.session_members([self.pid]).get(self.pid, [])
        return {pid for pid in members if pid != self.pid and moment.precedes(pid)}

    def reap(self) -> bool:
        """Collect it if it has ended, and tell whether it has."""
        status = self._process.poll()
        if status is None:
            return False
        self._kill_group()
        if self._grace:
            self._grace.cancel()
        self.input.close()
        self._output.drain()
        self._stderr.drain()
        self._on_stderr(b"")
        self.exited.set_result(Exit(status, self._passed_limit_mb))
        return True

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS says EPERM of a group of zombies.
            os.killpg(self.pid, signal.SIGKILL)

    def _read_stderr(self, data: bytes) -> None:
        self._on_stderr(data)
        if len(data) >= _FLOOD_BYTES:  # A flood slows its writer, and not the other packages.
            self._stderr.pause()
            self._loop.call_later(_FLOOD_PAUSE_SECONDS, self._stderr.resume)


class Processes:
    """All children of one host. It takes over SIGCHLD, so that reaping and signalling share one thread."""

    def __init__(self, on_shortage: Callable[[], None]) -> None:
        """`on_shortage` is asked to end an idle process when there are no descriptors for a new one."""
        self._loop = asyncio.get_running_loop()
        self._on_shortage = on_shortage
        self._children: set[Child] = set()
        self._unswept: set[int] = set()
        self._one_ended = asyncio.Event()
        self._memory_poll: asyncio.TimerHandle | None = None
        self._null = os.open(os.devnull, os.O_RDWR)
        self._watchdog = _Watchdog(self._null)
        self._capacity = max(2, (_raise_open_files_limit() - _OPEN_FILES_RESERVED) // _OPEN_FILES_PER_CHILD)
        signal.signal(signal.SIGCHLD, lambda *_: self._loop.call_soon_threadsafe(self._reap))

    async def spawn(
        self,
        command: Command,
        on_output: Callable[[bytes], None],
        on_stderr: Callable[[bytes], None],
        memory_limit_mb: Callable[[], float],
    ) -> Child:
        while len(self._children) >= self._capacity:
            self._on_shortage()
            await self._wait_for_an_end(0.2)
        self._watchdog.start()
        ours: list[int] = []
        theirs: list[int] = []
        try:
            for readers, writers in [(ours, theirs), (ours, theirs), (theirs, ours)]:
                read_end, write_end = os.pipe()
                readers.append(read_end)
                writers.append(write_end)
            stderr, stdout, stdin = theirs
            channel = (stdin, stdout) if command.private_channel else ()
            self._watchdog.expect(stderr)
            process = _start(
                [*command.argv, *map(str, channel)],
                command.rights,
                stdin=self._null if channel else stdin,
                stdout=stderr if channel else stdout,
                stderr=stderr,
                pass_fds=channel + command.inherited,
                cwd=command.folder,
                env=command.environment,
            )
        except BaseException:
            _close_all(ours)
            self._watchdog.forget(set())
            raise
        finally:
            _close_all(theirs)
        self._watchdog.watch(process.pid)
        child = Child(process, ours, on_output, on_stderr, memory_limit_mb)
        self._children.add(child)
        self._poll_memory_within(memory_limit_mb())
        return child

    async def close(self) -> None:
        for child in self._children:
            child.stop(terminate=False)
        give_up = self._loop.time() + STOP_GRACE_SECONDS + 1  # Uninterruptible sleep outlives even SIGKILL.
        while self._children and self._loop.time() < give_up:
            await self._wait_for_an_end(0.1)
        self._sweep()
        self._watchdog.stop()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(self._null)

    async def _wait_for_an_end(self, seconds: float) -> None:
        self._one_ended.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._one_ended.wait()

    def _reap(self) -> None:
        if ended := {child for child in list(self._children) if child.reap()}:
            self._children -= ended
            self._one_ended.set()
            if not self._unswept:  # Their groups are dead. The search for the rest need not delay their results.
                self._loop.call_later(_SWEEP_DELAY_SECONDS, self._sweep)
            self._unswept |= {child.pid for child in ended}
        self._watchdog.restart_if_killed()

    def _sweep(self) -> None:
        if self._unswept:
            system.kill_sessions(self._unswept)
            self._watchdog.forget(self._unswept)
            self._unswept = set()

    def _poll_memory_within(self, headroom_mb: float) -> None:
        shortest, longest = _MEMORY_POLL_SECONDS
        delay = min(longest, max(shortest, headroom_mb / _ALLOCATION_MB_PER_SECOND))
        if not self._memory_poll or self._memory_poll.when() > self._loop.time() + delay:
            if self._memory_poll:
                self._memory_poll.cancel()
            self._memory_poll = self._loop.call_later(delay, self._poll_memory)

    def _poll_memory(self) -> None:
        self._memory_poll = None
        members = system.session_members({child.pid for child in self._children})
        for child in self._children:
            pids, limit = members.get(child.pid, []), child.memory_limit_mb()
            used = system.memory_mb(pids)
            if used > limit and (len(pids) == 1 or system.memory_mb(pids, exact=True) > limit):
                child.kill(passed_limit_mb=limit)
            self._poll_memory_within(abs(limit - used))


class _Watchdog:
    """It runs while there is a session to watch, and a little longer, since calls often come in runs."""

    def __init__(self, null: int) -> None:
        self._null = null
        self._sessions: set[int] = set()
        self._running: tuple[subprocess.Popen[bytes], PipeWriter] | None = None
        self._expiry: asyncio.TimerHandle | None = None

    def start(self) -> None:
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None
        if not self._running:
            read_end, write_end = os.pipe()
            pipe = PipeWriter(write_end)
            try:
                argv = ["/bin/sh", "-c", _WATCHDOG, sys.executable, system.__file__]
                streams = {"stdin": read_end, "stdout": self._null, "stderr": self._null}
                self._running = subprocess.Popen(argv, env={}, cwd="/", start_new_session=True, **streams), pipe  # type: ignore[call-overload]
            except OSError:
                pipe.close()
                raise
            finally:
                os.close(read_end)
            self._tell("+", self._sessions)

    def expect(self, stderr: int) -> None:
        """The host may die before it can name the next child, which is then found by the pipe that is its stderr."""
        self._tell("?", {os.fstat(stderr).st_ino})

    def watch(self, session: int) -> None:
        self._sessions.add(session)
        self._tell("+", {session})

    def forget(self, sessions: set[int]) -> None:
        self._tell("-", sessions & self._sessions)
        self._sessions -= sessions
        if not self._sessions and not self._expiry:
            self._expiry = asyncio.get_running_loop().call_later(_WATCHDOG_IDLE_SECONDS, self.stop)

    def restart_if_killed(self) -> None:
        if self._running and self._running[0].poll() is not None:
            self.stop()
            if self._sessions:
                self.start()

    def stop(self) -> None:
        if self._running:
            (process, pipe), self._running = self._running, None
            if not self._sessions:
                process.kill()
            pipe.close()
            process.wait()

    def _tell(self, change: str, numbers: set[int]) -> None:
        if self._running and numbers:
            self._running[1].write("".join(f"{change} {number}\n" for number in numbers).encode())


def _start(argv: list[str], rights: Rights | None, **options: Any) -> "subprocess.Popen[bytes]":
    if rights is None:
        return subprocess.Popen(argv, start_new_session=True, **options)
    from runic_mcp.process.sandbox import start_confined  # Only a host that confines pays for importing ctypes.

    return start_confined(argv, rights, **options)


def _raise_open_files_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES_WANTED:  # macOS starts with 256.
        soft = _OPEN_FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES_WANTED)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft if soft >= 0 else _OPEN_FILES_WANTED


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)

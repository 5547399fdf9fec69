"""Spawns and kills every package process. Nothing else in the host does.

Each process joins the group of an anchor: a shell that waits on a pipe that only the host holds. If the host dies,
even by SIGKILL, the anchor reads end-of-file and kills its own group. The host signals a group only while its anchor
is an unreaped child. So no signal is ever sent to a number that another process could have taken over.
"""

import asyncio
import os
import resource
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from runic_mcp.runners.pipes import Inlet, Outlet

STOP_GRACE_SECONDS = 0.5

_ANCHOR = (
    "/bin/sh",
    "-c",
    "trap '' HUP INT QUIT PIPE ALRM TERM TSTP TTIN TTOU USR1 USR2; exec >&-; read _; kill -s KILL 0",
)
_SPARE_ANCHOR_SECONDS = 2.0
_OPEN_FILES_WANTED = 8192
_FLOOD_BYTES = 2**14
_FLOOD_PAUSE_SECONDS = 0.01

Popen = subprocess.Popen[bytes]


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by signal {-status} ({signal.Signals(-status).name})"
    return f"was killed by signal {-status}"


class Child:
    """A running package process. Its whole group ends when it does."""

    def __init__(
        self,
        process: Popen,
        anchor: Popen,
        descriptors: list[int],
        on_reply: Callable[[bytes], None],
        on_stderr: Callable[[bytes], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._process = process
        self._anchor = anchor
        self._on_stderr = on_stderr
        self._grace: asyncio.TimerHandle | None = None
        self._stderr = Inlet(descriptors[0], self._read_stderr)
        self._replies = Inlet(descriptors[1], on_reply)
        self.inputs = [Outlet(descriptor) for descriptor in descriptors[2:]]
        self.exited: asyncio.Future[int] = self._loop.create_future()
        """Its status, once what it wrote has been delivered."""

    def stop(self, terminate: bool) -> None:
        """Close its input, with SIGTERM if `terminate`, and kill it if it has not ended after a short grace."""
        if not self.exited.done() and not self._grace:
            self._close_inputs()
            self._grace = self._loop.call_later(STOP_GRACE_SECONDS, self.kill)
            if terminate:
                self._signal_group(signal.SIGTERM)

    def kill(self) -> None:
        self._replies.close()
        self._signal_group(signal.SIGKILL)
        if self._process.returncode is None:
            with suppress(PermissionError):
                os.kill(self._process.pid, signal.SIGKILL)  # It may have left the group.

    def reap(self) -> bool:
        """Collect what has ended, and tell whether nothing is left."""
        if not self.exited.done():
            status = self._process.poll()
            if status is None:
                return False
            self._signal_group(signal.SIGKILL)
            if self._grace:
                self._grace.cancel()
            self._close_inputs()
            self._replies.drain()
            self._stderr.drain()
            self._on_stderr(b"")
            self.exited.set_result(status)
        return self._anchor.poll() is not None

    def _close_inputs(self) -> None:
        for outlet in self.inputs:
            outlet.close()

    def _signal_group(self, number: signal.Signals) -> None:
        if self._anchor.returncode is None:
            with suppress(ProcessLookupError, PermissionError):  # macOS says EPERM of a group of zombies.
                os.killpg(self._anchor.pid, number)

    def _read_stderr(self, data: bytes) -> None:
        self._on_stderr(data)
        if len(data) >= _FLOOD_BYTES:  # A flood slows its writer, and not the other packages.
            self._stderr.pause()
            self._loop.call_later(_FLOOD_PAUSE_SECONDS, self._stderr.resume)


class Processes:
    """All children of one host. It takes over SIGCHLD, so that reaping and signalling share one thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._children: set[Child] = set()
        self._none_left = asyncio.Event()
        self._spare_anchor: Popen | None = None
        self._spare_expiry: asyncio.TimerHandle | None = None
        self._lifeline, self._lifeline_held = os.pipe()
        self._null = os.open(os.devnull, os.O_RDWR)
        signal.signal(signal.SIGCHLD, lambda *_: self._loop.call_soon_threadsafe(self._reap))
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES_WANTED:  # macOS starts with 256, and each call needs three.
            wanted = _OPEN_FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES_WANTED)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

    def spawn(
        self,
        command: Sequence[str],
        *,
        lanes: int = 0,
        folder: str | None,
        environment: Mapping[str, str],
        on_reply: Callable[[bytes], None],
        on_stderr: Callable[[bytes], None],
    ) -> Child:
        """Start a process that takes requests on stdin and replies on stdout.

        With `lanes`, its last arguments are instead descriptors for replies and for that many lanes of requests.
        Stdin is then empty, and stdout goes where stderr does.
        """
        anchor = self._take_anchor()
        ours: list[int] = []
        theirs: list[int] = []
        try:
            for readers, writers in [(ours, theirs)] * 2 + [(theirs, ours)] * (lanes or 1):
                read_end, write_end = os.pipe()
                readers.append(read_end)
                writers.append(write_end)
            stderr, *channel = theirs
            stdout, stdin, *passed = (stderr, self._null, *channel) if lanes else channel
            process = subprocess.Popen(
                [*command, *map(str, passed)],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=passed,
                cwd=folder,
                env=environment,
                process_group=anchor.pid,
            )
        except BaseException:
            _close_all(ours)
            _discard(anchor)
            raise
        finally:
            _close_all(theirs)
        child = Child(process, anchor, ours, on_reply, on_stderr)
        self._children.add(child)
        return child

    def prepare_next_spawn(self) -> None:
        """Start the next anchor now, while a process is running, and not when a call is waiting for it."""
        with suppress(OSError):
            self._spare_anchor = self._spare_anchor or self._start_anchor()
        if self._spare_expiry:
            self._spare_expiry.cancel()
        self._spare_expiry = self._loop.call_later(_SPARE_ANCHOR_SECONDS, self._drop_spare_anchor)

    async def close(self) -> None:
        self._drop_spare_anchor()
        for child in self._children:
            child.stop(terminate=False)
        if self._children:
            self._none_left.clear()
            with suppress(TimeoutError):  # A process in uninterruptible sleep outlives even SIGKILL.
                await asyncio.wait_for(self._none_left.wait(), STOP_GRACE_SECONDS + 1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _close_all([self._lifeline, self._lifeline_held, self._null])

    def _take_anchor(self) -> Popen:
        spare, self._spare_anchor = self._spare_anchor, None
        if spare and spare.poll() is not None:
            _discard(spare)
            spare = None
        anchor = spare or self._start_anchor()
        # It closes its stdout once it ignores signals. Before that, a package's `kill 0` would end it.
        assert anchor.stdout is not None
        with anchor.stdout:
            anchor.stdout.read(1)
        return anchor

    def _start_anchor(self) -> Popen:
        return subprocess.Popen(
            _ANCHOR, 0, stdin=self._lifeline, stdout=subprocess.PIPE, stderr=self._null, env={}, process_group=0
        )

    def _drop_spare_anchor(self) -> None:
        if self._spare_anchor:
            _discard(self._spare_anchor)
        self._spare_anchor = None

    def _reap(self) -> None:
        self._children -= {child for child in list(self._children) if child.reap()}
        if not self._children:
            self._none_left.set()


def _discard(anchor: Popen) -> None:
    with anchor:
        anchor.kill()


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)

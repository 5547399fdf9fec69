"""Confines a process on Linux: Landlock for files and other processes, and a seccomp filter for the rest.

A throwaway thread confines itself and starts the process, which costs far less than a fork or a launcher. Landlock lets
the process reach that thread, and through it the host. So the host is not dumpable until the thread has gone, which
closes its memory and environment, and the filter refuses signals to the thread.

Where Landlock is too old to limit signals or unix sockets, the filter hands those calls to the host to decide.
"""

import ctypes
import errno
import os
import select
import socket
import stat
import struct
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, TypeVar

from runic_mcp.process.rights import Area, SandboxError, is_within

assert sys.platform == "linux"
_T = TypeVar("_T")

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_SYSCALLS = {  # In the order of _ARCHITECTURES.
    "add_key": (248, 217),
    "capset": (126, 91),
    "connect": (42, 203),
    "fcntl": (72, 25),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "pidfd_getfd": (438, 438),
    "pidfd_open": (434, 434),
    "pidfd_send_signal": (424, 424),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "request_key": (249, 218),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "seccomp": (317, 277),
    "shmat": (30, 196),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "tgkill": (234, 131),
    "tkill": (200, 130),
}
_MACHINE = os.uname().machine
_SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_PR_GET_DUMPABLE, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 3, 4, 38
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP, _TIOCSTI = 8, 15, 0x8901, 0x8902, 0x5412

# From linux/landlock.h: the access rights, and the ABIs that brought what we use.
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE, _MAKE_CHAR = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 5, 1 << 6
_MAKE_REG, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 8, 1 << 11, 1 << 14, 1 << 15, 1 << 16
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = (_RESOLVE_UNIX - 1) & ~(_MAKE_CHAR | _MAKE_BLOCK)
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_ABI_REFER, _ABI_TRUNCATE, _ABI_IOCTL, _ABI_SCOPES, _ABI_UNIX = 2, 3, 5, 6, 9

# From linux/seccomp.h and linux/bpf_common.h.
_ALLOW, _ASK_HOST, _FAIL, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_RECEIVE, _SEND, _IS_PENDING = 0xC0502100, 0xC0182101, 0x40082102
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5

_MASKS = {("socket", 1): 0xF, ("socketpair", 1): 0xF, ("seccomp", 1): _NEW_LISTENER}
"""The bits to compare, for arguments that also hold other flags."""

_Rule = tuple[str, dict[int, int], int]
"""A system call, the values that its arguments must have, and the action. The first rule that matches decides."""

_libc = ctypes.CDLL(None, use_errno=True)
_starting = threading.Lock()


@cache
def landlock_abi() -> int:
    with suppress(OSError):
        return _call("landlock_create_ruleset", 0, 0, 1)
    return 0


@cache
def can_confine() -> str | None:
    if _MACHINE not in _ARCHITECTURES or sys.maxsize < 2**32:
        return "confinement needs a 64-bit Python on x86_64 or aarch64"
    if not landlock_abi():
        return (
            "Landlock is missing or switched off; it needs Linux 5.13 or later, with landlock in the lsm= boot option"
        )
    try:
        _in_throwaway_thread(lambda: _install_filter([]))
    except OSError as error:
        return f"the kernel refuses seccomp filters ({error.strerror})"
    return None


@cache
def can_supervise() -> bool:
    """Whether the host can decide calls. Docker's own filter, WSL's and a strict Yama each prevent it."""
    with suppress(FileNotFoundError), open("/proc/sys/kernel/yama/ptrace_scope") as file:
        if int(file.read()) > 1:
            return False
    with suppress(OSError), ExitStack() as stack:
        listener = _closing(stack, _in_throwaway_thread(lambda: _install_filter([("connect", {}, _ASK_HOST)])))
        _closing(stack, _call("pidfd_getfd", _closing(stack, _call("pidfd_open", os.getpid())), listener))
        return True
    return False


def unenforced() -> list[str]:
    abi = landlock_abi()
    limits = {
        "A confined package can see the size and times of any file, and change the mode and times of yours.": True,
        "It can read other processes' command lines, and lower their priority.": True,
        "It can open shared memory in /dev/shm whose name it knows.": True,
        "It can list the names, but not the contents, of the hidden files below a folder that it may read.": True,
        "It can empty files of yours outside its grants.": abi < _ABI_TRUNCATE,
        "It cannot move a file to another folder, even inside its grants, except by copying it.": abi < _ABI_REFER,
        "It can signal your other processes, the host included.": abi < _ABI_SCOPES and not can_supervise(),
        "It can use no unix socket, not even a granted one or that of multiprocessing's forkserver.": (
            abi < _ABI_UNIX and not can_supervise()
        ),
    }
    return [sentence for sentence, applies in limits.items() if applies]


class Confinement:
    def __init__(self, areas: Sequence[Area], network: bool) -> None:
        abi = landlock_abi()
        self.listed: list[str] = []
        """The folders whose entries were granted one by one."""
        self._socket_areas = [area for area in areas if area.sockets]
        self._rules = _filter_rules(abi, network)
        self._handled = (1 << 13 + sum(abi >= new for new in (_ABI_REFER, _ABI_TRUNCATE, _ABI_IOCTL, _ABI_UNIX))) - 1
        attributes = struct.pack("QQQ", self._handled, 0, 0b11 if abi >= _ABI_SCOPES else 0)
        self._ruleset = _call("landlock_create_ruleset", attributes, len(attributes))
        weakref.finalize(self, os.close, self._ruleset)
        # For semaphores. It cannot be listed, so other programs' names stay unknown.
        self._allow(os.path.realpath("/dev/shm"), _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE)
        for area in areas:
            self._allow(area.path, (_WRITE if area.writable else _READ) | _RESOLVE_UNIX * area.sockets, area.closed)

    def start(self, argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        listener = 0

        def confine_and_start() -> "subprocess.Popen[bytes]":
            nonlocal listener
            ours = [(call, {0: pid}, _FAIL | errno.EPERM) for call, pid in _signals_to_this_thread()]
            try:
                _call("capset", ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24))
                if listener := _install_filter(ours + self._rules):
                    _closing(stack, listener)
                _call("landlock_restrict_self", self._ruleset)
            except OSError as error:
                raise SandboxError(f"the kernel refused to confine it ({error.strerror})") from None
            return subprocess.Popen(argv, **options)

        with ExitStack() as stack:
            process = _in_throwaway_thread(confine_and_start)
            if listener:
                supervisor = _Supervisor(os.dup(listener), process.pid, self._socket_areas)
                threading.Thread(target=supervisor.run, daemon=True).start()
        return process

    @staticmethod
    def can_write(area: Area, path: str) -> bool:
        """Not in a folder above a closed path, since a right on a folder holds for all below it."""
        return area.writable and not any(is_within(closed, [path]) for closed in area.closed)

    def _allow(self, path: str, access: int, closed: Sequence[str] = ()) -> None:
        """Landlock cannot deny inside an allowed folder, so a closed path is left out by allowing its siblings."""
        if is_within(path, closed):
            return
        closed = [below for below in closed if is_within(below, [path])]
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError), ExitStack() as stack:
            descriptor = _closing(stack, os.open(path, os.O_PATH | os.O_NOFOLLOW))
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISLNK(mode) or os.readlink(f"/proc/self/fd/{descriptor}") != path:
                return
            here = access & _FOR_FILES if not stat.S_ISDIR(mode) else _READ_DIR if closed else access
            with suppress(OSError):  # What the kernel takes no rule for stays closed.
                _call("landlock_add_rule", self._ruleset, 1, struct.pack("=Qi", here & self._handled, descriptor))
            if closed:
                self.listed.append(path)
                for name in os.listdir(path):
                    self._allow(os.path.join(path, name), access, closed)


def _filter_rules(abi: int, network: bool) -> list[_Rule]:
    denied, missing = _FAIL | errno.EPERM, _FAIL | errno.ENOSYS
    rules: list[_Rule] = [
        # io_uring makes sockets where no filter sees it, and a pidfd hides whom a signal is for.
        *((call, {}, missing) for call in ("io_uring_setup", "pidfd_send_signal")),
        *((call, {}, denied) for call in ("add_key", "keyctl", "request_key", "shmat", "msgrcv", "msgsnd")),
        # A file's owner gets its signals, and a limit on processor time ends in one.
        *(("fcntl", {1: command}, denied) for command in (_F_SETOWN, _F_SETOWN_EX)),
        *(("ioctl", {1: command}, denied) for command in (_FIOSETOWN, _SIOCSPGRP, _TIOCSTI)),
        ("prlimit64", {0: 0}, _ALLOW),
        ("prlimit64", {}, denied),
        # One that outlived the host could otherwise answer its own questions.
        ("seccomp", {1: _NEW_LISTENER}, denied),
    ]
    if abi < _ABI_SCOPES and can_supervise():
        rules += [(call, {}, _ASK_HOST) for call in _SIGNAL_CALLS]
    if abi < _ABI_UNIX:
        # A datagram can be sent to any address without `connect`.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            rules += [(call, {0: socket.AF_UNIX, 1: kind}, denied) for call in ("socket", "socketpair")]
        rules.append(("connect", {}, _ASK_HOST) if can_supervise() else ("socket", {0: socket.AF_UNIX}, denied))
    families: list[dict[int, int]] = [{0: socket.AF_UNIX}]
    if network:
        families += [{0: socket.AF_INET}, {0: socket.AF_INET6}, {0: socket.AF_NETLINK, 2: socket.NETLINK_ROUTE}]
    rules += [(call, family, _ALLOW) for call in ("socket", "socketpair") for family in families]
    return rules + [(call, {}, _FAIL | errno.ENETUNREACH) for call in ("socket", "socketpair")]


def _signals_to_this_thread() -> list[tuple[str, int]]:
    return [(call, os.getpid() if "tg" in call else threading.get_native_id()) for call in _SIGNAL_CALLS]


def _install_filter(rules: Sequence[_Rule]) -> int:
    """Filter this thread's calls. If a rule asks the host, return the descriptor that the questions come from."""
    step = struct.Struct("HBBI").pack
    # Calls of another ABI, such as i386 or x32, have other numbers, and would match no rule.
    code = step(_LOAD, 0, 0, 4) + step(_IF_EQUAL, 0, 2, _ARCHITECTURES[_MACHINE])
    code += step(_LOAD, 0, 0, 0) + step(_IF_AT_LEAST, 0, 1, 0x40000000) + step(_RETURN, 0, 0, _KILL)
    for call, arguments, action in rules:
        rule = step(_RETURN, 0, 0, action)
        for index, value in arguments.items():
            mask = _MASKS.get((call, index), 0xFFFFFFFF)
            test = step(_IF_EQUAL, 0, len(rule) // 8, value)
            rule = step(_LOAD, 0, 0, 16 + 8 * index) + step(_AND, 0, 0, mask) + test + rule
        code += step(_LOAD, 0, 0, 0) + step(_IF_EQUAL, 0, len(rule) // 8, _number(call)) + rule
    buffer = ctypes.create_string_buffer(code + step(_RETURN, 0, 0, _ALLOW))
    flags = 0
    if any(action == _ASK_HOST for _, _, action in rules):
        flags = _NEW_LISTENER | (_WAIT_KILLABLE if landlock_abi() >= _ABI_REFER else 0)  # Both came with Linux 5.19.
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
    return _call("seccomp", 1, flags, struct.pack("HP", len(buffer) // 8, ctypes.addressof(buffer)))


class _Supervisor:
    """Decides the calls that one session's filter hands over, until its last process has ended."""

    def __init__(self, listener: int, session: int, socket_areas: Sequence[Area]) -> None:
        self._listener = listener
        self._session = session
        self._socket_areas = socket_areas
        weakref.finalize(self, os.close, listener)

    def run(self) -> None:
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        while poller.poll()[0][1] & select.POLLIN:
            request = ctypes.create_string_buffer(80)
            with suppress(OSError):  # The caller may have been killed.
                _call("ioctl", self._listener, _RECEIVE, request)
                key, caller, number, *arguments = struct.unpack("QI4xi12xi4xQi28x", request)
                if number == _number("connect"):  # It may block.
                    threading.Thread(target=self._connect, args=(key, caller, *arguments), daemon=True).start()
                else:
                    self._answer(key, self._signal_error(abs(arguments[0])), proceed=True)

    def _signal_error(self, pid: int) -> int:
        """It may signal the processes and groups of its session, and those that they started."""
        if pid in (0, self._session):
            return 0
        try:
            while os.getsid(pid) != self._session:
                if not (pid := _status(pid, b"PPid")):
                    return errno.EPERM
        except (OSError, OverflowError):
            return errno.ESRCH
        return 0

    def _connect(self, key: int, caller: int, descriptor: int, pointer: int, size: int) -> None:
        """The host connects the socket itself, because the caller could change the address once it is checked."""
        error = 0
        try:
            with ExitStack() as stack:
                memory = _closing(stack, os.open(f"/proc/{caller}/mem", os.O_RDONLY))
                process = _closing(stack, _call("pidfd_open", _status(caller, b"Tgid")))
                _call("ioctl", self._listener, _IS_PENDING, struct.pack("Q", key))  # So the id is still the caller's.
                theirs = _closing(stack, _call("pidfd_getfd", process, descriptor))
                address = os.pread(memory, min(size, 128), pointer)
                if address[:2] == (family := struct.pack("H", socket.AF_UNIX)):
                    if not (name := os.fsdecode(address[2:].partition(b"\0")[0])):
                        raise OSError(errno.EPERM, "an abstract socket")
                    file = _closing(stack, os.open(os.path.join(f"/proc/{caller}/cwd", name), os.O_PATH))
                    link = f"/proc/self/fd/{file}"
                    if not any(area.holds(os.readlink(link)) for area in self._socket_areas):
                        raise OSError(errno.EACCES, "not granted")
                    address = family + link.encode()
                _call("connect", theirs, address, len(address))
        except (OSError, OverflowError) as failure:
            error = getattr(failure, "errno", errno.EFAULT)
        self._answer(key, error, proceed=False)

    def _answer(self, key: int, error: int, proceed: bool) -> None:
        with suppress(OSError):
            _call("ioctl", self._listener, _SEND, struct.pack("QqiI", key, 0, -error, proceed and not error))


def _in_throwaway_thread(function: Callable[[], _T]) -> _T:
    """Return only once the kernel has removed the thread, which is a little later than `join` says."""
    result: Future[_T] = Future()

    def run() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    with _starting:
        was_dumpable = _call("prctl", _PR_GET_DUMPABLE) == 1
        _call("prctl", _PR_SET_DUMPABLE, 0)
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
        while os.access(f"/proc/self/task/{thread.native_id}", os.F_OK):
            os.sched_yield()
        _call("prctl", _PR_SET_DUMPABLE, was_dumpable)
    return result.result()


def _status(pid: int, field: bytes) -> int:
    with open(f"/proc/{pid}/status", "rb") as file:
        return int(file.read().partition(b"\n%s:" % field)[2].split()[0])


def _closing(stack: ExitStack, descriptor: int) -> int:
    stack.callback(os.close, descriptor)
    return descriptor


@cache
def _number(call: str) -> int:
    return _SYSCALLS[call][list(_ARCHITECTURES).index(_MACHINE)]


def _call(name: str, *arguments: Any) -> int:
    """Make a system call. The arguments that are left out are 0."""
    words = [_number(name), *arguments, *[0] * (5 - len(arguments))]
    result: int = _libc.syscall(*(ctypes.c_long(word) if isinstance(word, int) else word for word in words))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

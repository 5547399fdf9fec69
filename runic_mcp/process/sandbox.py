"""Confines a process to its rights, from its first instruction. If that cannot be done, nothing is started."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from runic_mcp.process import system
from runic_mcp.process.rights import (
    Rights,
    SandboxError,
    areas_of,
    check_grants,
    entries_of,
    linking_folders,
    runtime_of,
)

if sys.platform == "linux":
    from runic_mcp.process.sandbox_linux import Confinement, can_confine, unenforced
else:
    from runic_mcp.process.sandbox_macos import Confinement, can_confine, unenforced

__all__ = [
    "Denial",
    "KnownEntries",
    "Rights",
    "SandboxError",
    "can_confine",
    "confined_environment",
    "explain_denial",
    "is_sqlite_failure",
    "needs_its_folder",
    "run_confined",
    "self_test",
    "start_confined",
    "unenforced",
]

_CACHES = {
    "MPLCONFIGDIR": "matplotlib",
    "NUMBA_CACHE_DIR": "numba",
    "npm_config_cache": "npm",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "DENO_DIR": "deno",
    "BUN_INSTALL_CACHE_DIR": "bun",
}
_NO_NETWORK = (
    r"(?i)network is unreachable|ENETUNREACH|EAI_AGAIN|getaddrinfo ENOTFOUND|failure in name resolution"
    r"|name or service not known|nodename nor servname|could(n't| not) (resolve (host|proxy)|connect to server)"
    r"|(connect|listen) EPERM [\d:]|urlopen error \[Errno 1\]"
)
_DENIED = r"(?i)permission denied|operation not permitted|EACCES|EPERM|curl: \(37\)"
_SQLITE_FAILURE = r"unable to open database file|attempt to write a readonly database|SQLITE_(CANTOPEN|READONLY)"
_PATHS = (
    r"(?<!\w)(?:['`\u2018](.+?)['`\u2019]|\"(.+?)\")(?!\w)",
    r"(?:connect E[A-Z]+|open file) (/[^:]+)$",
    r"calling fopen\((/.+), \w+\)",
    r"(?:^| )(/[^:]*|[^ :]+): (?:Permission denied|Operation not permitted)(?! \(os error)",
    r"(?:^| )(/[^:]*): (?:Permission denied|Operation not permitted)",  # Rust also puts labels there: `cause: …`
)
_WRITING = r"(?i)\b(creat|writ|mkdir|mkdtemp|remov|unlink|rmdir|renam|touch|truncat|connect)| -> "
_READING = r"(?i)\b(read|scandir|opendir|spawn|exec|cannot open|unable to access|cat:|curl: \(37)|sh: (line )?\d+: :"


class Denial(NamedTuple):
    option: Literal["--read", "--write", "--network"] | None
    """The option of `sandbox` that grants it, or None if none can."""
    path: str | None = None


def start_confined(
    argv: Sequence[str], rights: Rights, *, cwd: str | None, env: Mapping[str, str], **options: Any
) -> "subprocess.Popen[bytes]":
    """As `Popen`, in a session of its own."""
    if reason := can_confine():
        raise SandboxError(f"it must be confined, and this machine cannot do that: {reason}")
    check_grants(rights)
    program = os.path.abspath(os.path.join(cwd or "", argv[0])) if os.sep in argv[0] else argv[0]
    confinement = _cache(rights, program, env.get("PATH", os.defpath)).current()
    return confinement.start(argv, cwd=cwd, env=env, start_new_session=True, **options)


def run_confined(
    argv: Sequence[str],
    rights: Rights,
    *,
    environment: Mapping[str, str],
    folder: str | None = None,
    timeout: float | None = None,
) -> "subprocess.CompletedProcess[str]":
    """Run a command with no input, collect its output, and end whatever it leaves running."""
    # Files, since a descendant that stays would hold a pipe open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        with start_confined(argv, rights, cwd=folder, env=environment, **streams) as process:
            try:
                process.wait(timeout)
            finally:
                system.kill_sessions([process.pid])
        stdout.seek(0)
        stderr.seek(0)
        output, errors = (file.read().decode(errors="replace") for file in (stdout, stderr))
    return subprocess.CompletedProcess(argv, process.returncode, output, errors)


def confined_environment(variables: Mapping[str, str], temporary_folder: str, cache_folder: str) -> dict[str, str]:
    """Point runtimes at folders that the package can write. HOME stays, so that ~ in an argument is right."""
    caches = {name: os.path.join(cache_folder, folder) for name, folder in _CACHES.items()}
    return {**variables, **caches, "XDG_CACHE_HOME": cache_folder, "TMPDIR": temporary_folder}


def self_test() -> str | None:
    """What went wrong when a real process was confined, or None if a grant worked and a denial held."""
    if reason := can_confine():
        return reason
    try:
        with tempfile.TemporaryDirectory() as folder:
            granted, denied = (os.path.join(os.path.realpath(folder), name) for name in ("granted", "denied"))
            for path in (granted, denied):
                with open(path, "w") as file:
                    file.write(os.path.basename(path))
            argv = ["/bin/sh", "-c", 'cat "$0" "$1"', granted, denied]
            done = run_confined(argv, Rights(read=(granted,)), environment={}, folder="/", timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"a confined process could not be run: {error}"
    if "denied" in done.stdout:
        return "a confined process read a file that it was not granted"
    return (
        None if done.stdout == "granted" else f"a confined process could not read a granted file: {done.stderr.strip()}"
    )


def explain_denial(text: str, rights: Rights, folder: str | None = None) -> Denial | None:
    """The last thing in an error's text that the sandbox seems to have denied. Relative paths start at `folder`."""
    for line in _last_lines(text):
        if not rights.network and re.search(_NO_NETWORK, line):
            return Denial("--network")
        for name, path in _denied_paths(line, folder):
            if denial := _denial_of(path, line.replace(name, ""), rights):
                return denial
        if re.search(_SQLITE_FAILURE, line):  # It names no path.
            for path in filter(needs_its_folder, rights.write):
                if denial := _denial_of(f"{path}-journal", "write", rights):
                    return denial
    return None


def is_sqlite_failure(text: str) -> bool:
    return any(re.search(_SQLITE_FAILURE, line) for line in _last_lines(text))


def needs_its_folder(path: str) -> bool:
    """Whether a grant of only this path is of no use: Linux grants only what exists, and SQLite makes a journal."""
    if not os.path.exists(path):
        return sys.platform == "linux"
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(15) == b"SQLite format 3" or path.endswith((".db", ".sqlite", ".sqlite3"))
    return False


class KnownEntries:
    """Linux grants a folder above a closed path entry by entry, so a process cannot reach what is put there later."""

    def __init__(self, rights: Rights) -> None:
        grants = {*rights.read, *rights.write} if sys.platform == "linux" else set()
        self._areas = [area for area in areas_of(rights) if area.path in grants] if grants else []
        folders = {
            str(folder)
            for area in self._areas
            for closed in area.closed
            for folder in PurePath(f"{closed}_").parents  # PurePath would drop the dot of `FOLDER/.`.
            if folder.is_relative_to(area.path)
        }
        self._inodes = {folder: _inodes_in(folder) for folder in folders}

    def newer_path(self, text: str, folder: str | None) -> str | None:
        """A path that an error's text says was denied, and that only a new process would reach."""
        for path in (path for line in _last_lines(text) for _, path in _denied_paths(line, folder)):
            if any(area.holds(path) for area in self._areas):
                for entry in (PurePath(path), *PurePath(path).parents):
                    if (known := self._inodes.get(str(entry.parent))) is not None:
                        if _inodes_in(str(entry.parent)).get(entry.name) not in (None, known.get(entry.name)):
                            return path
                        break
        return None


def _inodes_in(folder: str) -> dict[str, int]:
    return {entry.name: entry.inode() for entry in entries_of(folder)}


def _last_lines(text: str) -> list[str]:
    return [line[-1000:].strip() for line in reversed(text[-(2**14) :].splitlines()[-100:])]


def _denied_paths(line: str, folder: str | None) -> Iterator[tuple[str, str]]:
    """Each as the line has it, and resolved."""
    if re.search(_DENIED, line):
        matches = next(filter(None, (list(re.finditer(pattern, line)) for pattern in _PATHS)), [])
        for name in ("".join(match.groups("")) for match in reversed(matches[-2:])):
            path = os.path.join(folder or "", name)
            if os.path.isabs(path) and path.isprintable() and not re.search(rf"{_DENIED}|://|\*\*\*", name):
                yield name, os.path.realpath(path)


def _denial_of(path: str, words: str, rights: Rights) -> Denial | None:
    def allows(rights: Rights, writing: bool) -> bool:
        areas = [area for area in areas_of(rights) if area.holds(path)]
        return any(Confinement.can_write(area, path) for area in areas) if writing else bool(areas)

    # Python and Node do not say which it was. What is missing, or can be read, was being written.
    writing = bool(re.search(_WRITING, words)) or not os.path.exists(path)
    writing = writing or (not re.search(_READING, words) and allows(rights, False))
    if writing and re.search(r"(?i)\b(remov|unlink|rmdir|renam)| -> ", words):
        path = os.path.dirname(path)
    while writing and not os.path.exists(path):
        path = os.path.dirname(path)
    # What climbs to / was no file's path, but perhaps a URL's.
    if path == "/" or allows(rights, writing) or not os.access(path, os.W_OK if writing else os.R_OK):
        return None
    if re.match(r"/proc/\d+/", path) or not allows(rights._replace(write=(path,)), writing):
        return Denial(None, path)
    return Denial("--write" if writing else "--read", path)


class _Cached:
    """A program's confinement, built again when a path that went into it has changed."""

    def __init__(self, rights: Rights, program: str, search_path: str) -> None:
        self._key = rights, program, search_path
        self._build()

    def current(self) -> Confinement:
        if any(_stamp(*key) != stamp for key, stamp in self._stamps.items()):
            self._build()
        return self._confinement

    def _build(self) -> None:
        rights, program, search_path = self._key
        runtime, sources = runtime_of(program, search_path, rights.own_read)
        if rights.read or rights.write:
            sources.update(linking_folders())
        named = {*runtime, *rights.read, *rights.write, *rights.own_read, *rights.own_write, *rights.hidden}
        stamps = {(path, path in sources): _stamp(path, path in sources) for path in named | sources}
        self._confinement = Confinement(areas_of(rights, runtime), rights.network)
        self._stamps = stamps | {(path, True): _stamp(path, True) for path in self._confinement.listed}


_cache = lru_cache(maxsize=64)(_Cached)


def _stamp(path: str, with_content: bool) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns if with_content else 0

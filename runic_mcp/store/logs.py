"""One log a package, which several servers may write at once. Each line starts with its UTC time."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runic_mcp.errors import RunicError
from runic_mcp.store.files import make_folder
from runic_mcp.store.home import Home

LOG_LIMIT_BYTES = 5 * 2**20

_TAIL_BLOCK_BYTES = 2**16


def append(home: Home, package_id: str, lines: bytes) -> None:
    """A log that cannot be written, as in a read-only home, never fails a call."""
    path = home.logs / f"{package_id}.log"
    with suppress(OSError, RunicError):
        if not path.exists():
            make_folder(home.logs)
        elif path.stat().st_size + len(lines) > LOG_LIMIT_BYTES:
            with home.lock("logs", wait_seconds=0.2):
                if path.stat().st_size + len(lines) > LOG_LIMIT_BYTES:  # Another server may have been first.
                    path.replace(_rotated(path))
        # One write in append mode, so lines from different servers do not mix.
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, lines)
        finally:
            os.close(descriptor)


class LogReader:
    """Reads the end of one package's log or of all, and then what is added."""

    def __init__(self, home: Home, package_id: str | None) -> None:
        self._home = home
        self._package_id = package_id
        self._positions: dict[Path, tuple[int, int]] = {}

    def last_lines(self, count: int) -> list[str]:
        lines = []
        for path in self._paths():
            newest = _tail(path, count)
            lines += (_tail(_rotated(path), count - len(newest)) if len(newest) < count else []) + newest
            with suppress(OSError):
                status = path.stat()
                self._positions[path] = status.st_ino, status.st_size
        return _in_time_order(lines)[-count:] if count else []

    def new_lines(self) -> list[str]:
        return _in_time_order([line for path in self._paths() for line in self._added_to(path)])

    def _paths(self) -> list[Path]:
        return [path for path in sorted(self._home.logs.glob("*.log")) if self._package_id in (None, path.stem)]

    def _added_to(self, path: Path) -> Iterator[bytes]:
        inode, offset = self._positions.get(path, (0, 0))
        for part in (_rotated(path), path):
            with suppress(OSError), part.open("rb") as file:
                part_inode = os.fstat(file.fileno()).st_ino
                if part_inode == inode or part == path:
                    file.seek(offset if part_inode == inode else 0)
                    yield from file.read().splitlines()
                    self._positions[path] = part_inode, file.tell()


def _rotated(path: Path) -> Path:
    return path.with_suffix(".log.1")


def _tail(path: Path, count: int) -> list[bytes]:
    with suppress(OSError), path.open("rb") as file:
        size, length = file.seek(0, os.SEEK_END), _TAIL_BLOCK_BYTES
        while True:
            file.seek(max(0, size - length))
            lines = file.read().splitlines()
            if len(lines) > count or length >= size:
                return lines[-count:]
            length *= 4
    return []


def _in_time_order(lines: list[bytes]) -> list[str]:
    return [line.decode(errors="replace") for line in sorted(lines, key=lambda line: line.partition(b" ")[0])]

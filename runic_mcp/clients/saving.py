"""Replaces a file that its client may be saving at the same moment, without losing what the client saved."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runic_mcp.errors import RunicError
from runic_mcp.store.files import read_if_present, write_atomically

_STALE_LOCK_SECONDS = 10


def backup_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.runic-backup")


def replace_if_unchanged(path: Path, old: bytes | None, new: bytes, lock: bool = False) -> bool:
    """False when the file no longer holds `old`. The slow writes come first, so only a rename follows the check."""
    target = path.resolve()
    if read_if_present(target) != old:
        return False
    draft = target.with_name(f".{target.name}.runic-{os.getpid()}")
    try:
        if old is None:
            write_atomically(draft, new)
        else:
            _draft_like(target, draft, new)
            write_atomically(backup_path(path), old, draft.stat().st_mode & 0o600)
        with _clients_lock(path, lock):
            if read_if_present(target) != old:
                return False
            os.replace(draft, target)
    except RunicError as error:
        raise RunicError(str(error).replace(str(draft), str(path))) from None
    finally:
        with suppress(OSError):
            draft.unlink()
    return True


def _draft_like(target: Path, draft: Path, data: bytes) -> None:
    if not os.access(target, os.W_OK):
        raise RunicError(f"{target} is read-only, and was left as it is. Make it writable, or add the entry yourself.")
    original = target.stat()
    write_atomically(draft, data, stat.S_IMODE(original.st_mode))
    with suppress(PermissionError):
        os.chown(draft, original.st_uid, original.st_gid)


@contextmanager
def _clients_lock(path: Path, wanted: bool) -> Iterator[None]:
    lock = path.with_name(f"{path.name}.lock")
    held = wanted and _take(lock)
    try:
        yield
    finally:
        if held:
            lock.rmdir()


def _take(lock: Path) -> bool:
    """Wait for a client that is saving. A lock left by one that died is passed over."""
    deadline = time.monotonic() + _STALE_LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            lock.mkdir()
            return True
        with suppress(FileNotFoundError):
            if time.time() - lock.stat().st_mtime > _STALE_LOCK_SECONDS:
                break
        time.sleep(0.01)
    return False

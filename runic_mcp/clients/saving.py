"""Replaces a file that its client may be saving at the same moment, without losing what the client saved."""

import fcntl
import itertools
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from runic_mcp.errors import RunicError
from runic_mcp.store.files import make_folder, read_if_present

_STALE_LOCK_SECONDS = 10


def backup_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.runic-backup")


def replace_if_unchanged(path: Path, old: bytes | None, new: bytes, lock: bool = False) -> bool:
    """False when the file no longer holds `old`. The slow writes come first, so only renames follow the check."""
    target = path.resolve()
    if read_if_present(target) != old:
        return False
    if old is not None and not os.access(target, os.W_OK):
        raise RunicError(f"{target} is read-only, and was left as it is. Make it writable, or add the entry yourself.")
    make_folder(target.parent)
    try:
        with ExitStack() as stack:
            draft = stack.enter_context(_draft(target, new))
            backup = None
            if old is not None:
                _copy_permissions(target, draft)
                if read_if_present(backup_path(path)) != old:
                    backup = stack.enter_context(_draft(path, old))
            stack.enter_context(_clients_lock(path, lock))
            if read_if_present(target) != old:
                return False
            if backup:
                _add_backup(backup, backup_path(path))
            os.replace(draft, target)
    except OSError as error:
        raise RunicError(f"Cannot write {path}: {error.strerror}. The file is as it was.") from None
    return True


def remove_stale_drafts(path: Path) -> None:
    """A writer locks its drafts, and the lock ends with its process. So a draft that can be locked is abandoned."""
    for file in {path, path.resolve()}:
        name = re.compile(rf"\.\.?{re.escape(file.name)}\.runic-(\d+|(\d+|backup|draft)\.\w{{8}})")
        with suppress(OSError):
            for draft in filter(name.fullmatch, os.listdir(file.parent)):
                with suppress(OSError), open(file.parent / draft, "rb") as opened:
                    fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(file.parent / draft)


@contextmanager
def _draft(beside: Path, data: bytes) -> Iterator[Path]:
    """A private, locked file that holds the data. It is deleted at the end, unless it was renamed."""
    while True:
        descriptor, name = tempfile.mkstemp(dir=beside.parent, prefix=f".{beside.name}.runic-draft.")
        try:
            with open(descriptor, "wb") as file:
                with suppress(OSError):  # Where files cannot be locked, no draft is taken for stale either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if not os.path.exists(name):
                    continue  # Another writer removed it just before it was locked.
                file.write(data)
                file.flush()
                os.fsync(descriptor)
                yield Path(name)
                return
        finally:
            Path(name).unlink(missing_ok=True)


def _copy_permissions(source: Path, draft: Path) -> None:
    original = source.stat()
    with suppress(PermissionError):
        os.chown(draft, original.st_uid, original.st_gid)
    draft.chmod(stat.S_IMODE(original.st_mode))


def _add_backup(draft: Path, backup: Path) -> None:
    """The backup that was there gets the next free number."""
    numbered = (f"{backup}.{number}" for number in itertools.count(1))
    with suppress(FileNotFoundError):
        backup.rename(next(name for name in numbered if not os.path.lexists(name)))
    draft.rename(backup)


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
    """Wait for a client that is saving. A lock left by one that died is ignored."""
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

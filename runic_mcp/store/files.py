"""Reads, writes, locks and watches whole files. A reader sees the old content or the new, never a part."""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from runic_mcp.errors import RunicError

if TYPE_CHECKING:  # The front uses this module, and cannot wait for the model to be imported.
    from runic_mcp.model import Stamp, Stamps

_SECOND_NS = 10**9
_DRAFT_SUFFIX = ".runic-draft"
_DRAFT_NAME = re.compile(rf"\..+\.\w{{8}}{re.escape(_DRAFT_SUFFIX)}")


def read_if_present(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise RunicError(f"Cannot read {path}: {error.strerror}. Check its owner and mode.") from None


def make_folder(folder: Path) -> None:
    """Create the folder and its missing parents, each with mode 0700."""
    try:
        for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
            missing.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise RunicError(f"Cannot create the folder {folder}: {error.strerror}.") from None


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace the file's content. A symlink stays, and its target is replaced."""
    target = path.resolve()
    make_folder(target.parent)
    try:
        with draft_beside(target, data) as draft:
            draft.chmod(mode)
            os.replace(draft, target)
    except OSError as error:
        raise RunicError(f"Cannot write {path}: {error.strerror}. The file is as it was.") from None


@contextmanager
def draft_beside(path: Path, data: bytes) -> Iterator[Path]:
    """A private file that holds the data, and is locked while its writer lives. It is deleted unless it is renamed."""
    remove_abandoned_drafts(path.parent)
    while True:
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}{_DRAFT_SUFFIX}")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                with suppress(OSError):  # Where files cannot be locked, no draft is taken for abandoned either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if not draft.exists():  # Another writer removed it just before it was locked.
                    continue
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                yield draft
                return
        finally:
            draft.unlink(missing_ok=True)


def remove_abandoned_drafts(folder: Path) -> None:
    """A lock ends with its process, so a draft that can be locked is that of a writer that was killed."""
    with suppress(OSError):
        for name in filter(_DRAFT_NAME.fullmatch, os.listdir(folder)):
            with suppress(OSError), open(folder / name, "rb") as file:
                if try_lock(file.fileno()):
                    os.unlink(folder / name)


def try_lock(descriptor: int, shared: bool = False) -> bool:
    """The lock lasts until every copy of the descriptor is closed, so it ends with a process that is killed."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def damaged(path: Path, reason: object, fix: str = "Fix it, or move it away to start afresh.") -> RunicError:
    return RunicError(f"{path} is damaged: {reason}. It was left as it is. {fix}")


def too_new(path: Path, version: float) -> RunicError:
    return RunicError(f"{path} has format version {version}, from a newer runic-mcp. Upgrade runic-mcp.")


def stamp(path: str) -> "Stamp":
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode


def destination(path: str) -> str:
    """Where the path leads, with a slash after a folder. Unlike a stamp, it stays the same while a folder is in use."""
    return os.path.realpath(path) + "/" * os.path.isdir(path)


def take_stamps(paths: Iterable[str | os.PathLike[str]]) -> "Stamps":
    """Take these before reading the files, so that a change in between shows at the next check."""
    return {os.fspath(path): stamp(os.fspath(path)) for path in paths}


def unchanged(stamps: "Stamps") -> bool:
    return list(map(stamp, stamps)) == list(stamps.values())


def identity(path: str) -> list[int] | None:
    """Stricter than a stamp: it starts with the time of the last change, which no program can set back."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode]


def is_settled(known: list[int] | None, read_ns: int) -> bool:
    """Whether a file with this identity was last changed clearly before it was read.

    A second change within one tick of a file system's clock leaves no trace. Some clocks tick every 2 s.
    """
    return not known or known[0] + (_SECOND_NS // 50 if known[0] % _SECOND_NS else 2 * _SECOND_NS) < read_ns

"""Reads and writes whole files. A reader sees the old content or the new, never a part."""

import os
from pathlib import Path

from runic_mcp.errors import RunicError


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
    import tempfile

    target = path.resolve()
    make_folder(target.parent)
    try:
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(descriptor, "wb") as file:
                os.fchmod(descriptor, mode)
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, target)
        except BaseException:
            os.unlink(draft)
            raise
    except OSError as error:
        raise RunicError(f"Cannot write {path}: {error.strerror}. The file is as it was.") from None


def damaged(path: Path, reason: object) -> RunicError:
    return RunicError(f"{path} is damaged: {reason}. It was left as it is; mend it, or move it away to start afresh.")


def too_new(path: Path, version: float) -> RunicError:
    return RunicError(f"{path} has format version {version}, from a newer runic-mcp. Upgrade runic-mcp.")

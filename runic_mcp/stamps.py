"""Tells whether files have changed, from their metadata alone."""

import os
from collections.abc import Iterable

Stamp = tuple[int, int, int, int] | None
Stamps = dict[str, Stamp]


def stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode


def take_stamps(paths: Iterable[str | os.PathLike[str]]) -> Stamps:
    """Take these before reading the files, so that a change in between shows at the next check."""
    return {os.fspath(path): stamp(os.fspath(path)) for path in paths}


def unchanged(stamps: Stamps) -> bool:
    return list(map(stamp, stamps)) == list(stamps.values())

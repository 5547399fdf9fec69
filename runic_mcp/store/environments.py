"""`mcp-packs/`: the environments that `install` made. One is deleted only when nothing uses it.

`mcp-packs/NAME` is a symlink to the environment that new workers get. Each worker, and each install that is under way,
holds a shared lock on its environment's folder.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runic_mcp.errors import RunicError
from runic_mcp.store.files import make_folder, try_lock
from runic_mcp.store.home import Home


def link_of(home: Home, distribution: str) -> Path:
    return home.packs / distribution


def in_use(home: Home) -> list[str]:
    """The distributions that have an environment."""
    return sorted(link.name for link in home.packs.glob("*") if link.is_symlink())


@contextmanager
def new_environment(home: Home) -> Iterator[Path]:
    """An empty folder, which is deleted at the end of the block unless it has been put in use."""
    environment = _folder(home).resolve() / os.urandom(6).hex()
    try:
        with home.lock("environments"):
            make_folder(environment)
            descriptor = hold(environment)
        try:
            yield environment
        finally:
            os.close(descriptor)
    finally:
        delete_unused(home)


def hold(environment: Path) -> int:
    """A descriptor that keeps the environment from being deleted while any process has it open."""
    descriptor = os.open(environment, os.O_RDONLY)
    if not try_lock(descriptor, shared=True):
        os.close(descriptor)
        raise FileNotFoundError(f"its environment {environment} is being deleted")
    return descriptor


def put_in_use(home: Home, distribution: str, name: str) -> None:
    """`name` is that of the environment's folder."""
    draft = _folder(home) / name / ".link"
    draft.unlink(missing_ok=True)
    draft.symlink_to(Path(_folder(home).name, name))
    draft.replace(link_of(home, distribution))


def is_superseded(home: Home, environment: Path) -> bool:
    """Whether it is one of ours that no new worker will get."""
    if environment.parent != _folder(home).resolve():
        return False
    return not any(link.is_symlink() and link.resolve().name == environment.name for link in home.packs.iterdir())


def delete_unused(home: Home) -> None:
    import shutil

    with suppress(OSError, RunicError), home.lock("environments"):
        for environment in _folder(home).resolve().glob("*"):
            descriptor = os.open(environment, os.O_RDONLY)
            try:
                # Looked at again, since an install keeps its lock until it has made its link or a journal.
                is_free = is_superseded(home, environment) and try_lock(descriptor)
                if is_free and not home.journal.exists() and is_superseded(home, environment):
                    shutil.rmtree(environment, ignore_errors=True)
            finally:
                os.close(descriptor)


def _folder(home: Home) -> Path:
    return home.packs / ".environments"

"""Reads what a package declares that it needs. None of its code runs for that."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

from runic_mcp.errors import RunicError, joined
from runic_mcp.model import Permissions
from runic_mcp.store.formats import PERMISSIONS_RULE, FileFormat

PERMISSIONS_FILE = "runic-permissions.toml"

_FORMAT = FileFormat(PERMISSIONS_RULE)
_LIMIT_BYTES = 2**16


def permissions_files(root: Path, target: str) -> list[Path]:
    """Where the file may be: in each import package below `root` that holds the entry point `target`."""
    parts = _module_path(target).parts
    return [root.joinpath(*parts[:depth], PERMISSIONS_FILE) for depth in range(1, len(parts) + 1)]


def read_permissions(root: Path, target: str) -> Permissions | None:
    """A file that cannot be used raises RunicError, since taking it for none would give the pack full access."""
    path = next((path for path in permissions_files(root, target) if path.exists() or path.is_symlink()), None)
    if not path:
        return None
    try:
        if not path.is_file() or path.stat().st_size > _LIMIT_BYTES:
            raise RunicError(f"{PERMISSIONS_FILE} must be a file of at most 64 KiB")
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise RunicError(f"{PERMISSIONS_FILE} is not UTF-8 text, which TOML requires") from None
    except (OSError, ValueError, RecursionError) as error:
        raise RunicError(f"{PERMISSIONS_FILE} cannot be read: {error}") from None
    if problems := _FORMAT.problems(table):
        raise RunicError(f"{PERMISSIONS_FILE}: {joined(problems)}")
    return Permissions.from_table(table)


def import_root(folders: Iterable[Path], target: str) -> Path | None:
    """The first of a project's folders from which the entry point can be imported."""
    module = _module_path(target)
    return next((f for f in folders if (f / module / "__init__.py").is_file() or (f / f"{module}.py").is_file()), None)


def _module_path(target: str) -> Path:
    return Path(*filter(str.isidentifier, target.partition("[")[0].partition(":")[0].strip().split(".")))

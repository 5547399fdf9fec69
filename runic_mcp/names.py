"""The rules for packages' ids, and for the names under which their tools are served."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

BUILTIN_ID = "runic"
ID_PATTERN = "^[a-z][a-z0-9-]{0,47}$"
ID_RULE = f"a lower-case letter, then up to 47 lower-case letters, digits or hyphens, and not {BUILTIN_ID}"
SETTING_NAME_PATTERN = "^[A-Za-z_][A-Za-z0-9_]*$"
# Clients add a prefix of their own, and cut or reject a name past 64 characters.
SAFE_NAME_LENGTH = 52


def is_valid_id(package_id: object) -> bool:
    return isinstance(package_id, str) and bool(re.fullmatch(ID_PATTERN, package_id)) and package_id != BUILTIN_ID


def served_name(package_id: str, name: str) -> str:
    return f"{package_id}_{name}"


def split_name(served: str) -> tuple[str, str]:
    """The package's id and the name inside that package. An id has no underscore."""
    package_id, _, name = served.partition("_")
    return package_id, name


def is_selected(name: str, only: Sequence[str]) -> bool:
    return not only or any(fnmatchcase(name, pattern) for pattern in only)


def normalize_distribution(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()

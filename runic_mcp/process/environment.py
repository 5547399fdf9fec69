"""The variables that a package's process gets. Of the host's own, it gets only those on a fixed list."""

import os
import re
from functools import cache

from runic_mcp.model import Package

_BASIC = re.compile("HOME|PATH|TMPDIR|LANG|LC_ALL")
_SYSTEM = re.compile(
    "TZ|USER|LOGNAME|SHELL"
    # By name, since people also use LC_ variables to carry secrets through ssh.
    "|LC_(ADDRESS|COLLATE|CTYPE|IDENTIFICATION|MEASUREMENT|MESSAGES|MONETARY|NAME|NUMERIC|PAPER|TELEPHONE|TIME)"
    "|XDG_[A-Z]+_(HOME|DIRS?)"
    "|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL|AWS)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CA(INFO|PATH)"
)
_PROXY = re.compile("(HTTP|HTTPS|FTP|ALL|NO)_PROXY|(http|https|ftp|all|no)_proxy")


def package_environment(package: Package) -> dict[str, str]:
    return inherited(package.found.system_environment) | dict(package.settings)


@cache
def inherited(with_system: bool) -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if _is_inherited(name, with_system)}


def _is_inherited(name: str, with_system: bool) -> bool:
    if _BASIC.fullmatch(name):
        return True
    if _PROXY.fullmatch(name):
        return with_system and not _holds_password(os.environ[name])
    return with_system and bool(_SYSTEM.fullmatch(name))


def _holds_password(url: str) -> bool:
    """Not by `urlsplit`: a proxy's URL may have no scheme, and its password an unescaped / or #."""
    return ":" in re.sub(r"^\w+://", "", url).rpartition("@")[0]

"""Turns a package's rights into the areas of the file system that it may reach, the same on every system.

A package writes its own #! line, links and pyvenv.cfg. So a runtime is never more than an executable file and the
usual folders beside its `bin`, and links among those folders are not followed.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from os.path import basename, dirname, join, realpath
from typing import NamedTuple

from runic_mcp.errors import RunicError

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/snap", "/nix/store", "/proc"),
    *("/sys/devices/system", "/sys/fs/cgroup", "/sys/kernel/mm", "/dev/random", "/dev/urandom"),
    *("/run/systemd/resolve", "/run/resolvconf", "/var/cache/fontconfig", "/var/lib/ca-certificates"),
    *("/home/linuxbrew/.linuxbrew", "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot", "/Library"),
    *("/Applications", "/private/var/db/timezone", "/private/var/db/dyld", "/private/var/select"),
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
_SECRETS = ("/dev", "/run/user", "/run/secrets", "/Library/Keychains", "/opt/homebrew/var", "/usr/local/var")
_ROOT_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
_KERNEL = ("/proc", "/sys")
_OFTEN_LINKED = (".ssh", ".gnupg", ".aws", ".config")
_RUNTIME_FILES = (".python-version", ".tool-versions", ".local/share/uv/python")
_OPENSSL = ("ssl/cacert.pem", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf")  # Not ssl/private.
_PREFIX = ("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", *_OPENSSL)
_VERSION_MANAGER = ("shims", "bin", "libexec", "versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d")
_CERTIFICATES = re.compile(r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CA(INFO|PATH)")


class SandboxError(RunicError, OSError):
    """The process could not be confined, so it was not started."""


class Rights(NamedTuple):
    read: tuple[str, ...] = ()
    """The user's grants: absolute, resolved paths, which need not exist."""
    write: tuple[str, ...] = ()
    """These can be read too. One that names a unix socket allows connecting to it."""
    network: bool = False
    own_read: tuple[str, ...] = ()
    """The package's code and environment, and the SDK. Own paths may lie inside hidden ones."""
    own_write: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    """Never reached through a grant or a runtime's folder."""
    read_only: tuple[str, ...] = ()
    """Never written through a grant."""


class Area(NamedTuple):
    """A resolved path and all below it, except what is `closed`."""

    path: str
    writable: bool = False
    closed: tuple[str, ...] = ()
    sockets: bool = False
    """Whether the unix sockets in it can be connected to."""

    def holds(self, path: str) -> bool:
        return is_within(path, [self.path]) and not is_within(path, self.closed)


def is_within(path: str, folders: Iterable[str]) -> bool:
    """`FOLDER/.` stands for all the hidden entries of FOLDER."""
    return f"{path}/".startswith(_prefixes(tuple(folders)))


@lru_cache
def _prefixes(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(folder if folder.endswith(("/.", "/")) else f"{folder}/" for folder in folders)


def check_grants(rights: Rights) -> None:
    writable = (*rights.write, *rights.own_write)
    replaceable = [path for path in (*rights.own_read, *rights.own_write) if is_within(dirname(path), writable)]
    for path in (*rights.read, *rights.write, *replaceable):
        if (target := realpath(path)) != path:
            raise SandboxError(f"the granted path {path} now leads to {target}; remove the link, or grant that path")


def areas_of(rights: Rights, runtime: Iterable[str] = ()) -> list[Area]:
    home = _home()
    hidden = [*map(realpath, rights.hidden)]
    read_only = [*map(realpath, rights.read_only), *_KERNEL]
    secrets = [*hidden, join(home, "."), join(home, "Library")]
    secrets += filter(os.path.exists, _SECRETS + (_ROOT_SECRETS if os.geteuid() == 0 else ()))

    def area(path: str, writable: bool, closed: list[str], sockets: bool = False) -> Area:
        return Area(path, writable, tuple(top for top in closed if top != path and is_within(top, [path])), sockets)

    system = dict.fromkeys([*map(realpath, filter(os.path.exists, _SYSTEM)), *runtime])
    areas = [Area(path, True) for path in _DEVICES]
    areas += [area(path, False, secrets) for path in system if not is_within(path, hidden)]
    areas += [area(realpath(path), False, secrets) for path in rights.own_read]
    areas += [area(realpath(path), True, secrets + read_only, True) for path in rights.own_write]
    if grants := [path for path in (*rights.read, *rights.write) if not is_within(path, hidden)]:
        links = [entry.path for folder in linking_folders() for entry in entries_of(folder) if entry.is_symlink()]
        targets = [realpath(link) for link in links if is_within(link, secrets)]
        secrets += [target for target in targets if not is_within(home, [target])]
    for path in grants:
        areas.append(area(path, False, secrets))
        if path in rights.write and not is_within(path, read_only):
            # Not a folder's sockets: those of Docker and ssh-agent would come with /run or /tmp.
            areas.append(area(path, True, secrets + read_only, os.path.exists(path) and not os.path.isdir(path)))
    return areas


def linking_folders() -> list[str]:
    """Where the links that lead to secrets are looked for."""
    return [_home(), *(join(_home(), name) for name in _OFTEN_LINKED)]


def runtime_of(program: str, search_path: str, projects: Iterable[str]) -> tuple[set[str], set[str]]:
    """The resolved paths that a program needs to read, and the paths that were read to find them."""
    entries = list(filter(os.path.isabs, search_path.split(os.pathsep)))
    folders = set(map(realpath, entries))
    program = shutil.which(program, path=search_path) or program
    shebang = re.match("#!(.*)", _head(program))
    pythons = [join(project, ".venv/bin/python") for project in projects]  # `uv run` starts these.
    programs = list(filter(os.path.isabs, [program, *(shebang[1].split() if shebang else ()), *pythons]))
    paths: set[str] = set()
    for folder in folders:
        if not is_within(folder, (*_SYSTEM, "/mnt/c")):  # WSL puts Windows on PATH, where every file is executable.
            whole = _installation(folder)
            paths |= whole
            programs += [entry.path for entry in entries_of(folder) if entry.is_symlink() or not whole]
    programs = [path for path in programs if os.path.isfile(path) and os.access(path, os.X_OK)]
    files = set(map(realpath, programs))
    for folder in {*map(realpath, set(map(dirname, programs))), *map(dirname, files)} - folders:
        paths |= _installation(folder)
    for config in [path for path in paths if basename(path) == "pyvenv.cfg"]:
        for base in re.findall(r"(?m)^home *= *(/.*)", _head(config)):
            if shutil.which("python3", path=base):
                paths |= _installation(realpath(base))
    git_files = _git_files()
    settings = [*git_files, "/etc/resolv.conf", *(join(_home(), name) for name in _RUNTIME_FILES)]
    # Only the host's own values, since a package could name any file in a setting.
    settings += [path for name, path in os.environ.items() if _CERTIFICATES.fullmatch(name) and os.path.isabs(path)]
    covered = (*_SYSTEM, *paths)
    paths |= {path for path in files if not is_within(path, covered)}
    return paths | set(map(realpath, filter(os.path.exists, settings))), {program, *pythons, *entries, *settings}


def _installation(folder: str) -> set[str]:
    """What the programs in a folder need. Not the whole prefix: ~/.cargo, for one, also holds a token."""
    if is_within(folder, _SYSTEM):
        return set()
    prefix = dirname(folder)
    parts: tuple[str, ...] = {"bin": _PREFIX, "shims": _VERSION_MANAGER}.get(basename(folder), ())
    if prefix in (_home(), realpath(join(_home(), ".local"))):
        parts = tuple(part for part in parts if part in ("bin", "lib", "shims"))
    return {path for part in parts if os.path.exists(path := join(prefix, part)) and realpath(path) == path}


def _git_files() -> list[str]:
    """git stops at a config file that it cannot read, also at an included one."""
    folder = join(os.environ.get("XDG_CONFIG_HOME") or join(_home(), ".config"), "git")
    files = [join(_home(), ".gitconfig"), *(join(folder, name) for name in ("config", "ignore", "attributes"))]
    for file in files:
        for name in re.findall(r'(?im)^[ \t]*(?:path|excludesfile|attributesfile) *= *"?([^"#;\n]+)', _head(file)):
            path = os.path.normpath(join(dirname(file), os.path.expanduser(name.strip())))
            if path not in files and os.path.isfile(path):
                files.append(path)
    return files


def _home() -> str:
    return realpath(os.path.expanduser("~"))


def entries_of(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def _head(path: str) -> str:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return os.fsdecode(file.read(2**16).partition(b"\0")[0])
    return ""

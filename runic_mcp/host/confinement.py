"""Confines a package's processes to its permissions, and explains a failure that this has caused."""

import os
import re
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from plugins_sdk import _channel
from runic_mcp.errors import RunicError
from runic_mcp.model import Package, Permissions
from runic_mcp.process.sandbox import (
    KnownEntries,
    Rights,
    can_confine,
    confined_environment,
    explain_denial,
    is_sqlite_failure,
)
from runic_mcp.process.spawn import Command
from runic_mcp.sources.python_code import host_import_path
from runic_mcp.store.files import make_folder
from runic_mcp.store.home import Home

_TEMPORARY_FILE_SECONDS = 10 * 24 * 3600
_MISTAKE_IN_CODE = re.compile(r"\b(Syntax|Indentation|Name|Type|Attribute)Error\b")
_DENIED_WITHOUT_PATH = re.compile(r"\[Errno 13\] Permission denied$", re.MULTILINE)
_DENIED = {"--read": "reading", "--write": "writing", "--network": "the network", None: "access to"}


def rights_of(home: Home, permissions: Permissions) -> Rights:
    """The grants, and what no grant reaches."""
    linked = [path for path in (home.config, home.registrations, home.packages_folder, home.packs) if path.is_symlink()]
    sdk, host = Path(_channel.__file__).parent, Path(__file__).parents[1]
    code = (sys.prefix, sys.base_prefix, sdk, host, *filter(os.path.exists, host_import_path()))
    return Rights(*permissions, hidden=tuple(map(str, (home.root, *linked))), read_only=tuple(map(str, code)))


class Confinement:
    def __init__(self, home: Home, package: Package, permissions: Permissions) -> None:
        self._id = package.id
        self._folder: str | None = None
        folders = home.data_folder(package.id, package.origin), *home.scratch_folders(package.id, package.origin)
        own_write = tuple(map(os.path.realpath, folders))
        _, self._temporary, self._cache = own_write
        own_read = package.program.own_paths() or ()
        self._rights = rights_of(home, permissions)._replace(own_read=own_read, own_write=own_write)
        self._entries = KnownEntries(self._rights) if package.program.is_resident else None
        _delete_old_entries(self._temporary)

    def applied_to(self, command: Command) -> Command:
        for folder in self._rights.own_write:
            if not os.path.isdir(folder):
                with suppress(RunicError):  # In a read-only home, it runs without them.
                    make_folder(Path(folder))
        self._folder = command.folder or os.getcwd()
        environment = confined_environment(command.environment, self._temporary, self._cache)
        if not self._rights.network:  # npx would keep trying for over a minute, and say nothing.
            environment["npm_config_fetch_retries"] = "0"
        return command._replace(environment=environment, rights=self._rights)

    def reason_to_restart(self, failure: str) -> str | None:
        path = self._entries.newer_path(failure, self._folder) if self._entries else None
        return path and f"{path} was created after {self._id} started, so its sandbox was renewed. Try again."

    def advice(self, failure: str, is_stored: bool, at_start: bool) -> str | None:
        """`is_stored` is false for a package that is being added, so that `sandbox` cannot name it yet."""
        if can_confine():
            return f"To give it full access, run: runic mcp sandbox {self._id} --off" if is_stored else None
        how = f"run: runic mcp sandbox {self._id}" if is_stored else "add the option"
        if not (denial := explain_denial(failure, self._rights, self._folder)):
            guess = self._guess(failure, at_start)
            return guess and f"It is confined. If it needs {guess[0]}, {how} {guess[1]}"
        denied = f"The sandbox denied {self._id} {' '.join(filter(None, [_DENIED[denial.option], denial.path]))}"
        if denial.path == os.path.realpath(os.path.expanduser("~")):
            return (
                f"The sandbox lets {self._id} create nothing directly in {denial.path}, which holds your hidden files. "
                f"Make a folder for it there, and {how} --write FOLDER"
            )
        if not denial.option:
            return f"{denied}, which cannot be granted."
        # Python and Node word a refused write as they do a refused read.
        may_write = denial.option == "--read" and os.path.isfile(denial.path or "")
        other_way = "\nIf it also writes to that file, use --write instead." * may_write
        return f"{denied}. To allow that, {how} {shlex.join(filter(None, denial))}{other_way}"

    def _guess(self, failure: str, at_start: bool) -> tuple[str, str] | None:
        """What may be missing, and its option, where the failure names no path."""
        if is_sqlite_failure(failure):
            return "the folder of a database that is not among its grants", "--write FOLDER"
        if _DENIED_WITHOUT_PATH.search(failure):
            return "a unix socket or a file that is not among its grants", "--write PATH"
        if not at_start or _MISTAKE_IN_CODE.search(failure):
            return None
        if self._rights.network:
            return "other files to start", "--read PATH"
        return "other files or the network to start", "--read PATH or --network"


def _delete_old_entries(folder: str) -> None:
    """The system does that for its own temporary folder."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.stat(follow_symlinks=False).st_mtime < time.time() - _TEMPORARY_FILE_SECONDS:
                shutil.rmtree(entry, ignore_errors=True) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)

"""Runs uv with the user's index settings, pip's included, and so that it never fetches `runic-mcp`."""

import asyncio
import configparser
import os
import re
import subprocess
import sys
import tempfile
import threading
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import unquote, urlsplit

import psutil
from uv import find_uv_bin

from runic_mcp.errors import RunicError
from runic_mcp.manage.specs import HOST_DISTRIBUTION
from runic_mcp.model import Json
from runic_mcp.process.environment import inherited
from runic_mcp.process.rights import Rights
from runic_mcp.process.system import kill_sessions
from runic_mcp.store.home import Home
from runic_mcp.store.secrets import MASK

T = TypeVar("T")

_FOR_BUILDS = re.compile(r"UV_(?!PUBLISH_)\w+|GIT_CONFIG_(COUNT|KEY_0|VALUE_0)|NO_COLOR|SSL_CERT_FILE")
_PLACES = re.compile(r"UV_(FIND_LINKS|\w*INDEX(_URL)?|(BUILD_)?CONSTRAINT|OVERRIDE|EXCLUDE)|SSL_CERT_FILE")
_URL_SECRETS = re.compile(r"(?<=://)(?!git@)[^\s/]+(?=@)|(?<=\w\?)[\w%-]+=[^\s`')]+")


class CommandFailed(RunicError):
    """Its message is all that uv or git printed."""


class Uv:
    """The uv commands of one job, which share a scratch folder. Use it in a `with` block."""

    def __init__(self, home: Home) -> None:
        self._program = find_uv_bin()  # Not in a job's thread: before Python 3.12, two first uses of sysconfig clash.
        # The working directory stays the user's, for relative paths, but its project's settings have no bearing.
        self._project = next(folder for folder in (home.root, *home.root.parents) if folder.is_dir())
        settings = _uv_settings(self._project)
        self.variables = os.environ | {"UV_NO_WRAP": "1", "NO_COLOR": "1", "UV_PYTHON_DOWNLOADS": "never"}
        self.is_offline = _is_true(os.environ.get("UV_OFFLINE") or str(any(t.get("offline") for t in settings)))
        self._no_index = False
        self._follow_pip(_pip_settings(), _has_default_index(settings))
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = False
        self._rights: Rights | None = None

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="runic-uv-", ignore_cleanup_errors=True)
        self.scratch = Path(self._scratch.name)
        self.add_file("UV_EXCLUDE", HOST_DISTRIBUTION)
        self.add_file("UV_BUILD_CONSTRAINT", f"{HOST_DISTRIBUTION}<0")
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def add_file(self, variable: str, *lines: str) -> None:
        """Add a list of requirements to those that the user has in one of uv's variables."""
        path = self.scratch / f"{variable}.txt"
        path.write_text("\n".join(lines))
        self._add(variable, [path.as_uri()])  # uv would split a path at its spaces.

    def run(self, *arguments: str | Path, project: Path | None = None) -> str:
        """Every call of uv goes through here, and so does every build. Returns its stdout."""
        command = [self._program, "--project", project or self._project, *arguments[:2]]
        return self._run([*command, *["--no-index"] * (self._no_index and arguments[0] == "pip"), *arguments[2:]])

    def confine(self, rights: Rights) -> None:
        """Confine all later commands. They get a cache of their own, since a build could poison the user's."""
        from runic_mcp.process.sandbox import confined_environment

        scratch = self._project = self.scratch.resolve()
        kept = {name: value for name, value in self.variables.items() if _FOR_BUILDS.fullmatch(name)}
        self.variables = confined_environment(inherited(with_system=True) | kept, str(scratch), str(scratch / "cache"))
        places = re.split(r"[ ,]", " ".join(value for name, value in kept.items() if _PLACES.fullmatch(name)))
        indexes = [unquote(urlsplit(place).path) if place.startswith("file:") else place for place in places]
        needed = [self._program, sys.prefix, sys.base_prefix, *map(str, _uv_files(scratch)), *indexes]
        own_read = (*rights.own_read, *map(os.path.realpath, filter(os.path.exists, needed)))
        self._rights = rights._replace(own_read=own_read, own_write=(*rights.own_write, str(scratch)))

    def redirect_git(self, url: str, clone: Path) -> None:
        """Have git fetch from the clone in place of `url`."""
        self.git("-C", clone, "remote", "remove", "origin")  # Its URL may hold a password.
        rule = {"KEY_0": f"url.{clone.resolve().as_uri()}.insteadOf", "VALUE_0": url, "COUNT": "1"}
        self.variables |= {f"GIT_CONFIG_{name}": value for name, value in rule.items()}

    def compile_bytecode(self, environment: Path) -> None:
        """Not by uv, whose Python would run the `.pth` files that were just installed."""
        with suppress(CommandFailed):  # A library may ship files that are not valid Python.
            self._run([environment / "bin/python", "-IS", "-m", "compileall", "-qq", "-j0", environment / "lib"])

    def git(self, *arguments: str | Path) -> str:
        return self._run(["git", *arguments])

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Do the job without blocking the event loop. Cancelling this ends its command, and waits for that."""
        job = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(job)
        except asyncio.CancelledError:
            self._stop()
            await asyncio.gather(job, return_exceptions=True)
            raise

    def check_not_stopped(self) -> None:
        if self._is_stopped:
            raise RunicError("It was interrupted.")

    def _run(self, command: list[str | Path]) -> str:
        # Files, since a process that a build leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            with self._lock:
                self.check_not_stopped()
                self._process = self._start(
                    command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, umask=0o077
                )
            status = self._process.wait()
            if self._rights:
                kill_sessions([self._process.pid])
            stdout.seek(0)
            stderr.seek(0)
            if status != 0:
                printed = (stdout.read() + stderr.read()).decode(errors="replace").strip()
                raise CommandFailed(_URL_SECRETS.sub(MASK, printed) or f"{command[0]} ended with status {status}.")
            return os.fsdecode(stdout.read())

    def _start(self, command: list[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
        if not self._rights:
            return subprocess.Popen(command, env=self.variables, **options)
        from runic_mcp.process.sandbox import start_confined

        return start_confined(list(map(str, command)), self._rights, cwd=None, env=self.variables, **options)

    def _stop(self) -> None:
        with self._lock, suppress(psutil.Error):
            self._is_stopped = True
            if self._process and self._process.returncode is None:
                parent = psutil.Process(self._process.pid)
                for process in (parent, *parent.children(recursive=True)):
                    with suppress(psutil.Error):
                        process.kill()

    def _add(self, variable: str, values: list[str], separator: str = " ") -> None:
        if values:
            self.variables[variable] = separator.join(filter(None, [self.variables.get(variable), *values]))

    def _follow_pip(self, pip: Mapping[str, str], has_default_index: bool) -> None:
        no_index, index = _is_true(pip.get("no-index", "")), pip.get("index-url")
        if (no_index or index) and not has_default_index:
            self._no_index = no_index
            self._add("UV_DEFAULT_INDEX", [index] if index else [])
        self._add("UV_EXTRA_INDEX_URL", pip.get("extra-index-url", "").split())
        self._add("UV_INSECURE_HOST", pip.get("trusted-host", "").split())
        for link in pip.get("find-links", "").split():
            path = Path(os.path.expanduser(link)).absolute()
            if "://" in link or os.path.exists(path):  # pip skips a missing folder, and uv would fail.
                self._add("UV_FIND_LINKS", [link if "://" in link else path.as_uri()], ",")
        for option, variable in (("cert", "SSL_CERT_FILE"), ("client-cert", "SSL_CLIENT_CERT")):
            if pip.get(option):
                self.variables.setdefault(variable, os.path.expanduser(pip[option]))


def _is_true(text: str) -> bool:
    return text.lower() in ("1", "y", "yes", "t", "true", "on")


def _config_folders() -> tuple[list[Path], Path]:
    """The system's, and the user's."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return [*map(Path, system), Path("/etc")], Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_settings() -> dict[str, str]:
    """As in pip, a later file wins, `[install]` wins over `[global]`, and a variable wins over all."""
    system, user = _config_folders()
    if sys.platform == "darwin":
        support = Path.home() / "Library/Application Support"
        system, user = [Path("/Library/Application Support")], support if (support / "pip").is_dir() else user
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    files = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    files += [] if os.path.exists(chosen) else [Path.home() / ".pip/pip.conf", user / "pip/pip.conf"]
    parser = configparser.RawConfigParser()
    parser.optionxform = _option_name  # type: ignore[method-assign,assignment]
    for path in [] if chosen == os.devnull else [*files, Path(sys.prefix, "pip.conf"), Path(chosen)]:
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):  # Its message would quote the line, which may hold a password.
            raise RunicError(f"{path} is not valid, and may name your package index. See: pip config list") from None
    settings = {key: value for part in ("global", "install") if part in parser for key, value in parser[part].items()}
    return settings | {_option_name(k[4:]): value for k, value in os.environ.items() if k.startswith("PIP_") and value}


def _option_name(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _uv_files(project: Path) -> list[Path]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    system, user = _config_folders()
    folders = [*(folder / "uv" for folder in (*system, user)), project, *project.parents]
    return [] if _is_true(os.environ.get("UV_NO_CONFIG", "")) else [folder / "uv.toml" for folder in folders]


def _uv_settings(project: Path) -> list[Json]:
    """The tables of each `uv.toml` that applies."""
    tables = []
    for path in _uv_files(project):
        with suppress(OSError, ValueError, TypeError):  # uv reports a file that is not valid.
            settings = tomllib.loads(path.read_text())
            tables += [settings, dict(settings.get("pip", {}))]
    return tables


def _has_default_index(tables: list[Json]) -> bool:
    """Whether uv's own settings name one, which then comes before pip's."""
    with suppress(TypeError, AttributeError):
        if any("index-url" in t or any(index.get("default") for index in t.get("index", ())) for t in tables):
            return True
    return any(map(os.environ.get, ("UV_DEFAULT_INDEX", "UV_INDEX_URL")))

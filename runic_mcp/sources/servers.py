"""Mounted servers: existing MCP servers that `mcp-host.toml` names, by a command or by a URL.

A definition holds no secret. Where one belongs, it has `${NAME}`, which is filled in from the package's settings.
"""

import ipaddress
import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from runic_mcp.errors import Problem
from runic_mcp.model import ANSWER_TIMEOUT_SECONDS, DEFAULT_LIMITS, Found, Json, Offer, Package, Program, Setting
from runic_mcp.names import ID_RULE, is_valid_id
from runic_mcp.process.system import default_memory_limit_mb
from runic_mcp.sources import Scan
from runic_mcp.store.consent import Consent
from runic_mcp.store.home import Home
from runic_mcp.store.logins import Login

SOURCE = "server"

_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".jar")
_PROJECT_RUNNERS = {
    **dict.fromkeys(("uv", "poetry", "pdm", "hatch", "pipenv"), ("pyproject.toml", "Pipfile")),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "deno"), ("package.json", "deno.json")),
    "cargo": ("Cargo.toml",),
    "bundle": ("Gemfile",),
}
_PLACEHOLDER = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)\}")


@dataclass(frozen=True)
class MountedServer(Program):
    """Its fields are the keys of its table in `mcp-host.toml`."""

    backend = "runic_mcp.backends.server"
    is_resident = True
    is_live = True

    command: tuple[str, ...] = ()
    cwd: str | None = None
    found_in: str | None = None
    """The folder in which `add` found the command. It joins the end of PATH, which a desktop client leaves bare."""
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    roots: bool = False
    sampling: bool = False
    allow_http: bool = False

    @classmethod
    def from_table(cls, table: Json) -> "MountedServer":
        known = {key: value for key, value in table.items() if key in cls.__dataclass_fields__}
        return replace(cls(**known), command=tuple(known.get("command", ())))

    def as_table(self) -> Json:
        return {key: list(value) if key == "command" else value for key, value in vars(self).items() if value}

    def __str__(self) -> str:
        return self.url or shlex.join(self.command)

    def default_limits(self) -> Mapping[str, float]:
        return {
            **DEFAULT_LIMITS,
            "timeout_seconds": math.inf,
            "load_timeout_seconds": 60,  # `npx` and `uvx` may have to download it first.
            "answer_timeout_seconds": ANSWER_TIMEOUT_SECONDS,
            "max_output_bytes": 32 * 2**20,
            **({} if self.url else {"max_memory_mb": default_memory_limit_mb()}),
        }

    def fingerprint(self) -> Any:
        return self.as_table()

    def own_paths(self) -> tuple[str, ...] | None:
        """The program and the first script that the command names, each with the project that it lies in."""
        if self.url:
            return None
        program = [word for word in self.command[:1] if os.sep in word]
        script = [word for word in self.command[1:] if word.endswith(_SCRIPT_SUFFIXES)][:1]
        paths = [os.path.join(self.cwd or "", word) for word in (*program, *script)]
        if project := _project_given_to_uv(self.command):
            paths += [os.path.join(self.cwd or "", project, word) for word in (*script, "pyproject.toml")]
        files = map(Path, map(os.path.realpath, paths))
        return tuple(dict.fromkeys(str(_project_of(file)) for file in files if os.path.isfile(file)))

    @property
    def may_log_in(self) -> bool:
        """A login would replace the credentials that the user gave."""
        has_password = re.match(r"\w+://[^/?#]*@", self.url or "")
        return bool(self.url) and not has_password and "authorization" not in map(str.lower, self.headers)

    @property
    def exposes_secrets(self) -> bool:
        """Whether a secret would go over plain http to another machine."""
        host = _host_of(self.url or "")
        is_unencrypted = host.startswith("http://") and not is_loopback(urlsplit(host).hostname or "")
        return is_unencrypted and bool(self.placeholders())

    def placeholders(self) -> list[str]:
        texts = (*self.command, self.url or "", *self.headers.values())
        return list(dict.fromkeys(name for text in texts for name in _PLACEHOLDER.findall(text) if name))


def filled_in(text: str, settings: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: settings.get(found[1], "") if found[1] else "${", text)


def as_literal(text: str) -> str:
    """The text as a definition has to spell it, for nothing in it to be filled in."""
    return text.replace("${", "$${")


def refers_to(folder: str, command: Sequence[str]) -> bool:
    """Whether the command names a file or a Python module in the folder, or runs the project that is there."""
    paths = [word.rpartition("=")[2] for word in command[1:]]
    modules = (name.partition(".")[0] for option, name in pairwise(command) if option == "-m")
    paths += (path for module in modules for path in (module, f"{module}.py"))
    names_a_project = any(re.match("--(directory|project|prefix|cwd|package)|-C$", word) for word in command)
    if os.path.basename(command[0]) in _PROJECT_RUNNERS and not names_a_project and "dlx" not in command:
        paths += _PROJECT_RUNNERS[os.path.basename(command[0])]
    return any(path and not os.path.isabs(path) and os.path.exists(os.path.join(folder, path)) for path in paths)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return f".{host}".endswith(".localhost")


def needs_login(home: Home, package: Package) -> bool:
    """Whether the server has asked for a login that it has not been given."""
    server = package.found.program
    may_log_in = isinstance(server, MountedServer) and server.may_log_in
    return may_log_in and Login(home, package.id, package.origin).challenge is not None


def login_notice(home: Home, package: Package, has_failed: bool) -> str | None:
    """If the server has failed to start, that failure already names the login."""
    if not has_failed and needs_login(home, package):
        return f"It needs a login. Run: runic mcp login {package.id}"
    return None


class ServerScanner:
    def __init__(self, home: Home) -> None:
        self._known: dict[str, tuple[Json, Found]] = {}

    def scan(self, consent: Consent) -> Scan:
        previous, self._known = self._known, {}
        for package_id, table in (consent.config.get("servers") or {}).items():
            is_same = package_id in previous and previous[package_id][0] == table
            self._known[package_id] = previous[package_id] if is_same else (table, found_server(package_id, table))
        return Scan([found for _, found in self._known.values()], {})


def found_server(package_id: str, table: Json) -> Found:
    server = MountedServer.from_table(table)
    # Settings are bound to the origin, so a URL that is edited to name another host inherits no token.
    found = Found(SOURCE, str(server), f"{SOURCE}:{_host_of(server.url) if server.url else 'command'}")
    if problems := tuple(Problem("wrong", cause) for cause in _faults(package_id, server)):
        return replace(found, id=package_id if is_valid_id(package_id) else None, problems=problems)
    needed = tuple(Setting(name, required=True, secret=True) for name in server.placeholders())
    return replace(
        found, id=package_id, name=package_id, program=server, offer=Offer(settings=needed), system_environment=True
    )


def _faults(package_id: str, server: MountedServer) -> Iterable[str]:
    if not is_valid_id(package_id):
        yield f"its id must be {ID_RULE}"
    if bool(server.command) == bool(server.url):
        yield "a server has either a command or a url"
    elif server.url and not re.fullmatch(r"https?://[^\s${}]+", _host_of(server.url)):
        yield "its url must start with http:// or https://, and name a host"
    elif server.exposes_secrets and not server.allow_http:
        yield (
            f"its secrets would go to {_host_of(server.url or '')} unencrypted. Use https or, if you trust that "
            "network, add it with --allow-http (in a file: allow_http = true)"
        )
    if server.cwd and not os.path.isabs(server.cwd):
        yield "its cwd must be an absolute path"


def _project_given_to_uv(command: Sequence[str]) -> str | None:
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    named = (value for option, value in pairwise(words) if option in ("--directory", "--project"))
    return next(named, None) if "uv" in map(os.path.basename, words) else None


def _project_of(file: Path) -> Path:
    if "node_modules" in file.parts:
        return Path(*file.parts[: file.parts.index("node_modules") + 1])
    if file.suffix in _SCRIPT_SUFFIXES or file.name == "pyproject.toml":
        for folder in file.parents[:2]:
            is_project = os.path.exists(folder / "package.json") or os.path.exists(folder / "pyproject.toml")
            if is_project and not Path.home().resolve().is_relative_to(folder):
                return folder
    return file


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"

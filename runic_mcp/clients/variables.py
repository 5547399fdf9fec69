"""Turns a server's entry into what its client would run: each client's keys, variables and units.

A RunicError says why an entry cannot be taken, in words that follow "because". It never repeats a value.
"""

import json
import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runic_mcp.clients import Document
from runic_mcp.clients.servers import ALLOW_LISTS, ANY_CLIENT, DENY_LISTS, ServerEntry
from runic_mcp.clients.table import lookup
from runic_mcp.errors import RunicError, shorten
from runic_mcp.sources.servers import as_literal

Ask = Callable[[Document], str | None]
"""Gets the value of one of VS Code's `inputs`, or None if nobody can be asked."""

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_SHELL_FORM = rf"\$\{{(?P<name>{_NAME})(?::-(?P<default>[^}}]*))?\}}"
_EDITOR_FORM = r"\$\{(?:(?P<kind>\w+):(?!-))?(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}"
_FORMS = {
    "claude-code": _SHELL_FORM,
    "gemini": rf"{_SHELL_FORM}|\$(?P<bare>{_NAME})",
    "opencode": r"\{(?P<kind>env|file):(?P<name>[^{}]+)\}",
    "windsurf": r"\$\{(?P<kind>env|file):(?P<name>[^{}]+)\}",
    **dict.fromkeys(("cursor", "vscode", ANY_CLIENT.name), _EDITOR_FORM),
}
_WORKSPACE_NAMES = ("workspaceFolder", "workspaceRoot", "cwd", "CLAUDE_PROJECT_DIR")
_ENV_FILE_LINE = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*(?:=|:[ \t])[ \t]*"""
    r"""(?:"((?:\\.|[^"\\])*)"|'([^']*)'|`([^`]*)`|([^#\n]*))""",
    re.MULTILINE,
)
_LONGEST_FILE = 2**20

_URL_KEYS = ("httpUrl", "serverUrl", "url")
_LAUNCH_KEYS = (
    *("command", "args", "cwd", "env", "environment", "envFile", "env_vars", *_URL_KEYS),
    *("headers", "http_headers", "env_http_headers", "bearer_token_env_var", "bearer_token"),
)
_PLAIN_KEYS = ("type", "transport", "source", "enabled", "disabled", "name", "description", "gallery", "version")
_GOOGLE_SIGN_IN = "it signs in with Google's credentials, which runic cannot do"
_REFUSED_KEYS = {
    "headersHelper": "a command makes its headers (headersHelper), and runic runs no such command",
    "http_headers_helper": "a command makes its headers (http_headers_helper), and runic runs no such command",
    "sandboxEnabled": "its client confines it (sandboxEnabled), and here it would have full access",
    "targetServiceAccount": _GOOGLE_SIGN_IN,
}
# Where a client has a time limit, with our name for it and the seconds in its unit.
_CALL, _LOAD = "timeout_seconds", "load_timeout_seconds"
_TIMEOUTS: dict[str, list[tuple[tuple[str, ...], str, float]]] = {
    "claude-code": [(("timeout",), _CALL, 0.001)],
    "gemini": [(("timeout",), _CALL, 0.001)],
    "zed": [(("timeout",), _CALL, 1)],
    "codex": [
        (("startup_timeout_ms",), _LOAD, 0.001),
        (("startup_timeout_sec",), _LOAD, 1),
        (("tool_timeout_sec",), _CALL, 1),
    ],
    "opencode": [
        (("timeout",), _LOAD, 0.001),
        (("timeout",), _CALL, 0.001),
        (("timeout", "startup"), _LOAD, 0.001),
        (("timeout", "execution"), _CALL, 0.001),
    ],
}


@dataclass
class Launch:
    """`args` and `url` are spelled as in a mounted server's definition, with `${NAME}` for each of `secrets`."""

    program: str | None = None
    args: list[str] = field(default_factory=list)
    url: str | None = None
    secrets: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    is_sse: bool = False
    limits: dict[str, float] = field(default_factory=dict)
    takes: list[str] = field(default_factory=list)
    """The variables and files of the user's that went into it."""
    notes: list[str] = field(default_factory=list)


def launch_of(entry: ServerEntry, ask: Ask) -> Launch:
    return _Reader(entry, ask).read()


def launch_fields(entry: ServerEntry) -> Any:
    """The part of an entry that says which server it is."""
    return {key: lookup(entry.fields, key) for key in _LAUNCH_KEYS if lookup(entry.fields, key)}


def follows_project(entry: ServerEntry) -> bool:
    """Whether an entry for every project means something else in each."""
    if entry.is_for_project or not entry.is_in_user_file:
        return False
    command = lookup(entry.fields, "command")
    program = str(command[0] if isinstance(command, list) and command else command).split(" ")[0]
    paths = [lookup(entry.fields, "cwd"), lookup(entry.fields, "envFile"), os.sep in program and program]
    text = json.dumps(launch_fields(entry), default=str)
    return bool(re.search(rf"\$\{{({'|'.join(_WORKSPACE_NAMES)}|PWD)|\$PWD", text)) or any(
        isinstance(path, str) and path and not path.startswith(("/", "~", "$", "{")) for path in paths
    )


class _Reader:
    def __init__(self, entry: ServerEntry, ask: Ask) -> None:
        if not isinstance(entry.fields, dict):
            raise RunicError("its entry should be an object, with a command or a url")
        self._entry, self._ask, self._client = entry, ask, entry.client.name
        self._fields: Document = entry.fields
        if isinstance(older := self._fields.get("command"), dict):  # Zed's older form.
            self._fields = self._fields | older | {"command": older.get("path")}
        self._launch = Launch()

    def read(self) -> Launch:
        fields, launch = self._fields, self._launch
        for key, reason in _REFUSED_KEYS.items():
            if fields.get(key):
                raise RunicError(reason)
        if fields.get("authProviderType") == "google_credentials":
            raise RunicError(_GOOGLE_SIGN_IN)
        kind = fields.get("type") or fields.get("transport")
        url = next(filter(None, map(self._text, _URL_KEYS)), None)
        if url and (not fields.get("command") or self._client == "gemini" or kind not in (None, "stdio", "local")):
            self._read_remote(url)
            launch.is_sse = kind == "sse" or url.rstrip("/").endswith("/sse")
        elif fields.get("command"):
            self._read_command()
        elif self._client == "zed":
            raise RunicError("a Zed extension provides it, and its command is not in the file")
        else:
            raise RunicError("its entry has neither a command nor a url")
        self._read_limits()
        timeouts = (keys[0] for keys, _, _ in _TIMEOUTS.get(self._client, ()))
        known = {*_LAUNCH_KEYS, *_PLAIN_KEYS, *ALLOW_LISTS, *DENY_LISTS, *timeouts, "path"}
        if others := [key for key, value in fields.items() if value and key not in known]:
            launch.notes.append(f"Not taken from its entry: {shorten(', '.join(others))}.")
        texts = [launch.program, launch.url, launch.cwd, *launch.args]
        texts += [text for table in (launch.env, launch.headers, launch.secrets) for text in table.values()]
        if any(re.search("[\0\ud800-\udfff]", text or "") for text in texts):
            raise RunicError("one of its values has a NUL character, or is not valid Unicode")
        return launch

    def _read_command(self) -> None:
        launch, command = self._launch, self._fields["command"]
        if env_file := self._text("envFile"):
            for name, double, *others, plain in _ENV_FILE_LINE.findall(self._file(self._path(env_file))):
                launch.env[name] = double.replace("\\n", "\n").replace('\\"', '"') or "".join(others) or plain.strip()
        for variable in self._list("env_vars"):
            name = str(lookup(variable, "name") or variable)
            if (passed := self._optional_variable(name)) is not None:
                launch.env[name] = passed
        for key in ("env", "environment"):
            launch.env |= {name: self._filled(value) for name, value in self._table(key).items()}
        words = [*(command if isinstance(command, list) else [command]), *self._list("args")]
        program, *args = (self._scalar(word, "its command and each argument") for word in words)
        if not args and re.fullmatch(r"[\w.-]+ .*", program):  # A whole command line.
            with suppress(ValueError):
                program, *args = shlex.split(program)
        if self._client == "vscode":
            args = [re.sub(r"^~(?=/|$)", "${userHome}", word) for word in args]
            if "PATH" in self._table("env"):  # It adds to its own PATH.
                launch.env["PATH"] = os.pathsep.join([*os.get_exec_path(), launch.env["PATH"]])
        launch.program = self._filled(program)
        if not launch.program.strip():
            raise RunicError("its command is empty")
        launch.args = [self._spelled(word, may_stay=True) for word in args]
        if cwd := self._text("cwd"):
            launch.cwd = str(self._path(cwd))
        elif self._entry.is_for_project:
            launch.cwd = str(self._entry.folder)

    def _read_remote(self, url: str) -> None:
        launch = self._launch
        launch.url = self._spelled(url, is_url=True)
        for key in ("headers", "http_headers"):
            launch.headers |= {name: self._filled(value) for name, value in self._table(key).items()}
        for name, variable in self._table("env_http_headers").items():
            if value := self._optional_variable(variable):
                launch.headers[name] = value
        holder = self._text("bearer_token_env_var")
        if token := self._variable(holder) if holder else self._text("bearer_token"):
            launch.headers["Authorization"] = f"Bearer {token}"

    def _read_limits(self) -> None:
        defaults = lookup(self._entry.file.document, "mcp") if self._client == "opencode" else None
        for fields in (defaults, self._fields):
            for keys, name, unit in _TIMEOUTS.get(self._client, ()):
                value = lookup(fields, *keys)
                # Claude Code ignores a limit below a second, which is seconds mistaken for milliseconds.
                if type(value) in (int, float) and 1 / unit <= value <= 1e9 / unit:
                    self._launch.limits[name] = value * unit

    # Values of the right type

    def _text(self, key: str) -> str | None:
        return None if self._fields.get(key) is None else self._scalar(self._fields[key], f'its "{key}"')

    def _list(self, key: str) -> list[Any]:
        if not isinstance(items := self._fields.get(key) or [], list):
            raise RunicError(f'its "{key}" should be a list')
        return items

    def _table(self, key: str) -> dict[str, str]:
        if not isinstance(table := self._fields.get(key) or {}, dict):
            raise RunicError(f'its "{key}" should be an object of names and values')
        return {name: self._scalar(value, f"{name} in its {key}") for name, value in table.items() if value is not None}

    @staticmethod
    def _scalar(value: Any, subject: str) -> str:
        if not isinstance(value, str | int | float):
            raise RunicError(f"{subject} should be a string")
        return value if isinstance(value, str) else json.dumps(value)

    # Variables

    def _filled(self, text: str) -> str:
        return "".join(value for value, _ in self._pieces(text))

    def _spelled(self, text: str, may_stay: bool = False, is_url: bool = False) -> str:
        """A definition is shown, so a value from outside the entry stays out of it, unless it is a path or a host."""
        launch, spelled, literal = self._launch, "", ""
        for value, label in self._pieces(text, may_stay):
            is_host = is_url and not re.search(r"://[^/?]*[/?]", spelled + literal)
            if not label or not value or is_host or (value.startswith("/") and os.path.exists(value)):
                literal += value
                continue
            before = literal.rstrip("$")  # `$${` would be read as an escape.
            value, name = literal[len(before) :] + value, re.sub(r"[^A-Za-z0-9_]", "_", label)
            while (launch.env | launch.secrets).get(name, value) != value:
                name += "_"
            launch.secrets[name] = value
            spelled, literal = f"{spelled}{as_literal(before)}${{{name}}}", ""
        return spelled + as_literal(literal)

    def _pieces(self, text: str, may_stay: bool = False) -> list[tuple[str, str | None]]:
        """The parts of the text, filled in. One that came from outside the entry has a name for its value."""
        if self._client == ANY_CLIENT.name and re.fullmatch(r"(\w+ )?\$[A-Z_]+", text):
            self._launch.notes.append("A $NAME in it stays as it is. If the file is Gemini's, add --client gemini.")
        pieces: list[tuple[str, str | None]] = []
        end = 0
        for found in re.finditer(_FORMS.get(self._client, "(?!)"), text):
            pieces += [(text[end : found.start()], None), self._value(found, may_stay)]
            end = found.end()
        return [*pieces, (text[end:], None)]

    def _value(self, found: re.Match[str], may_stay: bool) -> tuple[str, str | None]:
        parts, folder = found.groupdict(), self._entry.folder
        kind, name, default = parts.get("kind"), parts["name"] or parts["bare"], parts.get("default")
        if kind == "file" and self._client not in ("cursor", "vscode"):
            return self._file(self._entry.file.path.parent / os.path.expanduser(name)).strip(), "FILE_CONTENT"
        if kind == "input":
            return self._input(name), f"INPUT_{name.upper()}"
        fixed = {"userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}
        fixed |= {"workspaceFolderBasename": folder.name, **dict.fromkeys(_WORKSPACE_NAMES, str(folder))}
        if not kind and name in fixed:
            return fixed[name], None
        if kind not in (None, "env") or (not kind and self._client == "vscode" and re.match("[a-z]+[A-Z]", name)):
            raise RunicError(f"only its client knows the value of {shorten(found[0])}. Write the value in its place")
        if default is not None and (name not in os.environ if self._client == "gemini" else not os.environ.get(name)):
            return default, None
        # A shell, or a program such as mcp-remote, fills in its own arguments from the entry's variables.
        is_programs_own = may_stay and name in self._launch.env and name not in os.environ
        if not kind and (is_programs_own or self._client == "vscode" or not re.fullmatch(_NAME, name)):
            return found[0], None
        return self._variable(name), name

    def _variable(self, name: str) -> str:
        if name not in os.environ:
            raise RunicError(f"it needs {name}, which is not set in this shell. Set it, then run this again")
        self._launch.takes.append(f"${name}")
        return os.environ[name]

    def _optional_variable(self, name: str) -> str | None:
        if name in os.environ:
            return self._variable(name)
        self._launch.notes.append(f"{name} is not set in this shell, so the server does not get it.")
        return None

    def _input(self, name: str) -> str:
        document = self._entry.file.document
        inputs = document.get("inputs") or lookup(document, "mcp", "inputs")
        declared = (item for item in inputs if lookup(item, "id") == name) if isinstance(inputs, list) else iter(())
        question = next(declared, {"id": name, "password": True})
        answer = self._ask(question)
        if (value := question.get("default") if answer is None else answer) is None:
            raise RunicError(f"it needs the input {name}. Run this on a terminal, to be asked for it")
        return str(value)

    def _path(self, text: str) -> Path:
        return Path(os.path.normpath(self._entry.folder / os.path.expanduser(self._filled(text))))

    def _file(self, path: Path) -> str:
        self._launch.takes.append(f"the content of {path}")
        try:
            if not path.is_file() or path.stat().st_size > _LONGEST_FILE:
                raise RunicError(f"it needs {path}, which is missing or is not a file of up to 1 MiB")
            return path.read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise RunicError(f"it needs {path}, which cannot be read: {cause}") from None

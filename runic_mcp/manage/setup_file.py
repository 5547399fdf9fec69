"""The set-up file that `export` writes and `sync` reads. Reading it runs nothing, and gives no consent."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from runic_mcp.errors import RunicError, did_you_mean, joined, shorten
from runic_mcp.manage.settings import VALUE_LIMIT_BYTES
from runic_mcp.manage.specs import HOST_DISTRIBUTION, PackSource, parse_spec
from runic_mcp.model import Choices, Json, Permissions, Sandbox
from runic_mcp.names import BUILTIN_ID, ID_RULE, SETTING_NAME_PATTERN, is_valid_id, normalize_distribution
from runic_mcp.sources.servers import MountedServer, as_literal, refers_to
from runic_mcp.store.config import CHOICE_RULES, LIMIT_RULES, SERVER_RULES
from runic_mcp.store.files import destination, read_if_present, too_new
from runic_mcp.store.formats import PERMISSIONS_RULE, SWITCH_RULE, FileFormat
from runic_mcp.store.home import Home

FORMAT_VERSION = 1

_TEXT = {"rule": "a string in quotes, not empty", "type": "string", "pattern": r"^[^\x00]+$"}
_TEXTS = {"rule": "an array of strings", "type": "array", "items": _TEXT}
_NAME = {"rule": "a name of letters, digits and underscores", "type": "string", "pattern": SETTING_NAME_PATTERN}
_VALUE = {
    "rule": "a string of at most 100 KiB, a whole number, true or false",
    "type": ["string", "integer", "boolean"],
    "pattern": r"^[^\x00]*$",
    "maxLength": VALUE_LIMIT_BYTES,
}
PACKAGE_RULES: Json = {
    "pack": {"rule": "a distribution's name", "type": "string", "pattern": r"^[A-Za-z0-9][A-Za-z0-9._-]*$"},
    "source": _TEXT,
    "version": {"rule": 'a version in quotes, such as "1.2"', "type": "string", "pattern": r"^[A-Za-z0-9.!+_-]+$"},
    "commit": {"rule": "a commit's full hash", "type": "string", "pattern": "^[0-9a-f]{40}([0-9a-f]{24})?$"},
    "editable": SWITCH_RULE,
    "folder": _TEXT,
    **{key: rule for key, rule in SERVER_RULES.items() if key != "found_in"},
    **{key: CHOICE_RULES[key] for key in ("enabled", "guard", "pass_env", "hidden_tools", "pin", "pinned")},
    "sandbox": {"rule": '"on", "declared" or "off"', "enum": ["on", "declared", "off"]},
    "permissions": PERMISSIONS_RULE,
    "granted": PERMISSIONS_RULE | {"properties": {"read": _TEXTS, "write": _TEXTS, "network": SWITCH_RULE}},
    "secrets": {"rule": "an array of settings' names", "type": "array", "items": _NAME},
    "settings": {"rule": "a table", "type": "object", "propertyNames": _NAME, "additionalProperties": _VALUE},
    **LIMIT_RULES,
}
_PACKAGE = {"rule": "a table", "type": "object", "properties": PACKAGE_RULES}
_TOP_RULES = {
    "version": {"rule": str(FORMAT_VERSION), "const": FORMAT_VERSION},
    "packages": {"rule": "a table", "type": "object", "additionalProperties": _PACKAGE},
}
_FORMAT = FileFormat({"required": ["version"], "properties": _TOP_RULES})
_KINDS = ("pack", "folder", "command", "url")
_NEEDS = {
    "source": ("pack",),
    **dict.fromkeys(("version", "commit", "editable"), ("source",)),
    "cwd": ("command",),
    **dict.fromkeys(("headers", "allow_http"), ("url",)),
    **dict.fromkeys(("roots", "sampling"), ("command", "url")),
    "sandbox": ("pack", "folder", "command"),
}
_MARKER = re.compile(r"\$\$\{|\$\{(PROJECT|HOME|)\}")


@dataclass(frozen=True)
class Wanted:
    """One package as the file asks for it, with this machine's paths. The built-in one has only choices."""

    id: str
    choices: Choices
    secrets: tuple[str, ...] = ()
    distribution: str = ""
    source: PackSource | None = None
    """None for a pack that the file does not say how to get."""
    folder: str = ""
    server: MountedServer | None = None
    cwds: tuple[str | None, ...] = ()
    """The working directories with which a server that is already mounted meets the file."""


class Paths:
    """Turns this machine's paths into ones that hold on any, and back. The project is the folder of the file."""

    def __init__(self, project: Path) -> None:
        self.destinations: dict[str, str] = {}
        """All that was asked of the file system, apart from what only a new server depends on."""
        self._roots = {"PROJECT": self.real(str(project)), "HOME": str(Path.home()), "": ""}
        self._names = {self._roots["PROJECT"]: "PROJECT"}
        self._names |= dict.fromkeys((self._roots["HOME"], os.path.realpath(Path.home())), "HOME")
        self._names.pop("/", None)
        roots = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True))) or "(?!)"
        self._root = re.compile(rf"(?:(?<![\w./~}}-])|(?<=://)|(?<=:///))(?:{roots})(?=$|[/\s\"',:;)\]])")

    def real(self, path: str) -> str:
        return self.destinations.setdefault(path, destination(path)).rstrip("/") or "/"

    def is_folder(self, path: str) -> bool:
        return self.destinations.setdefault(path, destination(path)).endswith("/")

    def portable_text(self, text: str) -> str:
        """`text` has `$${` for a literal `${`, as a server's definition has."""
        return self._root.sub(lambda found: f"${{{self._names[found[0]]}}}", text)

    def portable_path(self, path: str) -> str:
        text = self.portable_text(as_literal(path))
        return re.sub(r"^\$\{(PROJECT|HOME)\}", lambda found: "~" if found[1] == "HOME" else ".", text)

    def portable_setting(self, value: str) -> str:
        return "${}" * value.startswith(("./", "../")) + self.portable_text(as_literal(value))

    def portable_url(self, url: str) -> str:
        for root in sorted(self._names, key=len, reverse=True):
            spellings = f"{re.escape(quote(root))}|{re.escape(root)}"
            url = re.sub(f"(?<=file://)({spellings})(?=$|[/@#])", f"${{{self._names[root]}}}", url)
        return url

    def local_url(self, text: str) -> str:
        return re.sub(r"(?<=file://)\$\{(PROJECT|HOME)\}", lambda found: quote(self._roots[found[1]]), text)

    def local_text(self, text: str) -> str:
        return _MARKER.sub(lambda found: found[0] if found[1] is None else as_literal(self._roots[found[1]]), text)

    def local_path(self, text: str) -> str:
        path = self.local_text(_with_home(text)).replace("$${", "${")
        return os.path.normpath(os.path.join(self._roots["PROJECT"], path))

    def local_setting(self, value: str | int) -> str:
        if not isinstance(value, str):
            return str(value).lower()
        if value.startswith(("./", "../")):
            value = f"${{PROJECT}}/{value.removeprefix('./')}"
        return self.local_text(value).replace("$${", "${")


def _with_home(path: str) -> str:
    if re.match("~[^/]", path):
        raise RunicError(f"{shorten(path)} is in one person's home. Start it with ~/, or give it in full.")
    return re.sub("^~", "${HOME}", path)


def read_setup(home: Home, path: Path, paths: Paths | None = None) -> list[Wanted]:
    if os.path.exists(path) and not os.path.isfile(path):
        raise RunicError(f"{path} is not a file. Give the set-up file, as `runic mcp export` wrote it.")
    if (data := read_if_present(path)) is None:
        raise RunicError(f"There is no file {path}. Make one with: runic mcp export")
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise RunicError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise RunicError(f"{path} is not valid TOML: {error}. Fix that, or export it again.") from None
    if isinstance(version := document.get("version"), int) and version > FORMAT_VERSION:
        raise too_new(path, version)
    mistakes = [*_unknown_keys(document, _TOP_RULES, "")]
    if problems := _FORMAT.problems(document):
        mistakes.append(f"{joined(problems)}.")
    tables: Mapping[str, Json] = {} if problems else document.get("packages", {})
    paths, packages = paths or Paths(path.absolute().parent), []
    for package_id, table in tables.items():
        where = f"packages.{shorten(package_id)}"
        try:
            if unknown := [*_unknown_keys(table, PACKAGE_RULES, f"{where}.")]:
                mistakes += unknown
            else:
                packages.append(_wanted(home, paths, package_id, table))
        except RunicError as error:
            mistakes.append(f"{where}: {error}")
    first: dict[str, Wanted] = {}
    for wanted in packages:
        if wanted.distribution and (other := first.setdefault(wanted.distribution, wanted)).source != wanted.source:
            mistakes.append(f"{other.id} and {wanted.id} are in one pack, so give them the same source and version.")
    if mistakes:
        raise RunicError("\n  ".join([f"{path} cannot be used:", *mistakes[:20]]))
    return packages


def _unknown_keys(table: Json, known: Json, prefix: str) -> Iterator[str]:
    for key in table:
        if key not in known:
            fix = did_you_mean(key, known) or f" The keys here are: {', '.join(known)}."
            yield f"{prefix}{shorten(key)} is not a known key.{fix}"


def _wanted(home: Home, paths: Paths, package_id: str, table: Json) -> Wanted:
    kinds = [kind for kind in _KINDS if table.get(kind)]
    if not is_valid_id(package_id) and (package_id != BUILTIN_ID or kinds):
        raise RunicError(f"an id is {ID_RULE}.")
    if len(kinds) != 1 and package_id != BUILTIN_ID:
        raise RunicError(f"give exactly one of {', '.join(_KINDS)}.")
    for key, needed in _NEEDS.items():
        if key in table and table.keys().isdisjoint(needed):
            raise RunicError(f"{key} goes only with {' or '.join(needed)}.")
    wanted = Wanted(package_id, _choices(paths, table), tuple(table.get("secrets", ())))
    if package_id == BUILTIN_ID and (wanted.choices.guard or not wanted.choices.enabled):
        raise RunicError("the built-in package stays on, and is no guard. Switch off its tools with hidden_tools.")
    if both := [name for name in wanted.secrets if name in wanted.choices.settings]:
        raise RunicError(f"{both[0]} is in both secrets and settings. Keep one.")
    if "pack" in kinds:
        name = normalize_distribution(table["pack"])
        return replace(wanted, distribution=name, source=_source(paths, name, table) if "source" in table else None)
    if "folder" in kinds:
        folder = Path(paths.local_path(table["folder"]))
        own = str(home.packages_folder / folder.name)  # The Runic home is at another place on each system.
        is_copied = folder.parent.name == home.packages_folder.name and (
            not paths.is_folder(str(folder)) or (paths.is_folder(own) and not table["folder"].startswith("."))
        )
        return replace(wanted, folder=paths.real(own if is_copied else str(folder)))
    if not kinds:
        return wanted
    server = _server(paths, table)
    return replace(wanted, server=server, cwds=(server.cwd,) if table.get("cwd") else (None, paths.local_path(".")))


def _choices(paths: Paths, table: Json) -> Choices:
    granted = Permissions.from_table(table.get("granted", {})).mapped(lambda p: paths.real(paths.local_path(p)))
    sandbox = Sandbox(table.get("sandbox", ""), Permissions.from_table(table.get("permissions", {})), granted)
    if not sandbox.is_confined and table.keys() & {"permissions", "granted"}:
        raise RunicError('permissions and granted are for a confined package. Add sandbox = "on".')
    if table.get("guard") and not table.get("enabled", True):
        raise RunicError("a guard has to be enabled. Delete guard or enabled.")
    return Choices(
        enabled=table.get("enabled", True),
        guard=table.get("guard", False),
        pass_env=tuple(table.get("pass_env", ())),
        hidden_tools=tuple(sorted(set(table.get("hidden_tools", ())))),
        settings={name: paths.local_setting(value) for name, value in table.get("settings", {}).items()},
        limits={name: value for name, value in table.items() if name in LIMIT_RULES},
        pinned=table.get("pinned", {}) if table.get("pin", "pinned" in table) else None,
        sandbox=sandbox,
    )


def _source(paths: Paths, name: str, table: Json) -> PackSource:
    """Unlike what is typed after `install`, its meaning never depends on the working directory."""
    text, editable = table["source"].strip(), table.get("editable", False)
    if name == HOST_DISTRIBUTION:
        raise RunicError(f"{HOST_DISTRIBUTION} is the host itself, not a pack.")
    if text.startswith((".", "~", "/", "${")):
        paths.is_folder(path := paths.local_path(text))  # `parse_spec` asks that too.
        source = parse_spec(path, editable)
    elif ":" in text:
        source = parse_spec(paths.local_url(text), editable)
    else:
        source = PackSource("index") if text == name and not editable else _on_index(name, text, editable)
    if "commit" in table and source.kind != "git":
        raise RunicError("commit goes only with a git source.")
    return replace(source, name=name, version=table.get("version", ""), commit=table.get("commit", ""))


def _on_index(name: str, text: str, editable: bool) -> PackSource:
    from packaging.requirements import InvalidRequirement, Requirement  # Slow, and an exported file rarely needs it.

    with suppress(InvalidRequirement):
        asked = Requirement(text)
        if normalize_distribution(asked.name) == name and not asked.url and not editable:
            extras = tuple(sorted(map(normalize_distribution, asked.extras)))
            return PackSource("index", extras=extras, specifier=str(asked.specifier))
    raise RunicError(f"source must be a path that starts with ./ or ~/, a URL, or {name} for your index.")


def _server(paths: Paths, table: Json) -> MountedServer:
    server = MountedServer.from_table(table)
    command, folder = [*map(paths.local_text, server.command)], paths.local_path(server.cwd or ".")
    if command and os.sep in command[0]:
        command[0] = os.path.normpath(os.path.join(as_literal(folder), paths.local_text(_with_home(server.command[0]))))
    cwd = folder if server.cwd or (command and refers_to(folder, command)) else None
    return replace(server, command=tuple(command), cwd=cwd)

"""Writes what a home has as a set-up file. A secret appears in it by name only."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import tomli_w

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.permissions import widening_notice
from runic_mcp.catalog.registry import with_offer
from runic_mcp.errors import RunicError
from runic_mcp.manage.servers import Mount, without_secrets
from runic_mcp.manage.setup_file import FORMAT_VERSION, Paths
from runic_mcp.manage.specs import PackSource, installed_source
from runic_mcp.model import Json, Package, Ready
from runic_mcp.names import BUILTIN_ID
from runic_mcp.sources import packs
from runic_mcp.sources.servers import MountedServer
from runic_mcp.store.environments import link_of
from runic_mcp.store.secrets import is_secret, secrets_in

_HEADER = "# A runic-mcp set-up. To have it on this machine, run: runic mcp sync FILE\n"
_SWITCH_OR_COUNT = re.compile(r"(?i)true|false|yes|no|on|off|\d{0,3}")


def export_setup(catalog: Catalog, project: Path) -> tuple[str, list[str]]:
    """The file's text, and what it cannot carry."""
    if catalog.consent.problems:
        raise RunicError(f"Nothing was exported. {' '.join(catalog.consent.problems)}")
    exporter = _Exporter(catalog, Paths(project))
    tables = {package.id: exporter.table(package) for package in catalog.registry.by_id.values()}
    notes = [
        *exporter.notes,
        *(f"{package_id}: it is left out, because it is gone." for package_id, _ in catalog.missing()),
        *(
            f"{os.path.basename(found.location)}: it is left out, because it is invalid or its id is taken."
            for found, _ in catalog.registry.rejected
        ),
    ]
    lines = ["What this file cannot carry:", *(f"- {note}" for note in notes)] if notes else []
    comments = "".join(f"# {''.join(filter(str.isprintable, line))}\n" for line in lines)
    document = {"version": FORMAT_VERSION, "packages": {key: table for key, table in tables.items() if table}}
    body = _with_short_arrays(tomli_w.dumps(document, indent=2))
    return f"{_HEADER}{comments}\n{''.join(map(_visible, body))}", notes


def secret_settings(catalog: Catalog, package: Package, known: Mapping[str, str] | None = None) -> list[str]:
    """The stored settings that are secret, or that look as if they held a secret, such as one of `known`."""
    is_resident = package.found.program and package.program.is_resident
    if is_resident and not isinstance(package.state, Ready) and (offer := catalog.descriptions.earlier_offer(package)):
        package = with_offer(package, offer)
    return [
        name
        for name, value in package.choices.settings.items()
        if is_secret(package, name)
        or (not _SWITCH_OR_COUNT.fullmatch(value) and secrets_in(value, f"--{name}", known or {}))
    ]


def with_named_secrets(source: PackSource) -> PackSource:
    """The source with the name of an environment variable in place of each secret."""
    if source.kind not in ("git", "url") or source.location.startswith("file:"):
        return source
    stem = f"RUNIC_{re.sub('[^A-Z0-9]', '_', source.name.upper().removeprefix('RUNIC-'))}"

    def named(value: str, suffix: str) -> str:
        return value if re.fullmatch(r"(\$\{\w+\}:?)*", value) else f"${{{stem}_{suffix}}}"

    location = source.location
    for number, (_, start, end) in reversed([*enumerate(secrets_in(location, "", {}), 1)]):
        is_file_name = "/" not in location[start:] and re.match(r"(?i)[\w.]+-\d", location[start:])
        if not is_file_name and not re.fullmatch("[0-9a-f]{40,}", location[start:end]):  # That is a hash.
            location = location[:start] + named(location[start:end], f"TOKEN_{number}") + location[end:]
    return replace(
        source, location=location, credentials=named(source.credentials, "LOGIN"), query=named(source.query, "QUERY")
    )


class _Exporter:
    def __init__(self, catalog: Catalog, paths: Paths) -> None:
        self._catalog, self._paths = catalog, paths
        self.notes: list[str] = []
        self._known: dict[str, str] = {}
        """Secrets that may have been pasted into another setting or command."""
        for package in catalog.registry.by_id.values():
            declared = {setting.name for setting in package.offer.settings if setting.secret}
            for name, value in package.settings.items():
                if is_secret(package, name):
                    self._known[f"{package.id}_{name}".replace("-", "_") + "_SECRET" * (name in declared)] = value

    def table(self, package: Package) -> Json:
        choices, program = package.choices, package.found.program
        is_inside = Path(package.origin).parent == self._catalog.home.packages_folder.resolve()
        if is_inside and not choices.enabled:
            self._note(package, "it is left out, because it is disabled and is in the Runic home.")
            return {}
        if not program:
            self._note(package, "it is left out, because it is invalid. See: runic mcp list")
            return {}
        secrets = secret_settings(self._catalog, package, self._known)
        settings = {name: value for name, value in choices.settings.items() if name not in secrets}
        place: Json = {}
        if isinstance(program, MountedServer):
            server = without_secrets(Mount(program, self._known | dict(choices.settings))).server
            if clashes := {"HOME", "PROJECT"} & {*MountedServer(server.command).placeholders()}:
                self._note(package, f"it is left out, because its command uses a setting called {min(clashes)}.")
                return {}
            secrets += server.placeholders()
            place = self._server(package, server)
        elif package.found.source == packs.SOURCE:
            place = self._pack(package)
        elif package.id != BUILTIN_ID:
            place = {"folder": self._paths.portable_path(package.origin)}
            if is_inside:
                self._note(package, "its files. Copy its folder to the one that `runic mcp folder` prints.")
        sandbox = choices.sandbox
        table = place | {
            "guard": choices.guard,
            "pass_env": list(choices.pass_env),
            "hidden_tools": list(choices.hidden_tools),
            "secrets": sorted(set(secrets)),
            **choices.limits,
            "sandbox": sandbox.mode.replace("unavailable", ""),
            "permissions": sandbox.is_confined and sandbox.accepted.as_table(),
            "granted": sandbox.is_confined and sandbox.granted.mapped(self._paths.portable_path).as_table(),
            "settings": {name: self._paths.portable_setting(value) for name, value in sorted(settings.items())},
            "pin": choices.pinned is not None,
            "pinned": dict(choices.pinned or {}),
        }
        self.notes += (f"{package.id}: {note}" for note in self._not_carried(package, table, is_inside))
        return {key: value for key, value in table.items() if value} | ({} if choices.enabled else {"enabled": False})

    def _pack(self, package: Package) -> Json:
        name = package.found.location
        if not link_of(self._catalog.home, name).is_symlink():
            self._note(package, f"its source, because {name} was installed beside the host. Install it there too.")
            return {"pack": name}
        source = with_named_secrets(installed_source(self._catalog.home, name))
        text = replace(source.newest(), name=name if source.kind == "index" else "").requirement()
        if source.kind in ("file", "folder") and not source.fragment:
            text = self._paths.portable_path(source.spec())
        elif "file:" in text:
            text = self._paths.portable_url(text)
        elif variables := re.findall(r"\$\{(\w+)\}", text):
            self._note(package, f"the secret in its source. `sync` takes it from {' and '.join(variables)}, or asks.")
        version = "" if source.editable else source.version
        return {"pack": name, "source": text, "version": version, "commit": source.commit, "editable": source.editable}

    def _server(self, package: Package, server: MountedServer) -> Json:
        if any(self._catalog.home.logins.glob(f"{package.id}.*")):
            self._note(package, f"its login. Each user runs: runic mcp login {package.id}")
        command = tuple(map(self._paths.portable_text, server.command))
        cwd = server.cwd and self._paths.portable_path(server.cwd)
        return replace(server, command=command, cwd=cwd, found_in=None).as_table()

    def _not_carried(self, package: Package, table: Json, is_inside: bool) -> Iterator[str]:
        if table["secrets"]:
            yield f"the value of {', '.join(table['secrets'])}. `sync` asks for each."
        code = [table.get("folder"), table.get("source"), table.get("cwd"), *table.get("command", ())]
        outside = [text for text in code if text and re.match(r"(git\+)?(file://)?(/|~|\$\{HOME\})", text)]
        if outside and not is_inside:
            yield f"files outside the project, which each machine needs at the same place: {', '.join(outside)}"
        if any(self._catalog.home.data_folder(package.id, package.origin).glob("*")):
            yield "what it has stored in its data folder."
        if widening_notice(package):
            yield f"the permissions that it now declares. To accept them, first run: runic mcp enable {package.id}"

    def _note(self, package: Package, text: str) -> None:
        self.notes.append(f"{package.id}: {text}")


def _visible(character: str) -> str:
    """A person has to be able to read the file, so nothing in it may hide or reorder text."""
    return character if character.isprintable() or character in "\n\t" else f"\\U{ord(character):08x}"


def _with_short_arrays(text: str) -> str:
    """tomli-w gives each item a line of its own."""

    def joined(found: re.Match[str]) -> str:
        line = f"{found[1]}[{' '.join(item.strip(' ') for item in found[2].split(chr(10))).rstrip(', ')}]"
        return line if len(line) <= 120 else found[0]

    return re.sub(r'(?m)^(\w+ = )\[\n((?:  ".*",\n)+)\]$', joined, text)

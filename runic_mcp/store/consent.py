"""What the user has allowed and chosen. No other module decides or changes it.

A package is on only if its origin and its id were both approved. A folder's switch is in `mcp-plugins.json`, which the
Runic app writes too. Every other choice is in `mcp-host.toml`.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from runic_mcp.errors import RunicError
from runic_mcp.model import Choices, Found, Json, Permissions, Sandbox
from runic_mcp.names import BUILTIN_ID
from runic_mcp.store.config import LIMIT_RULES, Config, fallback_files
from runic_mcp.store.files import take_stamps, write_atomically
from runic_mcp.store.home import Home
from runic_mcp.store.registrations import Registrations
from runic_mcp.store.transaction import Transaction

Key = tuple[str, str]
"""A package's id and its origin."""


class Consent:
    """The choices as the files have them at one moment."""

    def __init__(self, home: Home) -> None:
        self.files = take_stamps([home.registrations, home.config])
        self._links = home.root / ".mcp-links.json"
        self.other_files = take_stamps([self._links, *fallback_files(home)])
        """These are read too, but the host changes them only along with a file that is watched."""
        self.problems: list[str] = []
        """One message for each of the two files that cannot be used."""
        self.blocked_by: str | None = None
        """Set while nothing tells which guards apply, so that no package may run."""
        self._home = home
        self._switches = self._read_switches()
        self.config = self._read_config()
        self.stored = {key: self._as_choices(key, entry) for key, entry in self.config.entries().items()}
        """The choices of `mcp-host.toml`, also of packages that are gone."""
        self.guards = sorted(key for key, choices in self.stored.items() if choices.guard)

    def id_of(self, found: Found) -> str | None:
        """A folder with a half-saved manifest keeps the id that it was enabled under, so that errors can name it."""
        return found.id or self.config.get("folders", found.origin)

    def choices(self, package_id: str, origin: str) -> Choices:
        choices = self.stored.get((package_id, origin))
        if _is_folder(origin):
            is_on = self._switches.get(origin, False) and self.config.get("folders", origin) in (None, package_id)
        else:
            is_on = package_id == BUILTIN_ID or bool(choices and choices.enabled)
        if not choices:
            return Choices(is_on, reloads=self.config.get("reloads", package_id) or 0)
        return choices if choices.enabled == is_on else replace(choices, enabled=is_on)

    def strength_of_claim(self, package_id: str, found: Found) -> tuple[bool, ...]:
        """Of two claims to an id, the enabled one wins, then one that works, then one that the user knows."""
        is_on = self.choices(package_id, found.origin).enabled
        is_approved = not _is_folder(found.origin) or self.config.get("folders", found.origin) == package_id
        is_known = found.origin in self._switches or (package_id, found.origin) in self.stored
        return is_on, is_on and is_approved, not found.problems, is_known

    def enabled_folders(self) -> dict[str, str | None]:
        """The folders that are switched on, present or not, each with the id that it was enabled under."""
        return {folder: self.config.get("folders", folder) for folder, is_on in self._switches.items() if is_on}

    def registered_folders(self, link_targets: Iterable[str]) -> list[str]:
        """The folders that were added by path. `link_targets` are those that links in `mcpservers/` lead to now.

        A switch is stored under a resolved path. For a folder that was found in `mcpservers/` or through a link there,
        it is only a switch, and must not keep the package alive once the folder or the link is deleted.
        """
        linked = self._remember_links(link_targets)
        inside = str(self._home.packages_folder.resolve())
        return [
            folder
            for folder in self._switches
            if folder.rpartition("/")[0] != inside and (folder not in linked or self.config.get("added", folder))
        ]

    def _remember_links(self, targets: Iterable[str]) -> set[str]:
        path, known = self._links, set()
        with suppress(OSError, ValueError, TypeError):
            known = set(json.loads(path.read_bytes()))
        linked = known.union(targets)
        if linked != known:
            with suppress(RunicError):
                write_atomically(path, json.dumps(sorted(linked)).encode())
        return linked

    def _as_choices(self, key: Key, entry: Json) -> Choices:
        return Choices(
            enabled=entry.get("enabled", False),
            guard=entry.get("guard", False),
            pass_env=tuple(entry.get("pass_env", ())),
            hidden_tools=tuple(entry.get("hidden_tools", ())),
            settings=entry.get("settings", {}),
            limits={name: value for name, value in entry.items() if name in LIMIT_RULES},
            pinned=entry.get("pinned", {}) if entry.get("pin") else None,
            sandbox=Sandbox(
                entry.get("sandbox", ""),
                Permissions.from_table(entry.get("accepted", {})),
                Permissions.from_table(entry.get("granted", {})),
                entry.get("links", {}),
            ),
            reloads=self.config.get("reloads", key[0]) or 0,
        )

    def _read_switches(self) -> dict[str, bool]:
        try:
            return Registrations.read(self._home).switches()
        except RunicError as error:
            self.problems.append(f"{error} Until then, folder packages are off.")
            return {}

    def _read_config(self) -> Config:
        try:
            config = Config.read_or_saved(self._home)
        except RunicError as error:
            self.blocked_by = f"{error} Until then, no package runs, because the file may name a guard."
            self.problems.append(self.blocked_by)
            return Config({})
        if config.problem:
            self.problems.append(f"{config.problem} Until then, its last valid content applies.")
        return config


def effective_settings(choices: Choices) -> dict[str, str]:
    """A granted variable of the host's environment comes before a stored value."""
    granted = {name: os.environ[name] for glob in choices.pass_env for name in os.environ if fnmatchcase(name, glob)}
    return {**choices.settings, **granted}


class ConsentEditor(Transaction):
    """Changes the choices. Nothing is written before `commit`."""

    def enable(self, key: Key, pass_env: Sequence[str] = (), by_path: bool = False) -> None:
        package_id, origin = key
        _add_grants(self.config, key, pass_env)
        if _is_folder(origin):
            self._register(key, True, by_path)
        else:
            _change(self.config, key, enabled=package_id != BUILTIN_ID)

    def disable(self, package_id: str, origins: Iterable[str]) -> None:
        """Switch off these claims to the id, and withdraw their grants and their role as a guard."""
        self.switches |= dict.fromkeys(filter(_is_folder, origins), False)
        self.commit()  # So a folder can be switched off even while the config is damaged.
        for key in [key for key in self.config.entries() if key[0] == package_id]:
            _change(self.config, key, enabled=False, guard=False, pass_env=[])
        self.reload(package_id)  # A server may not look before the package is enabled again.

    def reload(self, package_id: str) -> None:
        self.config.put("reloads", package_id, value=(self.config.get("reloads", package_id) or 0) + 1)

    def make_guard(self, key: Key) -> None:
        _change(self.config, key, guard=True)

    def hide_tools(self, key: Key, names: Iterable[str]) -> None:
        _change(self.config, key, hidden_tools=sorted(names))

    def configure(self, key: Key, settings: Mapping[str, str], limits: Mapping[str, float]) -> None:
        """Replace the package's stored settings and limits."""
        _change(self.config, key, settings=dict(settings), **{name: limits.get(name) for name in LIMIT_RULES})

    def confine(self, key: Key, sandbox: Sandbox) -> None:
        accepted, granted = sandbox.accepted.as_table(), sandbox.granted.as_table()
        _change(self.config, key, sandbox=sandbox.mode, accepted=accepted, granted=granted, links=dict(sandbox.links))

    def pin(self, key: Key, hashes: Mapping[str, str] | None) -> None:
        _change(self.config, key, pin=hashes is not None, pinned=dict(hashes or {}))

    def mount(self, key: Key, definition: Json, choices: Choices, enabled: bool = True) -> None:
        """Store a server with its settings, limits and grants."""
        self.config.put("servers", key[0], value=definition)
        _add_grants(self.config, key, choices.pass_env)
        self.confine(key, choices.sandbox)
        _change(self.config, key, enabled=enabled, settings=dict(choices.settings), **choices.limits)

    def store(self, key: Key, choices: Choices, server: Json | None = None, by_path: bool = False) -> None:
        """Replace all of a package's choices, and a server's definition."""
        package_id, origin = key
        if server:
            self.config.put("servers", package_id, value=server)
            for other in self._server_keys(package_id):  # Its settings stay with its earlier address.
                _change(self.config, other, enabled=False)
        if _is_folder(origin):
            self._register(key, choices.enabled, by_path)
        self.confine(key, choices.sandbox)
        _change(
            self.config,
            key,
            enabled=choices.enabled and not _is_folder(origin) and package_id != BUILTIN_ID,
            guard=choices.guard,
            pass_env=list(choices.pass_env),
            hidden_tools=sorted(choices.hidden_tools),
            settings=dict(choices.settings),
            **choices.limits,
        )
        self.pin(key, choices.pinned)

    def pass_on(self, package_id: str, **switches: bool) -> None:
        """Let a mounted server ask the client for `roots` or `sampling`, or no longer."""
        for name, value in switches.items():
            self.config.put("servers", package_id, name, value=value)

    def unmount(self, package_id: str) -> None:
        self.config.put("servers", package_id, value=None)
        self.config.put("reloads", package_id, value=None)
        self.forget(self._server_keys(package_id))

    def unregister(self, folder: str) -> None:
        """Its settings stay. Its grants and its role as a guard are withdrawn."""
        self.switches[folder] = None
        self.config.put("folders", folder, value=None)
        self.config.put("added", folder, value=None)
        for key in [key for key in self.config.entries() if key[1] == folder]:
            _change(self.config, key, guard=False, pass_env=[], granted={})

    def forget(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.config.put("packages", *key, value=None)
            self.config.put("reloads", key[0], value=None)

    def _register(self, key: Key, is_on: bool, by_path: bool) -> None:
        package_id, folder = key
        self.config.put("folders", folder, value=package_id)
        self.config.put("added", folder, value=by_path or self.config.get("added", folder))
        self.switches[folder] = is_on

    def _server_keys(self, package_id: str) -> list[Key]:
        return [key for key in self.config.entries() if key[0] == package_id and key[1].startswith("server:")]


def _is_folder(origin: str) -> bool:
    return origin.startswith("/")


def _change(config: Config, key: Key, **choices: Any) -> None:
    for name, value in choices.items():
        config.put("packages", *key, name, value=value)


def _add_grants(config: Config, key: Key, pass_env: Sequence[str]) -> None:
    _change(config, key, pass_env=list(dict.fromkeys([*(config.get("packages", *key, "pass_env") or ()), *pass_env])))

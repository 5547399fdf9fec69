"""Compares a set-up file with a home. It reads files only: nothing is fetched, started or stored.

A file adds to what the user has. It never lifts a guard, a sandbox or a pin, never brings back a hidden tool, and never
replaces the value of a secret.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import unquote

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.permissions import expanded, permissions_in_words
from runic_mcp.catalog.registry import candidate
from runic_mcp.errors import RunicError, joined
from runic_mcp.manage.export import secret_settings, with_named_secrets
from runic_mcp.manage.setup_file import Wanted
from runic_mcp.manage.specs import PackSource, check_is_there, installed_source
from runic_mcp.manage.switches import refuse_taken_id
from runic_mcp.model import Choices, Found, Package, Permissions, Sandbox
from runic_mcp.names import BUILTIN_ID, served_name
from runic_mcp.sources import packs
from runic_mcp.sources.folders import read_folder
from runic_mcp.sources.servers import MountedServer, found_server
from runic_mcp.store.environments import link_of


class Change(NamedTuple):
    text: str
    is_wider: bool = False
    """Whether the package, or the model, may do more after it."""
    is_needed: bool = True
    """Whether `serve --setup` waits for it. A user may keep limits and pinned definitions of their own."""


@dataclass
class Step:
    """What `sync` would do to one package."""

    wanted: Wanted
    found: Found = field(default_factory=lambda: Found("", "", ""))
    """For a pack that is yet to be installed, it has only an origin."""
    before: Choices = field(default_factory=Choices)
    after: Choices = field(default_factory=Choices)
    is_new: bool = False
    """Whether it has to be installed, registered or mounted."""
    changes: list[Change] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Where the user's own choice stands against the file."""
    risks: list[str] = field(default_factory=list)
    """What the user has to agree to by itself, at a terminal."""
    problem: str | None = None
    is_from_known_files: bool = True
    """False if it rests on more than the home, the set-up file and the destinations of that file's paths."""

    @property
    def id(self) -> str:
        return self.wanted.id

    @property
    def confines_build(self) -> bool:
        """As with `install`, a folder's declaration does not cover its build, which may need the folders around it."""
        is_folder = self.wanted.source and self.wanted.source.kind == "folder"
        return self.after.sandbox.mode == "on" or (self.after.sandbox.is_confined and not is_folder)

    @property
    def is_in_force(self) -> bool:
        return not self.problem and not any(change.is_needed for change in self.changes)


def plan_setup(catalog: Catalog, setup: list[Wanted]) -> list[Step]:
    steps = [Step(wanted) for wanted in setup]
    present = {(found.id, found.origin): found for found in reversed(catalog.registry.found())}
    for step in steps:
        try:
            _Planner(catalog, step, present).plan()
        except RunicError as error:
            step.problem, step.changes, step.risks = str(error), [], []
    return steps


def missing_secrets(wanted: Wanted, package: Package) -> list[str]:
    """Those that the file names, and the settings that the package requires, which have no value here."""
    required = (setting.name for setting in package.offer.settings if setting.required)
    return [name for name in dict.fromkeys([*wanted.secrets, *required]) if not package.settings.get(name)]


def is_same_place(installed: PackSource, wanted: PackSource) -> bool:
    """Whether the two have one publisher. An archive's name changes with its version, so its folder counts."""

    def place(source: PackSource) -> tuple[str, str]:
        location = _location(source)
        return source.kind, os.path.dirname(location) if source.kind in ("file", "url") else location

    return place(wanted) in (place(installed), place(with_named_secrets(installed)))


def variables_in(source: PackSource) -> list[str]:
    """The environment variables that go into its URL."""
    text = source.requirement() if source.kind in ("git", "url") else ""
    return list(dict.fromkeys(re.findall(r"\$\{?(\w+)", text)))


class _Planner:
    def __init__(self, catalog: Catalog, step: Step, present: Mapping[tuple[str | None, str], Found]) -> None:
        self._catalog, self._step, self._wanted, self._present = catalog, step, step.wanted, present
        self._holder = catalog.registry.by_id.get(step.id)
        self._moves_to: str | None = None
        """Other code or another address, which would inherit what the user gave the present one."""

    def plan(self) -> None:
        step, wanted = self._step, self._wanted
        if wanted.distribution:
            self._plan_pack()
        elif wanted.folder:
            self._plan_folder()
        elif wanted.server:
            self._plan_server(wanted.server)
        else:
            step.found = self._catalog.registry.package(BUILTIN_ID).found
        is_replaced = wanted.server and self._holder and isinstance(self._holder.found.program, MountedServer)
        if wanted.choices.enabled and not is_replaced:
            refuse_taken_id(self._catalog, step.found)
        step.before = self._catalog.consent.choices(step.id, step.found.origin)
        step.after = self._merged()
        step.changes += [*self._switch_changes(), *self._access_changes(), *self._setting_changes()]
        step.risks += self._risks()

    def _plan_pack(self) -> None:
        step, name, source, home = self._step, self._wanted.distribution, self._wanted.source, self._catalog.home
        origin = f"{packs.SOURCE}:{name}"
        step.found = self._present.get((step.id, origin)) or Found(packs.SOURCE, name, origin, step.id)
        if not source:
            if not step.found.program:
                raise RunicError(f"{name} is not installed, and the file has no source for it. Install it, or add one.")
            return
        installed = None
        with suppress(RunicError):
            installed = installed_source(home, name) if link_of(home, name).is_symlink() else None
        if installed and step.found.program and _satisfies(installed, source):
            step.is_from_known_files = source.kind not in ("file", "folder") or installed.location == source.location
            return
        try:
            check_is_there(source)
        except RunicError as error:
            raise RunicError(f"{error} Put it there, or change source in the file.") from None
        step.is_new = True
        instead = f", in place of {_described(installed)}" if installed else ""
        step.changes.append(Change(f"install {name} {_described(source)}{instead}"))
        if variables := variables_in(source):
            step.changes.append(Change(f"send your {', '.join(variables)} to that address", is_wider=True))
        if not installed or not is_same_place(installed, source):
            self._moves_to = f"the pack {_described(replace(source, version='', commit=''))}"

    def _plan_folder(self) -> None:
        step, folder = self._step, self._wanted.folder
        if not os.path.isdir(folder):
            raise RunicError(f"There is no folder {folder}. Put it there, or change folder in the file.")
        present = self._present.get((step.id, folder))
        step.found = present or read_folder(folder)
        if step.found.problems:
            raise RunicError(f"The package in {folder} is invalid: {joined(step.found.problems)}")
        if step.found.id != step.id:
            raise RunicError(f"The package in {folder} has the id {step.found.id}. Use that id in the file.")
        if not present:
            step.is_new = True
            step.changes.append(Change(f"add the folder {folder}"))

    def _plan_server(self, server: MountedServer) -> None:
        step, present = self._step, self._holder and self._holder.found.program
        old = present if isinstance(present, MountedServer) else MountedServer()
        is_same = old.cwd in self._wanted.cwds and server == replace(
            old, cwd=server.cwd, found_in=None, roots=server.roots, sampling=server.sampling
        )
        if is_same:
            server = replace(old, roots=old.roots or server.roots, sampling=old.sampling or server.sampling)
        step.found = found_server(step.id, server.as_table())
        if step.found.problems:
            raise RunicError(f"Fix the file: {joined(step.found.problems)}.")
        if not is_same:
            step.is_new, self._moves_to = True, str(server)
            text = f"connect to {server}" if server.url else f"run {server}" + f" in {server.cwd}" * bool(server.cwd)
            step.changes.append(Change(text + f", in place of {old}" * (str(old) not in ("", str(server)))))
            step.changes += (Change(f"send the header {name}: {value}") for name, value in server.headers.items())
            if server.exposes_secrets:
                step.changes.append(Change("send its secrets unencrypted, over plain http", is_wider=True))
        if server.roots and not (is_same and old.roots):
            step.changes.append(Change("let it ask your client for its folders", is_wider=True))
        if server.sampling and not (is_same and old.sampling):
            step.changes.append(Change("let it use your client's model", is_wider=True))

    def _merged(self) -> Choices:
        step, own, asked = self._step, self._step.before, self._wanted.choices
        enabled = asked.enabled or own.guard
        if own.guard and not asked.enabled:
            step.kept.append(f"it stays on as your guard. To lift that, run: runic mcp disable {step.id}")
        differing = [name for name, value in asked.settings.items() if own.settings.get(name, value) != value]
        secrets = self._secrets_of(step.id) if differing else []
        step.is_from_known_files &= not differing  # What looks like a secret depends on which paths exist.
        step.kept += (
            f"{tool} stays hidden. To bring it back, run: runic mcp enable {shlex.quote(tool)}"
            for tool in (served_name(step.id, name) for name in own.hidden_tools if name not in asked.hidden_tools)
        )
        step.kept += (
            f"{name} may be a secret, so your own value stays. To take the file's, run: "
            f"runic mcp unset {step.id} {name}"
            for name in differing
            if name in secrets
        )
        return replace(
            own,
            enabled=enabled,
            guard=own.guard or asked.guard,
            pass_env=tuple(dict.fromkeys(own.pass_env + asked.pass_env)) if enabled else (),
            hidden_tools=tuple(dict.fromkeys(own.hidden_tools + asked.hidden_tools)),
            settings={**own.settings, **{name: value for name, value in asked.settings.items() if name not in secrets}},
            limits={**own.limits, **asked.limits},
            pinned=own.pinned if asked.pinned is None else {**(own.pinned or {}), **asked.pinned},
            sandbox=self._merged_sandbox(own.sandbox, asked.sandbox),
        )

    def _merged_sandbox(self, own: Sandbox, asked: Sandbox) -> Sandbox:
        if not own.is_confined:
            return asked if asked.mode else own
        if asked.mode == "off":
            self._step.kept.append(f"your sandbox stays. To lift it, run: runic mcp sandbox {self._step.id} --off")
        return Sandbox(
            "on" if asked.mode == "on" else own.mode,
            own.accepted if own.accepted.covers(asked.accepted) else own.accepted | asked.accepted,
            own.granted if own.granted.covers(asked.granted) else own.granted | asked.granted,
            own.links,
        )

    def _switch_changes(self) -> Iterator[Change]:
        old, new, package_id = self._step.before, self._step.after, self._step.id
        if new.enabled != old.enabled:
            yield Change("enable it" if new.enabled else "disable it")
        elif self._step.is_new and not new.enabled:
            yield Change("leave it disabled")
        if new.guard and not old.guard:
            yield Change("make it a guard, which sees and may change every call", is_wider=True)
        if globs := [glob for glob in new.pass_env if glob not in old.pass_env]:
            yield Change(f"pass it your environment variables {', '.join(globs)}", is_wider=True)
        for name in sorted({*new.hidden_tools} - {*old.hidden_tools}):
            yield Change(f"hide {served_name(package_id, name)}")
        if old.pinned is None and new.pinned is not None:
            yield Change("pin its definitions")
        elif accepted := [key for key, digest in (new.pinned or {}).items() if (old.pinned or {}).get(key) != digest]:
            yield Change(f"accept other definitions of: {', '.join(accepted)}", is_wider=True, is_needed=False)

    def _access_changes(self) -> Iterator[Change]:
        step, server = self._step, self._wanted.server
        old, new = step.before.sandbox, step.after.sandbox
        is_started_anew = step.is_new or (step.after.enabled and not step.before.enabled)
        if server and server.url:
            return
        if new.is_confined:
            if not is_started_anew and step.before == step.after:
                return
            before, after = self._rights(step.before), self._rights(step.after)
            if is_started_anew or old != new or before != after:
                is_wider = not (before if old.is_confined and not is_started_anew else Permissions()).covers(after)
                yield Change(f"confine it: it {permissions_in_words(after)}", is_wider)
            if step.is_new and self._wanted.source and not step.confines_build:
                yield Change("run its build with full access", is_wider=True)
            if old.is_confined and not before.covers(after):
                step.risks.append(f"it widens the sandbox of {step.id}, which until now {permissions_in_words(before)}")
        elif new.mode == "off" and (is_started_anew or old.mode != "off"):
            yield Change("sandbox off: it has full access to your files and the network", is_wider=True)
        elif is_started_anew:
            unless = "" if server else ", unless it declares less"
            yield Change(f"give it full access to your files and the network{unless}", is_wider=True)

    def _rights(self, choices: Choices) -> Permissions:
        """A path that waits for a setting stays as it was declared."""
        package = candidate(self._step.found, self._step.id, choices)

        def resolved(path: str) -> str:
            paths = expanded(package, Permissions((path,))).read
            return choices.sandbox.links.get(paths[0]) or os.path.realpath(paths[0]) if paths else path

        return choices.sandbox.accepted.mapped(resolved) | choices.sandbox.granted

    def _setting_changes(self) -> Iterator[Change]:
        old, new = self._step.before, self._step.after
        for name, value in new.settings.items():
            if old.settings.get(name) != value:
                yield Change(f"set {name}={value}" + f", in place of {old.settings.get(name)}" * (name in old.settings))
        for name, limit in new.limits.items():
            if old.limits.get(name) != limit:
                yield Change(f"set {name}={limit}", is_needed=False)

    def _risks(self) -> Iterator[str]:
        step, origin = self._step, self._step.found.origin
        if step.before.guard and step.after.settings != step.before.settings:
            yield f"it changes the settings of your guard {step.id}"
        for (package_id, other), choices in self._catalog.consent.stored.items() if self._moves_to else ():
            # The packages of one distribution are replaced together.
            if other == origin and (package_id == step.id or self._wanted.distribution):
                if choices.guard:
                    yield f"it replaces your guard {package_id} with {self._moves_to}"
                if names := [*self._secrets_of(package_id), *choices.pass_env]:
                    yield f"it gives your {', '.join(names)} to {self._moves_to}"

    def _secrets_of(self, package_id: str) -> list[str]:
        origin = self._step.found.origin
        package: Package | None = self._catalog.registry.by_id.get(package_id)
        if package and package.origin == origin:
            return secret_settings(self._catalog, package)
        return list(self._catalog.consent.choices(package_id, origin).settings)


def _location(source: PackSource) -> str:
    return os.path.realpath(source.location) if source.kind in ("file", "folder") else unquote(source.location)


def _satisfies(installed: PackSource, wanted: PackSource) -> bool:
    def facts(source: PackSource) -> tuple[object, ...]:
        revision = source.commit if wanted.commit else source.ref
        return source.kind, _location(source), source.extras, source.fragment, source.editable, revision

    is_same = facts(wanted) in (facts(installed), facts(with_named_secrets(installed)))
    return is_same and has_version(installed, wanted)


def has_version(installed: PackSource, wanted: PackSource) -> bool:
    if installed.version == wanted.version:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    with suppress(InvalidSpecifier):
        specifier = f"=={wanted.version}" if wanted.version else wanted.specifier
        return not specifier or SpecifierSet(specifier).contains(installed.version, prereleases=True)
    return False


def _described(source: PackSource) -> str:
    place = "your package index" if source.kind == "index" else with_named_secrets(source).spec()
    extras = f"with {', '.join(source.extras)} " * bool(source.kind == "index" and source.extras)
    return f"{source.version or source.specifier} {extras}from {place}{' (editable)' * source.editable}".lstrip()

"""Mounts servers that come from clients' configs, and remembers which, so that no later import undoes a choice.

A tool that was off in its client is never served: a server with such tools is pinned to nothing until they are hidden.
"""

import asyncio
import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.definitions import hashes_of
from runic_mcp.errors import CallError, RunicError
from runic_mcp.manage.servers import Mount, add_server, checked_server
from runic_mcp.model import Choices, Package, Ready, Tool
from runic_mcp.names import SAFE_NAME_LENGTH, is_valid_id
from runic_mcp.sources.servers import MountedServer, filled_in
from runic_mcp.store.files import damaged, read_if_present, write_atomically

if TYPE_CHECKING:
    from runic_mcp.host import Host

ToolRules = tuple[tuple[str, bool], ...]
"""Globs over a server's own names of tools, each with whether they are on. The last that matches decides."""

_AT_ONCE = 8
_LONGEST_ID = 24  # A longer one would leave little room for the names of its tools.
_RECORD_FIELDS = {"id", "entry", "server", "location", "rules"}


@dataclass(eq=False)
class Offered:
    """One entry of one client."""

    name: str
    key: Any
    """Says where the entry is."""
    content: Any
    """Differs once the entry names another server."""
    is_enabled: bool
    rules: ToolRules


@dataclass(eq=False)
class Import:
    """One server, with the entries that name it."""

    id: str
    identity: str
    status: Literal["new", "present", "removed", "changed"]
    entries: list[Offered] = field(default_factory=list)
    mount: Mount | None = None
    limits: dict[str, float] = field(default_factory=dict)
    has_answered: bool = False
    failure: str | None = None
    notices: list[str] = field(default_factory=list)

    @property
    def is_enabled(self) -> bool:
        return any(entry.is_enabled for entry in self.entries)


class Importer:
    def __init__(self, catalog: Catalog, again: bool = False) -> None:
        """With `again`, a server that the user has removed counts as new."""
        self.imports: list[Import] = []
        self._catalog = catalog
        self._again = again
        self._path = catalog.home.root / "mcp-imports.json"
        self._records = self._read_records()

    # Planning, which changes nothing

    def plan_known(self, entry: Offered) -> Import | None:
        """For an entry that was imported before. Its variables need not be set, nor its inputs asked for."""
        record = self._records.get(_digest(entry.key))
        if not record:
            return None
        is_same = record["entry"] == _digest(entry.content)
        if not self._server_of(record) and (self._again or not is_same):
            return None
        found = self._from_record(record)
        return self._joined(found if is_same else Import(found.id, found.identity, "changed"), entry)

    def plan(self, entry: Offered, mount: Mount, limits: dict[str, float]) -> Import:
        """Raises RunicError if the server cannot be mounted."""
        identity = _identity(mount)
        found = next((one for one in self.imports if one.identity == identity and one.status != "changed"), None)
        found = found or self._mounted(identity)
        if not found:
            found = Import(self._free_id(entry.name), identity, "new", mount=mount)
            checked_server(self._catalog, found.id, mount)
        if found.status == "new":
            usual = MountedServer().default_limits()
            for name, value in limits.items():  # Several servers start at once here, so none gets less time for it.
                if name != "load_timeout_seconds" or value > usual[name]:
                    found.limits[name] = max(value, found.limits.get(name, 0))
        return self._joined(found, entry)

    def _mounted(self, identity: str) -> Import | None:
        for package_id in self._catalog.registry.by_id:
            package = self._server(package_id)
            if package and identity == _identity(Mount(_program(package), dict(package.choices.settings))):
                return Import(package_id, identity, "present")
        for record in self._records.values():
            if record["server"] == identity and (self._server_of(record) or not self._again):
                return self._from_record(record)
        return None

    def _from_record(self, record: dict[str, Any]) -> Import:
        if not (package := self._server_of(record)):
            return Import(record["id"], record["server"], "removed")
        is_same = _digest(package.found.location) == record["location"]
        return Import(record["id"], record["server"], "present" if is_same else "changed")

    def _joined(self, found: Import, entry: Offered) -> Import:
        same = next((one for one in self.imports if (one.id, one.status) == (found.id, found.status)), None)
        if not same:
            self.imports.append(same := found)
        same.entries.append(entry)
        return same

    def _free_id(self, name: str) -> str:
        """Not one with stored choices either, since the server would get another's secrets."""
        taken = {*self._catalog.registry.by_id, *(key[0] for key in self._catalog.consent.stored)}
        taken |= {one.id for one in self.imports}
        ids = itertools.chain([_id_for(name)], (f"{_id_for(name)}-{number}" for number in itertools.count(2)))
        return next(one for one in ids if one not in taken and is_valid_id(one))

    # Carrying out the plan

    async def run(self, host: "Host", check: bool, on_done: Callable[[Import], None]) -> None:
        """With `check`, servers that were imported before are started too, to see that they answer."""
        places = asyncio.Semaphore(_AT_ONCE)

        async def one_import(one: Import) -> None:
            async with places:
                try:
                    if one.status == "new":
                        await self._add(host, one)
                    elif one.status == "present":
                        await self._revisit(host, one, check)
                except (RunicError, OSError) as error:
                    one.failure, one.has_answered = str(error), False
            on_done(one)

        await asyncio.gather(*map(one_import, self.imports))

    async def _add(self, host: "Host", one: Import) -> None:
        assert one.mount is not None
        catalog = self._catalog
        key = one.id, checked_server(catalog, one.id, one.mount).origin
        all_rules = [entry.rules for entry in one.entries if entry.rules]
        hidden = _hidden_unseen(one.id, all_rules)
        if not one.is_enabled:
            if hidden is None:
                raise RunicError(
                    f"{one.id} was not added, because only starting it would tell which of its tools to keep off, "
                    "and it is switched off. Switch it on in its client, then run this again."
                )
            with catalog.editing() as consent:
                checked_server(catalog, one.id, one.mount)
                consent.hide_tools(key, hidden)
                choices = Choices(settings=one.mount.settings, limits=one.limits)
                consent.mount(key, one.mount.server.as_table(), choices, enabled=False)
            self._remember(one, rules_applied=True)
            return
        try:
            if all_rules:
                with catalog.editing() as consent:
                    consent.pin(key, {})
            await add_server(host, one.id, one.mount, Choices(limits=one.limits))
        except RunicError as error:
            if not self._is_stored(one):
                raise
            one.notices.append(str(error))  # It needs a login.
        finally:
            if self._is_stored(one):
                self._remember(one, rules_applied=False)
            elif all_rules and not self._server(one.id):
                with catalog.editing() as consent:
                    consent.forget([key])
        one.has_answered = self._hide_tools(one)

    async def _revisit(self, host: "Host", one: Import, check: bool) -> None:
        package = self._catalog.registry.package(one.id)
        self._remember(one, rules_applied=False)
        if package.choices.enabled and (check or self.new_rules(one)):
            try:
                self._catalog.descriptions.put(package, await host.supervisor.try_out(package))
            except CallError as error:
                raise RunicError(f"{one.id} was imported before, but just now {error}") from None
            self._catalog.rebuild()
            one.has_answered = self._hide_tools(one)
        elif self.new_rules(one):
            one.notices.append(
                f"After you enable {one.id}, import again, to disable the tools that are off in its client."
            )

    def _hide_tools(self, one: Import) -> bool:
        """Apply the rules that have not been applied yet. False if the server has not said which tools it has."""
        all_rules, package = self.new_rules(one), self._catalog.registry.package(one.id)
        if not isinstance(package.state, Ready) or package.state.is_provisional:
            if all_rules:
                one.notices.append(
                    f"Its client has some tools of {one.id} off, so all are held back until you import again."
                )
            return False
        if all_rules:
            offer, key = package.offer.unpinned or package.offer, (package.id, package.origin)
            hidden = {tool.name for tool in offer.tools.values() if any(_is_off(tool, rules) for rules in all_rules)}
            is_open_ended = any(_is_glob(pattern) and not is_on for rules in all_rules for pattern, is_on in rules)
            with self._catalog.editing() as consent:
                # A tool that it lacks today may come back.
                hidden |= _plain_names(one.id, all_rules) - offer.tools.keys()
                consent.hide_tools(key, hidden.union(self._catalog.registry.package(one.id).choices.hidden_tools))
                if not package.choices.pinned:
                    consent.pin(key, hashes_of(offer) if is_open_ended else None)
            if is_open_ended:
                one.notices.append(f"{one.id} is pinned, so a tool that it adds later stays off until you accept it.")
            self._remember(one, rules_applied=True)
        return True

    def new_rules(self, one: Import) -> list[ToolRules]:
        applied = {record["rules"] for record in self._records.values() if record["id"] == one.id}
        return [entry.rules for entry in one.entries if entry.rules and _digest(entry.rules) not in applied]

    def _is_stored(self, one: Import) -> bool:
        package = self._server(one.id)
        return package is not None and one.mount is not None and package.program == one.mount.server

    def _server_of(self, record: dict[str, Any]) -> Package | None:
        return self._server(record["id"]) if record["location"] else None

    def _server(self, package_id: str) -> Package | None:
        package = self._catalog.registry.by_id.get(package_id)
        return package if package and isinstance(package.found.program, MountedServer) else None

    # The record of earlier imports. It holds ids and hashes only.

    def _remember(self, one: Import, rules_applied: bool) -> None:
        location = _digest(self._catalog.registry.package(one.id).found.location)
        with self._catalog.home.lock():
            before = self._read_records()
            self._records = dict(before)
            for key, record in before.items():
                if one.status == "new" and record["id"] == one.id:  # An earlier holder of the id, which was removed.
                    is_same = record["server"] == one.identity
                    self._records[key] = record | {"rules": None, "location": location if is_same else None}
            for entry in one.entries:
                key = _digest(entry.key)
                rules = _digest(entry.rules) if rules_applied else self._records.get(key, {}).get("rules")
                facts = {"entry": _digest(entry.content), "server": one.identity, "location": location, "rules": rules}
                self._records[key] = {"id": one.id} | facts
            if self._records != before:
                write_atomically(self._path, json.dumps(self._records, indent=2).encode())

    def _read_records(self) -> dict[str, dict[str, Any]]:
        try:
            records = json.loads(read_if_present(self._path) or "{}")
            if all(record.keys() >= _RECORD_FIELDS and is_valid_id(record["id"]) for record in records.values()):
                return dict(records)
        except (ValueError, AttributeError):
            pass
        advice = "Delete it. Servers that you have removed will then be imported again."
        raise damaged(self._path, "it is not a record of imports", advice)


def _id_for(name: str) -> str:
    """`io.github.acme/Weather Server` gives `weather-server`."""
    plain = unicodedata.normalize("NFKD", name.rstrip("/").rpartition("/")[2]).encode("ascii", "ignore").decode()
    if not is_valid_id(stem := "-".join(re.findall("[a-z0-9]+", plain.lower()))[:_LONGEST_ID].rstrip("-")):
        stem = f"server-{stem}".rstrip("-")
    return name if is_valid_id(name) and len(name) <= 40 else stem


def _program(package: Package) -> MountedServer:
    assert isinstance(package.program, MountedServer)
    return package.program


def _identity(mount: Mount) -> str:
    """The same for two entries that start the same thing, however they spell it."""
    server, settings = mount
    headers = {name.lower(): filled_in(value, settings) for name, value in server.headers.items()}
    words = [filled_in(text, settings) for text in (*server.command, server.url or "")]
    env = {name: value for name, value in settings.items() if name not in server.placeholders()}
    return _digest([words, server.cwd, headers, env])


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _is_glob(pattern: str) -> bool:
    return bool(re.search(r"[*?]", pattern))


def _is_off(tool: Tool, rules: ToolRules) -> bool:
    """Some clients write `_` in their rules for each character that they cannot have in a name."""
    name = (tool.verbatim or {})["name"]
    spellings = (name, re.sub(r"[^A-Za-z0-9_-]", "_", name))
    return next((not is_on for rule, is_on in reversed(rules) if any(fnmatchcase(s, rule) for s in spellings)), False)


def _plain_names(package_id: str, all_rules: Sequence[ToolRules]) -> set[str]:
    """Our names for the tools that are off by name, where the name needs no rewriting."""
    off = (name.removeprefix(f"{package_id}_") for rules in all_rules for name, on in dict(rules).items() if not on)
    room = SAFE_NAME_LENGTH - len(package_id) - 1
    return {name for name in off if re.fullmatch(rf"[A-Za-z0-9_-]{{1,{room}}}", name)}


def _hidden_unseen(package_id: str, all_rules: Sequence[ToolRules]) -> set[str] | None:
    """The tools to hide, if that can be told without the server's list."""
    single_rules = (((name, is_on),) for rules in all_rules for name, is_on in rules if not is_on)
    is_plain = all(_plain_names(package_id, [rules]) for rules in single_rules)
    return _plain_names(package_id, all_rules) if is_plain else None

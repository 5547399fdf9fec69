"""The table of packages and their prefixed tools, made from what was found, chosen and described."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple, NoReturn, TypeVar

from runic_mcp.catalog.definitions import held_to
from runic_mcp.catalog.descriptions import Descriptions
from runic_mcp.catalog.resources import UNLISTED, Resources
from runic_mcp.errors import CallError, RunicError, UnknownName, did_you_mean, joined, shorten
from runic_mcp.model import (
    Choices,
    Disabled,
    Found,
    Invalid,
    Item,
    Offer,
    Package,
    Prompt,
    Ready,
    State,
    Tool,
    Undescribed,
)
from runic_mcp.names import BUILTIN_ID, is_selected, served_name, split_name
from runic_mcp.store.consent import Consent, effective_settings

T = TypeVar("T", bound=Item)


class Rejected(NamedTuple):
    """Something that was found, but that holds no id: it has none, or another package has it."""

    found: Found
    reason: str


class Registry:
    notice = ""
    """What the model should know of packages that are not served."""

    def __init__(self, found: Iterable[Found], consent: Consent, descriptions: Descriptions, only: Sequence[str] = ()):
        self._only = only
        self.rejected: list[Rejected] = []
        claims: dict[str, list[Found]] = {}
        for one in found:
            if package_id := consent.id_of(one):
                claims.setdefault(package_id, []).append(one)
            else:
                self.rejected.append(Rejected(one, joined(one.problems)))
        self.by_id: dict[str, Package] = {}
        for package_id in sorted(claims, key=lambda name: (name != BUILTIN_ID, name)):
            holder, *others = claims[package_id]
            if others:
                holder, *others = sorted(
                    claims[package_id], key=lambda claim: consent.strength_of_claim(package_id, claim), reverse=True
                )
            self.by_id[package_id] = _with_state(holder, package_id, consent, descriptions)
            self.rejected += [Rejected(one, joined(one.problems) or _clash(package_id, one, holder)) for one in others]

    def served(self) -> Iterator[tuple[Package, Tool]]:
        return self._served(lambda offer: offer.tools.values())

    def served_prompts(self) -> Iterator[tuple[Package, Prompt]]:
        return self._served(lambda offer: offer.prompts.values())

    @cached_property
    def resources(self) -> Resources:
        every = ((p, resource) for p in self.by_id.values() for resource in (p.offer.unpinned or p.offer).resources)
        open_ended = self._served(lambda offer: [UNLISTED] if offer.reads_unlisted else [])
        return Resources(self._served(lambda offer: offer.resources), every, (package for package, _ in open_ended))

    @cached_property
    def has_undescribed(self) -> bool:
        return any(isinstance(package.state, Undescribed) for package in self.by_id.values())

    def served_names(self) -> list[str]:
        return [served_name(package.id, tool.name) for package, tool in self.served()]

    def find(self, kind: Literal["tool", "prompt"], name: str) -> tuple[Package, Tool | Prompt]:
        """The tool or the prompt, or an error that says why it cannot be used."""
        package_id, own_name = split_name(name)
        package = self.by_id.get(package_id)
        if self._only and not is_selected(name, self._only):
            raise CallError(f"This server has no {kind} {shorten(name)}: it was started with --only.", "refused")
        item = package and (package.offer.tools if kind == "tool" else package.offer.prompts).get(own_name)
        if package:
            check_usable(package, own_name if item else None)
            if item:
                return package, item
            for problem in package.offer.left_out:
                if problem.path == (kind, own_name) and problem.code == "unregistered":
                    raise CallError(
                        f"There is no {kind} {name}: runic_{kind}s of {package.id} does not return it.", "refused"
                    )
                if problem.path == (kind, own_name):
                    raise CallError(f"The {kind} {name} is left out: {problem.message}", "refused")
        known = (
            served_name(p.id, item.name) for p, item in (self.served() if kind == "tool" else self.served_prompts())
        )
        raise UnknownName(self.unknown(kind, name, known))

    def refuse_read(self, uri: str) -> NoReturn:
        """Say why no served resource has this URI."""
        for package, resource, _ in self.resources.claims_of_all(uri):
            if is_selected(served_name(package.id, resource.name), self._only):
                check_usable(package, resource.name)
                for problem in package.offer.left_out:
                    if problem.path == ("resource", resource.name):
                        raise CallError(f"The resource {shorten(uri)} is left out: {problem.message}", "refused")
        raise UnknownName(f"There is no resource {shorten(uri)}. See: runic mcp list --long")

    def _served(self, items_of: Callable[[Offer], Iterable[T]]) -> Iterator[tuple[Package, T]]:
        for package in self.by_id.values():
            for item in items_of(package.offer):
                if is_on(package, item) and is_selected(served_name(package.id, item.name), self._only):
                    yield package, item

    def package(self, package_id: str) -> Package:
        if package_id not in self.by_id:
            raise RunicError(self.unknown("package", package_id, self.by_id))
        return self.by_id[package_id]

    def named(self, name: str) -> tuple[Package, Item | None]:
        """The package, or the tool, prompt or resource, that the user means, whatever its state."""
        package_id, own_name = split_name(name)
        package = self.by_id.get(package_id)
        item = next((item for item in package.offer.items() if item.name == own_name), None) if package else None
        if package and (name == package_id or item):
            return package, item
        if package and not package.offer.tools:
            self.find("tool", name)  # Raises with the reason why its tools are not known.
        raise RunicError(self.unknown("package or tool", name, self.names()))

    def names(self) -> list[str]:
        """Every id, and the served name of all that the packages offer."""
        return [*self.by_id, *(served_name(p.id, item.name) for p in self.by_id.values() for item in p.offer.items())]

    def commands_needed(self) -> dict[str, list[str]]:
        """The programs that have to be on the server's PATH, each with the ids of the packages that need it."""
        needed: dict[str, list[str]] = {}
        for package in self.by_id.values():
            if package.choices.enabled and package.found.program and "PATH" not in package.settings:
                for command in package.program.commands():
                    needed.setdefault(command, []).append(package.id)
        return needed

    def found(self) -> list[Found]:
        return [*(package.found for package in self.by_id.values()), *(found for found, _ in self.rejected)]

    def unknown(self, kind: str, name: str, known: Iterable[str]) -> str:
        for found, reason in self.rejected:
            if not found.id and os.path.basename(found.location) == split_name(name)[0]:
                return f"The package in {found.location} is invalid: {reason}"
        return f"There is no {kind} {shorten(name)}.{did_you_mean(name, known)} See: runic mcp list"


def is_on(package: Package, item: Item) -> bool:
    return isinstance(package.state, Ready) and item.name not in package.choices.hidden_tools


def check_usable(package: Package, own_name: str | None) -> None:
    """Raise CallError if the package, or this item of it, may not run."""
    if not isinstance(package.state, Ready):
        if package.problem:
            raise CallError(f"Package {package.id} is broken: {package.problem}")
        raise CallError(f"Package {package.id} is disabled. Enable it with: runic mcp enable {package.id}", "refused")
    if (own_name or not package.offer.tools) and (problem := settings_problem(package)):
        raise CallError(f"Package {package.id} cannot run: {problem}", "refused")
    if own_name in package.choices.hidden_tools:
        name = served_name(package.id, own_name or "")
        raise CallError(f"{name} is disabled. Enable it with: runic mcp enable {shlex.quote(name)}", "refused")


def candidate(found: Found, package_id: str, choices: Choices) -> Package:
    """The package as it would be if it were enabled with these choices, for trying it out."""
    return Package(package_id, found, choices, effective_settings(choices), Undescribed())


def with_offer(package: Package, offer: Offer, is_provisional: bool = False) -> Package:
    """The package once its code has described it. A setting is secret if the manifest or the code says so."""
    if declared := {setting.name: setting for setting in package.found.offer.settings}:
        for setting in offer.settings:
            is_secret = setting.name in declared and declared[setting.name].secret
            declared[setting.name] = replace(setting, secret=True, default=None) if is_secret else setting
        offer = replace(offer, settings=tuple(declared.values()))
    if package.found.offer.instructions and not offer.instructions:
        offer = replace(offer, instructions=package.found.offer.instructions)
    return replace(package, state=Ready(offer, is_provisional))


def settings_problem(package: Package) -> str | None:
    if package.offer.settings_problems:
        return joined(package.offer.settings_problems)
    for setting in package.offer.settings:
        if setting.required and not package.settings.get(setting.name):
            return f"the setting {setting.name} is missing. Set it with: runic mcp set {package.id} {setting.name}"
    return None


def ungranted_notice(package: Package) -> str | None:
    """Says which of the package's settings are in the host's environment, but are kept from it."""
    declared = (setting.name for setting in package.offer.settings)
    names = [name for name in declared if os.environ.get(name, "") not in ("", package.settings.get(name))]
    if not names:
        return None
    return (
        f"Set in the host's environment but not passed to {package.id}: {', '.join(names)}. "
        f"To pass {'them' if names[1:] else 'it'} on, run: "
        f"runic mcp enable {package.id} {' '.join(f'--pass-env {name}' for name in names)}"
    )


def why_missing(package_id: str, origin: str) -> str:
    fix = f"Install it again, or forget it and its settings: runic mcp remove {package_id}"
    return f"it is enabled, but {origin} is gone or no longer has it. {fix}"


def _with_state(found: Found, package_id: str, consent: Consent, descriptions: Descriptions) -> Package:
    choices = consent.choices(package_id, found.origin)
    state: State
    if not found.program:
        state = Invalid(joined(found.problems))
    elif not choices.enabled:
        state = Disabled()
    elif not found.program.is_resident:
        state = Ready(found.offer)
    elif isinstance(state := descriptions.state_of(package := candidate(found, package_id, choices)), Ready):
        state = with_offer(package, *state).state
    if isinstance(state, Ready) and choices.pinned is not None:
        state = state._replace(offer=held_to(state.offer, choices.pinned, package_id))
    return Package(package_id, found, choices, effective_settings(choices), state)


def _clash(package_id: str, loser: Found, holder: Found) -> str:
    return (
        f"its id {package_id} is taken by {holder.place}; give one of them another id, or remove one, "
        f"as with: runic mcp remove {shlex.quote(loser.location)}"
    )

"""The prefixed table of tools, made from the packages found and the user's choices.

Consent is decided here and nowhere else: a package is on only if its origin and its id were both approved.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from runic_mcp.errors import CallError, RunicError, did_you_mean, shorten
from runic_mcp.model import BUILTIN_ID, Choices, Description, Package, PythonCode, Tool
from runic_mcp.store.config import Config


class Registry:
    def __init__(
        self,
        found: Iterable[Package],
        switches: dict[str, bool],
        config: Config,
        description_of: Callable[[Package], Description | str | None],
        only: Sequence[str] = (),
    ) -> None:
        self._only = only
        self.choices = config.all_choices()
        """By id and origin, also of packages that are gone."""
        self.guards = sorted(key for key, choices in self.choices.items() if choices.guard)
        self.by_id: dict[str, Package] = {}
        """The package that holds each id. It may have a problem."""
        nameless = []
        claims = [self._with_choices(package, switches, config) for package in found]
        for package in sorted(claims, key=lambda claim: self._precedence(claim, switches, config)):
            if holder := self.by_id.get(package.id):
                package = replace(package, enabled=False, problem=package.problem or _clash(package, holder))
            if holder or not package.id:
                nameless.append(package)
            else:
                self.by_id[package.id] = _described(package, description_of)
        self.by_id = dict(sorted(self.by_id.items(), key=lambda item: (item[0] != BUILTIN_ID, item[0])))
        self.packages = [*self.by_id.values(), *nameless]

    def is_on(self, package: Package, tool: Tool) -> bool:
        return package.enabled and not package.problem and tool.name not in package.choices.hidden_tools

    def served(self) -> Iterator[tuple[Package, Tool]]:
        for package in self.by_id.values():
            for tool in package.tools.values():
                if self.is_on(package, tool) and is_selected(package.prefixed(tool), self._only):
                    yield package, tool

    def served_names(self) -> list[str]:
        return [package.prefixed(tool) for package, tool in self.served()]

    def callable_tool(self, name: str) -> tuple[Package, Tool]:
        """The tool, or an error that says why it cannot be called."""
        package_id, _, tool_name = name.partition("_")
        package = self.by_id.get(package_id)
        if not is_selected(name, self._only):
            raise CallError(f"This server has no tool {shorten(name)}: it was started with --only.", "refused")
        if package and package.problem:
            raise CallError(f"Package {package.id} is broken: {package.problem}")
        if package and not package.enabled:
            raise CallError(
                f"Package {package.id} is disabled. Enable it with: runic mcp enable {package.id}", "refused"
            )
        tool = package.tools.get(tool_name) if package else None
        if package and (tool or not package.tools) and (problem := settings_problem(package)):
            raise CallError(f"Package {package.id} cannot run: {problem}", "refused")
        if package and tool_name in package.description.left_out:
            raise CallError(f"There is no tool {name}: runic_tools of {package.id} does not return it.", "refused")
        if not package or not tool:
            raise CallError(self.unknown("tool", name, self.served_names()), "refused")
        if not self.is_on(package, tool):
            raise CallError(f"The tool {name} is disabled. Enable it with: runic mcp enable {name}", "refused")
        return package, tool

    def package(self, package_id: str) -> Package:
        if package_id not in self.by_id:
            raise RunicError(self.unknown("package", package_id, self.by_id))
        return self.by_id[package_id]

    def named(self, name: str) -> tuple[Package, Tool | None]:
        """The package or the tool that the user means, whatever its state."""
        package_id, separator, tool_name = name.partition("_")
        package = self.by_id.get(package_id)
        if package and (not separator or tool_name in package.tools):
            return package, package.tools.get(tool_name)
        if package and not package.tools:
            self.callable_tool(name)  # Raises with the reason why its tools are not known.
        raise RunicError(self.unknown("package or tool", name, self.names()))

    def names(self) -> list[str]:
        """Every id and every tool."""
        return [*self.by_id, *(p.prefixed(tool) for p in self.by_id.values() for tool in p.tools.values())]

    def unknown(self, kind: str, name: str, known: Iterable[str]) -> str:
        for package in self.packages:
            if not package.id and os.path.basename(package.location) == name.partition("_")[0]:
                return f"The package in {package.location} is invalid: {package.problem}"
        return f"There is no {kind} {shorten(name)}.{did_you_mean(name, known)} See: runic mcp list"

    def _with_choices(self, package: Package, switches: dict[str, bool], config: Config) -> Package:
        approved_id = config.approved_id(package.location) if package.is_folder else None
        if approved_id and not package.id:  # A half-saved manifest keeps its id, so that errors can name it.
            package = replace(package, id=approved_id)
        choices = config.choices(package)
        if package.is_folder:
            enabled = switches.get(package.location, False) and approved_id in (None, package.id)
        else:
            enabled = choices.enabled or package.source == "built-in"
        return with_settings(package, choices, enabled)

    def _precedence(self, package: Package, switches: dict[str, bool], config: Config) -> tuple[bool, ...]:
        """Of two claims to an id, the enabled one wins, then one that works, then one that the user knows."""
        approved = config.approved_id(package.location) == package.id or package.choices.enabled
        known = package.location in switches or (package.id, package.origin) in self.choices
        return not package.enabled, not (package.enabled and approved), bool(package.problem), not known


def is_selected(name: str, only: Sequence[str]) -> bool:
    return not only or any(fnmatchcase(name, pattern) for pattern in only)


def with_settings(package: Package, choices: Choices, enabled: bool = False) -> Package:
    """A granted variable of the host's environment comes before a stored value."""
    granted = {name: os.environ[name] for glob in choices.pass_env for name in os.environ if fnmatchcase(name, glob)}
    return replace(package, enabled=enabled, choices=choices, settings={**choices.settings, **granted})


def settings_problem(package: Package) -> str | None:
    if package.description.settings_problem:
        return package.description.settings_problem
    for setting in package.description.settings:
        if setting.required and not package.settings.get(setting.name):
            return f"the setting {setting.name} is missing. Set it with: runic mcp set {package.id} {setting.name}"
    return None


def _described(package: Package, description_of: Callable[[Package], Description | str | None]) -> Package:
    if not package.enabled or package.problem or not isinstance(package.program, PythonCode):
        return package
    unknown = Description(settings=package.description.settings)  # The manifest still says which are secret.
    match description_of(package):
        case None:
            return replace(package, description=unknown, awaits_description=True)
        case str() as failure:
            return replace(package, description=unknown, problem=failure)
        case description:
            declared = {setting.name: setting for setting in (*package.description.settings, *description.settings)}
            return replace(package, description=replace(description, settings=tuple(declared.values())))


def _clash(package: Package, holder: Package) -> str:
    fix = (
        f"remove one of them by its distribution's name, such as {package.location}"
        if package.source == "pip"
        else "change the id in its manifest"
    )
    if holder.source == "registered":
        fix += f", or run: runic mcp remove {shlex.quote(holder.location)}"
    return f"its id {package.id} is taken by {holder.origin}; {fix}"

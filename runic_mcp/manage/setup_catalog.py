"""The catalog of `serve --setup`. It has only the user's guards, and the file's packages that the user has synced."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import Registry
from runic_mcp.errors import CallError, RunicError
from runic_mcp.manage.plan import plan_setup
from runic_mcp.manage.setup_file import Paths, read_setup
from runic_mcp.manage.specs import record_of
from runic_mcp.model import Offer, Package, Prompt, Ready, Stamps, Tool
from runic_mcp.names import BUILTIN_ID, served_name, split_name
from runic_mcp.schemas import Schema
from runic_mcp.sources.builtin import READ_ONLY
from runic_mcp.store.files import take_stamps
from runic_mcp.store.home import Home

_NOTICE_TOOL = "setup_needed"
_NO_ARGUMENTS = Schema({"type": "object", "properties": {}})


class SetupCatalog(Catalog):
    def __init__(self, home: Home, only: Sequence[str], path: Path) -> None:
        self._places = [path]
        with suppress(OSError):  # A client may be started in a subfolder of the project, or in one that is gone.
            self._places = list(dict.fromkeys(folder / path for folder in (Path.cwd(), *Path.cwd().parents)))
        self._has_stamps = False
        super().__init__(home, only)

    def stamps(self) -> Stamps | None:
        return super().stamps() if self._has_stamps else None

    def make_registry(self) -> Registry:
        path = self._find_file()
        self.registry = super().make_registry()  # The plan is made against the whole home.
        ask = f"Ask the user to run this in a terminal: {shlex.join(['runic', 'mcp', 'sync', str(path)])}"
        try:
            paths = Paths(path.parent)
            setup, self.destinations = read_setup(self.home, path, paths), paths.destinations
        except (RunicError, OSError):  # The cause may quote the file, whose words the model is not to be given.
            setup, notice = [], f"The set-up file is missing or has a mistake, so no package is served. {ask}"
        else:
            notice = ""
        self._watched_paths |= take_stamps(record_of(self.home, one.distribution) for one in setup if one.source)
        steps = [step for step in plan_setup(self, setup) if step.wanted.choices.enabled]
        waiting = [step for step in steps if not step.is_in_force]
        if any(step.wanted.choices.guard and not step.before.guard for step in waiting):
            waiting = steps  # The file does not mean the others to run without its guard.
        served = {step.id: step.found.origin for step in steps if step.is_in_force and waiting is not steps}
        if waiting:
            ids = ", ".join(step.id for step in waiting)
            notice = f"{ask}\nUntil then, these packages of the project are not served: {ids}."
        # Why a package waits may lie in files that no scan has stamped.
        self._has_stamps = not notice and all(step.is_from_known_files for step in steps)
        registry = _SetupRegistry(self._found, self.consent, self.descriptions, self._only)
        registry.narrow(served, {guard for guard, _ in self.consent.guards}, notice)
        return registry

    def _find_file(self) -> Path:
        """Like the user's choices, each place up to the one that has the file is checked at each call."""
        for place in self._places:
            stamps = take_stamps([place])
            self.consent.files |= stamps
            self._watched_paths |= stamps
            if any(stamps.values()):
                return place
        return self._places[0]


class _SetupRegistry(Registry):
    def narrow(self, served: dict[str, str], guards: set[str], notice: str) -> None:
        """`served` has each package's origin. What is not in `by_id` is never started."""
        self.notice = notice
        self._ids = {
            key for key, package in self.by_id.items() if key == BUILTIN_ID or served.get(key) == package.origin
        }
        self.by_id = {
            key: package if key in self._ids else _only_as_guard(package)
            for key, package in self.by_id.items()
            if key in self._ids | guards
        }
        self.rejected = []
        if notice:  # Some clients ignore a server's instructions, and none reads them twice.
            builtin = self.by_id[BUILTIN_ID]
            tools = {
                **builtin.offer.tools,
                _NOTICE_TOOL: Tool(_NOTICE_TOOL, notice, _NO_ARGUMENTS, annotations=READ_ONLY),
            }
            self.by_id[BUILTIN_ID] = replace(builtin, state=Ready(replace(builtin.offer, tools=tools)))

    def find(self, kind: Literal["tool", "prompt"], name: str) -> tuple[Package, Tool | Prompt]:
        if self.notice and name == served_name(BUILTIN_ID, _NOTICE_TOOL):
            raise CallError(self.notice, "refused")
        if split_name(name)[0] not in self._ids:
            only = f"This server has no {kind} {name[:200]}: it serves only the packages of its set-up file."
            raise CallError(f"{only} {self.notice}".strip(), "refused")
        return super().find(kind, name)


def _only_as_guard(package: Package) -> Package:
    if not isinstance(package.state, Ready):
        return package
    offer = package.offer
    hooks = Offer(settings=offer.settings, settings_problems=offer.settings_problems, guard_hooks=offer.guard_hooks)
    return replace(package, state=package.state._replace(offer=hooks))

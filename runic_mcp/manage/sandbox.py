"""Records the user's consent to what a package may do."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.permissions import expanded
from runic_mcp.errors import RunicError
from runic_mcp.model import Package, Permissions, Sandbox
from runic_mcp.process.rights import is_within
from runic_mcp.store.home import Home

_HIDDEN_FILE = re.compile(r"\..*(rc|history|profile|ignore|env|.config)")


def consented(home: Home, package: Package, grants: Permissions | None = None, accept: bool = True) -> Package:
    """The package with the sandbox that it gets by being enabled. Nothing is stored.

    With `grants`, the user confines it. Without `accept`, a confined package keeps the declaration that it had.
    """
    old, declared = package.choices.sandbox, package.found.permissions
    if grants is not None:
        grants = _checked(home, package, grants)
        mode = "on"
    elif old.mode in ("on", "off") or (old.mode == "declared" and (declared is not None or not accept)):
        mode = old.mode
    else:
        mode = "" if declared is None else "unavailable" if why_not_confined() else "declared"
    sandbox = Sandbox(mode)
    if sandbox.is_confined:
        accepted = (declared or Permissions()) if accept or not old.is_confined else old.accepted
        added = grants or Permissions()
        # A grant that has become a link stops the package, until the user grants where it leads.
        kept = old.granted.mapped(lambda path: None if path != os.path.realpath(path) in added.paths() else path)
        sandbox = Sandbox(mode, accepted, kept | added, old.links)
    return with_links(package, replace(package, choices=replace(package.choices, sandbox=sandbox)))


def with_links(before: Package, after: Package) -> Package:
    """Record where each newly named path leads, and make a folder that is to be written.

    A path that was named before is not looked at again, since the package may have put a link there.
    """
    sandbox = after.choices.sandbox
    known, named = (expanded(package, package.choices.sandbox.accepted) for package in (before, after))
    links = dict(sandbox.links)
    for path in named.paths():
        target = os.path.realpath(path)
        if path not in known.paths() or target in sandbox.granted.paths():
            links[path] = target
    for path in {*named.write, *sandbox.granted.write} - {*known.write, *before.choices.sandbox.granted.write}:
        if not Path(path).suffix and not _HIDDEN_FILE.fullmatch(Path(path).name):
            with suppress(OSError):  # Linux can grant only what exists.
                os.makedirs(os.path.realpath(path), exist_ok=True)
    sandbox = sandbox._replace(links={path: target for path, target in links.items() if path != target})
    return replace(after, choices=replace(after.choices, sandbox=sandbox))


def confine_package(catalog: Catalog, package_id: str, grants: Permissions, reset: bool = False) -> None:
    with catalog.editing() as consent:
        package = _valid_package(catalog, package_id)
        if reset:
            sandbox = package.choices.sandbox._replace(granted=Permissions())
            package = replace(package, choices=replace(package.choices, sandbox=sandbox))
        sandbox = consented(catalog.home, package, grants, accept=False).choices.sandbox
        if package.choices.sandbox.mode == "declared" and (grants != Permissions() or reset):
            sandbox = sandbox._replace(mode="declared")  # To grant more is no wish for confined builds.
        consent.confine((package.id, package.origin), sandbox)


def release_package(catalog: Catalog, package_id: str) -> None:
    with catalog.editing() as consent:
        package = _valid_package(catalog, package_id)
        _refuse_without_process(package)
        consent.confine((package.id, package.origin), Sandbox("off"))


@cache
def why_not_confined() -> str | None:
    """None once a real process has shown that a grant works and a denial holds."""
    from runic_mcp.process.sandbox import self_test

    return self_test()


def require_confinement() -> None:
    if reason := why_not_confined():
        raise RunicError(f"Nothing was changed, because this machine cannot confine a package: {reason}")


def _valid_package(catalog: Catalog, package_id: str) -> Package:
    package = catalog.registry.package(package_id)
    if not package.found.program:
        raise RunicError(f"Package {package.id} is invalid: {package.problem}")
    return package


def _refuse_without_process(package: Package) -> None:
    if package.program.own_paths() is None:
        raise RunicError(f"Package {package.id} starts no process on this machine, so it has no sandbox.")


def out_of_reach(home: Home, permissions: Permissions) -> Iterator[str]:
    """Names each of these resolved paths that no permission opens, and says why."""
    if not permissions.paths():  # Spares most commands the import.
        return
    from runic_mcp.host.confinement import rights_of

    rights = rights_of(home, permissions)
    for path in permissions.paths():
        if is_within(path, map(os.path.realpath, rights.hidden)):
            yield f"{path} is in the Runic home, which no confined package can reach."
        elif path in permissions.write and is_within(path, map(os.path.realpath, rights.read_only)):
            yield f"{path} holds the host's own code, which a confined package can only read."


def _checked(home: Home, package: Package, grants: Permissions) -> Permissions:
    _refuse_without_process(package)
    require_confinement()
    grants = grants.mapped(lambda path: os.path.realpath(os.path.expanduser(path)))
    for path in grants.paths():
        if path.encode(errors="replace").decode() != path:
            raise RunicError(f"{path} is not UTF-8 text, so it cannot be stored. Rename it, or grant its folder.")
    if reason := next(out_of_reach(home, grants), None):
        raise RunicError(f"{reason} Nothing was changed.")
    return grants

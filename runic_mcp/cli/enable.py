"""`enable`, `disable` and `reload`."""

import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial

import click

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import settings_problem, ungranted_notice
from runic_mcp.cli.catalog import describe_missing, described_catalog, ids_and_tools, package_ids
from runic_mcp.cli.output import counted, tell
from runic_mcp.cli.sandbox import report_access, sandbox_options
from runic_mcp.errors import RunicError, joined
from runic_mcp.manage.settings import SERVERS_LET_GO_SECONDS, complete_names
from runic_mcp.manage.switches import (
    disable_package,
    enable_package,
    make_guard,
    pin_package,
    reload_package,
    switch_tool,
)
from runic_mcp.model import Package, Permissions, Ready
from runic_mcp.names import BUILTIN_ID, SAFE_NAME_LENGTH, served_name
from runic_mcp.store.home import Home


@click.command()
@click.argument("names", metavar="ID|TOOL...", nargs=-1, required=True, shell_complete=ids_and_tools)
@click.option(
    "--pass-env", metavar="GLOB", multiple=True, help="Grant it the environment variables that match. May be repeated."
)
@click.option("--guard", is_flag=True, help="Let it see, deny and change the calls of every package.")
@click.option(
    "--pin/--no-pin", default=None, help="Hide its new or changed tools from clients until you enable it again."
)
@click.option("--roots/--no-roots", default=None, help="Let a mounted server ask your client for its folders.")
@click.option("--sampling/--no-sampling", default=None, help="Let a mounted server use your client's model.")
@sandbox_options
def enable(
    names: tuple[str, ...],
    pass_env: tuple[str, ...],
    guard: bool,
    pin: bool | None,
    roots: bool | None,
    sampling: bool | None,
    grants: Permissions | None,
) -> None:
    """Switch on packages, or single tools.

    A package that declares its permissions is confined to them. Any other runs with your own access to files and the
    network, unless you give --sandbox. A glob such as 'git_*' matches tools.

    \b
    Example:
      runic mcp enable runeya --pass-env 'RUNEYA_*'
    """
    has_options = pass_env or guard or (pin, roots, sampling, grants) != (None,) * 4
    if has_options and (names[1:] or "_" in names[0]):
        raise click.UsageError("The options are for a package. Give the id of just one, and no tool.")
    passed_on = {kind: is_on for kind, is_on in {"roots": roots, "sampling": sampling}.items() if is_on is not None}
    _each(names, partial(_enable, pass_env=pass_env, guard=guard, pin=pin, passed_on=passed_on, grants=grants))


def _enable(
    name: str,
    pass_env: tuple[str, ...],
    guard: bool,
    pin: bool | None,
    passed_on: dict[str, bool],
    grants: Permissions | None,
) -> None:
    if "_" in name:
        package = switch_tool(described_catalog(name), name, on=True)
        rest = "" if package.choices.enabled else f" Its package is still off; run: runic mcp enable {package.id}"
        tell(f"Enabled {name}.{rest}")
        return
    catalog = Catalog(Home.locate())
    enable_package(catalog, name, pass_env, passed_on, grants)
    if failure := _describe_afresh(catalog, name):
        if not _is_described(catalog.registry.package(name)):
            raise _enabled_but_broken(name, failure, guard)
        tell(f"It keeps its earlier list of tools, because just now {failure}")
    if pin is not None or catalog.registry.package(name).choices.pinned is not None:
        for accepted in pin_package(catalog, name, pin is not False):
            tell(f"Accepted: {accepted}")
    report_enabled(catalog, name, as_guard=guard)


@click.command()
@click.argument("names", metavar="ID|TOOL...", nargs=-1, required=True, shell_complete=ids_and_tools)
def disable(names: tuple[str, ...]) -> None:
    """Switch off packages, or single tools.

    A package also loses the variables that it was granted, and stops being a guard. Its settings and its sandbox stay.
    A glob with an underscore, such as 'git_*', matches tools. One with none matches packages.

    \b
    Example:
      runic mcp disable git_blame
    """
    _each(names, _disable, globs_name_packages=True)


def _disable(name: str) -> None:
    if "_" in name:
        switch_tool(described_catalog(name), name, on=False)
    else:
        disable_package(Catalog(Home.locate()), name)
    tell(f"Disabled {name}.")


@click.command()
@click.argument("package_id", metavar="ID", shell_complete=package_ids)
def reload(package_id: str) -> None:
    """Read a package's tools again, and restart it for every client.

    Use it after a change that the host cannot see, such as an upgrade of a library. Running calls finish first.

    \b
    Example:
      runic mcp reload sqlite
    """
    catalog = Catalog(Home.locate())
    reload_package(catalog, package_id)
    if (failure := _describe_afresh(catalog, package_id)) and not _is_described(catalog.registry.package(package_id)):
        raise RunicError(f"Package {package_id} was reloaded, but {failure}")
    tell(f"Reloaded {package_id}, with {_tool_names(catalog.registry.package(package_id))}.")


def report_enabled(catalog: Catalog, package_id: str, as_guard: bool = False) -> None:
    """Describe a package that was just enabled, and say what it offers and what it still needs."""
    from runic_mcp.backends import backend_of

    describe_missing(catalog, package_id)
    for short, full in complete_names(catalog, package_id).items():
        tell(f"The setting {short} is now stored as {full}, which is the package's name for it.")
    describe_missing(catalog, package_id)
    package = catalog.registry.package(package_id)
    if package.problem:
        raise _enabled_but_broken(package.id, package.problem, as_guard)
    if as_guard:
        make_guard(catalog, package)
    role = " as a guard" if as_guard or package.choices.guard else ""
    role += ", pinned," * (package.choices.pinned is not None)
    tell(f"Enabled {package.id}{role} from {package.found.place}, with {_tool_names(package)}.")
    report_access(package)
    if problem := joined(backend_of(package).check(package)) or settings_problem(package):
        tell(f"It cannot run yet: {problem}")
    if notice := ungranted_notice(package):
        tell(notice)
    for left_out in package.offer.left_out:
        tell(f"Left out: {left_out.message}")
    for name in (served_name(package.id, name) for name in package.offer.tools):
        if len(name) > SAFE_NAME_LENGTH:
            tell(f"{name} has {len(name)} characters, and clients may cut or reject a name past {SAFE_NAME_LENGTH}.")
    for ids, conflict in catalog.registry.resources.conflicts() if package.offer.resources else ():
        if package.id in ids:
            tell(conflict)
    if package.offer.guard_hooks and not (as_guard or package.choices.guard):
        tell(f"Its guard hooks are off. To let it see every call, run: runic mcp enable {package.id} --guard")


def _each(typed: tuple[str, ...], switch: Callable[[str], None], globs_name_packages: bool = False) -> None:
    """One failure does not stop the others."""
    names = [name for text in typed for name in (_matching(text, globs_name_packages) if _is_glob(text) else [text])]
    errors = []
    for name in dict.fromkeys(names):
        try:
            switch(name)
        except RunicError as error:
            errors.append(str(error))
    if errors:
        raise RunicError("\n".join(errors))


def _is_glob(text: str) -> bool:
    return not {*"*?["}.isdisjoint(text)


def _matching(glob: str, may_name_packages: bool) -> list[str]:
    if "_" not in glob and not may_name_packages:
        raise RunicError("Enabling a package is consent to run it, so give each one's id, and not a glob.")
    known = described_catalog().registry.names()
    names = [
        name for name in known if fnmatchcase(name, glob) and ("_" in name) == ("_" in glob) and name != BUILTIN_ID
    ]
    if not names:
        raise RunicError(f"Nothing matches {glob}, so nothing was changed. See: runic mcp list")
    return names


def _describe_afresh(catalog: Catalog, package_id: str) -> str | None:
    """Whatever the cache holds. Returns the reason if the package does not start."""

    def describe() -> str | None:
        from runic_mcp.host import run_with_host

        return run_with_host(catalog, lambda host: host.supervisor.describe(catalog.registry.package(package_id)))

    if not catalog.registry.package(package_id).program.is_resident or not (failure := describe()):
        return None
    state = catalog.registry.package(package_id).state
    if isinstance(state, Ready) and state.is_provisional:  # It has run before, and may collide with its old worker.
        time.sleep(SERVERS_LET_GO_SECONDS)
        catalog.refresh()
        return None if _is_described(catalog.registry.package(package_id)) else describe()
    return failure


def _is_described(package: Package) -> bool:
    return isinstance(package.state, Ready) and not package.state.is_provisional


def _enabled_but_broken(package_id: str, reason: str, as_guard: bool) -> RunicError:
    state = "is enabled, not yet as a guard," if as_guard else "is enabled"
    return RunicError(f"Package {package_id} {state} and will work once this is fixed: {reason}")


def _tool_names(package: Package) -> str:
    names = [served_name(package.id, name) for name in package.offer.tools]
    others = {"resource": len(package.offer.resources), "prompt": len(package.offer.prompts)}
    first = "".join(f"{counted(count, noun)}, " for noun, count in others.items() if count).removesuffix(", ")
    tools = counted(len(names), "tool") + (f": {', '.join(names)}" if 0 < len(names) <= 8 else "")
    return f"{first} and {tools}" if first else tools

"""`install` and `upgrade`."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import click

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.permissions import permissions_in_words
from runic_mcp.cli.catalog import describe_missing, package_ids
from runic_mcp.cli.enable import report_enabled
from runic_mcp.cli.output import clean, tell
from runic_mcp.cli.sandbox import sandbox_options
from runic_mcp.errors import RunicError
from runic_mcp.manage.settings import set_values
from runic_mcp.model import Permissions, Setting, Tool
from runic_mcp.schemas import Schema
from runic_mcp.sources.packs import installed_distributions
from runic_mcp.store import environments
from runic_mcp.store.home import Home

if TYPE_CHECKING:
    from runic_mcp.manage.packs import Installed
    from runic_mcp.manage.specs import PackSource

T = TypeVar("T")

_UNKNOWN = "cannot be known without building"

_dry_run_option = click.option(
    "--dry-run",
    is_flag=True,
    help="Only show the version, source, dependencies and permissions. Run no code of the pack.",
)


@click.command()
@click.argument("spec")
@click.option("-e", "--editable", is_flag=True, help="Run the code in that folder, so that edits take effect at once.")
@_dry_run_option
@sandbox_options
def install(spec: str, editable: bool, dry_run: bool, grants: Permissions | None) -> None:
    """Install a pack in an environment of its own, and enable it.

    SPEC is a name on your package index, a wheel, an sdist, a project's folder or a git URL, with extras if you like.
    A pack that is installed already is replaced, and keeps its settings and grants. If it was disabled, it stays so.
    With --sandbox, its build is confined too.

    \b
    Example:
      runic mcp install ./example_plugins/sqlite
    """
    from runic_mcp.host import run_with_host
    from runic_mcp.manage.packs import install_pack, refuse_a_strangers
    from runic_mcp.manage.specs import parse_spec

    catalog, source = Catalog(Home.locate()), parse_spec(spec, editable)
    if dry_run:
        refuse_a_strangers(catalog, source)
        _print_preview(catalog.home, source)
        return
    tell(f"Installing {source} ...")
    _report(catalog, run_with_host(catalog, partial(install_pack, source=source, grants=grants)))


@click.command()
@click.argument("names", metavar="[ID]...", nargs=-1, shell_complete=package_ids)
@_dry_run_option
def upgrade(names: tuple[str, ...], dry_run: bool) -> None:
    """Upgrade packs from where they came.

    With no ID, it upgrades them all. A pack keeps its settings and grants, and a disabled pack stays disabled.
    A pack that is up to date is left alone. One failure does not stop the others.

    \b
    Example:
      runic mcp upgrade sqlite --dry-run
    """
    from runic_mcp.manage.packs import distribution_of

    catalog = Catalog(Home.locate())
    installed = environments.in_use(catalog.home)
    if not names and not installed:
        tell("No pack is installed.")
    done, failed = set(), []
    for name in names or installed:
        try:
            distribution = distribution_of(catalog, name) if names else name
            if distribution not in done:
                done.add(distribution)
                _upgrade(catalog, distribution, dry_run)
        except (RunicError, OSError) as error:
            failed.append(name)
            tell(f"Error: {error}")
    if failed:
        raise RunicError(f"Could not upgrade {', '.join(failed)}.") if len(names or installed) > 1 else SystemExit(1)


def ask_for_required_settings(catalog: Catalog, package_id: str) -> None:
    """Only on a terminal. An empty answer skips a setting."""
    if not sys.stdin.isatty():
        return
    describe_missing(catalog, package_id)
    package = catalog.registry.package(package_id)
    required = (setting for setting in package.offer.settings if setting.required)
    ask_for_settings(catalog, package_id, [setting for setting in required if not package.settings.get(setting.name)])


def ask_for_settings(catalog: Catalog, package_id: str, settings: list[Setting]) -> None:
    for setting in settings:
        while value := _ask(setting):
            try:
                set_values(catalog, package_id, {setting.name: value})
                break
            except RunicError as error:
                tell(str(error))


def _ask(setting: Setting) -> str:
    about = f" ({clean(setting.description)})" if setting.description else ""
    question = f"{clean(setting.name)}{about}, or Enter to skip"
    return str(click.prompt(question, default="", show_default=False, hide_input=setting.secret, err=True))


def _upgrade(catalog: Catalog, distribution: str, dry_run: bool) -> None:
    from runic_mcp.host import run_with_host
    from runic_mcp.manage.packs import upgrade_pack
    from runic_mcp.manage.specs import installed_source

    source = installed_source(catalog.home, distribution)
    if dry_run:
        _print_preview(catalog.home, source.newest())
        return
    tell(f"Checking {source.newest()} ...")
    if installed := run_with_host(catalog, partial(upgrade_pack, distribution=distribution)):
        _report(catalog, installed)
    else:
        tell(f"{distribution} {source.version} is up to date.")


def _report(catalog: Catalog, installed: "Installed") -> None:
    packs, earlier = installed.build.packs, installed.earlier_version
    instead = f", in place of {earlier}" if earlier not in (None, packs[0].version) else ""
    tell("\n".join([f"Installed {packs[0].name} {packs[0].version}{instead}.", *installed.build.notes]))
    if installed.earlier_tools is not None:
        for verb, name in _differences(installed.earlier_tools, installed.tools, _is_same_tool):
            tell(f"  {verb} tool {_tool_label(name, installed.tools.get(name) or installed.earlier_tools[name])}")
    elif earlier:
        labels = (_tool_label(name, tool) for name, tool in installed.tools.items())
        tell(f"Its earlier tools are not known. It now has: {', '.join(labels) or 'none'}")
    for package in [package for package in catalog.registry.by_id.values() if package.origin == packs[0].origin]:
        if package.choices.enabled:
            ask_for_required_settings(catalog, package.id)
            report_enabled(catalog, package.id)
        else:
            tell(f"Package {package.id} stays disabled. Enable it with: runic mcp enable {package.id}")
    for (package_id, origin), choices in catalog.consent.stored.items():
        if origin == packs[0].origin and all(pack.id != package_id for pack in packs):
            warning = " It was a guard, so every call is now blocked." if choices.guard else ""
            tell(f"It no longer has the package {package_id}.{warning} Run: runic mcp remove {package_id}")


def _differences(
    old: Mapping[str, T], new: Mapping[str, T], is_same: Callable[[T, T], bool]
) -> Iterator[tuple[str, str]]:
    yield from (("added", name) for name in new if name not in old)
    yield from (("changed", name) for name in new if name in old and not is_same(old[name], new[name]))
    yield from (("dropped", name) for name in old if name not in new)


def _is_same_tool(old: Tool, new: Tool) -> bool:
    def facts(tool: Tool) -> list[object]:
        return [value.definition if isinstance(value, Schema) else value for value in vars(tool).values()]

    return facts(old) == facts(new)


def _tool_label(name: str, tool: Tool) -> str:
    return name + " (destructive)" * bool((tool.annotations or {}).get("destructiveHint"))


def _print_preview(home: Home, source: "PackSource") -> None:
    from runic_mcp.manage.packs import earlier_source
    from runic_mcp.manage.preview import preview_pack

    preview = asyncio.run(preview_pack(home, source))
    new = preview.source
    old = earlier_source(home, new.name) if new.name else None
    origin = f"your package index, as {source}" if source.kind == "index" else new.arguments()
    lines = [new.name or str(source), f"  version: {new.version or _UNKNOWN}"]
    lines[-1] += f" (installed: {old.version})" if old else ""
    lines.append(f"  source: {origin}")
    if old and (old.kind, old.location, old.commit) != (new.kind, new.location, new.commit):
        lines[-1] += f" (installed: {old.arguments()})"

    if (wanted := preview.dependencies) is None:
        lines.append(f"  dependencies: {_UNKNOWN}")
    else:
        installed = installed_distributions(environments.link_of(home, new.name)) if old else {}
        present = {name: distribution.version for name, distribution in installed.items() if name != new.name}
        changes = list(_differences(present, wanted, lambda before, after: after in ("", before)))
        lines.append("  dependencies:" if changes else "  dependencies: no change")
        for verb, name in changes:
            lines.append(f"    {verb} {name} {' -> '.join(filter(None, [present.get(name), wanted.get(name)]))}")

    if preview.permissions is None:
        lines.append(f"  permissions: {_UNKNOWN}")
    for name, declared in (permissions := preview.permissions or {}).items():
        label = f"  permissions of {name}:" if len(permissions) > 1 else "  permissions:"
        lines.append(f"{label} {'full access' if declared is None else f'it {permissions_in_words(declared)}'}")
    for line in (*lines, *(f"  {note}" for note in preview.notes)):
        click.echo(clean(line.rstrip()))

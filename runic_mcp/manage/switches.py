"""Turns packages, tools and guards on and off."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from runic_mcp.catalog import Catalog
from runic_mcp.describer import failed_to_load
from runic_mcp.errors import RunicError
from runic_mcp.model import BUILTIN_ID, Package
from runic_mcp.store.config import Config
from runic_mcp.store.registrations import Registrations


@contextmanager
def editing_config(catalog: Catalog) -> Iterator[Config]:
    """Lock the home, bring the catalog up to date, and save the config if the block ends well."""
    with catalog.home.lock():
        config = Config.read(catalog.home)
        catalog.scan()
        yield config
        config.write(catalog.home)


def enable_package(catalog: Catalog, package_id: str, pass_env: Sequence[str] = ()) -> None:
    with catalog.home.lock():
        catalog.scan()
        package = catalog.registry.package(package_id)
        if package.problem and not failed_to_load(package):
            raise RunicError(f"Package {package.id} is invalid: {package.problem}")
        give_consent(catalog, package, pass_env)


def give_consent(catalog: Catalog, package: Package, pass_env: Sequence[str] = ()) -> None:
    """Call with the lock held. The switch is written last, so a write that fails leaves the package off."""
    config = Config.read(catalog.home)
    grants = list(dict.fromkeys([*config.choices(package).pass_env, *pass_env]))
    config.change(package.id, package.origin, pass_env=grants, enabled=package.source == "pip")
    if not package.is_folder:
        config.write(catalog.home)
        return
    registrations = Registrations.read(catalog.home)
    config.approve(package.location, package.id)
    config.write(catalog.home)
    registrations.switch(package.location, True)
    registrations.write(catalog.home)


def refuse_taken_id(catalog: Catalog, package: Package) -> None:
    holder = catalog.registry.by_id.get(package.id)
    if holder and holder.enabled and holder.origin != package.origin:
        verb = "disable" if holder.source == "mcpservers" else "remove"
        raise RunicError(
            f"The id {package.id} is taken by {holder.origin}. Give the new package another id or, "
            f"if it replaces that one, first run: runic mcp {verb} {package.id}"
        )


def make_guard(catalog: Catalog, package: Package) -> None:
    if not package.description.guard_hooks:
        raise RunicError(
            f"Package {package.id} is enabled, but cannot be a guard: "
            "it has neither runic_before_call nor runic_after_call."
        )
    with editing_config(catalog) as config:
        config.change(package.id, package.origin, guard=True)


def disable_package(catalog: Catalog, package_id: str) -> None:
    """Switch off every claim to the id, even of packages that are gone, and withdraw their grants."""
    if package_id == BUILTIN_ID:
        raise RunicError("The built-in package stays on. Switch off a tool of it with: runic mcp disable runic_limits")
    with catalog.home.lock():
        catalog.scan()
        registry = catalog.registry
        origins = {package.origin for package in registry.packages if package.id == package_id}
        origins |= {folder for folder, known_id in catalog.enabled_folders().items() if known_id == package_id}
        if folders := [origin for origin in origins if origin.startswith("/")]:
            registrations = Registrations.read(catalog.home)
            for folder in folders:
                registrations.switch(folder, False)
            registrations.write(catalog.home)
        config = Config.read(catalog.home)
        origins |= {origin for claimed_id, origin in registry.choices if claimed_id == package_id}
        if not origins:
            raise RunicError(registry.unknown("package", package_id, registry.by_id))
        for origin in origins:
            config.change(package_id, origin, enabled=False, guard=False, pass_env=[])
        config.write(catalog.home)


def forget_missing(catalog: Catalog, package_id: str) -> None:
    """Drop the settings and choices of an id that no package has any more."""
    disable_package(catalog, package_id)
    with editing_config(catalog) as config:
        for known_id, origin in config.all_choices():
            if known_id == package_id:
                config.forget(known_id, origin)


def switch_tool(catalog: Catalog, name: str, on: bool) -> Package:
    with editing_config(catalog) as config:
        package, tool = catalog.registry.named(name)
        assert tool is not None
        hidden = set(package.choices.hidden_tools) - {tool.name}
        config.change(package.id, package.origin, hidden_tools=sorted(hidden if on else {*hidden, tool.name}))
    return package

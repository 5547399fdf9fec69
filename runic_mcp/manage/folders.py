"""Registers folders by path, and drops registrations."""

import os
from pathlib import Path

from plugins_sdk._run import MANIFEST_NAME
from runic_mcp.catalog import Catalog
from runic_mcp.errors import RunicError
from runic_mcp.manage.switches import give_consent, refuse_taken_id
from runic_mcp.model import Package
from runic_mcp.sources.folders import read_folder
from runic_mcp.store.config import Config
from runic_mcp.store.registrations import Registrations


def resolve_folder(typed: str) -> Path:
    """The folder that the user means by a relative path, `~`, or the path of its manifest."""
    path = Path(os.path.expanduser(typed))
    return Path(os.path.realpath(path.parent if path.name == MANIFEST_NAME else path))


def existing_folder(typed: str) -> Path:
    folder = resolve_folder(typed)
    if not os.path.isdir(folder):
        raise RunicError(f"{folder} is not a folder. Give the folder that holds {MANIFEST_NAME}.")
    return folder


def add_folder(catalog: Catalog, typed: str) -> Package:
    package = read_folder(str(existing_folder(typed)), "registered")
    if package.problem:
        raise RunicError(f"Cannot add {package.location}: {package.problem}")
    with catalog.home.lock():
        catalog.scan()
        refuse_taken_id(catalog, package)
        give_consent(catalog, package)
    return package


def drop_registration(catalog: Catalog, package: Package) -> None:
    """Its files and settings stay. Its grants are withdrawn."""
    if package.source == "mcpservers" and Path(package.location).parent != catalog.home.packages_folder.resolve():
        raise RunicError(
            f"A symlink in {catalog.home.packages_folder} leads to {package.location}. "
            "Delete the link, and then run this command again, since a folder that was enabled stays registered."
        )
    if package.source == "mcpservers":
        raise RunicError(
            f"{package.location} is found in {catalog.home.packages_folder}. Move its folder out of there"
            + (f", or run: runic mcp disable {package.id}" if package.id else ".")
        )
    with catalog.home.lock():
        registrations, config = Registrations.read(catalog.home), Config.read(catalog.home)
        registrations.drop(package.location)
        registrations.write(catalog.home)
        config.approve(package.location, None)
        for package_id, origin in config.all_choices():
            if origin == package.origin:
                config.change(package_id, origin, guard=False, pass_env=[])
        config.write(catalog.home)

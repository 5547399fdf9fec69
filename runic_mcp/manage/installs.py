"""Installs, upgrades and removes packs that have an environment of their own.

`mcp-packs/NAME` is a symlink to the environment in use. It moves only after the new environment has loaded the pack.
"""

import os
import shutil
import uuid
from pathlib import Path

from runic_mcp.catalog import Catalog
from runic_mcp.describer import describe_or_explain
from runic_mcp.errors import RunicError
from runic_mcp.host import Host
from runic_mcp.manage.environments import build_environment
from runic_mcp.manage.switches import editing_config, give_consent, refuse_taken_id
from runic_mcp.model import Package
from runic_mcp.registry import with_settings
from runic_mcp.store.config import Config
from runic_mcp.store.files import make_folder
from runic_mcp.store.home import Home

_INSTALL_WAIT_SECONDS = 900
_PREVIOUS = ".previous"


async def install_pack(host: Host, spec: str, editable: bool) -> list[Package]:
    home = host.catalog.home
    Config.read(home)  # A damaged file is better reported before the download.
    with home.lock("install", _INSTALL_WAIT_SECONDS):
        make_folder(_environments(home))
        environment = _environments(home).resolve() / uuid.uuid4().hex[:12]
        try:
            packages = build_environment(environment, spec, editable)
            for package in packages:
                await _try_out(host, package)
            _put_in_use(host.catalog, environment, packages)
        finally:
            _delete_unused(home)
    return packages


def uninstall_pack(catalog: Catalog, package: Package) -> None:
    link = catalog.home.packs / package.location
    if not link.is_symlink():
        raise RunicError(
            f"{package.location} is installed beside the host, not by runic. "
            f"Uninstall it with the tool that put it there, such as: pip uninstall {package.location}"
        )
    with catalog.home.lock("install", _INSTALL_WAIT_SECONDS):
        with editing_config(catalog) as config:
            for package_id, origin in config.all_choices():
                if origin == package.origin:
                    config.forget(package_id, origin)
                    catalog.descriptions.forget(package_id)
        link.unlink(missing_ok=True)
        _delete_unused(catalog.home)


async def _try_out(host: Host, package: Package) -> None:
    refuse_taken_id(host.catalog, package)
    package = with_settings(package, Config.read(host.catalog.home).choices(package))
    outcome = package.problem or await describe_or_explain(host.packs, package)
    if isinstance(outcome, str):
        raise RunicError(f"{package.location} was not installed, and nothing was changed: {outcome}")
    host.catalog.descriptions.put(package, outcome)


def _put_in_use(catalog: Catalog, environment: Path, packages: list[Package]) -> None:
    link = catalog.home.packs / packages[0].location
    with catalog.home.lock():
        catalog.scan()
        for package in packages:
            refuse_taken_id(catalog, package)
        if link.is_symlink():  # Calls in flight may still import from it, so it stays until the next upgrade.
            (environment / _PREVIOUS).symlink_to(link.resolve().name)
        draft = environment / ".link"
        draft.symlink_to(Path(environment.parent.name, environment.name))
        draft.replace(link)
        for package in packages:
            give_consent(catalog, package)


def _delete_unused(home: Home) -> None:
    in_use = [link.resolve() for link in home.packs.iterdir() if link.is_symlink()]
    previous = [os.readlink(path / _PREVIOUS) for path in in_use if (path / _PREVIOUS).is_symlink()]
    for environment in _environments(home).glob("*"):
        if environment.name not in (*previous, *(path.name for path in in_use)):
            shutil.rmtree(environment, ignore_errors=True)


def _environments(home: Home) -> Path:
    return home.packs / ".environments"

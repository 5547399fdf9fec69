"""Stores a package's settings."""

import re

from runic_mcp.catalog import Catalog
from runic_mcp.errors import RunicError, did_you_mean
from runic_mcp.manage.switches import editing_config
from runic_mcp.model import Package
from runic_mcp.store.config import SETTING_NAME_PATTERN

# Linux refuses to start a process with a variable past 128 KiB.
VALUE_LIMIT_BYTES = 100 * 2**10


def set_setting(catalog: Catalog, package_id: str, name: str, value: str) -> tuple[Package, str]:
    """Store the value, and return the package and the setting's full name."""
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise RunicError(f"The value of {name} is not UTF-8 text.") from None
    if "\0" in value or size > VALUE_LIMIT_BYTES:
        raise RunicError("A setting is an environment variable: it holds no NUL byte, and at most 100 KiB.")
    with editing_config(catalog) as config:
        package = catalog.registry.package(package_id)
        name = full_name(package, name)
        config.change(package.id, package.origin, settings={**package.choices.settings, name: value})
    return package, name


def unset_setting(catalog: Catalog, package_id: str, name: str) -> str:
    with editing_config(catalog) as config:
        package = catalog.registry.package(package_id)
        stored = dict(package.choices.settings)
        name = name if name in stored else full_name(package, name)
        if stored.pop(name, None) is None:
            raise RunicError(f"Package {package.id} has no stored setting {name}.{did_you_mean(name, stored)}")
        config.change(package.id, package.origin, settings=stored)
    return name


def full_name(package: Package, name: str) -> str:
    """A declared setting may be named in any case, and without the package's prefix."""
    declared = {setting.name for setting in package.description.settings}
    spellings = (name, name.upper(), f"{package.id}_{name}".upper().replace("-", "_"))
    name = next((spelling for spelling in spellings if spelling in declared), name)
    if not re.fullmatch(SETTING_NAME_PATTERN, name):
        raise RunicError("A setting's name has only letters, digits and underscores, and does not start with a digit.")
    return name

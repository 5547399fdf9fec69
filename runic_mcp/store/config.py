"""`mcp-host.toml`: the user's choices, each bound to a package's id and its origin together."""

import tomllib
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from runic_mcp.errors import RunicError, near_misses
from runic_mcp.model import Choices, Package
from runic_mcp.schemas import SWITCH_RULE, FileFormat
from runic_mcp.store.files import damaged, read_if_present, too_new, write_atomically
from runic_mcp.store.home import Home

FORMAT_VERSION = 1
SETTING_NAME_PATTERN = "^[A-Za-z_][A-Za-z0-9_]*$"
SECONDS_RULE = {"rule": "a number of seconds above 0", "type": "number", "exclusiveMinimum": 0, "maximum": 1e9}


def _table_of(values: dict[str, Any]) -> dict[str, Any]:
    return {"rule": "a table", "type": "object", "additionalProperties": values}


_TEXT = {"rule": "a string in quotes", "type": "string", "pattern": r"^[^\x00]*$"}
_TEXTS = {"rule": "an array of strings", "type": "array", "items": _TEXT}
_CHOICES = {
    "rule": "a table named after the package's origin, as `runic mcp show` prints it",
    "type": "object",
    "properties": {
        "enabled": SWITCH_RULE,
        "guard": SWITCH_RULE,
        "pass_env": _TEXTS,
        "hidden_tools": _TEXTS,
        "settings": _table_of(_TEXT),
        "timeout_seconds": SECONDS_RULE,
        "load_timeout_seconds": SECONDS_RULE,
        "max_output_bytes": {"rule": "a whole number above 0", "type": "integer", "minimum": 1},
    },
}
_FORMAT = FileFormat(
    {
        "properties": {
            "version": {"rule": str(FORMAT_VERSION), "const": FORMAT_VERSION},
            "folders": _table_of(_TEXT),
            "packages": _table_of(_table_of(_CHOICES)),
        }
    }
)
_CHOICE_KEYS = frozenset(choice.name for choice in fields(Choices))


class Config:
    """Edits the parsed document in place, so keys that we do not know survive."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document

    @classmethod
    def read(cls, home: Home) -> "Config":
        config = cls._read(home.config)
        # We never write an empty one. An editor in the middle of saving does, and that must not lift the guards.
        if config and not config._document and _last_good_copy(home).exists():
            raise damaged(home.config, "it is empty")
        return config or cls({})

    @classmethod
    def read_last_good(cls, home: Home) -> "Config | None":
        """What we last wrote, for use while the file itself is damaged."""
        with suppress(RunicError):
            return cls._read(_last_good_copy(home))
        return None

    @classmethod
    def _read(cls, path: Path) -> "Config | None":
        data = read_if_present(path)
        if data is None:
            return None
        try:
            document = tomllib.loads(data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise damaged(path, "it is not UTF-8 text, which TOML requires") from None
        except (ValueError, RecursionError) as error:
            raise damaged(path, error) from None
        version = document.get("version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise too_new(path, version)
        if problems := _FORMAT.problems(document):
            raise damaged(path, "; ".join(problems))
        return cls(document)

    def write(self, home: Home) -> None:
        import tomli_w

        data = tomli_w.dumps({"version": FORMAT_VERSION} | self._document).encode()
        # An older copy could bring back a choice that this write withdraws.
        with suppress(OSError):
            _last_good_copy(home).unlink()
        write_atomically(home.config, data)
        with suppress(RunicError):
            write_atomically(_last_good_copy(home), data)

    def all_choices(self) -> dict[tuple[str, str], Choices]:
        """The choices by package id and origin."""
        return {
            (package_id, origin): _as_choices(entry)
            for package_id, origins in self._document.get("packages", {}).items()
            for origin, entry in origins.items()
        }

    def mistyped_keys(self) -> list[str]:
        return [
            f"packages.{package_id}: {miss}"
            for package_id, origins in self._document.get("packages", {}).items()
            for entry in origins.values()
            for miss in near_misses(entry, _CHOICE_KEYS)
        ]

    def choices(self, package: Package) -> Choices:
        return _as_choices(self._document.get("packages", {}).get(package.id, {}).get(package.origin, {}))

    def change(self, package_id: str, origin: str, **choices: Any) -> None:
        """Store the choices. One that is false or empty is the default, and is left out."""
        entry = self._document.setdefault("packages", {}).setdefault(package_id, {}).setdefault(origin, {})
        for key, value in choices.items():
            entry[key] = value
            if not value:
                del entry[key]
        if not entry:
            self.forget(package_id, origin)

    def forget(self, package_id: str, origin: str) -> None:
        packages = self._document.get("packages", {})
        packages.get(package_id, {}).pop(origin, None)
        if not packages.get(package_id):
            packages.pop(package_id, None)

    def approved_id(self, folder: str) -> str | None:
        """The id that the folder had when the user last enabled it here."""
        approved: str | None = self._document.get("folders", {}).get(folder)
        return approved

    def approve(self, folder: str, package_id: str | None) -> None:
        folders = self._document.setdefault("folders", {})
        folders[folder] = package_id
        if package_id is None:
            del folders[folder]


def _as_choices(entry: dict[str, Any]) -> Choices:
    known: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in entry.items() if key in _CHOICE_KEYS
    }
    return Choices(**known)


def _last_good_copy(home: Home) -> Path:
    return home.cache / "last-good-config.toml"

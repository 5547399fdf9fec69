"""`mcp-host.toml`, and the copy of it that applies while the file is damaged or missing.

Only a command, or a valid file without it, lifts a restriction such as a guard. So the last valid content is kept in
the cache. The cache may be deleted, so a marker outside it records whether that content restricted anything.
"""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from runic_mcp.errors import RunicError, joined, near_misses
from runic_mcp.model import Json, Sandbox
from runic_mcp.store.files import damaged, read_if_present, too_new, write_atomically
from runic_mcp.store.formats import PERMISSIONS_RULE, SECONDS_RULE, SWITCH_RULE, FileFormat
from runic_mcp.store.home import Home

FORMAT_VERSION = 1

_COUNT_RULE = {"rule": "a whole number above 0", "type": "integer", "minimum": 1, "maximum": 2**53}
LIMIT_RULES = {
    "timeout_seconds": SECONDS_RULE,
    "load_timeout_seconds": SECONDS_RULE,
    "queue_timeout_seconds": SECONDS_RULE,
    "answer_timeout_seconds": SECONDS_RULE,
    "max_concurrent_calls": _COUNT_RULE,
    "max_output_bytes": _COUNT_RULE,
    "max_memory_mb": _COUNT_RULE,
}


def _table_of(values: Json) -> Json:
    return {"rule": "a table", "type": "object", "additionalProperties": values}


_TEXT = {"rule": "a string in quotes", "type": "string", "pattern": r"^[^\x00]*$"}
_TEXTS = {"rule": "an array of strings", "type": "array", "items": _TEXT}
_PATH = {"rule": "an absolute path", "type": "string", "pattern": r"^/[^\x00]*$"}
_PATHS = {"rule": "an array of paths", "type": "array", "items": _PATH}
CHOICE_RULES = {
    "enabled": SWITCH_RULE,
    "guard": SWITCH_RULE,
    "pass_env": _TEXTS,
    "hidden_tools": _TEXTS,
    "settings": _table_of(_TEXT),
    "pin": SWITCH_RULE,
    "pinned": _table_of(_TEXT),
    "sandbox": {"rule": '"on", "off", "declared" or "unavailable"', "enum": ["on", "off", "declared", "unavailable"]},
    "accepted": PERMISSIONS_RULE,
    "granted": PERMISSIONS_RULE | {"properties": {"read": _PATHS, "write": _PATHS, "network": SWITCH_RULE}},
    "links": _table_of(_PATH),
    **LIMIT_RULES,
}
_RESTRICTIONS = ("guard", "hidden_tools", "pin")
_CHOICES = {
    "rule": "a table named after the package's origin, as `runic mcp show` prints it",
    "type": "object",
    "properties": CHOICE_RULES,
}
SERVER_RULES = {
    "command": _TEXTS,
    **dict.fromkeys(("cwd", "found_in", "url"), _TEXT),
    "headers": _table_of(_TEXT),
    **dict.fromkeys(("roots", "sampling", "allow_http"), SWITCH_RULE),
}
_FORMAT = FileFormat(
    {
        "properties": {
            "version": {"rule": str(FORMAT_VERSION), "const": FORMAT_VERSION},
            "folders": _table_of(_TEXT),
            "added": _table_of(SWITCH_RULE),
            "reloads": _table_of(_COUNT_RULE),
            "servers": _table_of({"rule": "a table", "type": "object", "properties": SERVER_RULES}),
            "packages": _table_of(_table_of(_CHOICES)),
        }
    }
)
_START_AFRESH = (
    f"to start afresh, without your guards and settings, make this its only line: version = {FORMAT_VERSION}"
)


class Config:
    """The parsed file. It is edited in place, so keys that we do not know survive."""

    def __init__(self, document: Json, text: str = "", problem: str | None = None) -> None:
        self._document = document
        self._text = text
        self._is_edited = not text
        self.problem = problem
        """Set if this is the saved copy, and says why."""

    @classmethod
    def read(cls, home: Home) -> "Config":
        """The config to edit. If the file is missing, writing this restores it."""
        data = read_if_present(home.config)
        if data is not None:
            return cls._parse(home, home.config, data)
        saved = cls._read_saved(home)
        if saved and saved._restricts():
            saved.problem = f"{home.config} is missing. {_how_to_restore(home)}"
            return saved
        if _marker(home).exists():
            raise RunicError(
                f"{home.config} is missing, and it named a guard or another restriction. {_how_to_restore(home)}"
            )
        return cls({})

    @classmethod
    def read_or_saved(cls, home: Home) -> "Config":
        """The config to follow. A RunicError means that nothing tells which restrictions apply."""
        try:
            config = cls.read(home)
        except RunicError as error:
            if not (saved := cls._read_saved(home)):
                raise
            saved.problem = str(error)
            return saved
        if config._text and not config.problem and not config._is_saved(home):  # The user has edited it.
            # A command that holds the lock saves its own copy.
            with suppress(RunicError, OSError), home.lock(wait_seconds=0):
                cls.read(home)._save_copy(home)
        return config

    def as_text(self) -> str:
        """The file's text with the edits so far."""
        if self._is_edited:
            from runic_mcp.store.toml_editor import edited

            self._document = {"version": FORMAT_VERSION} | self._document
            self._text, self._is_edited = edited(self._text, self._document), False
        return self._text

    def write(self, home: Home) -> None:
        data = self.as_text().encode()
        if self._restricts() and not _marker(home).exists():
            write_atomically(_marker(home), b"")
        # An older copy could bring back a choice that this write withdraws.
        with suppress(OSError):
            _saved_copy(home).unlink()
        write_atomically(home.config, data)
        with suppress(RunicError, OSError):
            self._save_copy(home)

    def get(self, *keys: str) -> Any:
        value: Any = self._document
        for key in keys:
            value = value and value.get(key)
        return value or None

    def put(self, *keys: str, value: Any) -> None:
        """Store a value. One that is false or empty is the default, and is left out, as is a table that it empties."""
        _put(self._document, keys, value)
        self._is_edited = True

    def entries(self) -> dict[tuple[str, str], Json]:
        """The tables of choices, by package id and origin."""
        return {
            (package_id, origin): entry
            for package_id, origins in self._document.get("packages", {}).items()
            for origin, entry in origins.items()
        }

    def mistyped_keys(self) -> list[str]:
        return [
            f"packages.{package_id}: {miss}"
            for (package_id, _), entry in self.entries().items()
            for miss in near_misses(entry, CHOICE_RULES)
        ]

    @classmethod
    def _parse(cls, home: Home, path: Path, data: bytes) -> "Config":
        try:
            text = data.decode("utf-8-sig")
            document = tomllib.loads(text)
        except UnicodeDecodeError:
            raise damaged(path, "it is not UTF-8 text, which TOML requires", _how_to_restore(home)) from None
        except (ValueError, RecursionError) as error:
            raise damaged(path, error, _how_to_restore(home)) from None
        version = document.get("version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise too_new(path, version)
        if problems := _FORMAT.problems(document):
            raise damaged(path, joined(problems), _how_to_restore(home))
        # We never write an empty one. An editor in the middle of saving does.
        if not document and (_saved_copy(home).exists() or _marker(home).exists()):
            raise damaged(path, "it is empty", _how_to_restore(home))
        return cls(document, text)

    @classmethod
    def _read_saved(cls, home: Home) -> "Config | None":
        with suppress(RunicError):
            if data := read_if_present(_saved_copy(home)):
                return cls._parse(home, _saved_copy(home), data)
        return None

    def _restricts(self) -> bool:
        return any(
            any(map(entry.get, _RESTRICTIONS)) or Sandbox(entry.get("sandbox", "")).is_confined
            for entry in self.entries().values()
        )

    def _is_saved(self, home: Home) -> bool:
        with suppress(OSError):
            return _saved_copy(home).read_bytes() == self._text.encode() and _marker(home).exists() == self._restricts()
        return not self._document

    def _save_copy(self, home: Home) -> None:
        if not self._restricts():
            _marker(home).unlink(missing_ok=True)
        elif not _marker(home).exists():
            write_atomically(_marker(home), b"")
        write_atomically(_saved_copy(home), self._text.encode())


def _put(table: Json, keys: tuple[str, ...], value: Any) -> None:
    key, *rest = keys
    if rest:
        _put(table.setdefault(key, {}), tuple(rest), value)
    else:
        table[key] = value
    if not table[key]:
        del table[key]


def _how_to_restore(home: Home) -> str:
    import shlex

    if not _saved_copy(home).exists():
        return f"Fix it or put it back; {_START_AFRESH}."
    command = shlex.join(["cp", str(_saved_copy(home)), str(home.config)])
    return f"Fix it, or restore its last valid content with `{command}`; {_START_AFRESH}."


def fallback_files(home: Home) -> list[Path]:
    """What is read in place of a missing config."""
    return [] if home.config.exists() else [_saved_copy(home), _marker(home)]


def _saved_copy(home: Home) -> Path:
    return home.cache / "last-good-config.toml"


def _marker(home: Home) -> Path:
    return home.root / ".mcp-restricted"

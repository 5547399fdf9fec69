"""`mcp-usage.json`: each reader's last reading of each provider. An older reading never replaces a newer one."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from runic_mcp.store.files import damaged, read_if_present, too_new, write_atomically
from runic_mcp.store.home import Home
from runic_mcp.usage.checks import checked
from runic_mcp.usage.readings import Reading, date_of, has_numbers, newest, with_warnings
from runic_mcp.usage.schema import PROVIDER, Array, Record, select, summarize
from runic_mcp.usage.values import as_date, as_number, as_object, at, from_epoch, parse_json

FORMAT_VERSION = 1

_MAX_SESSIONS = 64

RecordStatus = Literal["updated", "unchanged", "older", "absent"]


class UsageStore:
    """Edits the parsed document in place, so keys that we do not know survive."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._is_changed = False

    @classmethod
    def read(cls, home: Home) -> "UsageStore":
        path = home.usage
        data = read_if_present(path)
        if data is None:
            return cls({"version": FORMAT_VERSION, "generatedAt": None, "readers": {}})
        try:
            document = parse_json(data)
        except ValueError as error:
            raise damaged(path, error) from None
        version = as_number(at(document, "version"))
        if version is not None and version > FORMAT_VERSION:
            raise too_new(path, version)
        if errors := _errors_in(document):
            raise damaged(path, summarize(errors))
        return cls(document)

    @classmethod
    @contextmanager
    def editing(cls, home: Home, wait_seconds: float = 10) -> Iterator["UsageStore"]:
        with home.lock("usage", wait_seconds):
            stored = cls.read(home)
            yield stored
            if stored._is_changed:
                stored._document["generatedAt"] = stored.generated_at or from_epoch(time.time())
                write_atomically(home.usage, json.dumps(stored._document, indent=2).encode() + b"\n")

    @property
    def generated_at(self) -> str | None:
        return as_date(self._document["generatedAt"])

    def readings(self) -> list[Reading]:
        readers = self._document["readers"].items()
        return [checked(select(PROVIDER, entry, []), reader) for reader, entries in readers for entry in entries]

    def last(self, reader: str, provider: str) -> Reading | None:
        entry = self._entry(reader, provider)
        return entry and checked(select(PROVIDER, entry, []), reader)

    def record(self, reader: str, reading: Reading, false_dates: frozenset[str] = frozenset()) -> RecordStatus:
        """A reading that is older, or has no numbers, leaves the stored numbers as they are."""
        last = self.last(reader, reading["id"])
        kept = reading
        if last and date_of(last) not in false_dates and newest([reading, last]) is last:
            kept = last | {"hasError": reading["hasError"]}
            if not has_numbers(reading):
                kept |= {key: reading[key] for key in reading.keys() & {"otherAccounts"}}
                kept = with_warnings(kept, reading.get("warnings", ()))
        if kept != last:
            self._put(reader, kept)
        if not has_numbers(reading):
            return "absent"
        if kept is not reading:
            return "older"
        return "unchanged" if kept == last else "updated"

    def sessions(self) -> dict[str, list[str]]:
        """What each recent session of Claude Code last gave the status line, the most recent session last."""
        sessions = as_object(self._document.get("statusLineSessions"))
        return {session: sent for session, sent in sessions.items() if isinstance(sent, list)}

    def remember_session(self, session: str, sent: list[str]) -> None:
        others = [item for item in self.sessions().items() if item[0] != session]
        self._document["statusLineSessions"] = dict([*others, (session, sent)][-_MAX_SESSIONS:])
        self._is_changed = True

    def _entry(self, reader: str, provider: str) -> dict[str, Any] | None:
        return next((entry for entry in self._document["readers"].get(reader, ()) if entry["id"] == provider), None)

    def _put(self, reader: str, reading: Reading) -> None:
        entry = self._entry(reader, reading["id"])
        if entry is None:
            self._document["readers"].setdefault(reader, []).append(dict(reading))
        else:
            for key in PROVIDER.fields.keys() - reading.keys():
                entry.pop(key, None)
            for key, value in reading.items():
                entry[key] = _unknown_part(key, entry.get(key)) | value if isinstance(value, dict) else value
        self._document["generatedAt"] = from_epoch(time.time())
        self._is_changed = True


def _unknown_part(key: str, old: Any) -> dict[str, Any]:
    shape = PROVIDER.fields[key]
    assert isinstance(shape, Record)
    return {name: value for name, value in (old or {}).items() if name not in shape.fields}


def _errors_in(document: Any) -> list[str]:
    if as_number(at(document, "version")) != FORMAT_VERSION or not isinstance(at(document, "readers"), dict):
        return [f'it must be an object with "version": {FORMAT_VERSION} and an object of "readers"']
    errors = [] if as_date(at(document, "generatedAt")) else ["generatedAt must be an ISO 8601 date"]
    for reader, entries in document["readers"].items():
        select(Array(PROVIDER), entries, errors, f"readers[{json.dumps(reader)}]")
    return errors

"""Runs readers and stores what they find. One that fails stops no other, and erases nothing."""

from collections.abc import Callable, Iterable
from typing import Any

from runic_mcp.store.home import Home
from runic_mcp.usage.checks import CLAUDE_CACHE, CODEX_LOGS, CODEXBAR
from runic_mcp.usage.readers import ReadResult, claude_cache, codex, codexbar
from runic_mcp.usage.readings import date_of, has_numbers
from runic_mcp.usage.store import UsageStore

Update = dict[str, Any]
"""`{reader, provider, status, updatedAt?, message?}`. The status is a `RecordStatus`, or `failed`."""

_LOCAL_READERS: dict[str, Callable[[Home], ReadResult]] = {CODEX_LOGS: codex.read, CLAUDE_CACHE: claude_cache.read}


def refresh(home: Home) -> list[Update]:
    return _store(home, [(reader, read(home)) for reader, read in _LOCAL_READERS.items()])


def import_codexbar(home: Home, data: bytes, origin: str) -> list[Update]:
    return _store(home, [(CODEXBAR, result) for result in codexbar.read(data, origin)])


def _store(home: Home, results: Iterable[tuple[str, ReadResult]]) -> list[Update]:
    with UsageStore.editing(home) as stored:
        return [_store_one(stored, reader, result) for reader, result in results]


def _store_one(stored: UsageStore, reader: str, result: ReadResult) -> Update:
    status = "absent"
    if result.reading:
        status = stored.record(reader, result.reading, result.false_dates)
    elif result.is_failure and stored.last(reader, result.provider):
        stored.record(reader, {"id": result.provider, "hasError": True})
    reading = result.reading or {}
    update = {
        "reader": reader,
        "provider": result.provider,
        "status": "failed" if result.is_failure else status,
        "updatedAt": has_numbers(reading) and date_of(reading),
        "message": " ".join([*reading.get("warnings", ()), result.message]).strip(),
    }
    return {key: value for key, value in update.items() if value}

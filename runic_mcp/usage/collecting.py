"""Runs readers and stores what they find. One that fails stops no other, and erases nothing."""

from collections.abc import Callable, Iterable
from typing import Any

from runic_mcp.store.home import Home
from runic_mcp.usage.checks import CLAUDE_CACHE, CODEX_LOGS, CODEXBAR
from runic_mcp.usage.readers import claude_cache, codex, codexbar
from runic_mcp.usage.readers.finding import Finding
from runic_mcp.usage.readings import date_of, has_numbers
from runic_mcp.usage.stored import StoredReadings

Outcome = dict[str, Any]
"""`{reader, provider, status, updatedAt?, message?}`. The status is a `Change`, or `failed`."""

_LOCAL_READERS: dict[str, Callable[[Home], Finding]] = {CODEX_LOGS: codex.read, CLAUDE_CACHE: claude_cache.read}


def refresh(home: Home) -> list[Outcome]:
    return _store(home, [(reader, read(home)) for reader, read in _LOCAL_READERS.items()])


def import_codexbar(home: Home, data: bytes, origin: str) -> list[Outcome]:
    return _store(home, [(CODEXBAR, finding) for finding in codexbar.read(data, origin)])


def _store(home: Home, findings: Iterable[tuple[str, Finding]]) -> list[Outcome]:
    with StoredReadings.editing(home) as stored:
        return [_store_one(stored, reader, finding) for reader, finding in findings]


def _store_one(stored: StoredReadings, reader: str, finding: Finding) -> Outcome:
    status = "absent"
    if finding.reading:
        status = stored.record(reader, finding.reading, finding.false_dates)
    elif finding.is_failure and stored.last(reader, finding.provider):
        stored.record(reader, {"id": finding.provider, "hasError": True})
    reading = finding.reading or {}
    outcome = {
        "reader": reader,
        "provider": finding.provider,
        "status": "failed" if finding.is_failure else status,
        "updatedAt": has_numbers(reading) and date_of(reading),
        "message": " ".join([*reading.get("warnings", ()), finding.message]).strip(),
    }
    return {key: value for key, value in outcome.items() if value}

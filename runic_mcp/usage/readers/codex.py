"""Codex's session logs. They run to gigabytes, so only the ends of the most recently written files are read.

A line's timestamp says when it was written, which is not always when its numbers were taken. A forked session can
start with copies of its parent's lines, and a session that has been idle can write its last numbers again.
"""

import json
import math
import os
from bisect import insort
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from runic_mcp.errors import RunicError
from runic_mcp.store.files import read_if_present, write_atomically
from runic_mcp.store.home import Home
from runic_mcp.usage.checks import CODEX_LOGS, left_out
from runic_mcp.usage.readers import ReadResult, local_fields, make_reading, make_window
from runic_mcp.usage.readings import (
    Reading,
    Window,
    has_numbers,
    is_ahead,
    is_dated_ahead,
    recency,
    time_of,
    windows_of,
    with_warnings,
)
from runic_mcp.usage.values import as_date, as_name, as_number, as_text, at, parse_json, to_epoch

# A file's time may come from a coarser clock than its lines' timestamps.
_FILE_TIME_SLACK_SECONDS = 60
# Nothing marks where a fork's copies end. They are written at once, so a line from the fork's first second is a
# copy, and one from a little later may be either a slow copy or a quick answer.
_COPY_SECONDS = 1
_SLOW_COPY_SECONDS = 20
_MAX_REPEATED_LINES = 200
_MAX_HEADER_BYTES = 1 << 20

_PROVIDER_ID = "codex"

_KEY = b'"rate_limits"'
"""Where a conversation quotes a line of a log, the last quote is escaped."""
_NO_VALUE = (b":null", b": null")

_FIRST_BLOCK_BYTES = 8 * 1024
_BLOCK_BYTES = 64 * 1024
_LONG_SEARCH_BYTES = 2**20
_MAX_LINE_BYTES = 16 * 1024


class _Log(NamedTuple):
    modified: float
    path: str
    size: int
    stamp: str
    end: int | None = None
    """Once its last line with limits has been found, where that ends."""


class _LastLine(NamedTuple):
    """A log's last line with the general limit."""

    recency: tuple[bool, bool, float]
    path: str
    offset: int
    reading: Reading


def read(home: Home) -> ReadResult:
    folder = Path(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex"))
    errors: list[OSError] = []
    logs = [log for name in ("sessions", "archived_sessions") for log in _logs_under(str(folder / name), errors)]
    search = _Search(logs, home.cache / "codex-logs.json", errors)
    reading = search.newest_reading()
    if errors:
        message = f"Cannot read {errors[0].filename}: {errors[0].strerror}. Check its owner and mode."
        return ReadResult(_PROVIDER_ID, reading and reading | {"hasError": True}, message, is_failure=True)
    if reading:
        return ReadResult(_PROVIDER_ID, reading, false_dates=frozenset(search.false_dates))
    if logs:
        return ReadResult(
            _PROVIDER_ID, message=f"No log in {folder} holds limits. Use Codex with a ChatGPT plan first."
        )
    return ReadResult(
        _PROVIDER_ID, message=f"There are no logs in {folder}. If Codex keeps them elsewhere, set CODEX_HOME."
    )


def _logs_under(top: str, errors: list[OSError]) -> Iterator[_Log]:
    def note(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            errors.append(error)

    for folder, _, names in os.walk(top, onerror=note):
        for name in names:
            if name.startswith("rollout-") and name.endswith(".jsonl"):
                try:
                    status = os.stat(path := f"{folder}/{name}")
                except OSError as error:
                    note(error)
                    continue
                if status.st_size:
                    yield _Log(status.st_mtime, path, status.st_size, f"{name} {status.st_size} {status.st_mtime_ns}")


class _Search:
    """Opens logs, the most recently written first, for as long as one of them can still hold the newest reading."""

    def __init__(self, logs: list[_Log], cache: Path, errors: list[OSError]) -> None:
        self.false_dates: set[str] = set()
        # A resumed conversation grows in its old folder, so only the time of writing gives the order.
        self._unopened = sorted(logs)
        self._last_lines: list[_LastLine] = []
        self._partial_readings: list[Reading] = []
        self._errors = errors
        self._fork_time = lru_cache(_fork_time)
        # Where a search was long, or read the whole log, the cache keeps the offsets of the few lines that matter.
        self._cache = cache
        self._remembered = _read_cache(cache)
        self._offsets = {log.stamp: self._remembered[log.stamp] for log in logs if log.stamp in self._remembered}

    def newest_reading(self) -> Reading | None:
        best = self._next_line(after=-math.inf)
        taken_after = self._first_written(best) if best else math.inf
        while best and (older := self._next_line(taken_after)):
            if is_dated_ahead(older.reading):
                break
            may_be_copy = abs(time_of(best.reading) - self._fork_time(best.path)) <= _SLOW_COPY_SECONDS
            if is_ahead(older.reading, best.reading) or (may_be_copy and not is_ahead(best.reading, older.reading)):
                self.false_dates.add(best.reading["updatedAt"])
                best, taken_after = older, self._first_written(older)
            else:
                taken_after = max(taken_after, self._first_written(older))
        if self._offsets != self._remembered:
            with suppress(RunicError):
                write_atomically(self._cache, json.dumps(self._offsets).encode())
        return _add_partial_readings(best.reading if best else None, self._partial_readings)

    def _next_line(self, after: float) -> _LastLine | None:
        """The newest of the logs' last lines that has not been returned yet, if it was written after that time."""
        while True:
            self._open_logs(after)
            if not self._last_lines or time_of(self._last_lines[-1].reading) <= after:
                return None
            line = self._last_lines.pop()
            if not self._is_copy(line.reading, line.path):
                return line

    def _open_logs(self, after: float) -> None:
        while self._unopened:
            _, is_credible, newest = self._last_lines[-1].recency if self._last_lines else (False, False, after)
            if self._unopened[-1].modified < (max(after, newest) if is_credible else after) - _FILE_TIME_SLACK_SECONDS:
                break
            log = self._unopened.pop()
            try:
                self._open(log)
            except FileNotFoundError:
                continue  # Codex has just archived or compressed it.
            except OSError as error:
                self._errors.append(OSError(error.errno, error.strerror, log.path))

    def _open(self, log: _Log) -> None:
        known = self._offsets.get(log.stamp)
        partial_offsets: dict[str, int] = {}
        for offset, line in limit_lines_backwards(log.path, log.end) if known is None else _lines_at(log.path, known):
            if log.end is None:
                log = log._replace(end=offset + len(line))
                # A copied log is older than its file's time says. It waits for its true turn, which may never come.
                is_quick = known is None and log.size - offset <= _LONG_SEARCH_BYTES
                if is_quick and (written := _line_time(line)) < log.modified - _FILE_TIME_SLACK_SECONDS:
                    insort(self._unopened, log._replace(modified=written))
                    return
            if not (reading := reading_in(line)):
                continue
            if windows_of(reading):
                insort(self._last_lines, _LastLine(recency(reading), log.path, offset, reading))
                if log.size - offset > _LONG_SEARCH_BYTES:
                    self._offsets[log.stamp] = [*partial_offsets.values(), offset]
                return
            if self._is_copy(reading, log.path):
                break
            subject = repr([sorted(reading), [window.get("label") for window in reading.get("extraWindows", ())]])
            if subject not in partial_offsets:
                partial_offsets[subject] = offset
                self._partial_readings.append(reading)
        self._offsets[log.stamp] = list(partial_offsets.values())

    def _is_copy(self, reading: Reading, path: str) -> bool:
        if is_copy := abs(time_of(reading) - self._fork_time(path)) <= _COPY_SECONDS:
            self.false_dates.add(reading["updatedAt"])
        return is_copy

    def _first_written(self, last: _LastLine) -> float:
        """The earliest time at which the line's numbers can have been taken: when its log first had them."""

        def percents(reading: Reading) -> list[float]:
            return [window["usedPercent"] for window in windows_of(reading).values()]

        first = last.reading
        with suppress(OSError):
            for _, line in islice(limit_lines_backwards(last.path, last.offset), _MAX_REPEATED_LINES):
                if (reading := reading_in(line)) and windows_of(reading):
                    if percents(reading) != percents(first):
                        break
                    first = reading
        is_copy = abs(time_of(first) - self._fork_time(last.path)) <= _SLOW_COPY_SECONDS
        return -math.inf if is_copy else time_of(first)


def _line_time(line: bytes) -> float:
    """Infinite if it has none."""
    with suppress(ValueError):
        return to_epoch(as_text(at(parse_json(line), "timestamp")) or "")
    return math.inf


def _fork_time(path: str) -> float:
    """When the log was started with copies of another log's lines. Infinite if it was not."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        header = parse_json(file.readline(_MAX_HEADER_BYTES))
        session = at(header, "payload") if at(header, "type") == "session_meta" else None
        has_parent = at(session, "forked_from_id") or at(session, "source", "subagent")
        # A fork with a `history_base` refers to its parent's lines, and copies none.
        if has_parent and not at(session, "history_base") and (date := as_date(at(header, "timestamp"))):
            return to_epoch(date)
    return math.inf


def _add_partial_readings(general: Reading | None, partial_readings: list[Reading]) -> Reading | None:
    """Adds the credits, models' windows and warnings of the lines that were written after the general limit's."""
    later = sorted((other for other in partial_readings if time_of(other) >= time_of(general or {})), key=time_of)
    if not later:
        return general
    reading = dict(general or local_fields(_PROVIDER_ID, later[-1]["updatedAt"]))
    for partial in later:
        if "creditsUpdatedAt" in partial:
            reading = {key: value for key, value in reading.items() if not key.startswith("credits")}
        if "creditsRemaining" in partial:
            reading |= {key: partial[key] for key in ("creditsRemaining", "creditsUpdatedAt")}
        if windows := partial.get("extraWindows"):
            by_label = {window.get("label"): window for window in [*reading.get("extraWindows", ()), *windows]}
            reading["extraWindows"] = list(by_label.values())
        reading = with_warnings(reading, partial.get("warnings", ()))
    return reading if has_numbers(reading) or "warnings" in reading else None


def _read_cache(cache: Path) -> dict[str, list[int]]:
    with suppress(RunicError, ValueError, TypeError, AttributeError, OverflowError):
        known = json.loads(read_if_present(cache) or b"{}")
        return {stamp: list(map(int, offsets)) for stamp, offsets in known.items()}
    return {}


def reading_in(line: bytes) -> Reading | None:
    """One line's reading, in any of the three layouts that Codex has used.

    Only the account's general limit gives `primary` and `secondary`. A line may also hold just credits, or just
    the windows of one model.
    """
    try:
        event = parse_json(line)
    except ValueError:
        return None  # Codex is still writing it, or was stopped while it did.
    limits, taken_at = at(event, "payload", "rate_limits"), as_date(at(event, "timestamp"))
    if (at(event, "type"), at(event, "payload", "type")) != ("event_msg", "token_count") or taken_at is None:
        return None
    fields = local_fields(_PROVIDER_ID, taken_at)
    warnings: list[str] = []
    is_general = at(limits, "limit_id") in (None, "codex")
    name = None if is_general else as_text(at(limits, "limit_name"))
    windows = {key: window for key in ("primary", "secondary") if (window := _window(limits, key, taken_at, name))}
    if is_general:
        balance = _balance(at(limits, "credits"), warnings)
        # Without windows, the date alone says that the credits are gone.
        has_news = balance is not None or (not windows and at(limits, "credits") is not None)
        fields |= windows | {"creditsRemaining": balance, "creditsUpdatedAt": taken_at if has_news else None}
        if (left := as_number(at(limits, "individual_limit", "remaining_percent"))) is not None:
            reset = at(limits, "individual_limit", "resets_at")
            fields["extraWindows"] = [make_window(100 - left, None, reset, "Spend limit")]
    elif name:
        fields["extraWindows"] = [window | {"updatedAt": taken_at} for window in windows.values()]
    elif windows:
        what = f"the limit {as_name(at(limits, 'limit_id')) or 'with another id'}"
        warnings.append(left_out(what, "what it applies to is not known"))
    reading = make_reading(CODEX_LOGS, fields, [], warnings)
    return reading if has_numbers(reading) or reading.keys() & {"creditsUpdatedAt", "warnings"} else None


def _window(limits: Any, key: str, taken_at: str, name: str | None) -> Window | None:
    window = at(limits, key)
    if window is None:
        return make_window(at(limits, f"{key}_used_percent"), at(limits, f"{key}_window_minutes"), None)
    resets_at, resets_in = at(window, "resets_at"), as_number(at(window, "resets_in_seconds"))
    if resets_at is None and resets_in is not None:
        resets_at = to_epoch(taken_at) + resets_in
    return make_window(at(window, "used_percent"), at(window, "window_minutes"), resets_at, name)


def _balance(credits: Any, warnings: list[str]) -> float | None:
    # Without credits, or with no limit to them, the balance is a placeholder.
    if at(credits, "has_credits") is not True or at(credits, "unlimited") or at(credits, "balance") is None:
        return None
    with suppress(ValueError):
        if (balance := as_number(float(str(credits["balance"])))) is not None:
            return balance
    warnings.append(left_out("credits.balance", "it is not a number"))
    return None


def limit_lines_backwards(path: str, end: int | None = None) -> Iterator[tuple[int, bytes]]:
    """The offset and text of each line before `end` that has limits, last first. Very long lines are skipped."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        end = os.fstat(descriptor).st_size if end is None else end
        block, key_length, long_search_at = bytearray(_FIRST_BLOCK_BYTES), len(_KEY), end - _LONG_SEARCH_BYTES
        while end > 0:
            start = max(0, end - len(block))
            before = os.preadv(descriptor, [memoryview(block)[: end - start]], start)
            while (before := block.rfind(_KEY, 0, before)) >= 0:
                if not block.startswith(_NO_VALUE, before + key_length):
                    end, line = _line_around(descriptor, start + before)
                    before = max(0, end - start)
                    if line:
                        yield end, line
            # Blocks overlap, so that a key on the border is whole in the next.
            end = start and min(end, start + key_length - 1)
            # A larger buffer takes fewer reads, but its fresh pages only pay in a long search.
            if len(block) != (size := _BLOCK_BYTES * (4 if end < long_search_at else 1)):
                block = bytearray(size)
    finally:
        os.close(descriptor)


def _lines_at(path: str, offsets: list[int]) -> Iterator[tuple[int, bytes]]:
    for offset in offsets:
        with open(path, "rb") as file:
            file.seek(offset)
            yield offset, file.readline(_MAX_LINE_BYTES)


def _line_around(descriptor: int, position: int) -> tuple[int, bytes | None]:
    """Where the search goes on, and the line unless it is too long."""
    start = max(0, position - _MAX_LINE_BYTES)
    text = os.pread(descriptor, position - start + _MAX_LINE_BYTES, start)
    first = text.rfind(b"\n", 0, position - start) + 1
    last = text.find(b"\n", position - start)
    line = text[first:last] if last >= 0 else text[first:]
    return start + first, line if len(line) < _MAX_LINE_BYTES else None

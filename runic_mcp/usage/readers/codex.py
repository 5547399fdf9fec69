"""Codex's session logs. They run to gigabytes, so only the ends of the most recently written files are read."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runic_mcp.errors import RunicError
from runic_mcp.store.files import read_if_present, write_atomically
from runic_mcp.store.home import Home
from runic_mcp.usage.dates import to_epoch
from runic_mcp.usage.readers.backwards import lines_holding
from runic_mcp.usage.readers.codex_event import NEEDLE, PROVIDER_ID, reading_in
from runic_mcp.usage.readers.finding import Finding
from runic_mcp.usage.readings import Reading, newest

# A file's time may come from a coarser clock than its lines' timestamps.
_FILE_TIME_SLACK_SECONDS = 60


class _Log(NamedTuple):
    modified: float
    path: str
    stamp: bytes


def read(home: Home) -> Finding:
    folder = Path(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex"))
    errors: list[OSError] = []
    logs = [log for name in ("sessions", "archived_sessions") for log in _logs_under(str(folder / name), errors)]
    reading = _newest_reading(logs, home.cache / "codex-logs-without-limits", errors)
    if errors:
        message = f"Cannot read {errors[0].filename}: {errors[0].strerror}. Check its owner and mode."
        return Finding(PROVIDER_ID, reading and reading | {"hasError": True}, message, is_failure=True)
    if reading:
        return Finding(PROVIDER_ID, reading)
    if logs:
        return Finding(PROVIDER_ID, message=f"No log in {folder} holds limits. Use Codex with a ChatGPT plan first.")
    return Finding(
        PROVIDER_ID, message=f"There are no logs in {folder}. If Codex keeps them elsewhere, set CODEX_HOME."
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
                    yield _Log(status.st_mtime, path, os.fsencode(f"{name} {status.st_size} {status.st_mtime_ns}"))


def _newest_reading(logs: list[_Log], cache: Path, errors: list[OSError]) -> Reading | None:
    # A log without limits has to be read whole, so the cache names those that need not be read again.
    remembered = _read_stamps(cache)
    without_limits = remembered & {log.stamp for log in logs}
    best, horizon = None, -math.inf
    # A resumed conversation grows in its old folder, so only the time of writing gives the order.
    for log in sorted(logs, reverse=True):
        if log.modified < horizon:
            break
        if log.stamp in without_limits:
            continue
        try:
            reading = next(filter(None, map(reading_in, lines_holding(NEEDLE, log.path))), None)
        except FileNotFoundError:
            continue  # Codex has just archived or compressed it.
        except OSError as error:
            errors.append(OSError(error.errno, error.strerror, log.path))
            continue
        if reading is None:
            without_limits.add(log.stamp)
        elif best is None or newest([best, reading]) is reading:
            best = reading
            horizon = min(to_epoch(reading["updatedAt"]), log.modified) - _FILE_TIME_SLACK_SECONDS
    if without_limits != remembered:
        with suppress(RunicError):
            write_atomically(cache, b"\n".join(without_limits))
    return best


def _read_stamps(cache: Path) -> set[bytes]:
    with suppress(RunicError):
        return set((read_if_present(cache) or b"").splitlines())
    return set()

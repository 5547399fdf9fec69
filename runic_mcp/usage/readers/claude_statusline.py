"""What Claude Code gives its status-line command. It has no date, and an idle session resends its old numbers."""

import os
import time
from binascii import crc32
from contextlib import suppress
from typing import Any

from runic_mcp.store.home import Home
from runic_mcp.usage.checks import CLAUDE_STATUSLINE, left_out
from runic_mcp.usage.readers import local_fields, make_reading, make_window, model_in
from runic_mcp.usage.readings import (
    FIVE_HOURS,
    WEEK,
    Reading,
    Window,
    all_windows,
    has_expired,
    has_numbers,
    is_ahead,
    newest,
    paired_windows,
    reset_gap,
    time_of,
)
from runic_mcp.usage.reports import read_merged
from runic_mcp.usage.store import UsageStore
from runic_mcp.usage.values import as_name, as_object, as_text, at, from_epoch, to_epoch

_PROVIDER_ID = "claude"
# The next turn sends the numbers again, so a busy lock is not worth a late line.
_LOCK_WAIT_SECONDS = 0.5
# A long answer brings the numbers from when it began, which other sessions may have passed by this much.
_OVERTAKEN_PERCENT = 3
_LONG_ANSWER_SECONDS = 600
# The status line can run before the answer is written to the transcript.
_TRANSCRIPT_DELAY_SECONDS = 60


def reading_in(status: Any) -> Reading | None:
    """None if the status holds no limits. If it holds only unusable ones, the reading has warnings and no numbers."""
    limits = as_object(at(status, "rate_limits"))

    def window(key: str, minutes: int | None, name: str | None = None) -> Window | None:
        return make_window(at(limits, key, "used_percentage"), minutes, at(limits, key, "resets_at"), name)

    extra = [window(key, WEEK, model_in(key)) for key in limits if model_in(key)]
    fields = local_fields(_PROVIDER_ID, from_epoch(time.time())) | {
        "primary": window("five_hour", FIVE_HOURS),
        "secondary": window("seven_day", WEEK),
        "extraWindows": list(filter(None, [*extra, window("spend_limit", None, "Spend limit")])),
    }
    unknown = [
        left_out(as_name(key) or "a limit")
        for key, entry in limits.items()
        if entry and key not in ("five_hour", "seven_day", "spend_limit") and not model_in(key)
    ]
    reading = make_reading(CLAUDE_STATUSLINE, fields, [], unknown)
    if not has_numbers(reading) and "warnings" not in reading:
        return None
    # The numbers are no younger than the conversation's last message, or than a reset that they have not seen.
    resets = [to_epoch(window["resetsAt"]) for window in all_windows(reading) if "resetsAt" in window]
    taken_at = min(moment for moment in (time.time(), _last_activity(status), *resets) if moment)
    return reading | {"updatedAt": from_epoch(taken_at)}


def record(home: Home, status: Any, reading: Reading) -> None:
    """Store the reading of this status, unless it was taken before the one that we have."""
    session = f"{crc32(ascii(at(status, 'session_id')).encode()):08x}"
    sent = [f"{window['label']} {window['usedPercent']:g} {window.get('resetsAt')}" for window in all_windows(reading)]
    sent += reading.get("warnings", ())

    def repeats(earlier: list[str]) -> bool:
        # Claude Code drops a window once it has reset, which is no news either.
        return all(item in earlier for item in sent)

    # Most calls bring nothing new, and end here without the lock.
    if repeats(UsageStore.read(home).sessions().get(session, [])):
        return
    with UsageStore.editing(home, _LOCK_WAIT_SECONDS) as stored:
        sessions = stored.sessions()
        stored.remember_session(session, sent)
        # After /clear, a new session goes on sending the numbers of the old one.
        if session not in sessions and any(map(repeats, sessions.values())):
            return
        last = stored.last(CLAUDE_STATUSLINE, _PROVIDER_ID)
        known = [other for other in (last, read_merged(home).providers.get(_PROVIDER_ID)) if other]
        if last and is_ahead(reading, last) and 0 < time_of(last) - time_of(reading) <= _TRANSCRIPT_DELAY_SECONDS:
            reading = reading | {"updatedAt": last["updatedAt"]}
        has_transcript = _last_activity(status) is not None
        if all(is_ahead(reading, other) or _has_dropped(reading, other, has_transcript) for other in known):
            stored.record(CLAUDE_STATUSLINE, reading)
        elif "warnings" in reading:
            stored.record(CLAUDE_STATUSLINE, {key: reading[key] for key in ("id", "updatedAt", "hasError", "warnings")})


def _last_activity(status: Any) -> float | None:
    with suppress(OSError, ValueError):
        return os.stat(as_text(at(status, "transcript_path")) or "").st_mtime
    return None


def _has_dropped(reading: Reading, known: Reading, has_transcript: bool) -> bool:
    """Whether numbers that are behind the known ones are still the later ones, as after a change of plan or account."""
    if newest([reading, known]) is not reading:
        return False
    pairs = [(window, other) for window, other in paired_windows(reading, known) if other]
    if has_transcript:
        margin = _OVERTAKEN_PERCENT if time_of(reading) - time_of(known) <= _LONG_ANSWER_SECONDS else 0
        return any(
            reset_gap(window, other) or other["usedPercent"] - window["usedPercent"] > margin for window, other in pairs
        )
    # Nothing dates the numbers. But a week that is still running, and ends at another time, is another account's.
    return any(
        window.get("windowMinutes") == WEEK and reset_gap(window, other) and not has_expired(window, time.time())
        for window, other in pairs
    )

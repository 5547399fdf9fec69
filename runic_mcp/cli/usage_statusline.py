"""`usage statusline`. No output, or a non-zero exit, would blank the user's status line, so neither happens."""

import sys
import time
from collections.abc import Sequence
from typing import Any

import click

from runic_mcp.cli.output import clean, tell
from runic_mcp.cli.usage_view import percent_text, reset_text
from runic_mcp.errors import RunicError
from runic_mcp.store.home import Home
from runic_mcp.usage.readers.claude_status import reading_in, record
from runic_mcp.usage.readings import Reading, all_windows, has_expired
from runic_mcp.usage.values import as_text, at, parse_json


def print_status_line(command: Sequence[str]) -> None:
    data = b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read()
    status, reading = None, None
    try:
        status = parse_json(data)
        if reading := reading_in(status):
            for warning in reading.get("warnings", ()):
                tell(warning)
            record(Home.locate(), status, reading)
    except ValueError as error:
        tell(f"Nothing was recorded. Stdin must be the JSON that Claude Code gives a status line: {error}.")
    except (RunicError, OSError) as error:
        tell(f"Nothing was recorded. {error}")
    click.echo((_output_of(command, data) if command else None) or _our_line(status, reading), nl=False)


def _output_of(command: Sequence[str], data: bytes) -> bytes | None:
    import subprocess

    # One word is a command line, as Claude Code's own setting is.
    words = ["/bin/sh", "-c", command[0]] if len(command) == 1 else command
    try:
        output = subprocess.run(words, input=data, stdout=subprocess.PIPE, check=False).stdout
    except OSError as error:
        tell(f"Cannot run {command[0]}: {error.strerror}. Check the command after `statusline`.")
        return None
    return output if output.strip() else None


def _our_line(status: Any, reading: Reading | None) -> bytes:
    now = time.time()
    windows = [window for window in all_windows(reading or {}) if not has_expired(window, now)]
    limits = [
        f"{window['label']} {percent_text(window)}" + (f", {reset}" if (reset := reset_text(window, now)) else "")
        for window in windows
    ]
    model = as_text(at(status, "model", "display_name")) or "Claude"
    return clean(" · ".join([model, *(limits or ["no limits reported"])])).encode() + b"\n"

"""Records of what the SDK replied to a client's opening, each with all that those replies depended on.

A reply is found only by the same messages in the same order, and only while none of that has changed. This module is
read before the first reply is sent, so it imports little.
"""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from runic_mcp.errors import RunicError
from runic_mcp.names import is_selected
from runic_mcp.store.files import destination, identity, write_atomically
from runic_mcp.store.home import Home

RECORDED_METHODS = frozenset(
    {"initialize", "server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list"}
)
RECORDED_ID = "recorded"
"""Stands for the request's id in a recorded reply."""
OPENING_BYTES = 2**18

# An option belongs here if all that it depends on is its own text, or is among the catalog's stamps and
# destinations, or is in `_setup_places`.
_RECORDED_OPTIONS = frozenset({"--only", "--search", "--setup"})
_OPENING_MESSAGES = 16
_RECORDS_KEPT = 32


def can_record(options: Sequence[str]) -> bool:
    try:
        _setup_places(options)
    except OSError:  # The working directory is gone.
        return False
    return all(word.partition("=")[0] in _RECORDED_OPTIONS for word in options if word.startswith("-"))


def _setup_places(options: Sequence[str]) -> list[str]:
    """Where the search for a set-up file starts, and what `~` stands for in it."""
    words = [part for word in options for part in (word.split("=", 1) if word.startswith("--setup=") else [word])]
    paths = [os.path.expanduser(word) for before, word in pairwise(words) if before == "--setup"]
    return [str(Path(path).absolute()) for path in paths] + [os.path.expanduser("~")] * bool(paths)


class Opening:
    """Follows a client's first messages, up to its first call."""

    def __init__(self) -> None:
        self.keys: list[str] = []
        """For each message, a hash of it and of all before it, without their ids."""
        self.has_ended = False
        self.first_call: str | None = None
        self._ids: list[object] = []

    def add(self, line: bytes | bytearray) -> dict[str, Any] | None:
        """The message, if it is a request whose reply can be recorded."""
        try:
            message = json.loads(line.decode()) if len(line) < OPENING_BYTES else {}
            method, request_id = message["method"], message.get("id")
            self.keys.append(_digest([self.keys[-1:], message | {"id": "id" in message}]))
            if method == "tools/call":
                self.first_call = str(message["params"]["name"])
            self.has_ended = method == "tools/call" or len(self.keys) >= _OPENING_MESSAGES
            if "id" not in message:
                return None
            if _is_plain_id(request_id) and request_id not in self._ids:
                self._ids.append(request_id)
                return message if method in RECORDED_METHODS else None
        except (ValueError, RecursionError, LookupError, TypeError):
            pass
        self.has_ended = True  # What the SDK makes of an odd message is not known here.
        return None


class Record(NamedTuple):
    files: dict[str, list[int] | None]
    """The `identity` of each file that went into the replies."""
    granted: list[str]
    """The patterns of the variables that packages receive."""
    salt: str
    variables: str
    """A hash of those variables."""
    replies: dict[str, bytes]
    """Whole lines, by the key that `Opening` gives the request."""
    destinations: Mapping[str, str] = {}

    def is_current(self) -> bool:
        return (
            self.variables == hash_variables(self.granted, self.salt)
            and all(identity(path) == known for path, known in self.files.items())
            and all(destination(path) == known for path, known in self.destinations.items())
        )


class Records:
    """One file for each way of starting the server and each first message. None of them is ever needed."""

    def __init__(self, home: Home, options: Sequence[str]) -> None:
        self._folder = home.cache / "openings"
        self._launch = [str(home.root), list(options), sys.executable, sys.version, list(sys.path), os.getuid()]
        self._launch += _setup_places(options)

    def read(self, opening: Opening) -> Record | None:
        path = self._path(opening)
        with suppress(OSError, ValueError, TypeError):
            checksum, _, content = path.read_bytes().partition(b"\n")
            if checksum == _checksum(path, content):
                header, *replies = content.splitlines(keepends=True)
                fields = json.loads(header)
                return Record(**fields | {"replies": dict(zip(fields["replies"], replies, strict=True))})
        return None

    def write(self, opening: Opening, record: Record) -> None:
        path, header = self._path(opening), json.dumps(record._asdict() | {"replies": list(record.replies)})
        content = b"".join([header.encode(), b"\n", *record.replies.values()])
        with suppress(OSError, RunicError):
            write_atomically(path, b"%s\n%s" % (_checksum(path, content), content))
            for outdated in sorted(self._folder.glob("*.record"), key=os.path.getmtime)[:-_RECORDS_KEPT]:
                outdated.unlink()

    def delete(self, opening: Opening) -> None:
        with suppress(OSError):
            self._path(opening).unlink()

    def _path(self, opening: Opening) -> Path:
        return self._folder / f"{_digest([self._launch, opening.keys[0]])}.record"


def hash_variables(patterns: Sequence[str], salt: str) -> str:
    return _digest([salt, sorted(item for item in os.environ.items() if patterns and is_selected(item[0], patterns))])


def _is_plain_id(request_id: object) -> bool:
    """Whether every JSON parser reads it alike."""
    if isinstance(request_id, str):
        return request_id.isprintable()
    return type(request_id) is int and abs(request_id) < 2**53


def _checksum(path: Path, content: bytes) -> bytes:
    return sha256(path.name.encode() + content).hexdigest().encode()


def _digest(facts: object) -> str:
    return sha256(json.dumps(facts, allow_nan=False).encode()).hexdigest()[:32]

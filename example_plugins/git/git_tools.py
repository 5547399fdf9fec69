#!/usr/bin/env python3
"""Status, log and blame for a git repository: one JSON request on stdin, one JSON value on stdout."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from typing import Any

ROOM_BYTES = 60_000  # The host takes 64 KiB; the rest is for the fields around the list.
TEXT_CHARACTERS = 1000
RECORD_BYTES = 16_384

# A repository's config can name programs. These keep git from starting them, and from writing or fetching.
SAFE_OPTIONS = ["--no-pager", "--no-optional-locks", "--literal-pathspecs"]
SAFE_CONFIG = ["core.fsmonitor=", "core.hooksPath=/dev/null"]
SAFE_ENVIRONMENT = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C"}

CHANGES = {"M": "modified", "T": "type changed", "A": "added", "D": "deleted", "R": "renamed", "C": "copied"}
FIELDS_BEFORE_PATH = {"1": 8, "2": 9, "u": 10, "?": 1}


class Failure(Exception):
    """Its text goes to the client."""


class Repository:
    def __init__(self, path: str) -> None:
        self._folder = os.path.expanduser(path)
        if not os.path.isabs(self._folder):
            raise Failure(f"repository is the relative path {path!r}. Give an absolute path, or one starting with ~/.")
        if not os.path.isdir(self._folder):
            raise Failure(f"{self._folder} is not a folder. Give the folder of a git repository.")
        self._config = list(SAFE_CONFIG)
        way_to_top = "".join(self.read(["rev-parse", "--show-cdup"], b"\n"))
        self._folder = os.path.join(self._folder, way_to_top)
        self._config += [f"{key}=" for key in self._filter_keys()]

    def _filter_keys(self) -> list[str]:
        """Filters have no common switch, so each is blanked by name."""
        keys = [key for key in self.read(["config", "--list", "--name-only", "-z"]) if key.startswith("filter.")]
        for key in keys:
            if not re.fullmatch(r"[^=\\]{1,1000}", key):  # `git -c` would blank some other key.
                raise Failure(f"The git setting {key!r} cannot be switched off for this call. Rename that filter.")
        return keys

    def read(self, arguments: list[str], separator: bytes = b"\0") -> Iterator[str]:
        """Yield git's output record by record. Git is stopped as soon as the caller has had enough."""
        config = [word for setting in self._config for word in ("-c", setting)]
        command = ["git", "-C", self._folder, *SAFE_OPTIONS, *config, *arguments]
        with tempfile.TemporaryFile() as errors, subprocess.Popen(
            [word.encode(errors="surrogateescape") for word in command],
            env={**os.environ, **SAFE_ENVIRONMENT},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as git:
            assert git.stdout
            try:
                unfinished = b""
                while chunk := git.stdout.read(RECORD_BYTES):
                    *records, unfinished = (unfinished[:RECORD_BYTES] + chunk).split(separator)
                    yield from (as_text(record[:RECORD_BYTES]) for record in records)
                if git.wait() != 0:
                    errors.seek(0)
                    raise Failure(f"git failed in {self._folder}: {as_text(errors.read(RECORD_BYTES)).strip()}")
            finally:
                git.kill()


class Room:
    """What is left of the output's size."""

    def __init__(self) -> None:
        self._left = ROOM_BYTES

    def take(self, value: object) -> bool:
        self._left -= len(as_json(value)) + 1
        return self._left >= 0


def status(repository: str, path: str | None = None) -> dict[str, Any]:
    # Looking inside a submodule would run git under that submodule's own config.
    options = ["--porcelain=v2", "--branch", "-z", "--untracked-files=normal", "--ignore-submodules=dirty"]
    records = Repository(repository).read(["status", *options, "--", *path_words(path)])
    result: dict[str, Any] = {"branch": None, "commit": None, "files": [], "truncated": False}
    room = Room()
    for record in records:
        if record.startswith("#"):
            result.update(branch_fields(record))
            continue
        entry = status_entry(record, records)
        if not room.take(entry):
            return cut(result, f"Only the first {len(result['files'])} files fit. Give a path to see a part.")
        result["files"].append(entry)
    return result


def branch_fields(header: str) -> dict[str, Any]:
    _, key, value = header.split(" ", 2)
    if key == "branch.ab":
        ahead, behind = value.split()
        return {"ahead": int(ahead), "behind": -int(behind)}
    name = {"branch.oid": "commit", "branch.head": "branch", "branch.upstream": "upstream"}.get(key)
    return {name: clipped(value, 300)} if name and value not in ("(initial)", "(detached)") else {}


def status_entry(record: str, following: Iterator[str]) -> dict[str, str]:
    kind = record[0]
    fields = record.split(" ", FIELDS_BEFORE_PATH[kind])
    entry = {"path": fields[-1]}
    if kind in "?u":
        return {**entry, "unstaged": "untracked" if kind == "?" else "conflicted"}
    entry.update(
        (side, CHANGES[code]) for side, code in (("staged", record[2]), ("unstaged", record[3])) if code != "."
    )
    if kind == "2":
        entry["from"] = next(following)
    return entry


def log(
    repository: str, limit: int = 20, skip: int = 0, revision: str | None = None, path: str | None = None
) -> dict[str, Any]:
    options = ["-z", "--format=%H%n%aN%n%aE%n%aI%n%s%n%b", "--encoding=UTF-8", "--no-show-signature", "--no-color"]
    options += ["--no-patch", "--no-textconv", f"--max-count={int(limit) + 1}", f"--skip={int(skip)}"]
    start = revision_words(revision) or ["--ignore-missing", "HEAD"]  # A new repository has no HEAD yet.
    commits: list[dict[str, str]] = []
    result = {"commits": commits, "truncated": False}
    room = Room()
    for record in Repository(repository).read(["log", *options, *start, "--", *path_words(path)]):
        values = [clipped(value.strip()) for value in record.split("\n", 5)] + [""] * 5
        commit = {key: values[at] for at, key in enumerate(["commit", "author", "email", "date", "subject", "body"])}
        if len(commits) == limit or not room.take(commit):
            return cut(result, f"There are more commits. Continue with skip={int(skip) + len(commits)}.")
        commits.append(commit)
    return result


def blame(
    repository: str, path: str, start_line: int = 1, end_line: int | None = None, revision: str | None = None
) -> dict[str, Any]:
    if end_line is not None and end_line < start_line:
        raise Failure(f"end_line ({end_line}) is before start_line ({start_line}). Swap them.")
    options = ["--line-porcelain", "--no-textconv", "--encoding=UTF-8"]
    if start_line > 1 or end_line:  # Git refuses any range in an empty file.
        options.append(f"-L{int(start_line)},{int(end_line) if end_line else ''}")
    records = Repository(repository).read(
        ["blame", *options, *revision_words(revision), "--", *path_words(path)], b"\n"
    )
    result: dict[str, Any] = {"lines": [], "commits": {}, "truncated": False}
    room = Room()
    for line, commit in blamed_lines(records):
        new_commit = {} if line["commit"] in result["commits"] else {line["commit"]: commit}
        if not room.take([line, new_commit]):
            return cut(result, f"The rest did not fit. Continue with start_line={line['line']}.")
        result["lines"].append(line)
        result["commits"].update(new_commit)
    return result


def blamed_lines(records: Iterator[str]) -> Iterator[tuple[dict[str, Any], dict[str, str]]]:
    for heading in records:
        commit_id, _, number = heading.split()[:3]
        facts = {}
        while not (record := next(records)).startswith("\t"):
            key, _, value = record.partition(" ")
            facts[key] = value
        date = datetime.fromtimestamp(int(facts["author-time"]), timezone.utc).isoformat()
        yield (
            {"line": int(number), "commit": commit_id[:12], "text": clipped(record[1:])},
            {"author": clipped(facts["author"]), "date": date, "subject": clipped(facts["summary"])},
        )


def revision_words(revision: str | None) -> list[str]:
    if revision and revision.startswith("-"):
        raise Failure(f"revision {revision!r} starts with a hyphen, like an option. Give a branch, tag or commit.")
    return [revision] if revision else []


def path_words(path: str | None) -> list[str]:
    """Undo the escapes of `as_text`, so that any path in a result can be asked about."""
    return [re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), path)] if path else []


def cut(result: dict[str, Any], note: str) -> dict[str, Any]:
    return {**result, "truncated": True, "note": note}


def clipped(text: str, characters: int = TEXT_CHARACTERS) -> str:
    return text if len(text) <= characters else text[:characters] + "… [cut]"


def as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def as_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


TOOLS: dict[str, Callable[..., dict[str, Any]]] = {"status": status, "log": log, "blame": blame}


def answer(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    for name, value in arguments.items():
        if "\0" in str(value):
            raise Failure(f"{name} holds a NUL character, which no path or revision can. Remove it.")
    try:
        return TOOLS[tool](**arguments)
    except OSError as error:
        raise Failure(f"Cannot run git ({error.strerror}). Check that it is installed and on the PATH.") from None


def main() -> int:
    request = json.load(sys.stdin.buffer)
    try:
        result, exit_status = answer(request["tool"], request["arguments"]), 0
    except Failure as failure:
        result, exit_status = {"error": clipped(str(failure), 4000)}, 1
    sys.stdout.buffer.write(as_json(result))
    return exit_status


if __name__ == "__main__":
    sys.exit(main())

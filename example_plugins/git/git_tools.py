#!/usr/bin/env python3
"""Status, log and blame for a git repository: one JSON request on stdin, one JSON value on stdout."""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

ROOM_BYTES = 60_000  # The host takes 64 KiB; the rest is for the fields around the list.
TEXT_CHARACTERS = 1000
RECORD_BYTES = 16_384

# A repository's config can name programs. These keep git from starting them, and from writing or fetching.
SAFE_OPTIONS = ["--no-pager", "--no-optional-locks", "--literal-pathspecs"]
SAFE_CONFIG = ["core.fsmonitor=", "core.hooksPath=/dev/null"]
SAFE_ENVIRONMENT = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C"}

CHANGES = {"M": "modified", "T": "type changed", "A": "added", "D": "deleted", "R": "renamed", "C": "copied"}
FIELDS_BEFORE_PATH = {"1": 8, "2": 9, "u": 10, "?": 1}
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"


class Failure(Exception):
    """Its text goes to the client."""


class Repository:
    def __init__(self, path: str) -> None:
        self.folder = os.path.expanduser(path)
        if not os.path.isabs(self.folder):
            raise Failure(f"repository is the relative path {path!r}. Give an absolute path, or one starting with ~/.")
        if not os.path.isdir(self.folder):
            raise Failure(f"{self.folder} is not a folder. Give the folder of a git repository.")
        refuse_unreadable(self.folder)
        self._overrides = list(SAFE_CONFIG)
        way_to_top = "".join(self.read(["rev-parse", "--show-cdup"], b"\n"))
        self.folder = os.path.realpath(os.path.join(self.folder, way_to_top))
        self._config = self._read_config()
        self._overrides += [f"{key}=" for key in self._filter_keys()]

    def _read_config(self, *options: str) -> dict[str, str]:
        settings = (record.partition("\n") for record in self.read(["config", *options, "--list", "-z"]))
        return {key: value for key, _, value in settings}

    def _filter_keys(self) -> list[str]:
        """Filters have no common switch, so each is blanked by name."""
        keys = [key for key in self._config if key.startswith("filter.")]
        for key in keys:
            if not re.fullmatch(r"[^=\\]{1,1000}", key):  # `git -c` would blank some other key.
                raise Failure(f"The git setting {key!r} cannot be switched off for this call. Rename that filter.")
        return keys

    def file(self, path: str) -> str:
        return os.path.join(self.folder, unescaped(path))

    def pathspec(self, path: str | None) -> list[str]:
        """Git would answer for a path inside a submodule as if it had no changes and no history."""
        if not path:
            return []
        for parent in map(str, list(PurePosixPath(path).parents)[:-1]):
            if os.path.exists(self.file(f"{parent}/.git")) and parent in self.submodules([unescaped(parent)]):
                raise Failure(f"{path} is inside a submodule. Give {self.file(parent)} as the repository.")
        return [unescaped(path)]

    def submodules(self, pathspec: list[str]) -> dict[str, str]:
        """The path of each submodule, and which of its changes the settings say to ignore."""
        index = self.read(["ls-files", "--stage", "-z", "--", *pathspec])
        paths = [record.partition("\t")[2] for record in index if record.startswith("160000 ")]
        try:
            declared = self._read_config("--file", ".gitmodules") if paths else {}
        except Failure:  # The file is missing, or in the middle of a merge conflict.
            declared = {}
        settings = {**declared, **self._config}
        names = {path: key[: -len(".path")] for key, path in declared.items() if key.endswith(".path")}
        ignored = {path: settings.get(f"{name}.ignore") for path, name in names.items()}
        return {path: ignored.get(path) or self._config.get("diff.ignoresubmodules", "none") for path in paths}

    def filters(self, paths: list[str]) -> dict[str, str]:
        """The name of the filter that git would run, for each of the paths that has one."""
        words = list(self.read(["check-attr", "-z", "--stdin", "filter"], paths=paths)) if paths else []
        return {
            path: name
            for path, name in zip(words[::3], words[2::3])
            if self._config.get(f"filter.{name}.clean") or self._config.get(f"filter.{name}.process")
        }

    def staged_sizes(self, paths: dict[str, str]) -> dict[str, int]:
        """The size that each file had on disk when it was staged, modulo 2**32. It is 0 if git does not know."""
        records = self.read(["ls-files", "--debug", "-z"], b"\tflags: ") if paths else []
        found = (re.fullmatch(r"(?:\w+\n)?([^\0]+)\0.*size: (\d+)", record, re.DOTALL) for record in records)
        return {match[1]: int(match[2]) for match in found if match and match[1] in paths}

    def read(self, arguments: list[str], separator: bytes = b"\0", paths: Iterable[str] = ()) -> Iterator[str]:
        """Yield git's output record by record. Git is stopped as soon as the caller has had enough."""
        config = [word for setting in self._overrides for word in ("-c", setting)]
        command = ["git", "-C", self.folder, *SAFE_OPTIONS, *config, *arguments]
        with tempfile.TemporaryFile() as errors, as_input(paths) as stdin, subprocess.Popen(
            [word.encode(errors="surrogateescape") for word in command],
            env={**os.environ, **SAFE_ENVIRONMENT},
            stdin=stdin,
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
                    raise Failure(f"git failed in {self.folder}: {as_text(errors.read(RECORD_BYTES)).strip()}")
            finally:
                git.kill()


class Change(NamedTuple):
    entry: dict[str, str]
    staged_blob: str | None = None
    """Set if git takes the file's content to differ from this blob, and nothing else about the file."""


class Room:
    """What is left of the output's size."""

    def __init__(self) -> None:
        self._left = ROOM_BYTES

    def take(self, value: object) -> bool:
        self._left -= len(as_json(value)) + 1
        return self._left >= 0


def refuse_unreadable(folder: str) -> None:
    """Git would say that it is no repository. From this text, the host can tell the user what to grant."""
    top = next((path for path in (Path(folder), *Path(folder).parents) if os.path.exists(path / ".git")), None)
    if top:
        try:
            open(top / ".git/HEAD" if os.path.isdir(top / ".git") else top / ".git").close()
        except PermissionError:
            raise Failure(f"Cannot read '{top}': Permission denied") from None
        except FileNotFoundError:
            return


def status(repository: str, path: str | None = None) -> dict[str, Any]:
    opened = Repository(repository)
    branch, entries = read_status(opened, opened.pathspec(path))
    result: dict[str, Any] = {"branch": None, "commit": None, **branch, "files": [], "truncated": False}
    room = Room()
    for entry in entries:
        if not room.take(entry):
            return cut(result, f"Only the first {len(result['files'])} files fit. Give a path to see a part.")
        result["files"].append(entry)
    return result


def read_status(
    repository: Repository, pathspec: list[str], untracked: str = "normal"
) -> tuple[dict[str, Any], Iterator[dict[str, str]]]:
    """The branch's fields, and an entry for each changed file."""
    # Git would look inside a submodule under that submodule's own config, so we look ourselves.
    options = ["--porcelain=v2", "--branch", "-z", f"--untracked-files={untracked}", "--ignore-submodules=dirty"]
    records = repository.read(["status", *options, "--", *pathspec])
    branch: dict[str, Any] = {}
    changes = []
    for record in records:
        if record.startswith("#"):
            branch.update(branch_fields(record))
        else:
            changes.append(read_change(record, records))

    listed = {change.entry["path"]: change.entry for change in changes}
    for path, ignored in repository.submodules(pathspec).items():
        entry = listed.get(path, {"path": path})
        if "unstaged" not in entry and (edits := submodule_edits(repository.file(path), ignored)):
            entry["unstaged"] = edits
            if path not in listed:
                changes.append(Change(entry))
    changes.sort(key=lambda change: (change.entry.get("unstaged") == "untracked", change.entry["path"]))
    return branch, recheck_filtered(repository, changes)


def submodule_edits(folder: str, ignored: str) -> str | None:
    if ignored in ("dirty", "all") or os.path.islink(folder) or not os.path.exists(os.path.join(folder, ".git")):
        return None
    submodule = Repository(folder)
    if submodule.folder != os.path.realpath(folder):  # Its .git is broken, so git found the outer repository.
        return None
    edits = None
    for entry in read_status(submodule, [], "no" if ignored == "untracked" else "normal")[1]:
        if "staged" in entry or entry["unstaged"] != "possibly modified":
            return "modified"
        edits = "possibly modified"
    return edits


def recheck_filtered(repository: Repository, changes: list[Change]) -> Iterator[dict[str, str]]:
    """With its filter off, git takes a file that was only touched for modified."""
    filters = repository.filters([entry["path"] for entry, blob in changes if blob])
    sizes = repository.staged_sizes(filters)
    for entry, blob in changes:
        path = entry["path"]
        # If the size has changed, git itself does not ask the filter.
        if blob and path in filters and sizes.get(path, 0) in (0, os.path.getsize(repository.file(path)) % 2**32):
            if filters[path] != "lfs":
                entry.update(unstaged="possibly modified", filter=filters[path])
            elif is_lfs_pointer_to(blob, repository.file(path)):
                del entry["unstaged"]
        if "staged" in entry or "unstaged" in entry:
            yield entry


def is_lfs_pointer_to(blob: str, file: str) -> bool:
    """A pointer has only one valid spelling, so the id of its blob follows from the file's content."""
    digest = hashlib.sha256()
    with open(file, "rb") as content:
        while chunk := content.read(2**20):
            digest.update(chunk)
        pointer = LFS_POINTER.format(digest.hexdigest(), content.tell())
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return hashlib.new(algorithm, f"blob {len(pointer)}\0{pointer}".encode()).hexdigest() == blob


def branch_fields(header: str) -> dict[str, Any]:
    _, key, value = header.split(" ", 2)
    if key == "branch.ab":
        ahead, behind = value.split()
        return {"ahead": int(ahead), "behind": -int(behind)}
    name = {"branch.oid": "commit", "branch.head": "branch", "branch.upstream": "upstream"}.get(key)
    return {name: clipped(value, 300)} if name and value not in ("(initial)", "(detached)") else {}


def read_change(record: str, following: Iterator[str]) -> Change:
    kind = record[0]
    fields = record.split(" ", FIELDS_BEFORE_PATH[kind])
    entry = {"path": fields[-1]}
    if kind in "?u":
        return Change({**entry, "unstaged": "untracked" if kind == "?" else "conflicted"})
    entry.update(
        (side, CHANGES[code]) for side, code in (("staged", record[2]), ("unstaged", record[3])) if code != "."
    )
    if kind == "2":
        entry["from"] = next(following)
    staged_mode, mode, _, staged_blob = fields[4:8]
    is_only_content = record[3] == "M" and mode == staged_mode and mode.startswith("100")
    return Change(entry, staged_blob if is_only_content else None)


def log(
    repository: str, limit: int = 20, skip: int = 0, revision: str | None = None, path: str | None = None
) -> dict[str, Any]:
    options = ["-z", "--format=%H%n%aN%n%aE%n%aI%n%s%n%b", "--encoding=UTF-8", "--no-show-signature", "--no-color"]
    options += ["--no-patch", "--no-textconv", f"--max-count={int(limit) + 1}", f"--skip={int(skip)}"]
    start = revision_words(revision) or ["--ignore-missing", "HEAD"]  # A new repository has no HEAD yet.
    commits: list[dict[str, str]] = []
    result = {"commits": commits, "truncated": False}
    room = Room()
    opened = Repository(repository)
    for record in opened.read(["log", *options, *start, "--", *opened.pathspec(path)]):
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
    opened = Repository(repository)
    pathspec = opened.pathspec(path)
    result: dict[str, Any] = {"lines": [], "commits": {}, "truncated": False}
    # With its filter off, the file on disk cannot be compared with any commit.
    for name in opened.filters([] if revision else [path]).values():
        revision = "HEAD"
        result.update(revision=revision, filter=clipped(name, 300))
    records = opened.read(["blame", *options, *revision_words(revision), "--", *pathspec], b"\n")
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


def unescaped(path: str) -> str:
    """Undo the escapes of `as_text`, so that any path in a result can be asked about."""
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), path)


@contextmanager
def as_input(paths: Iterable[str]) -> Iterator[IO[bytes]]:
    """A file, because a pipe could fill while git waits for us to read."""
    with tempfile.TemporaryFile() as file:
        file.writelines(unescaped(path).encode(errors="surrogateescape") + b"\0" for path in paths)
        file.seek(0)
        yield file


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
        if error.filename not in (None, b"git"):
            raise Failure(f"Cannot read {error.filename} ({error.strerror}).") from None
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

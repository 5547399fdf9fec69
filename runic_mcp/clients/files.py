"""Reads and saves a client's config files.

A file is replaced in one step, after a backup, and only if its client has not saved it meanwhile.
"""

import codecs
import itertools
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from runic_mcp.clients import Document, UnreadableError
from runic_mcp.clients.editors import diff, parse_json, parse_toml, patch_json, patch_toml
from runic_mcp.clients.entries import Entry, entry_places, is_general, new_entry_place, read_entries
from runic_mcp.clients.table import SERVER_NAME, Client, KeyPath
from runic_mcp.errors import RunicError
from runic_mcp.store.files import draft_beside, make_folder, read_if_present, remove_abandoned_drafts

_STALE_LOCK_SECONDS = 10


class ConfigFile:
    def __init__(self, client: Client, path: Path) -> None:
        self.client = client
        self.path = path
        self.data = read_if_present(path)
        with self._read_errors():
            self._text = _decoded(self.data or b"")
            self.document = self._parse(self._text)
            self.places = entry_places(client, self.document)

    def entries(self) -> dict[KeyPath, Entry]:
        with self._read_errors():
            return read_entries(self.client, self.document)

    def general_entries(self) -> list[Entry]:
        return [entry for place, entry in self.entries().items() if is_general(self.client, place)]

    def is_scoped(self, place: KeyPath) -> bool:
        """Whether the entry at this place is for one project or profile."""
        return not is_general(self.client, place) or self.path in self.client.files()[1:]

    def describe(self, place: KeyPath) -> str:
        return str(self.path) if place == (self.client.servers_key,) else f"{self.path} ({' > '.join(place)})"

    @property
    def has_bom(self) -> bool:
        return (self.data or b"").startswith(codecs.BOM_UTF8)

    def trailing_comma(self) -> str | None:
        """Where the file has one that its client cannot read."""
        try:
            if self.client.rejects_trailing_commas:
                parse_json(self._text, comments=True)
        except UnreadableError as error:
            return str(error)
        return None

    def edited_to(self, wanted: Document) -> bytes:
        apply = patch_toml if self.client.syntax == "toml" else patch_json
        text = self._text
        with self._edit_errors():
            for patch in diff(self.document, wanted):
                text = apply(text, patch)
            if self._normalised(self._parse(text)) != self._normalised(wanted):
                raise UnreadableError("other values would change")
            return text.encode("utf-8-sig" if self.has_bom and not self.client.rejects_bom else "utf-8")

    def _parse(self, text: str) -> Document:
        if self.client.syntax == "toml":
            return parse_toml(text)
        lenient = self.client.syntax == "jsonc"
        return parse_json(text, comments=lenient, trailing_commas=lenient)

    def _normalised(self, document: Document) -> Document:
        """In TOML, the table of servers ends with its last server."""
        return {self.client.servers_key: {}} | document

    @contextmanager
    def _read_errors(self) -> Iterator[None]:
        try:
            yield
        except UnreadableError as error:
            raise RunicError(
                f"{self.path} cannot be read: {error}. It was left as it is; fix it, then run this again."
            ) from None

    @contextmanager
    def _edit_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError:
            raise RunicError(
                f"The path of runic or of its home is not valid UTF-8, so {self.path} cannot hold it. Rename it."
            ) from None
        except UnreadableError as error:
            raise RunicError(
                f"{self.path} cannot be edited safely ({error}), and was left as it is. "
                f"Edit it yourself; this prints the entry: runic mcp config --client {self.client.name}"
            ) from None


def read_files(client: Client) -> list[ConfigFile]:
    """The files that need an entry, and the others that may have one. The main file comes first."""
    needed, mention = client.files(), f'"{SERVER_NAME}"'.encode()
    paths = (path for path in client.all_files() if path in needed or mention in (read_if_present(path) or b""))
    return [ConfigFile(client, path) for path in paths]


def files_without_entry(client: Client, files: list[ConfigFile]) -> list[Path]:
    """Those of the files that need an entry and have none."""
    needed, legacy = client.files(), client.legacy_files()
    served = {file.path for file in files if file.general_entries() and file.path not in legacy}
    is_overridden = not served.issubset(needed)
    return [file.path for file in files if file.path in needed and file.path not in served and not is_overridden]


def main_entry_place(client: Client) -> tuple[Path, KeyPath]:
    """Where an entry that is pasted in belongs."""
    try:
        files = read_files(client)
        lacking = files_without_entry(client, files)
        file = next(file for file in files if file.path in lacking or file.general_entries())
    except RunicError:
        return client.files()[0], (client.servers_key,)
    present = [place for place in file.places if is_general(client, place)]
    return file.path, present[-1] if present else new_entry_place(client, file.document)


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


# Saving


def backup_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.runic-backup")


def replace_if_unchanged(path: Path, old: bytes | None, new: bytes, lock: bool = False) -> bool:
    """False when the file no longer holds `old`. The slow writes come first, so only renames follow the check."""
    target = path.resolve()
    if read_if_present(target) != old:
        return False
    if old is not None and not os.access(target, os.W_OK):
        raise RunicError(f"{target} is read-only, and was left as it is. Make it writable, or add the entry yourself.")
    make_folder(target.parent)
    try:
        with ExitStack() as stack:
            draft = stack.enter_context(draft_beside(target, new))
            backup = None
            if old is not None:
                _copy_permissions(target, draft)
                if read_if_present(backup_path(path)) != old:
                    backup = stack.enter_context(draft_beside(path, old))
            stack.enter_context(_clients_lock(path, lock))
            if read_if_present(target) != old:
                return False
            if backup:
                _add_backup(backup, backup_path(path))
            os.replace(draft, target)
    except OSError as error:
        raise RunicError(f"Cannot write {path}: {error.strerror}. The file is as it was.") from None
    return True


def remove_stale_drafts(client: Client) -> None:
    for folder in {name.parent for path in client.all_files() for name in (path, Path(os.path.realpath(path)))}:
        remove_abandoned_drafts(folder)


def _copy_permissions(source: Path, draft: Path) -> None:
    original = source.stat()
    with suppress(PermissionError):
        os.chown(draft, original.st_uid, original.st_gid)
    draft.chmod(stat.S_IMODE(original.st_mode))


def _add_backup(draft: Path, backup: Path) -> None:
    """The backup that was there gets the next free number."""
    numbered = (f"{backup}.{number}" for number in itertools.count(1))
    with suppress(FileNotFoundError):
        backup.rename(next(name for name in numbered if not os.path.lexists(name)))
    draft.rename(backup)


@contextmanager
def _clients_lock(path: Path, wanted: bool) -> Iterator[None]:
    lock = path.with_name(f"{path.name}.lock")
    held = wanted and _acquire(lock)
    try:
        yield
    finally:
        if held:
            lock.rmdir()


def _acquire(lock: Path) -> bool:
    """Wait for a client that is saving. A lock left by one that died is ignored."""
    deadline = time.monotonic() + _STALE_LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            lock.mkdir()
            return True
        with suppress(FileNotFoundError):
            if time.time() - lock.stat().st_mtime > _STALE_LOCK_SECONDS:
                break
        time.sleep(0.01)
    return False

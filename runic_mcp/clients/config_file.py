"""A client's config file as read at one moment, and the bytes that an edit would make of it."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runic_mcp.clients import json_editor, json_reader, toml_editor
from runic_mcp.clients.changes import UnreadableError, changes_between
from runic_mcp.clients.entries import Entry, entry_places, is_general, new_entry_place, read_entries
from runic_mcp.clients.table import SERVER_NAME, Client, Document, KeyPath
from runic_mcp.errors import RunicError
from runic_mcp.store.files import read_if_present


def files_in_use(client: Client) -> list[Path]:
    """The files that need an entry, and the others that may have one."""
    needed, mention = client.files(), f'"{SERVER_NAME}"'.encode()
    return [path for path in client.all_files() if path in needed or mention in (read_if_present(path) or b"")]


class ConfigFile:
    def __init__(self, client: Client, path: Path) -> None:
        self.client = client
        self.path = path
        self.data = read_if_present(path)
        with self._refusing_bad_content():
            self._text = _decoded(self.data or b"")
            self.document = self._parse(self._text)
            self.places = entry_places(client, self.document)

    def entries(self) -> dict[KeyPath, Entry]:
        with self._refusing_bad_content():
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
                json_reader.parse(self._text, comments=True)
        except UnreadableError as error:
            return str(error)
        return None

    def edited_to(self, wanted: Document) -> bytes:
        editor = toml_editor if self.client.syntax == "toml" else json_editor
        text = self._text
        with self._refusing_a_bad_edit():
            for change in changes_between(self.document, wanted):
                text = editor.apply(text, change)
            if self._settled(self._parse(text)) != self._settled(wanted):
                raise UnreadableError("other values would change")
            return text.encode("utf-8-sig" if self.has_bom and not self.client.rejects_bom else "utf-8")

    def _parse(self, text: str) -> Document:
        if self.client.syntax == "toml":
            return toml_editor.parse(text)
        lenient = self.client.syntax == "jsonc"
        return json_reader.parse(text, comments=lenient, trailing_commas=lenient)

    def _settled(self, document: Document) -> Document:
        """In TOML, the table of servers ends with its last server."""
        return {self.client.servers_key: {}} | document

    @contextmanager
    def _refusing_bad_content(self) -> Iterator[None]:
        try:
            yield
        except UnreadableError as error:
            raise RunicError(
                f"{self.path} cannot be read: {error}. It was left as it is; fix it, then run this again."
            ) from None

    @contextmanager
    def _refusing_a_bad_edit(self) -> Iterator[None]:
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


def files_without_entry(client: Client, files: list[ConfigFile]) -> list[Path]:
    """Those of the files that need an entry and have none."""
    needed, legacy = client.files(), client.legacy_files()
    served = {file.path for file in files if file.general_entries() and file.path not in legacy}
    is_overridden = not served.issubset(needed)
    return [file.path for file in files if file.path in needed and file.path not in served and not is_overridden]


def main_entry_place(client: Client) -> tuple[Path, KeyPath]:
    """Where an entry that is pasted in belongs."""
    try:
        files = [ConfigFile(client, path) for path in files_in_use(client)]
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

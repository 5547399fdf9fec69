"""A client's config file as read at one moment, and the bytes that an edit would make of it."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runic_mcp.clients import json_editor, json_reader, toml_editor
from runic_mcp.clients.changes import Document, UnreadableError, changes_between
from runic_mcp.clients.table import SERVER_NAME, Client
from runic_mcp.errors import RunicError
from runic_mcp.store.files import read_if_present


def config_path(client: Client) -> Path:
    """Of the names that the client reads: one that mentions us, else one that exists."""
    paths = client.files()
    if len(paths) == 1:
        return paths[0]
    present = {path: data for path in reversed(paths) if (data := read_if_present(path)) is not None}
    with_entry = (path for path, data in present.items() if f'"{SERVER_NAME}"'.encode() in data)
    return next(with_entry, next(iter(present), paths[0]))


class ConfigFile:
    def __init__(self, client: Client, path: Path) -> None:
        self.client = client
        self.path = path
        self.data = read_if_present(path)
        self._text = _decoded(self.data or b"")
        self.document = self._parse(self._text)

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


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None

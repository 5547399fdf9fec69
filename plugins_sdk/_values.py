"""The values that pass between a pack and the host."""

import binascii
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

Json = dict[str, Any]
T = TypeVar("T")


class ToolError(Exception):
    """A failure that the tool expects. Its text goes to the client as it is."""


class Block:
    """A piece of a result that is not text or JSON."""

    def as_mcp(self) -> Json:
        raise NotImplementedError


@dataclass(frozen=True)
class _Media(Block):
    data: bytes
    mime_type: str

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise TypeError(f"{name} takes bytes; to send a file, use {name}.from_file(path)")
        if not str(self.mime_type).startswith(f"{self._kind()}/"):
            raise ValueError(f"{name} takes a type that starts with {self._kind()}/; for {self.mime_type}, use File")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file, taking its type from its extension."""
        mime_type = _guess_type(path) or ""
        if not mime_type.startswith(f"{cls._kind()}/"):
            raise ToolError(f"{os.fspath(path)} does not have the extension of an {cls._kind()} file.")
        with open(path, "rb") as file:
            return cls(file.read(), mime_type)

    def as_mcp(self) -> Json:
        return {"type": self._kind(), "mimeType": str(self.mime_type), "data": _base64(self.data)}

    @classmethod
    def _kind(cls) -> str:
        return "image" if issubclass(cls, Image) else "audio"


@dataclass(frozen=True)
class Image(_Media):
    """A picture."""

    mime_type: str = "image/png"


@dataclass(frozen=True)
class Audio(_Media):
    """A sound."""

    mime_type: str = "audio/wav"


@dataclass(frozen=True)
class File(Block):
    """A file's whole content, as text or bytes. `uri` names it; a plain name becomes a `file:` URI."""

    data: str | bytes
    mime_type: str | None = None
    uri: str = "file"

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "File":
        from pathlib import Path

        return cls(Path(path).read_bytes(), _guess_type(path), Path(path).absolute().as_uri())

    def as_mcp(self) -> Json:
        from urllib.parse import quote

        uri = self.uri if ":" in self.uri else f"file:///{quote(self.uri.lstrip('/'))}"
        mime_type, data = self.mime_type or _guess_type(self.uri), self.data
        if not isinstance(data, str) and (mime_type or "").startswith(("text/", "application/json")):
            text = bytes(data).decode(errors="replace")
            data = text if text.encode() == data else data
        if isinstance(data, str):
            contents = {"uri": uri, "mimeType": mime_type or "text/plain", "text": data}
        else:
            contents = {"uri": uri, "mimeType": mime_type or "application/octet-stream", "blob": _base64(data)}
        return {"type": "resource", "resource": contents}


@dataclass(frozen=True)
class Link(Block):
    """Points to a resource that the client may read."""

    uri: str
    name: str | None = None
    description: str | None = None
    mime_type: str | None = None

    def as_mcp(self) -> Json:
        details = {"description": self.description, "mimeType": self.mime_type}
        link = {"type": "resource_link", "uri": str(self.uri), "name": self.name or str(self.uri)}
        return link | {key: value for key, value in details.items() if value is not None}


@dataclass(frozen=True)
class ToolResult(Generic[T]):
    """A structured value, with blocks or text beside it."""

    value: T
    blocks: Sequence[Any] = ()


class Message(NamedTuple):
    """One message of a prompt. Its content is text, a JSON value or a block."""

    content: Any
    role: Literal["user", "assistant"] = "user"


@dataclass(frozen=True)
class PromptResult:
    """A prompt's message or messages, with a description of this use of it."""

    messages: Any
    description: str


@dataclass(frozen=True)
class Call:
    """A call as a guard sees it."""

    tool: str
    """The prefixed name, such as `git_log`."""
    arguments: Json
    failed: bool = False
    """True in `runic_after_call` when the result is the text of an error."""
    settings: Any = None
    """The guard's own settings."""
    destructive: bool = False
    """True unless the tool says that it is read-only, or that it is not destructive."""
    read_only: bool = False


@dataclass(frozen=True)
class Read:
    """A request for a resource, a prompt or completions, as a guard sees it."""

    kind: Literal["resource", "prompt", "completion"]
    name: str
    """The prefixed name of the resource or prompt, such as `sqlite_schema`."""
    arguments: Json
    """A prompt's arguments, or the variables of a resource's template."""
    uri: str | None = None
    failed: bool = False
    settings: Any = None


def block_from_mcp(block: Json) -> Any:
    """A text, or the `Block` that stands for one of MCP's."""
    match block:
        case {"type": "image" | "audio" as kind, "data": data, "mimeType": mime_type}:
            if mime_type.startswith(f"{kind}/"):
                return (Image if kind == "image" else Audio)(binascii.a2b_base64(data), mime_type)
            return File(binascii.a2b_base64(data), mime_type)
        case {"type": "resource", "resource": contents}:
            data = contents["text"] if "text" in contents else binascii.a2b_base64(contents["blob"])
            return File(data, contents.get("mimeType"), contents["uri"])
        case {"type": "resource_link"}:
            return Link(block["uri"], block["name"], block.get("description"), block.get("mimeType"))
    return block["text"]


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _guess_type(path: str | os.PathLike[str]) -> str | None:
    import mimetypes

    return mimetypes.guess_type(path)[0]

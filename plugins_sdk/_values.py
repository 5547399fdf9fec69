"""The values that pass between a pack and the host."""

import os
from dataclasses import dataclass
from typing import Any


class ToolError(Exception):
    """A failure that the tool expects. Its text goes to the client as it is."""


@dataclass(frozen=True)
class Image:
    """A picture for a tool to return."""

    data: bytes
    mime_type: str = "image/png"

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Image":
        """Read a picture, taking its type from the file's extension."""
        import mimetypes

        mime_type = mimetypes.guess_type(path)[0] or ""
        if not mime_type.startswith("image/"):
            raise ToolError(f"{os.fspath(path)} does not have the extension of a picture, such as .png or .jpg.")
        with open(path, "rb") as file:
            return cls(file.read(), mime_type)


@dataclass(frozen=True)
class Call:
    """A call as a guard sees it."""

    tool: str
    """The prefixed name, such as `git_log`."""
    arguments: dict[str, Any]
    failed: bool = False
    """True in `runic_after_call` when the result is the text of an error."""
    settings: Any = None
    """The guard's own settings."""

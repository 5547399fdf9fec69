"""`mcp-plugins.json`: which folders are registered, and which are on. The Runic app shares this file."""

import json
import os
from typing import Any

from runic_mcp.errors import joined
from runic_mcp.store.files import damaged, read_if_present, write_atomically
from runic_mcp.store.formats import SWITCH_RULE, FileFormat
from runic_mcp.store.home import Home

_FORMAT = FileFormat(
    {
        "rule": "an array of {path, enabled} objects",
        "type": "array",
        "items": {
            "rule": "an object with path and enabled",
            "type": "object",
            "required": ["path", "enabled"],
            "properties": {
                "path": {"rule": "an absolute path", "type": "string", "pattern": r"^/[^\x00]*$"},
                "enabled": SWITCH_RULE,
            },
        },
    }
)


class Registrations:
    def __init__(self, entries: list[dict[str, Any]]) -> None:
        self._entries = entries

    @classmethod
    def read(cls, home: Home) -> "Registrations":
        data = read_if_present(home.registrations)
        try:
            entries = [] if data is None else json.loads(data)
            problems = _FORMAT.problems(entries)
        except (ValueError, RecursionError) as error:
            raise damaged(home.registrations, error) from None
        if problems:
            raise damaged(home.registrations, joined(problems))
        return cls(entries)

    def write(self, home: Home) -> None:
        write_atomically(home.registrations, json.dumps(self._entries, indent=2).encode() + b"\n")

    def switches(self) -> dict[str, bool]:
        """Whether each folder is on. A path that has since become a symlink gives no consent to its target."""
        return {os.path.normpath(entry["path"]): entry["enabled"] for entry in self._entries}

    def switch(self, folder: str, enabled: bool) -> None:
        if folder not in self.switches():
            self._entries.append({"path": folder})
        for entry in self._entries:
            if os.path.normpath(entry["path"]) == folder:
                entry["enabled"] = enabled

    def drop(self, folder: str) -> None:
        self._entries = [entry for entry in self._entries if os.path.normpath(entry["path"]) != folder]

"""Calls packages from tests through the real host, so they meet its validation, limits and isolation."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from plugins_sdk._channel import MANIFEST_NAME
from plugins_sdk._results import image_from_json
from plugins_sdk._values import ToolError

__all__ = ["ScratchHost"]

_RUNIC = ["-P", "-m", "runic_mcp", "mcp"]


class ScratchHost:
    """A host with a temporary home of its own. Use it in a `with` block."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        home = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="runic-test-"))
        self._environment = os.environ | {"RUNIC_HOME": home}
        self._portal = self._resources.enter_context(start_blocking_portal())
        self.progress: list[tuple[float, float | None, str | None]] = []
        """The latest call's reports, as (done, total, message)."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def add(
        self, package: str | os.PathLike[str], settings: Mapping[str, str] | None = None, guard: bool = False
    ) -> str:
        """Enable a folder package, a pack's project folder, or the id of a pack installed beside the host.

        Returns the package's id.
        """
        before = self._enabled_ids()
        if Path(package, MANIFEST_NAME).is_file():
            self._run("add", os.path.abspath(package))
        elif Path(package, "pyproject.toml").is_file():
            self._run("install", "--editable", os.path.abspath(package))
        else:
            self._run("enable", "--", os.fspath(package))
        added = sorted(self._enabled_ids() - before)
        if not added:
            raise ValueError(f"{os.fspath(package)} has been added already.")
        for name, value in (settings or {}).items():
            self.set(added[0], name, value)
        if guard:
            self._run("enable", "--guard", added[0])
        return added[0]

    def set(self, package_id: str, name: str, value: str | None) -> None:
        """Change a setting, or remove it with None. The next call sees the change."""
        self._run(*(("unset", package_id, name) if value is None else ("set", package_id, f"{name}={value}")))

    def tools(self) -> dict[str, dict[str, Any]]:
        """The tools as a client is told of them, by prefixed name."""
        listed = self._portal.call(self._client.list_tools)
        return {tool.name: tool.model_dump(by_alias=True, exclude_none=True) for tool in listed.tools}

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Return the tool's JSON value or its `Image`. Any failure raises `ToolError` with the client's text."""
        self.progress = []
        answer = self._portal.call(
            partial(self._client.call_tool, tool, arguments, progress_callback=self._on_progress)
        )
        block = answer.content[0].model_dump(by_alias=True)
        if answer.is_error:
            raise ToolError(block["text"])
        if block["type"] == "image":
            return image_from_json(block)
        if answer.structured_content == {"result": block["text"]}:
            return block["text"]
        return json.loads(block["text"])

    def log(self) -> str:
        """The calls so far, and what the packages wrote to stderr."""
        return self._run("logs", "--lines", "10000")

    @cached_property
    def _client(self) -> Client:
        server = StdioServerParameters(command=sys.executable, args=[*_RUNIC, "serve"], env=self._environment)
        return self._resources.enter_context(self._portal.wrap_async_context_manager(Client(server, cache=None)))

    async def _on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.progress.append((progress, total, message))

    def _enabled_ids(self) -> frozenset[str]:
        packages = json.loads(self._run("list", "--json"))["packages"]
        return frozenset(package["id"] for package in packages if package["state"] == "enabled")

    def _run(self, *words: str) -> str:
        command = [sys.executable, *_RUNIC, *words]
        done = subprocess.run(command, env=self._environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"runic mcp {words[0]} failed:\n{done.stderr}")
        return done.stdout

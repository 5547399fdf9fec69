"""Calls packages from tests through the real host, so they meet its validation, limits and isolation."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, types

from plugins_sdk._channel import MANIFEST_NAME
from plugins_sdk._values import Message, ToolError, ToolResult, block_from_mcp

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
        self.answers: list[Any] = []
        """What the user answers to the next questions: True or a form's values to accept, False or None to decline."""
        self.questions: list[str] = []
        """The messages of the questions so far."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def add(
        self, package: str | os.PathLike[str], settings: Mapping[str, str] | None = None, guard: bool = False
    ) -> str:
        """Enable a folder package, a pack's project folder, or the id of a pack installed beside the host.

        It is confined to the permissions that it declares, with a warning if this machine cannot do that.
        Returns the package's id.
        """
        before = self._enabled()
        if Path(package, MANIFEST_NAME).is_file():
            self._run("add", os.path.abspath(package))
        elif Path(package, "pyproject.toml").is_file():
            self._run("install", "--editable", os.path.abspath(package))
        else:
            self._run("enable", "--", os.fspath(package))
        enabled = self._enabled()
        added = sorted(enabled.keys() - before)
        if not added:
            raise ValueError(f"{os.fspath(package)} has been added already.")
        if enabled[added[0]]["sandbox"] == "unavailable":
            warnings.warn(f"This machine cannot confine {added[0]}, so its permissions are not tested.", stacklevel=2)
        for name, value in (settings or {}).items():
            self.set(added[0], name, value)
        if guard:
            self._run("enable", "--guard", added[0])
        return added[0]

    def set(self, package_id: str, name: str, value: str | None) -> None:
        """Change a setting, or remove it with None. The next call sees the change."""
        self._run(*(("unset", package_id, name) if value is None else ("set", package_id, f"{name}={value}")))

    def grant(
        self,
        package_id: str,
        read: Iterable[str | os.PathLike[str]] = (),
        write: Iterable[str | os.PathLike[str]] = (),
        network: bool = False,
    ) -> None:
        """Let a confined package do more than it declares. One with full access stays as it is."""
        if self.is_confined(package_id):
            paths = [
                f"--{kind}={os.fspath(path)}" for kind, some in (("read", read), ("write", write)) for path in some
            ]
            self._run("sandbox", package_id, *paths, *["--network"] * network)

    def is_confined(self, package_id: str) -> bool:
        """False if it declares no permissions, or if this machine cannot confine."""
        return json.loads(self._run("show", package_id, "--json"))["permissions"] is not None

    def tools(self) -> dict[str, dict[str, Any]]:
        """The tools as a client is told of them, by prefixed name."""
        return {entry["name"]: entry for entry in self._request(self._client.list_tools)["tools"]}

    def resources(self) -> dict[str, dict[str, Any]]:
        """The resources and templates as a client is told of them, by URI."""
        fixed, templates = (
            self._request(self._client.list_resources),
            self._request(self._client.list_resource_templates),
        )
        entries = [*fixed["resources"], *templates["resourceTemplates"]]
        return {entry.get("uri") or entry["uriTemplate"]: entry for entry in entries}

    def prompts(self) -> dict[str, dict[str, Any]]:
        """The prompts as a client is told of them, by prefixed name."""
        return {entry["name"]: entry for entry in self._request(self._client.list_prompts)["prompts"]}

    def instructions(self) -> str:
        """What a client that connected now would be told."""
        with self._portal.wrap_async_context_manager(self._new_client()) as client:
            return client.instructions or ""

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Return what the tool returned: a JSON value, a block, a list of texts and blocks, or a `ToolResult`.

        Any failure raises `ToolError` with the client's text.
        """
        self.progress = []
        answer = self._request(self._client.call_tool, tool, arguments, progress_callback=self._on_progress)
        parts, structured = list(map(block_from_mcp, answer["content"])), answer.get("structuredContent")
        if answer.get("isError"):
            raise ToolError("\n".join(part for part in parts if isinstance(part, str)))
        first = parts[0] if parts else None
        if isinstance(first, str) and structured != {"result": first} and (structured is not None or not parts[1:]):
            with suppress(ValueError):
                first = json.loads(first)
        if structured is not None and parts[1:]:
            is_spelled_out = structured in (first, {"result": first})
            return ToolResult(first, parts[1:]) if is_spelled_out else ToolResult(structured, parts)
        return parts if parts[1:] else first

    def read(self, uri: str) -> Any:
        """Return a resource's text or bytes, or a list of those if it has several parts."""
        contents = self._request(self._client.read_resource, uri)["contents"]
        parts = [block_from_mcp({"type": "resource", "resource": part}).data for part in contents]
        return parts[0] if len(parts) == 1 else parts

    def prompt(self, name: str, /, **arguments: str) -> list[Message]:
        messages = self._request(self._client.get_prompt, name, arguments)["messages"]
        return [Message(block_from_mcp(message["content"]), message["role"]) for message in messages]

    def complete(self, prompt_or_template: str, argument: str, typed: str = "", /, **others: str) -> list[str]:
        """The suggestions for an argument of a prompt or of a resource's template. `others` are those given so far."""
        is_template = ":" in prompt_or_template
        reference = (
            types.ResourceTemplateReference(uri=prompt_or_template)
            if is_template
            else types.PromptReference(name=prompt_or_template)
        )
        answer = self._request(self._client.complete, reference, {"name": argument, "value": typed}, others)
        return list(answer["completion"]["values"])

    def log(self) -> str:
        """The calls so far, and what the packages wrote to stderr."""
        return self._run("logs", "--lines", "10000")

    @cached_property
    def _client(self) -> Client:
        return self._resources.enter_context(self._portal.wrap_async_context_manager(self._new_client()))

    def _new_client(self) -> Client:
        server = StdioServerParameters(command=sys.executable, args=[*_RUNIC, "serve"], env=self._environment)
        return Client(server, cache=None, elicitation_callback=self._on_question)

    def _request(self, method: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any) -> dict[str, Any]:
        try:
            result = self._portal.call(partial(method, *arguments, **options))
        except MCPError as error:
            raise ToolError(error.message) from None
        return dict(result.model_dump(by_alias=True, exclude_none=True))

    async def _on_question(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        self.questions.append(params.message)
        if not self.answers:
            return types.ElicitResult(action="cancel")
        answer = self.answers.pop(0)
        if answer is None or answer is False:
            return types.ElicitResult(action="decline")
        return types.ElicitResult(action="accept", content={} if answer is True else answer)

    async def _on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.progress.append((progress, total, message))

    def _enabled(self) -> dict[str, dict[str, Any]]:
        packages = json.loads(self._run("list", "--json"))["packages"]
        return {package["id"]: package for package in packages if package["state"] == "enabled"}

    def _run(self, *words: str) -> str:
        command = [sys.executable, *_RUNIC, *words]
        done = subprocess.run(command, env=self._environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"runic mcp {words[0]} failed:\n{done.stderr}")
        return done.stdout

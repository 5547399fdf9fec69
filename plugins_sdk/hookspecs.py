"""The hooks that a pack may implement. An implementation may leave out arguments that it does not need."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import pluggy

from plugins_sdk._channel import ENTRY_POINT_GROUP
from plugins_sdk._context import Context
from plugins_sdk._values import Call, Read

if TYPE_CHECKING:
    from pathlib import Path

    from pydantic import BaseModel

hookspec = pluggy.HookspecMarker(ENTRY_POINT_GROUP)
hookimpl = pluggy.HookimplMarker(ENTRY_POINT_GROUP)


@hookspec(firstresult=True)
def runic_tools(settings: Any) -> Iterable[Callable[..., Any]] | None:
    """Return the pack's tools: plain or async functions, optionally marked with `@tool`.

    `settings` is an instance of the model from `runic_settings`, or None if the pack has none.
    """


@hookspec(firstresult=True)
def runic_resources(settings: Any) -> Iterable[Callable[..., Any]] | None:
    """Return the pack's resources: functions marked with `@resource`."""


@hookspec(firstresult=True)
def runic_prompts(settings: Any) -> Iterable[Callable[..., Any]] | None:
    """Return the pack's prompts: functions, optionally marked with `@prompt`."""


@hookspec(firstresult=True)
def runic_instructions(settings: Any) -> str | None:
    """Return text that tells the model how to use the pack."""


@hookspec(firstresult=True)
def runic_lifespan(settings: Any, data_dir: "Path") -> Any:
    """A generator, plain or async, that runs once in a worker before its first request. It yields `ctx.state`."""


@hookspec(firstresult=True)
def runic_settings() -> "type[BaseModel] | None":
    """Return a pydantic model class. Field `base_url` of package `my-pack` is the setting `MY_PACK_BASE_URL`."""


@hookspec(firstresult=True)
def runic_before_call(call: Call, ctx: Context) -> None:
    """Guard: see a call to any package before it starts, and deny it by raising `ToolError`."""


@hookspec(firstresult=True)
def runic_after_call(call: Call, result: Any, ctx: Context) -> Any:
    """Guard: see the result of a call to any package, or each part of it. Return a replacement, or None to keep it."""


@hookspec(firstresult=True)
def runic_before_read(read: Read, ctx: Context) -> None:
    """Guard: see a request for a resource, a prompt or completions, and deny it by raising `ToolError`."""


@hookspec(firstresult=True)
def runic_after_read(read: Read, result: Any, ctx: Context) -> Any:
    """Guard: see each part of the answer to such a request. Return a replacement, or None to keep it."""

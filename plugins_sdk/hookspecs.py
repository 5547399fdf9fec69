"""The hooks that a pack may implement. An implementation may leave out arguments that it does not need."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import pluggy

from plugins_sdk._channel import ENTRY_POINT_GROUP
from plugins_sdk._values import Call

if TYPE_CHECKING:
    from pydantic import BaseModel

hookspec = pluggy.HookspecMarker(ENTRY_POINT_GROUP)
hookimpl = pluggy.HookimplMarker(ENTRY_POINT_GROUP)


@hookspec(firstresult=True)
def runic_tools(settings: Any) -> Iterable[Callable[..., Any]] | None:
    """Return the pack's tools: plain or async functions, optionally marked with `@tool`.

    `settings` is an instance of the model from `runic_settings`, or None if the pack has none.
    """


@hookspec(firstresult=True)
def runic_settings() -> "type[BaseModel] | None":
    """Return a pydantic model class. Field `base_url` of package `my-pack` is the setting `MY_PACK_BASE_URL`."""


@hookspec(firstresult=True)
def runic_before_call(call: Call) -> None:
    """Guard: see a call to any package before it starts, and deny it by raising `ToolError`."""


@hookspec(firstresult=True)
def runic_after_call(call: Call, result: Any) -> Any:
    """Guard: see the result of a call to any package. Return a replacement, or None to keep it."""

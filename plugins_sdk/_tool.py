"""The `@tool` marker."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "__runic_tool__"


@overload
def tool(function: Function, /) -> Function: ...


@overload
def tool(
    *,
    name: str | None = None,
    title: str | None = None,
    description: str | None = None,
    timeout: float | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    idempotent: bool | None = None,
    open_world: bool | None = None,
) -> Callable[[Function], Function]: ...


def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    title: str | None = None,
    description: str | None = None,
    timeout: float | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    idempotent: bool | None = None,
    open_world: bool | None = None,
) -> Function | Callable[[Function], Function]:
    """Give a tool options. The function stays an ordinary function, and `runic_tools` must still return it."""
    if isinstance(function, str):
        raise TypeError(f"give the name by keyword: @tool(name={function!r})")
    hints = _given(
        readOnlyHint=read_only, destructiveHint=destructive, idempotentHint=idempotent, openWorldHint=open_world
    )
    options = _given(name=name, title=title, description=description, timeoutSeconds=timeout, annotations=hints or None)

    def mark(target: Function) -> Function:
        # A bound method takes no attribute, and a function that is marked twice is two tools.
        if not inspect.isfunction(target) or hasattr(target, _MARK):
            target = cast(Function, functools.update_wrapper(functools.partial(target), target))
        setattr(target, _MARK, options)
        return target

    return mark(function) if function else mark


def options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The options given to `@tool`, under the keys that a manifest uses."""
    return getattr(function, _MARK, {})


def marked_tools(module: object) -> list[str]:
    """The names of the module's own functions that have `@tool`."""
    functions = [value for value in getattr(module, "__dict__", {}).values() if inspect.isfunction(value)]
    return [options_of(function).get("name", function.__name__) for function in functions if hasattr(function, _MARK)]


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}

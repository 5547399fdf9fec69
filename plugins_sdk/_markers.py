"""`@tool`, `@resource` and `@prompt`. They only note options: a hook must still return the function."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast, overload

from plugins_sdk._signatures import layers_of

Function = TypeVar("Function", bound=Callable[..., Any])

Completers = Mapping[str, Callable[..., Any] | Iterable[str]]

_MARK = "__runic_{}__"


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
    input_schema: dict[str, Any] | None = None,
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
    input_schema: dict[str, Any] | None = None,
) -> Function | Callable[[Function], Function]:
    """Give a tool options. The function stays an ordinary function, and `runic_tools` must still return it."""
    if isinstance(function, str):
        raise TypeError(f"give the name by keyword: @tool(name={function!r})")
    hints = _given(
        readOnlyHint=read_only, destructiveHint=destructive, idempotentHint=idempotent, openWorldHint=open_world
    )
    options = _given(name=name, title=title, description=description, timeoutSeconds=timeout, annotations=hints or None)
    mark = _marker("tool", options | _given(inputSchema=input_schema))
    return mark(function) if function else mark


def resource(
    uri: str,
    /,
    *,
    name: str | None = None,
    title: str | None = None,
    description: str | None = None,
    mime_type: str | None = None,
    complete: Completers | None = None,
) -> Callable[[Function], Function]:
    """Serve the function's result under a URI. Each `{name}` in the URI is a parameter of the function."""
    if not isinstance(uri, str):
        raise TypeError('give the URI: @resource("notes://today")')
    options = _given(uri=uri, name=name, title=title, description=description, mimeType=mime_type, complete=complete)
    return _marker("resource", options)


@overload
def prompt(function: Function, /) -> Function: ...


@overload
def prompt(
    *,
    name: str | None = None,
    title: str | None = None,
    description: str | None = None,
    complete: Completers | None = None,
) -> Callable[[Function], Function]: ...


def prompt(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    title: str | None = None,
    description: str | None = None,
    complete: Completers | None = None,
) -> Function | Callable[[Function], Function]:
    """Give a prompt options. `complete` has, for an argument, its values or a function that suggests some."""
    if isinstance(function, str):
        raise TypeError(f"give the name by keyword: @prompt(name={function!r})")
    mark = _marker("prompt", _given(name=name, title=title, description=description, complete=complete))
    return mark(function) if function else mark


def options_of(function: Callable[..., Any], kind: str) -> dict[str, Any]:
    """The options given to the outermost marker, under the keys that MCP and a manifest use."""
    mark = _MARK.format(kind)
    return next((getattr(layer, mark) for layer in layers_of(function) if hasattr(layer, mark)), {})


def marked_names(module: object, kind: str) -> list[str]:
    """The names of the module's own functions that have the marker."""
    functions = [value for value in getattr(module, "__dict__", {}).values() if inspect.isfunction(value)]
    marked = (function for function in functions if hasattr(function, _MARK.format(kind)))
    return [options_of(function, kind).get("name", function.__name__) for function in marked]


def _marker(kind: str, options: dict[str, Any]) -> Callable[[Function], Function]:
    def mark(target: Function) -> Function:
        # A bound method takes no attribute, and a function that is marked twice is two tools.
        if not inspect.isfunction(target) or hasattr(target, _MARK.format(kind)):
            target = cast(Function, functools.update_wrapper(functools.partial(target), target))
        setattr(target, _MARK.format(kind), options)
        return target

    return mark


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}

"""Turns what a tool returns or raises into a reply. Nothing that is not JSON gets through."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from plugins_sdk._channel import Kind, encode_error
from plugins_sdk._values import Block, Json, ToolError

Reply = tuple[Kind, bytes]

_ERROR_CHARACTERS = 64_000


class Fault(Exception):
    """A failure of the pack that the SDK has put into words, and that needs no traceback."""


class Misfit(Exception):
    """A value does not have the form of its type. The message never quotes the value, which may be private."""


class ArgumentError(ToolError):
    """The request's arguments do not fit the function."""


class Content(NamedTuple):
    """A result that is more than one JSON value."""

    blocks: list[Json]
    value: Any = None
    has_value: bool = False
    description: str | None = None
    """Of a prompt's result."""


def from_data_library(value: Any) -> Any:
    """numpy's and pandas' values as Python's own. What pandas counts as missing becomes null."""
    library = type(value).__module__.partition(".")[0]
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.DataFrame | pandas.Series):
            known = value.astype(object).where(value.notna(), None)
            if isinstance(value, pandas.Series):
                return known.tolist() if isinstance(value.index, pandas.RangeIndex) else known.to_dict()
            is_labelled = any(value.index.names) or not pandas.api.types.is_integer_dtype(value.index)
            return (known.reset_index() if is_labelled else known).to_dict("records")
        if value is pandas.NA or value is pandas.NaT:
            return None
    if library == "numpy" and getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        return value.astype(f"{value.dtype.kind}8[us]").tolist()
    if library in ("numpy", "pandas") and hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _as_json_value(value: object) -> Any:
    # pydantic would turn these into text or lists, and hide the mistake.
    if isinstance(value, bytes | bytearray | set | frozenset | Iterator | Block):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    if type(value).__module__.startswith(("numpy", "pandas")) and not hasattr(value, "to_pydatetime"):
        return from_data_library(value)
    if type(value).__name__ == "NaTType":
        return None
    return _pydantic_encoder()(value)


@cache
def _pydantic_encoder() -> Callable[[object], Any]:
    """Imported late, since most results are plain, and it adds a quarter to a worker's start."""
    from pydantic_core import to_jsonable_python

    return partial(to_jsonable_python, by_alias=True, fallback=from_data_library)


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_json_value)


def as_json(value: object) -> bytes:
    try:
        return _ENCODER.encode(value).encode()
    except (TypeError, ValueError, RecursionError):
        try:  # Slower, but it takes keys such as dates, and says where a value is that JSON cannot hold.
            return _ENCODER.encode(_made_plain(value, "")).encode()
        except RecursionError:
            raise Fault("the result is not JSON: it is nested too deeply, or contains itself") from None


def _made_plain(value: Any, path: str) -> Any:
    try:
        if isinstance(value, Mapping):
            keys = [_key_text(key) for key in value]
            return {key: _made_plain(item, f"{path}.{key}") for key, item in zip(keys, value.values(), strict=True)}
        if isinstance(value, list | tuple):
            return [_made_plain(item, f"{path}[{index}]") for index, item in enumerate(value)]
        if isinstance(value, float) and value - value != 0:
            raise ValueError("it holds NaN or Infinity; return None in its place")
        if isinstance(value, str):
            value.encode()
        return value if isinstance(value, str | int | float | None) else _made_plain(_as_json_value(value), path)
    except (TypeError, ValueError) as error:
        reason = "it holds a lone surrogate, which is not valid text" if isinstance(error, UnicodeError) else error
        place = f" at {path.removeprefix('.')}" if path else ""
        raise Fault(f"the result is not JSON{place}: {reason}") from None


def _key_text(key: Any) -> str:
    plain = key if isinstance(key, str | int | float | None) else _as_json_value(key)
    text = plain if isinstance(plain, str) else _ENCODER.encode(plain)
    text.encode()
    return text


def as_block(item: object) -> Json:
    if isinstance(item, Block):
        return item.as_mcp()
    return {"type": "text", "text": item if isinstance(item, str) else as_json(item).decode()}


def reply_with(value: object) -> Reply:
    if type(value) is str:
        try:
            return Kind.TEXT, value.encode()
        except UnicodeEncodeError:
            return Kind.VALUE, as_json(value)  # Which raises with the reason.
    if isinstance(value, Block):
        value = Content([value.as_mcp()])
    if isinstance(value, Content):
        beside = {"value": value.value} if value.has_value else {}
        if value.description:
            beside["structured"] = {"description": value.description}
        return Kind.CONTENT, as_json({"content": value.blocks} | beside)
    return Kind.VALUE, as_json(value)


def reply_to(error: BaseException) -> Reply:
    error = _cause_in(error)
    code = "arguments" if isinstance(error, ArgumentError) else "tool" if _is_expected(error) else "fault"
    return Kind.ERROR, encode_error(code, failure_text(error))


def _cause_in(error: BaseException) -> BaseException:
    """A task group's own message says nothing. The failure that came first stands for it, and the others are logged."""
    if isinstance(error, BaseExceptionGroup):
        for other in error.exceptions[1:]:
            log_traceback(other)
        return _cause_in(error.exceptions[0])
    return error


def _is_expected(error: BaseException) -> bool:
    """A function that was written for the official SDK or FastMCP raises their errors, which mean the same."""
    kinds = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__)
    return isinstance(error, ToolError) or any(
        library in ("mcp", "fastmcp") and name in ("ToolError", "ResourceError", "PromptError", "MCPError", "McpError")
        for library, name in kinds
    )


def failure_text(error: BaseException) -> str:
    """Put a failure into words. An unexpected one leaves its traceback in the log."""
    error = _cause_in(error)
    if isinstance(error, Fault) or _is_expected(error):
        return _message_of(error)[:_ERROR_CHARACTERS] or "The tool failed and gave no reason."
    log_traceback(error)
    return summarize(error)[:_ERROR_CHARACTERS]


def log_traceback(error: BaseException) -> None:
    """Log it from the first frame that is the pack's own."""
    start = error.__traceback__
    while start and not is_pack_code(start.tb_frame.f_code.co_filename):
        start = start.tb_next
    sys.stderr.write("".join(traceback.format_exception(type(error), error, start)))


def is_pack_code(filename: str) -> bool:
    """Whether the file is outside Python, pluggy, pydantic and the SDK: one that the author can change."""
    names = ("plugins_sdk", "pluggy", "pydantic")
    libraries = [sys.modules[name].__path__[0] + os.sep for name in names if name in sys.modules]
    is_standard = filename.startswith(os.path.dirname(os.__file__)) and "-packages" not in filename
    return not is_standard and not filename.startswith(("<", *libraries))


def summarize(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return f"SystemExit: exit status {error.code or 0}"
        return f"SystemExit: exit status 1 ({error.code})"
    message = error.msg if isinstance(error, SyntaxError) else _message_of(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # A pack's own exception class may have a faulty __str__.
        return ""

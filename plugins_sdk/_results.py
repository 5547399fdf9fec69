"""Turns what a tool returns or raises into a reply. Nothing that is not JSON gets through."""

import base64
import json
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from plugins_sdk._channel import Kind, encode_error
from plugins_sdk._values import Image, ToolError

Reply = tuple[Kind, bytes]

_ERROR_CHARACTERS = 64_000


class Fault(Exception):
    """A failure of the pack that the SDK has put into words, and that needs no traceback."""


def _as_json_value(value: object) -> Any:
    # pydantic would turn these into text or lists, and hide the mistake.
    if isinstance(value, bytes | bytearray | set | frozenset | Iterator | Image):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return to_jsonable_python(value, by_alias=True)


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_json_value)


def reply_with(value: object) -> Reply:
    try:
        if type(value) is str:
            kind, payload = Kind.TEXT, value.encode()
        elif isinstance(value, Image):
            kind, payload = Kind.CONTENT, to_json({"content": [image_as_json(value)]})
        else:
            kind, payload = Kind.VALUE, _ENCODER.encode(value).encode()
    except UnicodeEncodeError:
        raise Fault("the result is not JSON: it holds a lone surrogate, which is not valid text") from None
    except (TypeError, ValueError, RecursionError, PydanticSerializationError) as error:
        reason = "it holds NaN or Infinity" if str(error).startswith("Out of range float") else error
        raise Fault(f"the result is not JSON: {reason}") from None
    return kind, payload


def reply_to(error: BaseException) -> Reply:
    return Kind.ERROR, encode_error("tool" if isinstance(error, ToolError) else "fault", failure_text(error))


def failure_text(error: BaseException) -> str:
    """Put a failure into words. An unexpected one leaves its traceback in the log."""
    if isinstance(error, ToolError | Fault):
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


def as_structured(value: Any, always_wrap: bool) -> dict[str, Any]:
    """A pack's result as structured content, which has to be an object."""
    return value if isinstance(value, dict) and not always_wrap else {"result": value}


def image_as_json(image: Image) -> dict[str, str]:
    return {"type": "image", "mimeType": str(image.mime_type), "data": base64.b64encode(image.data).decode()}


def image_from_json(block: dict[str, str]) -> Image:
    return Image(base64.b64decode(block["data"]), block["mimeType"])

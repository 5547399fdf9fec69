"""Parses JSON, and refuses what could not be sent on to a client."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

_SAFE_DEPTH = 100


def read_json(data: bytes) -> Any:
    """Parse JSON as people save it. A ValueError says what is wrong with it."""
    try:
        value = json.loads(data)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    try:
        plain = json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        raise ValueError("it holds a lone surrogate, which is not valid text") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError:
        raise ValueError("it holds NaN or Infinity, which JSON does not have") from None
    return value if plain.count(b"[") + plain.count(b"{") < _SAFE_DEPTH else parse_encoded(plain)


@cache
def load_parser() -> Callable[..., Any]:
    """It is imported late, since many commands do without it."""
    from pydantic_core import from_json

    return from_json


def parse_encoded(data: bytes) -> Any:
    """Parse what a JSON encoder wrote. That can only fail by being too deep for a client."""
    # The brackets stand for the message around the value, since clients' parsers stop at the same depth as this one.
    try:
        return load_parser()(b"[[[[[[[[" + data + b"]]]]]]]]", allow_inf_nan=False)[0][0][0][0][0][0][0][0]
    except ValueError:
        raise ValueError("it is nested too deeply") from None

"""Imports the pack, and says where a failure or a hang lies in its code."""

import functools
import importlib.util
import logging
import os
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault, is_pack_code, log_traceback, summarize

_MISSING_LIBRARY = ". If that is a library, list it in a pack's dependencies and install the pack again"


def load_pack(request: dict[str, Any]) -> Pack:
    for source in request["sources"]:
        _drop_outdated_bytecode(source)
    target = request["target"]
    # Without a handler on the root logger, so that the pack's own `basicConfig` still has its effect.
    logging.root.setLevel(logging.INFO)
    if logging.lastResort:
        logging.lastResort.setLevel(logging.INFO)
    plugin = _import_file(target) if os.path.isabs(target) else _import_entry_point(target)
    return Pack(plugin, request["id"], request["dataDir"])


def _import_entry_point(target: str) -> object:
    module, _, attribute = target.partition(":")
    return functools.reduce(getattr, filter(None, attribute.split(".")), importlib.import_module(module))


def explain_failure(error: BaseException) -> str:
    if isinstance(error, Fault):
        return str(error)
    log_traceback(error)
    while isinstance(error, BaseExceptionGroup):  # From a task group, whose own message says nothing.
        error = error.exceptions[0]
    if isinstance(error, SyntaxError) and error.filename:
        return f"{summarize(error)} ({error.filename}, line {error.lineno})"
    advice = _MISSING_LIBRARY if isinstance(error, ModuleNotFoundError) else ""
    return summarize(error) + _innermost_place(traceback.extract_tb(error.__traceback__)) + advice


def main_thread_place() -> str:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    return _innermost_place(traceback.extract_stack(frame))


def _innermost_place(stack: traceback.StackSummary) -> str:
    places = (f" ({frame.filename}, line {frame.lineno})" for frame in reversed(stack) if is_pack_code(frame.filename))
    return next(places, "")


def _import_file(path: str) -> object:
    import pydantic_core  # noqa: F401 - First, since a file such as numbers.py in the folder would hide what it imports.

    sys.path.insert(0, os.path.dirname(path))
    # Under its own name, multiprocessing can import it again.
    name = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_file_location(f"runic_{name}" if name in sys.modules else name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _drop_outdated_bytecode(source: str) -> None:
    """Python trusts bytecode after an edit that keeps a file's size and falls in the same second."""
    bytecode = importlib.util.cache_from_source(source)
    with suppress(OSError):
        if os.stat(bytecode).st_mtime_ns <= os.stat(source).st_mtime_ns:
            os.unlink(bytecode)

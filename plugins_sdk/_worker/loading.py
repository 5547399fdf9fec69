"""Imports the pack, and says where a failure or a hang lies in its code."""

import importlib.util
import os
import pkgutil
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault, summarize

_SDK_FOLDER = os.path.dirname(os.path.dirname(__file__))


def load_pack(request: dict[str, Any]) -> Pack:
    for source in request["sources"]:
        _drop_outdated_bytecode(source)
    target = request["target"]
    return Pack(_import_file(target) if os.path.isabs(target) else pkgutil.resolve_name(target), request["id"])


def explain_failure(error: BaseException) -> str:
    if isinstance(error, Fault):
        return str(error)
    sys.stderr.write("".join(traceback.format_exception(error)))
    if isinstance(error, SyntaxError) and error.filename:
        return f"{summarize(error)} ({error.filename}, line {error.lineno})"
    return summarize(error) + _innermost_place(traceback.extract_tb(error.__traceback__))


def main_thread_place() -> str:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    return _innermost_place(traceback.extract_stack(frame))


def _innermost_place(stack: traceback.StackSummary) -> str:
    """The deepest line outside Python, pluggy, pydantic and the SDK: the one that the author can change."""
    libraries = [sys.modules[name].__path__[0] for name in ("pluggy", "pydantic") if name in sys.modules]
    standard_library = os.path.dirname(os.__file__)
    for frame in reversed(stack):
        is_standard = frame.filename.startswith(standard_library) and "-packages" not in frame.filename
        if not is_standard and not frame.filename.startswith(("<", _SDK_FOLDER + os.sep, *libraries)):
            return f" ({frame.filename}, line {frame.lineno})"
    return ""


def _import_file(path: str) -> object:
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

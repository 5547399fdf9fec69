"""Says why an executable will not start, from its first line."""

import os
import shutil
from contextlib import suppress

from runic_mcp.model import Executable, Package
from runic_mcp.runners.environment import package_environment

_BINARY_MAGICS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def launch_problem(package: Package) -> str | None:
    executable = package.program
    if not isinstance(executable, Executable):
        return None
    name = os.path.relpath(executable.path, executable.folder)
    line = _first_line(executable.path)
    if line is None or line.startswith(_BINARY_MAGICS):
        return None
    if line.startswith(b"\xef\xbb\xbf#!"):
        return f"{name} has a byte order mark before its #! line; save it as UTF-8 without a BOM"
    if not line.startswith(b"#!"):
        return f"{name} has no #! line; start it with one, such as #!/bin/sh or #!/usr/bin/env python3"
    if line.endswith(b"\r\n"):
        return f"{name} has Windows (CRLF) line ends, which break its #! line; save it with LF line ends"
    interpreter = interpreter_of(executable)
    search_path = package_environment(package).get("PATH", os.defpath)
    if not interpreter or shutil.which(interpreter, path=search_path):
        return None
    if os.sep in interpreter:
        return f"{name} needs the interpreter {interpreter}, which does not exist; install it, or mend the #! line"
    return (
        f"{name} needs {interpreter}, which is not on PATH ({search_path}). Install it; if it is installed, "
        "give the client's entry a PATH that has it with: runic mcp config --client NAME --write"
    )


def interpreter_of(executable: Executable) -> str | None:
    """The program that the #! line asks for, looking past `env`."""
    line = _first_line(executable.path) or b""
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    return words[0] if words else None


def _first_line(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return file.readline(512)
    return None

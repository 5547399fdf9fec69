"""Finds the command that starts this very installation, under a name that will last."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from runic_mcp.errors import RunicError

INSTALL_ADVICE = "Install it for good with `uv tool install .` or `pipx install .` in the project's folder"

_SERVE_ARGS = {"runic": ["mcp", "serve"], "runic-mcp": ["serve"]}


def serve_command() -> list[str]:
    if script := _own_script():
        return [str(_stable_name(script)), *_SERVE_ARGS[script.name]]
    # -P keeps the client's working directory off the import path.
    python = [sys.executable, "-P"]
    if subprocess.run([*python, "-E", "-c", "import runic_mcp"], capture_output=True).returncode:
        raise RunicError(f"runic-mcp is not installed, so a client could not start it. {INSTALL_ADVICE}.")
    return [*python, "-m", "runic_mcp", "mcp", "serve"]


def passing_command_notice(command: str) -> str | None:
    """Says why the command may be gone tomorrow, as under `uvx` and `pipx run`."""
    if not (is_in_cache(Path(command)) or is_in_cache(Path(command).resolve())):
        return None
    return f"{command} is in a cache, which may be emptied at any time. {INSTALL_ADVICE}, then run this again."


def is_in_cache(path: Path) -> bool:
    # uv also tags each lasting environment, to keep it out of backups.
    return any(
        os.path.exists(folder / "CACHEDIR.TAG") and not os.path.exists(folder / "pyvenv.cfg") for folder in path.parents
    )


def _own_script() -> Path | None:
    started = Path(os.path.abspath(sys.argv[0]))
    if started.name in _SERVE_ARGS and _is_program(started):
        return started
    folders = [sysconfig.get_path("scripts")]
    if sys.prefix == sys.base_prefix:
        folders.append(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    scripts = (Path(folder, name) for folder in folders for name in _SERVE_ARGS)
    return next((path for path in scripts if _is_program(path) and b"runic_mcp.cli.main" in path.read_bytes()), None)


def _stable_name(script: Path) -> Path:
    """An installer keeps its link up to date, while the link's target may have a version in its path."""
    target = script.resolve()
    folders = [script.parent, *map(Path, os.get_exec_path()), Path.home() / ".local/bin"]
    names = (folder / script.name for folder in folders if folder.is_absolute())
    links = (name for name in names if name != target and os.path.realpath(name) == str(target))
    return next((link for link in links if not is_in_cache(link)), script)


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)

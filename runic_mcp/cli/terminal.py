"""The user at the shell as a request's `Caller`: a progress bar, and questions."""

import asyncio
import os
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from runic_mcp.cli.output import clean, console, tell
from runic_mcp.errors import CallError
from runic_mcp.model import Caller, Json
from runic_mcp.schemas import Schema

if TYPE_CHECKING:
    from rich.progress import Progress

_YES_AND_NO = {"y": True, "yes": True, "n": False, "no": False}


class Terminal(Caller, ExitStack[None]):
    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label
        self._bar: Progress | None = None
        self._one_at_a_time = asyncio.Lock()

    @property
    def name(self) -> str:
        return "terminal"

    def wants_progress(self) -> bool:
        return sys.stderr.isatty()

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if not self.wants_progress():
            return
        from rich import progress

        if not self._bar:
            label = progress.TextColumn("{task.description}", markup=False)
            columns = label, progress.BarColumn(), progress.TaskProgressColumn()
            self._bar = self.enter_context(progress.Progress(*columns, console=console(True), transient=True))
            self._bar.add_task(self._label, total=total)
        description = clean(message or self._label)[:40]
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=description)

    async def ask(self, method: str, params: Json, key: str = "") -> Json:
        if method != "elicitation/create" or not (sys.stdin and sys.stdin.isatty()):
            raise CallError(f"This needs an answer, and stdin is not a terminal to ask on. {params.get('message', '')}")
        async with self._one_at_a_time:
            self.close()  # The bar would draw over the question.
            self._bar = None
            form = params.get("requestedSchema", {})
            try:
                if not form.get("properties"):
                    typed = await _read_line(f"{params['message']} {params.get('url', '')}".strip() + " [y/N] ")
                    return (
                        {"action": "accept", "content": {}} if _YES_AND_NO.get(typed.lower()) else {"action": "decline"}
                    )
                tell(f"{params['message']} (Ctrl-D declines.)")
                required = form.get("required", ())
                values = {
                    name: await _read_field(name, field, name in required) for name, field in form["properties"].items()
                }
            except EOFError:
                return {"action": "decline"}
            return {"action": "accept", "content": {name: value for name, value in values.items() if value is not None}}


async def _read_field(name: str, field: Json, is_required: bool) -> Any:
    inner = field.get("items", field)
    choices = inner.get("enum") or [option.get("const") for option in inner.get("oneOf", inner.get("anyOf", ()))]
    hint = "y/n" if field.get("type") == "boolean" else ", ".join(map(str, choices))
    label = field.get("description") or field.get("title") or name
    prompt = label + f" ({hint})" * bool(hint) + f" [{field.get('default')}]" * ("default" in field) + ": "
    while True:
        typed = await _read_line(prompt)
        if not typed and ("default" in field or not is_required):
            return field.get("default")
        value: Any = typed
        if field.get("type") == "array":
            value = [word.strip() for word in typed.split(",")]
        elif field.get("type") == "boolean":
            value = _YES_AND_NO.get(typed.lower(), typed)
        value, problem = Schema(field).check(value, repair=True)
        if typed and not problem:
            return value
        tell(problem or "This one is required.")


async def _read_line(prompt: str) -> str:
    """Without blocking, so that limits and Ctrl-C still work."""
    click.echo(clean(prompt, keep="\n"), nl=False, err=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin.fileno(), typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin.fileno())
        os.set_blocking(sys.stdin.fileno(), True)
    if not (line := os.read(sys.stdin.fileno(), 2**16)):
        tell("")
        raise EOFError
    return line.decode(errors="replace").strip()

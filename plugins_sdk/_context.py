"""What running code can learn from the host, tell it, and ask of the user."""

import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from plugins_sdk._values import Json, ToolError

if TYPE_CHECKING:
    from concurrent.futures import Future
    from pathlib import Path

    from pydantic import BaseModel

ProgressSink = Callable[[float, float | None, str | None], None]
Asker = Callable[[Json], "Future[Json]"]

_UNTHROTTLED_REPORTS = 50
_REPORT_INTERVAL_SECONDS = 0.02
_MESSAGE_CHARACTERS = 500
FORGOTTEN_AWAIT = "in async code, a question needs await: `await ctx.confirm(...)` or `await ctx.elicit(...)`"

change_listeners: list[Callable[[str | None], None]] = []


def resource_changed(uri: str | None = None) -> None:
    """Tell the clients that follow this resource to read it again. With no URI, the list of resources has changed."""
    for listener in change_listeners:
        listener(uri and str(uri))


class _Done:
    """Authors who come from other SDKs await these methods, and that should do no harm."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


_DONE = _Done()


class _Question(Coroutine[Any, Any, Any]):
    """It is asked when it is awaited. Any other use is an error, so that it can never pass for a yes."""

    def __init__(self, ask: Callable[[], Coroutine[Any, Any, Any]], context: "Context") -> None:
        self._ask = ask
        self._context = context
        context._unasked += 1

    @cached_property
    def _asking(self) -> Coroutine[Any, Any, Any]:
        self._context._unasked -= 1
        return self._ask()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._asking.__await__()

    def send(self, value: Any) -> Any:
        return self._asking.send(value)

    def throw(self, *error: Any) -> Any:
        return self._asking.throw(*error)

    def close(self) -> None:
        self._asking.close()

    def __bool__(self, *_: object) -> NoReturn:
        raise TypeError(FORGOTTEN_AWAIT)

    __eq__ = __ne__ = __bool__
    __hash__ = object.__hash__


def _is_taken_for_the_answer(caller: FrameType) -> bool:
    """Whether the caller goes on to store, drop or test what it gets. No object can notice an `is None`."""
    import dis

    steps = [step.opname for step in dis.get_instructions(caller.f_code) if step.offset > caller.f_lasti]
    following = next(step for step in steps if step not in ("CALL", "LOAD_CONST", "EXTENDED_ARG"))
    return following.startswith(("STORE_", "POP_", "COPY", "IS_OP"))


class Context:
    """Given to the parameter that has this type. The client never sees that parameter."""

    def __init__(
        self,
        settings: Any = None,
        on_progress: ProgressSink | None = None,
        ask: Asker | None = None,
        state: Any = None,
        data_dir: str | None = None,
    ) -> None:
        self.settings = settings
        """An instance of the pack's settings model, or None."""
        self.state = state
        """What `runic_lifespan` yielded, or None."""
        self.cancelled = False
        """True once the client has cancelled the call or its time is up."""
        self._on_progress = on_progress
        self._ask = ask
        self._data_dir = data_dir
        self._reports = self._unasked = 0
        self._reported_at = 0.0

    @property
    def data_dir(self) -> "Path":
        """A private folder of the package's own, which lasts through restarts and upgrades."""
        from pathlib import Path

        if not self._data_dir:
            raise ToolError('This package was given no data folder. Add "dataFolder": true to its manifest.')
        folder = Path(self._data_dir)
        for missing in (folder.parent, folder):
            missing.mkdir(mode=0o700, exist_ok=True)
        return folder

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> Awaitable[None]:
        """Tell the client how far the call is. In a tight loop, reports are thinned out. Awaiting it is optional."""
        now = time.monotonic()
        due = self._reports < _UNTHROTTLED_REPORTS or now - self._reported_at >= _REPORT_INTERVAL_SECONDS
        if self._on_progress and (due or done == total):
            self._reports += 1
            self._reported_at = now
            text = None if message is None else str(message)[:_MESSAGE_CHARACTERS]
            self._on_progress(float(done), None if total is None else float(total), text)
        return _DONE

    def log(self, message: str, level: str = "info") -> Awaitable[None]:
        """Write a line to the package's log, which `runic mcp logs` shows."""
        sys.stderr.write(f"{level}: {message}\n")
        return _DONE

    def confirm(self, message: str) -> Any:
        """Ask the user, and give True for yes. Await it in async code. Raises ToolError if nobody can be asked."""
        form = {"type": "object", "properties": {}}
        return self._question(message, form, lambda content: content is not None)

    def elicit(self, message: str, model: "type[BaseModel]") -> Any:
        """Have the user fill in a form, and give the model, or None if they decline. Await it in async code."""
        from pydantic import ValidationError

        from plugins_sdk._inlining import form_of
        from plugins_sdk._signatures import list_problems

        def as_model(content: Json | None) -> Any:
            try:
                return None if content is None else model.model_validate(content, strict=False)
            except ValidationError as error:
                raise ToolError(f"The user's answer does not fit the form: {list_problems(error)}") from None

        return self._question(message, form_of(model), as_model)

    def _question(self, message: str, form: Json, read: Callable[[Json | None], Any]) -> Any:
        if not (ask := self._ask):
            raise ToolError(f"This needs the user's answer, and nobody can be asked here: {message}")
        question = {"message": str(message), "requestedSchema": form}

        def outcome(answer: Json) -> Any:
            return read((answer.get("content") or {}) if answer["action"] == "accept" else None)

        asyncio = sys.modules.get("asyncio")
        if not asyncio or not asyncio._get_running_loop():
            return outcome(ask(question).result())

        if _is_taken_for_the_answer(sys._getframe(2)):
            raise TypeError(FORGOTTEN_AWAIT)

        async def wait() -> Any:
            return outcome(await asyncio.wrap_future(ask(question)))

        return _Question(wait, self)

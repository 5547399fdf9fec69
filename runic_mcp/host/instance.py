"""One running session of a package, and what the host lends to it."""

import asyncio
import json
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar

from runic_mcp.backends import Session, limit_advice
from runic_mcp.catalog.permissions import permissions_of
from runic_mcp.errors import CallError, ServerError
from runic_mcp.host.clock import Clock, Deadline
from runic_mcp.host.log import Log
from runic_mcp.model import Caller, Json, Package, Request, Result, text_block
from runic_mcp.process.spawn import Child, Command, Processes
from runic_mcp.store.home import Home
from runic_mcp.store.secrets import Secrets

if TYPE_CHECKING:
    from runic_mcp.host.confinement import Confinement

_STDERR_LINES = 10
_FREE_TEXT = {"text", "uri", "name", "title", "description", "_meta"}
_DESCRIBE_PAUSE_SECONDS = 0.2

_logger = logging.getLogger(__name__)

T = TypeVar("T")


class Resources:
    """What all sessions of one host share."""

    def __init__(
        self,
        home: Home,
        log: Log,
        on_shortage: Callable[[], None],
        on_offer_changed: Callable[["Instance"], Coroutine[Any, Any, None]],
    ) -> None:
        self.home = home
        self.log = log
        self.clock = Clock()
        self.processes = Processes(on_shortage)
        self.on_offer_changed = on_offer_changed
        self.on_resource_changed: Callable[[Package, str], None] = lambda package, uri: None
        self.client: Caller | None = None
        """The connected client, if it can be asked apart from any request."""
        self.has_guards: Callable[[], bool] = lambda: False
        self.tasks: set[asyncio.Task[Any]] = set()

    def start_task(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Every background task starts here, so that none fails unseen or outlives the host."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: "asyncio.Task[Any]") -> None:
        self.tasks.discard(task)
        if not task.cancelled() and task.exception():
            _logger.error("A background task failed", exc_info=task.exception())


class Instance:
    """One session of one revision of a package. To its backend, it is the `Runtime`."""

    session: Session

    def __init__(self, resources: Resources, package: Package, will_serve: bool) -> None:
        self.will_serve = will_serve
        self.home = resources.home
        self.package = package
        self.started: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        """None, or why it failed to start."""
        self.is_retired = self.has_served = self.holds_state = False
        self.users = 0
        self.last_used = time.monotonic()
        self.closing = asyncio.Event()
        self.describes_itself = False
        """Whether the catalog follows this session, and not the other way round."""
        self.recent_stderr: deque[str] = deque(maxlen=_STDERR_LINES)
        self._offer_changes = 0
        self.pid: int | None = None
        self._resources = resources
        self._secrets: tuple[Package, Secrets] | None = None
        self._other_secrets: Sequence[str] = ()
        self._confinement: Confinement | None = None

    @property
    def is_open(self) -> bool:
        return self.started.done() and self.started.result() is None and not self.closing.is_set()

    async def send(self, request: Request, caller: Caller, time_limit: float, hide_text: bool = False) -> Result:
        """Raises TimeoutError at the limit, and NotStarted if the session could not begin on the request."""
        earlier_line = self.recent_stderr[-1] if self.recent_stderr else None
        try:
            with self, self.deadline(time_limit) as deadline:
                result = await self.session.send(request, _Relay(self, caller, deadline, hide_text))
        except CallError as error:
            if isinstance(error, ServerError):
                error.data = self.secrets().mask_value(error.data)
            advice = self._sandbox_advice(str(error), earlier_line)
            raise error.reworded(self.secrets().mask("\n".join(filter(None, [str(error), advice])))) from None
        if not result.is_error:
            return result
        advice = self._sandbox_advice("\n".join(block.get("text", "") for block in result.content), earlier_line)
        secrets, blocks = self.secrets(), [*result.content, text_block(advice)] if advice else result.content
        return result._replace(
            content=[_masked_block(block, secrets) for block in blocks],
            structured=secrets.mask_value(result.structured),
            meta=secrets.mask_value(result.meta),
        )

    def failure_to_start(self, error: CallError, is_stored: bool = True) -> str:
        """The reason as the user may see it."""
        advice = self._sandbox_advice(str(error), None, is_stored, at_start=True)
        return self.secrets().mask(f"{error}\n{advice}" if advice else str(error))

    def _sandbox_advice(
        self, failure: str, earlier_line: str | None, is_stored: bool = True, at_start: bool = False
    ) -> str | None:
        if not self._confinement:
            return None
        said = list(takewhile(lambda line: line is not earlier_line, reversed(self.recent_stderr)))
        text = "\n".join([*reversed(said), failure])
        if not at_start and (reason := self._confinement.reason_to_restart(text)):
            self.retire()
            return reason
        return self._confinement.advice(text, is_stored, at_start)

    def secrets(self) -> Secrets:
        if not self._secrets or self._secrets[0] is not self.package:
            self._secrets = self.package, Secrets(self.package, self._other_secrets)
        return self._secrets[1]

    def add_secrets(self, values: Sequence[str]) -> None:
        self._other_secrets, self._secrets = values, None

    async def spawn(self, command: Command, on_output: Callable[[bytes], None]) -> Child:
        if not self._confinement and (permissions := permissions_of(self.package)) is not None:
            from runic_mcp.host.confinement import Confinement

            self._confinement = Confinement(self.home, self.package, permissions)
        if self._confinement:
            command = self._confinement.applied_to(command)
        on_stderr = self._resources.log.stderr_of(self.package.id, self.secrets, self.recent_stderr)
        processes = self._resources.processes
        child = await processes.spawn(command, on_output, on_stderr, lambda: self.package.limits["max_memory_mb"])
        self.pid = child.pid
        return child

    def deadline(self, seconds: float) -> Deadline:
        return Deadline(self._resources.clock, seconds)

    def start_task(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        return self._resources.start_task(work)

    def changed(self, uri: str | None) -> None:
        if uri:
            self._resources.on_resource_changed(self.package, uri)
        elif self.is_open and self.will_serve and not self.is_retired:
            self._offer_changes += 1
            if self._offer_changes == 1:
                self.start_task(self._follow_offer())

    async def _follow_offer(self) -> None:
        """However often it announces a change, it is described a few times a second at most."""
        while self._offer_changes and not self.is_retired:
            self._offer_changes = 1
            await self._resources.on_offer_changed(self)
            await asyncio.sleep(_DESCRIBE_PAUSE_SECONDS)
            self._offer_changes -= 1

    @property
    def client(self) -> Caller | None:
        caller = self._resources.client if self.will_serve else None
        return caller and _Relay(self, caller, self.deadline(math.inf), self._resources.has_guards())

    def log(self, text: str) -> None:
        self._resources.log.stderr_of(self.package.id, self.secrets, self.recent_stderr)(
            f"{text}\n".encode(errors="replace")
        )

    def retire(self) -> None:
        self.is_retired = True
        if not self.users:
            self.closing.set()

    def __enter__(self) -> "Instance":
        """While it has a user, it is not closed."""
        self.users += 1
        return self

    def __exit__(self, *_: object) -> None:
        self.users -= 1
        self.last_used = time.monotonic()
        if self.is_retired:
            self.retire()


class _Relay(Caller):
    """Stands between a session and the caller. It keeps the request's time, and secrets out of its progress."""

    def __init__(self, instance: Instance, caller: Caller, deadline: Deadline, hide_text: bool) -> None:
        self._instance = instance
        self._caller = caller
        self._deadline = deadline
        self._hide_text = hide_text

    def wants_progress(self) -> bool:
        return self._caller.wants_progress()

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        # Guards do not see progress, so its text would be a way around them.
        shown = None if self._hide_text or message is None else self._instance.secrets().mask(message)
        self._caller.progress(done, total, shown)

    async def ask(self, method: str, params: Json, key: str = "") -> Json:
        package = self._instance.package
        limit = package.limits["answer_timeout_seconds"]
        if isinstance(params.get("message"), str):
            params = params | {"message": self._instance.secrets().mask(params["message"])}
        self._deadline.pauses += 1
        try:
            with self._instance.deadline(limit):
                return await self._caller.ask(method, params, key)
        except TimeoutError:
            advice = limit_advice(package.id, "answer_timeout_seconds")
            raise CallError(f"The user did not answer within {limit:g} s. Try again, or {advice}") from None
        finally:
            self._deadline.pauses -= 1

    def lacks(self, capability: str) -> bool:
        return self._caller.lacks(capability)

    def log(self, message: Json) -> None:
        if not self._hide_text:
            masked = self._instance.secrets().mask(text := json.dumps(message.get("data"), ensure_ascii=False))
            self._caller.log(message if masked == text else message | {"data": masked})

    def delayed(self, seconds: float) -> None:
        self._deadline.remaining += seconds


def _masked_block(block: Json, secrets: Secrets) -> Json:
    """Only free text is masked, since a mask in a type or in Base64 would make the block invalid."""
    masked = block | {key: secrets.mask_value(block[key]) for key in block.keys() & _FREE_TEXT}
    return masked | ({"resource": _masked_block(block["resource"], secrets)} if block.get("type") == "resource" else {})

"""Runs packages. Each kind has one module here that fits `Backend`, and no other part of the host knows the kind."""

import asyncio
import importlib
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Protocol, cast

from runic_mcp.errors import CallError, Problem
from runic_mcp.model import Caller, Json, Package, Request, Result
from runic_mcp.process.spawn import Child, Command, Exit
from runic_mcp.store.home import Home


class NotStarted(Exception):
    """The request never began, so the host may send it again."""


class Runtime(Protocol):
    """What the host lends to one session."""

    home: Home
    will_serve: bool
    """False if the session is opened only to be described or tried out."""
    holds_state: bool
    """Set by a backend whose session would lose something if it were closed for being idle."""
    package: Package
    """Always of the revision that the session was opened for, with the user's present limits."""

    @property
    def recent_stderr(self) -> Iterable[str]:
        """The last lines that its processes wrote, with secrets masked."""

    @property
    def client(self) -> Caller | None:
        """The connected client, if it can be asked apart from any request."""

    def add_secrets(self, values: Sequence[str]) -> None:
        """Have these masked, as the package's secret settings are."""

    def log(self, text: str) -> None:
        """Add to the package's log, as if it had come on stderr."""

    async def spawn(self, command: Command, on_output: Callable[[bytes], None]) -> Child:
        """Start a process under the package's limits, with its stderr going to the package's log."""

    def deadline(self, seconds: float) -> AbstractContextManager[object]:
        """Raises TimeoutError if the block takes longer."""

    def start_task(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run something in the background. If it raises, that is logged."""

    def changed(self, uri: str | None) -> None:
        """The resource with this URI has changed or, with None, what the package offers."""

    def retire(self) -> None:
        """Ask for a fresh session for new requests. This one is closed once its own have ended."""


class Session(Protocol):
    async def describe(self) -> Json:
        """What the package offers, in a manifest's form. Only a resident package is asked."""

    async def send(self, request: Request, caller: Caller) -> Result:
        """Answer the request, or raise CallError. Cancelling this stops the work."""


class Backend(Protocol):
    def check(self, package: Package) -> list[Problem]:
        """Why the package would not start, as far as that can be seen without running it."""

    def open(self, runtime: Runtime) -> AbstractAsyncContextManager[Session]:
        """Start the package, or raise CallError with the cause. Nothing of it runs on after the block."""


def backend_of(package: Package) -> Backend:
    return cast(Backend, importlib.import_module(package.program.backend))


def limit_advice(package_id: str, limit: str) -> str:
    return f"raise the limit with: runic mcp set {package_id} {limit}=NUMBER"


def cause_of_exit(package: Package, exit: Exit) -> str:
    if exit.memory_limit_mb:
        limit = f"{exit.memory_limit_mb:g} MB"
        return (
            f"was stopped at its memory limit of {limit}. Ask for less, or {limit_advice(package.id, 'max_memory_mb')}"
        )
    return f"{exit}. See: runic mcp logs {package.id}"


def too_large(package: Package) -> CallError:
    limit = int(package.limits["max_output_bytes"])
    units = [(2**20, "MiB"), (2**10, "KiB"), (1, "bytes")]
    size = next(f"{limit // unit} {name}" for unit, name in units if limit % unit == 0)
    return CallError(
        f"Package {package.id} failed: its output passed the limit of {size}. "
        f"Ask for less, or {limit_advice(package.id, 'max_output_bytes')}"
    )

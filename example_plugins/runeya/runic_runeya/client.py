"""Calls Runeya's routes, and puts each failure into words."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any

from plugins_sdk import ToolError
from runic_runeya.settings import Settings
from runic_runeya.tokens import Tokens
from runic_runeya.transport import ADDRESS_ADVICE, Answer, Transport, Unreachable
from runic_runeya.trpc import Dialect

_ERROR_CHARACTERS = 2000
_TOKEN_ADVICE = "Pass a valid authToken; for ask_user, check RUNEYA_INTERNAL_TOKEN."
_NOT_REPEATED = "The request may have taken effect, and was not repeated. Check before you send it again."


class Client:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._transport = Transport(settings.address)
        self._tokens = Tokens(settings.internal_token.get_secret_value() if settings.internal_token else None)
        self._prefixes = [settings.trpc_prefix.rstrip("/")] if settings.trpc_prefix else ["/trpc", "/api/trpc"]
        self._dialect: Dialect | None = None

    async def list_services(self, token: str | None) -> Any:
        async with self._calling(token):
            return self._result(*await self._probe(token), token)

    async def query(self, route: str, value: dict[str, str], token: str | None) -> Any:
        async with self._calling(token):
            dialect = self._dialect or (await self._probe(token))[0]
            async with self._within(None):
                answer = await self._transport.send("GET", f"{dialect.prefix}/{route}", dialect.encode(value), token)
            return self._result(dialect, answer, token)

    async def mutate(self, route: str, value: dict[str, str], token: str | None, seconds: float | None = None) -> Any:
        async with self._calling(token):
            dialect = self._dialect or (await self._probe(token))[0]
            try:
                async with self._within(seconds):
                    path = f"{dialect.prefix}/{route}"
                    answer = await self._transport.send("POST", path, dialect.encode(value), token)
                if not answer.envelope and answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise self._not_trpc({dialect.prefix: answer})
            except Unreachable:
                raise
            except ToolError as error:
                raise ToolError(f"{error}\n{_NOT_REPEATED}") from None
            return self._result(dialect, answer, token)

    @asynccontextmanager
    async def _calling(self, token: str | None) -> AsyncIterator[None]:
        self._tokens.admit(token)
        try:
            yield
        except ToolError:
            self._dialect = None  # The server may have been replaced by another version.
            raise

    @asynccontextmanager
    async def _within(self, seconds: float | None) -> AsyncIterator[None]:
        limit = seconds or self._settings.timeout_seconds
        try:
            async with asyncio.timeout(limit):
                yield
        except TimeoutError:
            advice = "" if seconds else " To wait longer: runic mcp set runeya RUNEYA_TIMEOUT_SECONDS"
            raise ToolError(f"No answer came from {self._settings.address} within {limit:g} s.{advice}") from None

    async def _probe(self, token: str | None) -> tuple[Dialect, Answer]:
        """Learn the dialect from a route that only reads. Even its error shows whether superjson is on."""
        misses = {}
        async with self._within(None):
            for prefix in self._prefixes:
                answer = await self._transport.send("GET", f"{prefix}/service.list", None, token)
                if answer.envelope and answer.status != HTTPStatus.NOT_FOUND:
                    self._prefixes = sorted(self._prefixes, key=prefix.__ne__)  # Try it first next time.
                    self._dialect = Dialect(prefix, answer.envelope.looks_like_superjson)
                    return self._dialect, answer
                misses[prefix] = answer
        raise self._not_trpc(misses)

    def _result(self, dialect: Dialect, answer: Answer, token: str | None) -> Any:
        if not answer.envelope:
            raise self._not_trpc({dialect.prefix: answer})
        if answer.envelope.error is None:
            return self._tokens.hide(dialect.decode(answer.envelope.data), token)
        # Masked before it is cut, so that half a token cannot remain.
        reason = self._tokens.hide(answer.envelope.error, token)[:_ERROR_CHARACTERS]
        advice = f"\n{_TOKEN_ADVICE}" if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) else ""
        raise ToolError(f"Runeya answered HTTP {answer.status}, {reason}{advice}")

    def _not_trpc(self, answers: dict[str, Answer]) -> ToolError:
        if any(answer.status == HTTPStatus.UNAUTHORIZED for answer in answers.values()):
            return ToolError(f"{self._settings.address} answered HTTP 401, unauthorized. {_TOKEN_ADVICE}")
        found = "; ".join(f"{prefix or '/'} gave {_describe(answer)}" for prefix, answer in answers.items())
        return ToolError(
            f"{self._settings.address} did not answer as Runeya's tRPC API: {found}. "
            f"Check the address, or name the API's path: runic mcp set runeya RUNEYA_TRPC_PREFIX\n{ADDRESS_ADVICE}"
        )


def _describe(answer: Answer) -> str:
    """Without the body or the headers, which could echo a token in any spelling."""
    if HTTPStatus.MULTIPLE_CHOICES <= answer.status < HTTPStatus.BAD_REQUEST:
        return f"a redirect (HTTP {answer.status}), which is never followed"
    return f"an HTML page (HTTP {answer.status})" if answer.is_html else f"HTTP {answer.status}"

"""One HTTP request to the configured server. Nothing is retried, redirected or sent through a proxy."""

import json
from dataclasses import dataclass
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

from plugins_sdk import ToolError
from runic_runeya.trpc import Envelope, read_envelope

ADDRESS_ADVICE = (
    "Runeya listens on port 9545 by default: runic mcp set runeya RUNEYA_BASE_URL=http://localhost:9545\n"
    "To use the variables in your client's entry instead: runic mcp enable runeya --pass-env 'RUNEYA_*'"
)

_ANSWER_MIB = 64
_CONNECT_SECONDS = 5
# Node drops an idle connection after 5 s. Letting go first keeps a request from crossing with that.
_IDLE_SECONDS = 4


class Unreachable(ToolError):
    """The request was never sent."""


@dataclass(frozen=True)
class Answer:
    status: int
    is_html: bool
    envelope: Envelope | None


class Transport:
    def __init__(self, address: str) -> None:
        self._address = address

    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            trust_env=False,
            follow_redirects=False,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # One call's login must not serve the next.
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(keepalive_expiry=_IDLE_SECONDS),
        )

    async def send(self, method: str, path: str, value: dict[str, Any] | None, token: str | None) -> Answer:
        request = self._http.stream(
            method,
            self._address + path,
            params={"input": json.dumps(value)} if method == "GET" and value else None,
            json=value if method == "POST" else None,
            headers={"Authorization": f"Bearer {token}"} if token else None,
        )
        body = bytearray()
        try:
            async with request as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _ANSWER_MIB << 20:
                        raise ToolError(f"Runeya's answer is past the limit of {_ANSWER_MIB} MiB. Read it in Runeya.")
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            cause = str(error) or "timed out"
            raise Unreachable(
                f"Cannot connect to Runeya at {self._address} ({cause}). Start it, or correct the address.\n"
                f"{ADDRESS_ADVICE}"
            ) from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            # Only the type, because the text can quote what was sent or received.
            raise ToolError(
                f"The connection to {self._address} broke ({type(error).__name__}). Check that Runeya is still running."
            ) from None
        is_html = "html" in response.headers.get("content-type", "")
        return Answer(response.status_code, is_html, None if response.is_redirect else read_envelope(bytes(body)))

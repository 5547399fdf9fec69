"""Reaches a remote server over Streamable HTTP, and says in plain words what went wrong.

Headers and tokens go to the server's origin and to no other: the SDK follows no redirect that leaves it. A request is
sent again only if it was refused for its token, before the server acted on it.
"""

import asyncio
import json
import re
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp import MCPError
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, UserAuth
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from runic_mcp.backends import Runtime, too_large
from runic_mcp.backends.server.oauth import auth_for, explain_oauth_error, url_of, without_proxy
from runic_mcp.backends.server.transports import Transport, TransportError
from runic_mcp.errors import RunicError, shorten
from runic_mcp.sources.servers import MountedServer, filled_in
from runic_mcp.store.logins import Login
from runic_mcp.store.secrets import Secrets

_CONNECT_SECONDS = 15
_GOODBYE_SECONDS = 2
_DIAGNOSIS_SECONDS = 5
# Many servers close an idle connection after 5 s, and a request that is sent just then is lost.
_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4)
_NOT_CONNECTED = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError
_EVENT_END = re.compile(rb"\n\r?\n|\r\r")
_OLD_TRANSPORT = re.compile(rb"^event: ?endpoint\r?$", re.MULTILINE)
_SESSION_LOST = re.compile(rb"session|not initialized", re.IGNORECASE)
_RECONNECTS = "The next call connects again"
_CHECK_URL = "Check that the URL is that of its MCP endpoint, which often ends in /mcp"
_SSE_ONLY = (
    "it speaks only HTTP+SSE, which is deprecated. Use its Streamable HTTP URL, which often ends in /mcp, "
    "or mount a bridge such as mcp-remote as a command"
)


@asynccontextmanager
async def connect_remote(runtime: Runtime, server: MountedServer) -> AsyncIterator[Transport]:
    try:
        remote = _Remote(runtime, server)
    except (OAuthError, httpx2.InvalidURL) as error:
        raise TransportError(f"its URL is not valid: {error}") from None
    except (ValueError, OSError, ImportError) as error:
        raise TransportError(f"it cannot connect: {error}. Check the proxy variables and SSL_CERT_FILE") from None
    async with (
        remote.http,
        streamable_http_client(
            remote.url, http_client=remote.http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        remote.streams = streams[0], streams[1]
        yield remote


class _Failure(httpx2.RequestError):
    """Its message is for the user. The SDK fails one request with it, and keeps the connection."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _Remote(Transport):
    def __init__(self, runtime: Runtime, server: MountedServer) -> None:
        package = runtime.package
        self._runtime, self._server, self._id = runtime, server, package.id
        self._login = Login(runtime.home, package.id, package.origin)
        self.url = url_of(package)
        self._host = httpx2.URL(self.url).netloc.decode()
        headers = {name: filled_in(value, package.settings).strip() for name, value in server.headers.items()}
        if wrong := [name for name, value in headers.items() if not value.isprintable()]:
            raise TransportError(f"its header {wrong[0]} holds a line break or a control character. {self._set_it()}")
        self._auth: UserAuth | None = auth_for(self.url, self._login, self._login.client) if server.may_log_in else None
        self.http = _Client(
            self,
            headers={name: value.encode() for name, value in headers.items()},
            auth=self._auth,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=_POOL,
            mounts=without_proxy(self.url),
        )

    async def is_to_blame(self, error: MCPError) -> bool:
        return isinstance(error, ConnectionClosedError)

    async def explain_failure(self, error: BaseException) -> str:
        cause = error.__cause__ if isinstance(error, ConnectionClosedError) else error
        if isinstance(cause, AuthorizationRequiredError):
            return await self._explain_refusal(cause)
        if isinstance(cause, OAuthError):
            return f"its login could not be used: {explain_oauth_error(self._id, cause)}"
        if isinstance(cause, _Failure):
            may_be_older = cause.status in (400, 404, 405) and not self.is_in_service
            return _SSE_ONLY if may_be_older and await self._is_sse_only() else str(cause)
        if isinstance(error, ConnectionClosedError):
            self.end()
            return self._explain_network_error(cause)
        return await super().explain_failure(error)

    def end(self) -> None:
        """Calls in flight go on, and the next one gets a new session."""
        if self.is_in_service:
            self.has_ended = True
            self._runtime.retire()

    async def checked(self, response: httpx2.Response) -> httpx2.Response:
        """The response, held to the size limit. Raises _Failure where the SDK would give an error with no cause."""
        if response.has_redirect_location:
            return response
        request, status = response.request, response.status_code
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
        body = _Body(response, self._check_size, is_events=kind == "text/event-stream")
        if request.headers.get("mcp-method") == "subscriptions/listen":  # Without it, changes would go unnoticed.
            body.on_broken = self.end
        limited = httpx2.Response(status, headers=headers, stream=body, request=request)
        if request.method != "POST":
            return limited
        if response.is_success:
            if self._auth and "authorization" in request.headers and not self.is_in_service:
                self._forget_challenge()
            if kind == "text/html" and "id" in json.loads(request.content):
                raise _Failure(f"it answered with a web page. {_CHECK_URL}, and that no sign-in page is in the way")
            return limited
        content = await limited.aread()
        # The specification says 404, and servers that follow the TypeScript SDK's examples say 400.
        if MCP_SESSION_ID in request.headers and (status == 404 or (status == 400 and _SESSION_LOST.search(content))):
            self.end()
            raise _Failure(f"it has forgotten the session, as after a restart, and did not run this. {_RECONNECTS}")
        if status not in (401, 403) and kind == "application/json" and _is_protocol_error(content):
            return limited
        said = "" if kind == "text/html" else Secrets(self._runtime.package).mask(limited.text)
        said = f" ({shorten(' '.join(said.split()), 300)})" if said.strip() not in ("", limited.reason_phrase) else ""
        answer = f"HTTP {status} {limited.reason_phrase}".strip()
        raise _Failure(f"it answered {answer}{said}. {self._fix_for(limited)}", status)

    def _check_size(self, size: int) -> None:
        if size > self._runtime.package.limits["max_output_bytes"]:
            raise _Failure(str(too_large(self._runtime.package)).partition("failed: ")[2])

    def _fix_for(self, response: httpx2.Response) -> str:
        status = response.status_code
        if status == 401:
            return self._set_it()
        if status == 403:
            other = self._set_it() if self._server.placeholders() else f"To log in, run: runic mcp login {self._id}"
            return f"The account or the key may lack a permission. {other}"
        if status == 429 or status >= 500:
            wait = response.headers.get("retry-after", "")
            return f"Try again in {wait} s" if wait.isdecimal() else "Try again later, or tell those who run it"
        if status == 413:
            return "Send less"
        return _CHECK_URL

    def _set_it(self) -> str:
        if names := self._server.placeholders():
            return f"Give it a valid secret with: runic mcp set {self._id} {'|'.join(names)}"
        return f"Give it a key with: runic mcp add {self._id} --url URL --header 'Authorization: Bearer KEY'"

    async def _explain_refusal(self, error: AuthorizationRequiredError) -> str:
        challenge = error.challenge.params if error.challenge else {}
        has_tokens = bool(self._auth and await self._auth.get_tokens())
        if not has_tokens and "resource_metadata" not in challenge and not await self._offers_login():
            return f"it answered HTTP 401 Unauthorized, and offers no OAuth login. {self._set_it()}"
        with suppress(RunicError):
            self._login.note(challenge=challenge)
        if error.reason == "insufficient_scope":
            cause = f"this needs more access than its login has ({shorten(challenge.get('scope', 'no scope named'))})"
        else:
            cause = "its login has expired or was withdrawn" if has_tokens else "it needs a login"
        return f"{cause}. Run: runic mcp login {self._id}"

    def _forget_challenge(self) -> None:
        """The login works after all. A wish for more access stands until the next login."""
        if (self._login.challenge or {}).get("error") != "insufficient_scope":
            with suppress(RunicError):
                self._login.note(challenge=None)

    async def _offers_login(self) -> bool:
        """Where a server publishes no metadata, the SDK guesses the endpoints, and a guess is no reason to store it."""
        assert self._auth
        with suppress(OAuthError, TimeoutError):
            async with asyncio.timeout(_DIAGNOSIS_SECONDS):
                # RFC 8414 requires fields that the SDK does not know, so real metadata has some.
                return bool((await self._auth.discover()).authorization_server.model_extra)
        return False

    async def _is_sse_only(self) -> bool:
        with suppress(httpx2.HTTPError, OAuthError, TimeoutError):
            async with asyncio.timeout(_DIAGNOSIS_SECONDS), self.http.sse(self.url) as events:
                return (await anext(aiter(events))).event == "endpoint"
        return False

    def _explain_network_error(self, error: BaseException | None) -> str:
        host = self._host
        # A GET is an attempt to resume the answer to a request that did arrive.
        if not isinstance(error, _NOT_CONNECTED) or error.request.method == "GET":
            return f"the connection to {host} broke before it answered, so it may have done the work. {_RECONNECTS}"
        causes: list[BaseException] = []
        while error and error not in causes:
            causes.append(error)
            error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError):
                fix = "If a private authority signed it, name that authority's certificate in SSL_CERT_FILE"
                return f"the TLS certificate of {host} is not trusted ({cause.verify_message or cause}). {fix}"
            if isinstance(cause, ConnectionRefusedError):
                return f"{host} refused the connection. Check that the server is running, and that the URL is right"
            if isinstance(cause, socket.gaierror):
                return f"the name {host} was not found. Check the URL and the network"
        if tls := [cause for cause in causes if isinstance(cause, ssl.SSLError)]:
            return f"TLS with {host} failed ({tls[-1].reason or tls[-1]}). Check that it serves https on that port"
        detail = str(causes[0]) or f"no answer within {_CONNECT_SECONDS} s"
        return f"{host} could not be reached ({detail}). Check the URL, the network and any proxy"


class _Client(httpx2.AsyncClient):
    def __init__(self, remote: _Remote, **options: Any) -> None:
        super().__init__(**options)
        self._remote = remote

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            async with asyncio.timeout(_GOODBYE_SECONDS if request.method == "DELETE" else None):
                response = await super().send(request, **options)
        except (OAuthError, httpx2.RequestError):
            raise
        except Exception as error:  # Such as a TLS alert. The SDK would end every call over it.
            raise httpx2.ConnectError(str(error), request=request) from error
        try:
            return await self._remote.checked(response)
        except BaseException:
            await response.aclose()
            raise


class _Body(httpx2.AsyncByteStream):
    """Measures a response once it is decompressed, or each event of a stream, against the limit of the moment."""

    def __init__(self, response: httpx2.Response, check_size: Callable[[int], None], is_events: bool) -> None:
        self._response, self._check_size, self._is_events = response, check_size, is_events
        self.on_broken: Callable[[], None] = lambda: None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, tail = 0, b""
        try:
            async for chunk in self._response.aiter_bytes():
                if not tail and self._response.request.method == "POST" and _OLD_TRANSPORT.search(chunk):
                    raise _Failure(_SSE_ONLY)
                sizes = list(map(len, _EVENT_END.split(tail + chunk) if self._is_events else [tail + chunk]))
                sizes[0] += size - len(tail)
                self._check_size(max(sizes))
                size, tail = sizes[-1], (tail + chunk)[-2:]  # The end of an event may span two chunks.
                yield chunk
        except httpx2.TransportError:
            self.on_broken()
            raise

    async def aclose(self) -> None:
        await self._response.aclose()


def _is_protocol_error(content: bytes) -> bool:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        document = json.loads(content)
        return "jsonrpc" in document and isinstance(document["error"]["code"], int)
    return False

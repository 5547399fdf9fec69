"""A remote server's OAuth login, by the SDK. Only `log_in` listens on a port or involves the user."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import httpx2
from mcp.client.oauth import (
    AuthorizationFailedError,
    Challenge,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from runic_mcp.errors import RunicError, shorten
from runic_mcp.model import Json, Package
from runic_mcp.sources.servers import MountedServer, filled_in, is_loopback
from runic_mcp.store.home import Home
from runic_mcp.store.logins import Login

REDIRECT_URI = "http://127.0.0.1:47813/callback"
"""For a client that the user registers, which has to name its port in advance."""

Deliver = Callable[[str], Awaitable[bool]]
"""Takes the address at which a browser on another machine ended up, and tells whether it belongs to this login."""


def url_of(package: Package) -> str:
    assert isinstance(package.program, MountedServer)
    return filled_in(package.program.url or "", package.settings)


def without_proxy(url: str) -> dict[str, None]:
    """httpx's `mounts`. A proxy would be shown the secrets of a server on this machine, and could not reach it."""
    parsed = httpx2.URL(url)
    return {f"all://{parsed.netloc.decode()}": None} if is_loopback(parsed.host) else {}


def auth_for(url: str, login: Login, client: Json | None, **settings: Any) -> UserAuth:
    """It adds and refreshes the stored token, and raises AuthorizationRequiredError where the user is needed."""
    if client:
        settings |= {
            "client": RegisteredClient(**{key: value for key, value in client.items() if key != "redirect_uri"}),
            "redirect_uri": client["redirect_uri"],
            "allow_fixed_redirect_uri": True,  # The client is bound to its issuer instead.
        }
    app = OAuthApp(
        "runic-mcp",
        store=login,
        server_settings={url: ServerSettings(**settings)},
        http_client_factory=lambda: httpx2.AsyncClient(mounts=without_proxy(url)),
    )
    return app.auth(url, user_id="local")


async def log_in(
    home: Home,
    package: Package,
    client: Json | None,
    scopes: Sequence[str],
    show: Callable[[str, Deliver], Awaitable[None]],
) -> None:
    """`show` takes the user to the authorization URL. It is cancelled when the browser has come back."""
    url, login = url_of(package), Login(home, package.id, package.origin)
    challenge = Challenge(server_url=url, params=login.challenge) if login.challenge else None
    try:
        if client:
            issuer = (await auth_for(url, login, None).discover()).authorization_server.issuer
            client = client | {"issuer": issuer, "redirect_uri": client["redirect_uri"] or REDIRECT_URI}
        client = client or login.client
        auth = auth_for(url, login, client, scopes=scopes or None)
        await authorize_in_browser(auth, challenge, open_url=partial(_open_url, show))
    except OAuthError as error:
        raise RunicError(f"Could not log in to {package.id}: {explain_oauth_error(package.id, error)}") from None
    except (ValueError, httpx2.InvalidURL) as error:
        raise RunicError(f"Could not log in to {package.id}: {error}.") from None
    login.note(challenge=None, client=client)


async def revoke(home: Home, package: Package) -> bool | None:
    """Whether the authorization server has withdrawn the tokens, or None if there were none."""
    login = Login(home, package.id, package.origin)
    try:
        auth = auth_for(url_of(package), login, login.client)
        return await auth.delete_tokens() if await auth.get_tokens() else None
    except (OAuthError, ValueError):
        return None


def explain_oauth_error(package_id: str, error: OAuthError) -> str:
    command = f"runic mcp login {package_id}"
    said = f" ({shorten(error.description)})" if error.description else ""
    cause = f" ({error.__cause__})" if isinstance(error.__cause__, httpx2.RequestError | OSError) else ""
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not register clients by itself. Register one there, with the redirect URI "
            f"{REDIRECT_URI}, and run: {command} --client-id ID [--client-secret]"
        )
    if error.reason == "insecure_server_url":
        return "a login is never sent over plain http to another machine. Add the server again, with its https URL"
    if error.reason == "invalid_settings":
        return f"--redirect-uri takes an address on this machine with a port, such as {REDIRECT_URI}"
    if error.reason == "port_unavailable" or isinstance(error, OAuthUnavailableError):
        return f"{error}{cause}. Try again later"
    if isinstance(error, AuthorizationFailedError):
        return f"{error}{said}. To try again, run: {command}"
    return f"{error}{said}. To start afresh, run: runic mcp logout {package_id} && {command}"


async def _open_url(show: Callable[[str, Deliver], Awaitable[None]], start_url: str) -> None:
    """The SDK gives an address of its listener, which redirects to the real one. Another machine needs the real one."""
    async with httpx2.AsyncClient(trust_env=False) as http:

        async def deliver(address: str) -> bool:
            try:
                callback = httpx2.URL(start_url).copy_with(raw_path=httpx2.URL(address).raw_path)
                return (await http.get(callback)).is_success
            except (httpx2.InvalidURL, httpx2.RequestError):
                return False

        await show((await http.get(start_url)).headers["location"], deliver)

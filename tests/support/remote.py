"""Real MCP servers and a real authorization server on loopback, from the official SDK. They run in threads."""

import asyncio
import json
import secrets
import socket
import threading
import time

import uvicorn
from mcp import MCPError, types
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.routes import create_auth_routes
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.support.waiting import eventually


class Site:
    """Serves `make_app(site)`, and records each request. `intercept` may give a response in the app's place."""

    def __init__(self, make_app, **options):
        self.requests = []
        self.intercept = lambda request, message: None
        self.port = 0
        self._make_app, self._options = make_app, options
        self.start()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self.origin = f"{'https' if 'ssl_certfile' in self._options else 'http'}://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/mcp"
        self._app = self._make_app(self)
        config = uvicorn.Config(
            self._handle, interface="asgi3", log_config=None, ws="none", timeout_graceful_shutdown=0, **self._options
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    def calls(self, tool):
        return [message for _, message in self.requests if message.get("params", {}).get("name") == tool]

    async def _handle(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        message = json.loads(body) if body.startswith(b"{") else {}
        self.requests.append((request, message))
        unread = [{"type": "http.request", "body": body}]

        async def replay():
            return unread.pop() if unread else await receive()

        return await (self.intercept(request, message) or self._app)(scope, replay, send)


class Name(BaseModel):
    name: str


def mcp_app(site, *, era="modern", authority=None, sse_only=False, **options):
    site.events = []
    auth = authority and AuthSettings(
        issuer_url=authority.site.origin,
        resource_server_url=site.url,
        required_scopes=["read"],
        validate_token_resource=True,
    )
    server = MCPServer("remote", auth=auth, token_verifier=authority, log_level="CRITICAL")

    @server.tool(structured_output=False)
    def echo(text: str, times: int = 1) -> str:
        return text * times

    @server.tool()
    def complain(ctx: Context) -> str:
        raise MCPError(-32001, f"I do not like {ctx.headers['authorization']}")

    @server.tool(structured_output=False)
    async def count(ctx: Context, steps: int = 2, padding: int = 0) -> str:
        for step in range(steps):
            await ctx.report_progress(step + 1, steps, "." * padding)
        return "counted"

    @server.tool()
    async def wait() -> str:
        site.events.append("waiting")
        try:
            return await asyncio.Future()
        finally:
            site.events.append("cancelled")

    @server.tool(structured_output=False)
    async def greet(ctx: Context) -> str | types.InputRequiredResult:
        if era == "older":
            return f"Hello, {(await ctx.elicit('Who?', Name)).data.name}"
        if ctx.input_responses:
            return f"Hello, {ctx.input_responses['who'].content['name']}"
        question = types.ElicitRequestFormParams(message="Who?", requested_schema=Name.model_json_schema())
        return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=question)})

    app = server.sse_app(sse_path="/mcp") if sse_only else server.streamable_http_app(**options)

    async def as_older(scope, receive, send):
        is_modern = (b"mcp-protocol-version", b"2026-07-28") in scope.get("headers", ())
        refusal = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "Server not initialized"}}
        await (JSONResponse(refusal, 400) if is_modern else app)(scope, receive, send)

    return as_older if era == "older" else app


class Authority:
    """An authorization server whose user agrees at once. A refresh token works only once."""

    def __init__(self, sites, registers=True):
        self.clients, self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}, {}
        self.agrees = True
        self.refreshes = 0
        options = ClientRegistrationOptions(enabled=registers, default_scopes=["read"])

        def make_app(site):
            issuer = AuthSettings(issuer_url=site.origin, resource_server_url=None).issuer_url
            return Starlette(routes=create_auth_routes(self, issuer, None, options, RevocationOptions(enabled=True)))

        self.site = sites(make_app)

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        client.scope = "read write"
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **params.model_dump(exclude={"state"})
        )
        outcome = {"code": code} if self.agrees else {"error": "access_denied"}
        return construct_redirect_uri(str(params.redirect_uri), state=params.state, **outcome)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(code)

    async def load_refresh_token(self, client, token):
        return self.refresh_tokens.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        self.refreshes += 1
        return self._issue(token)

    async def load_access_token(self, token):
        return self.access_tokens.get(token)

    verify_token = load_access_token

    async def revoke_token(self, token):
        self.withdraw()

    def withdraw(self):
        self.access_tokens.clear()
        self.refresh_tokens.clear()

    def _issue(self, grant):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        facts = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access_tokens[access] = AccessToken(token=access, **facts)
        self.refresh_tokens[refresh] = RefreshToken(token=refresh, **facts)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(grant.scopes))


def sites_of_a_test():
    """The body of a fixture. It gives a function that starts a `Site`, and stops them all afterwards."""
    started = []

    def start(make_app=mcp_app, tls=None, **options):
        started.append(Site(lambda site: make_app(site, **options), **(tls or {})))
        return started[-1]

    yield start
    for site in started:
        site.stop()

"""The tools, with the names and parameters of Runeya's own MCP server."""

import asyncio
import itertools
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from plugins_sdk import Context, tool
from runic_runeya.client import Client
from runic_runeya.logs import keep_end
from runic_runeya.settings import Settings

_UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
# Runeya waits 5 minutes; a little more lets its own verdict arrive.
_REPLY_SECONDS = 310
_PROGRESS_SECONDS = 10
# The host's limit comes last, so that the pack's more exact message is the one that is seen.
_MARGIN_SECONDS = 5

ServiceId = Annotated[str, Field(pattern=_UUID, description="The service's UUID, from runeya_list_services.")]
AgentId = Annotated[str, Field(pattern=_UUID, description="The UUID of the agent that runs the service.")]
# It has no constraint, because the host's complaint about a broken one could quote the token.
AuthToken = Annotated[str | None, Field(description="A JWT, if Runeya asks for a login.")]


class Tools:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = Client(settings)

    def offered(self) -> list[Callable[..., Any]]:
        wait = self._settings.timeout_seconds  # Once to find the API, and once for the call.
        local = partial(tool, open_world=False, timeout=2 * wait + _MARGIN_SECONDS)
        changing = partial(local, read_only=False)
        tools: list[Callable[..., Any]] = [
            local(title="List services", read_only=True)(self.list_services),
            local(title="Service status", read_only=True)(self.get_service_status),
            changing(title="Start a service", destructive=False, idempotent=False)(self.start_service),
            changing(title="Stop a service", destructive=True, idempotent=True)(self.stop_service),
            changing(title="Restart a service", destructive=True, idempotent=False)(self.restart_service),
            local(title="Service logs", read_only=True)(self.get_logs),
        ]
        if self._settings.conversation_id and self._settings.internal_token:
            limit = wait + _REPLY_SECONDS + _MARGIN_SECONDS
            asking = tool(title="Ask the user", timeout=limit, read_only=False, destructive=False, open_world=True)
            tools.append(asking(self.ask_user))
        return tools

    async def list_services(self, authToken: AuthToken = None) -> Any:
        """List the local services that Runeya manages."""
        return await self._client.list_services(authToken)

    async def get_service_status(self, serviceId: ServiceId, agentId: AgentId, authToken: AuthToken = None) -> Any:
        """Show the status of one Runeya service."""
        return await self._client.query("process.status", {"serviceId": serviceId, "agentId": agentId}, authToken)

    async def start_service(self, serviceId: ServiceId, agentId: AgentId, authToken: AuthToken = None) -> Any:
        """Start a Runeya service."""
        return await self._change("process.start", serviceId, agentId, authToken)

    async def stop_service(self, serviceId: ServiceId, agentId: AgentId, authToken: AuthToken = None) -> Any:
        """Stop a running Runeya service."""
        return await self._change("process.stop", serviceId, agentId, authToken)

    async def restart_service(self, serviceId: ServiceId, agentId: AgentId, authToken: AuthToken = None) -> Any:
        """Stop a Runeya service and start it again."""
        return await self._change("process.restart", serviceId, agentId, authToken)

    async def get_logs(self, serviceId: ServiceId, agentId: AgentId, authToken: AuthToken = None) -> Any:
        """Read the logs of one Runeya service. Long logs keep their end, with a note on what was cut."""
        logs = await self._client.query("process.logs", {"serviceId": serviceId, "agentId": agentId}, authToken)
        return await asyncio.to_thread(keep_end, logs)

    async def ask_user(self, question: Annotated[str, Field(min_length=1)], ctx: Context) -> Any:
        """Ask the user a question in the Runeya conversation, and wait up to 5 minutes for the reply.

        Args:
            question: What to ask.
        """
        conversation, token = self._settings.conversation_id, self._settings.internal_token
        assert conversation
        assert token
        request = {"conversationId": conversation, "question": question}
        reporter = asyncio.create_task(_report_waiting(ctx))
        try:
            return await self._client.mutate("scenario.requestInput", request, token.get_secret_value(), _REPLY_SECONDS)
        finally:
            reporter.cancel()

    async def _change(self, route: str, service_id: str, agent_id: str, token: str | None) -> Any:
        result = await self._client.mutate(route, {"serviceId": service_id, "agentId": agent_id}, token)
        return {"done": True} if result is None else result


async def _report_waiting(ctx: Context) -> None:
    """Progress keeps some clients from giving up on a long call."""
    for seconds in itertools.count(step=_PROGRESS_SECONDS):
        ctx.progress(seconds, message="Waiting for the user's reply")
        await asyncio.sleep(_PROGRESS_SECONDS)

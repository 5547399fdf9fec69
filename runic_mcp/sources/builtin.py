"""The package of tools that run in the host."""

from typing import Any

from runic_mcp import __version__
from runic_mcp.model import BUILTIN_ID, Builtin, Description, Package, Tool
from runic_mcp.schemas import Schema
from runic_mcp.store.home import Home

READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}

_PROVIDER = {"type": "string", "description": "One provider's id, such as codex or claude. Leave out for all."}
_TOOLS = [
    Tool(
        "limits",
        "Report how much of each AI provider's quota is used, when it resets, and any credits. "
        "Reads stored data and does not refresh it; runic_health tells how old it is.",
        Schema({"type": "object", "properties": {"provider": _PROVIDER}, "additionalProperties": False}),
        title="AI provider quotas",
        annotations=READ_ONLY,
    ),
    Tool(
        "health",
        "Report how fresh the stored quota data is for each AI provider, and whether its last refresh failed.",
        Schema({"type": "object", "properties": {}, "additionalProperties": False}),
        title="Freshness of quota data",
        annotations=READ_ONLY,
    ),
]


def builtin_package(home: Home) -> Package:
    # The usage code is imported at the first call, to keep it out of every start-up.
    def limits(provider: str | None = None) -> dict[str, Any]:
        from runic_mcp.usage.reports import limits_report

        return limits_report(home, provider)

    def health() -> dict[str, Any]:
        from runic_mcp.usage.reports import health_report

        return health_report(home)

    return Package(
        id=BUILTIN_ID,
        source="built-in",
        location="built-in",
        name="Runic built-in",
        version=__version__,
        program=Builtin({"limits": limits, "health": health}),
        description=Description({tool.name: tool for tool in _TOOLS}),
    )

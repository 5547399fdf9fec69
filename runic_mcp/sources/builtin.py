"""The package of tools that run in the host."""

from dataclasses import dataclass

from runic_mcp import __version__
from runic_mcp.model import Found, Offer, Program, Tool
from runic_mcp.names import BUILTIN_ID
from runic_mcp.schemas import Schema
from runic_mcp.sources import Scan
from runic_mcp.store.consent import Consent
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


@dataclass(frozen=True)
class Builtin(Program):
    backend = "runic_mcp.backends.builtin"


class BuiltinSource:
    def __init__(self, home: Home) -> None:
        offer = Offer({tool.name: tool for tool in _TOOLS})
        self._found = Found(
            "built-in", "built-in", "built-in", BUILTIN_ID, "Runic built-in", __version__, Builtin(), offer=offer
        )

    def scan(self, consent: Consent) -> Scan:
        return Scan([self._found], {})

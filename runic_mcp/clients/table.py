"""Everything that differs between AI clients."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

SERVER_NAME = "runic"

_BRACED = r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}"


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    folder: Callable[[], Path]
    file_names: tuple[str, ...]
    """The first is the one to create."""
    syntax: Literal["json", "jsonc", "toml"] = "json"
    servers_key: str = "mcpServers"
    entry_type: str | None = None
    env_key: str = "env"
    args_in_command: bool = False
    inherits_path: bool = False
    """Whether it is started from a shell, and hands that shell's PATH to a server."""
    variable: str | None = None
    """What it expands in an entry. The first group that matched is the name, and the second a default."""
    rejects_bom: bool = False
    rejects_trailing_commas: bool = False
    locks_file: bool = False
    """Whether it holds the folder FILE.lock while it saves."""
    tool_limit: int | None = None

    def files(self) -> list[Path]:
        return [self.folder() / name for name in self.file_names]

    def expand(self, text: str) -> str:
        """The text as a server started from this shell would get it."""
        known = {"userHome": str(Path.home()), **os.environ}

        def value_of(reference: re.Match[str]) -> str:
            name, *default = (group for group in reference.groups() if group is not None)
            return known.get(name, "".join(default))

        return re.sub(self.variable, value_of, text) if self.variable else text

    @property
    def write_command(self) -> str:
        return f"runic mcp config --client {self.name} --write"


def _chosen(variable: str, default: str = "") -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).expanduser().absolute()


def _xdg_config() -> Path:
    return _chosen("XDG_CONFIG_HOME", ".config")


def _by_platform(on_macos: str) -> Path:
    return Path.home() / on_macos if sys.platform == "darwin" else _xdg_config()


_TABLE = (
    Client(
        "claude-desktop",
        "Claude Desktop",
        lambda: _by_platform("Library/Application Support") / "Claude",
        ("claude_desktop_config.json",),
        rejects_bom=True,
    ),
    Client(
        "claude-code",
        "Claude Code",
        lambda: _chosen("CLAUDE_CONFIG_DIR"),
        (".claude.json",),
        inherits_path=True,
        variable=_BRACED,
        locks_file=True,
    ),
    Client("cursor", "Cursor", lambda: Path.home() / ".cursor", ("mcp.json",), variable=_BRACED),
    Client(
        "vscode",
        "VS Code",
        lambda: _by_platform("Library/Application Support") / "Code/User",
        ("mcp.json",),
        syntax="jsonc",
        servers_key="servers",
        entry_type="stdio",
        variable=_BRACED,
        tool_limit=128,
    ),
    Client(
        "codex",
        "Codex",
        lambda: _chosen("CODEX_HOME", ".codex"),
        ("config.toml",),
        syntax="toml",
        servers_key="mcp_servers",
        inherits_path=True,
    ),
    Client(
        "gemini",
        "Gemini CLI",
        lambda: _chosen("GEMINI_CLI_HOME") / ".gemini",
        ("settings.json",),
        syntax="jsonc",
        inherits_path=True,
        variable=rf"{_BRACED}|\$([A-Za-z_]\w*)",
        rejects_bom=True,
        rejects_trailing_commas=True,
        tool_limit=512,
    ),
    Client(
        "windsurf",
        "Windsurf",
        lambda: Path.home() / ".codeium/windsurf",
        ("mcp_config.json",),
        variable=_BRACED,
        tool_limit=100,
    ),
    Client(
        "zed",
        "Zed",
        lambda: _by_platform(".config") / "zed",
        ("settings.json",),
        syntax="jsonc",
        servers_key="context_servers",
    ),
    Client(
        "opencode",
        "OpenCode",
        lambda: _xdg_config() / "opencode",
        ("opencode.json", "opencode.jsonc"),
        syntax="jsonc",
        servers_key="mcp",
        entry_type="local",
        env_key="environment",
        args_in_command=True,
        inherits_path=True,
        variable=r"\{env:(\w+)\}",
    ),
)
CLIENTS = {client.name: client for client in _TABLE}

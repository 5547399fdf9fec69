"""Everything that differs between AI clients. A new client is one more item in `_TABLE`."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from runic_mcp.clients import Document

SERVER_NAME = "runic"

KeyPath = tuple[str, ...]

_BRACED = r"\$\{(?:env:)?([^}]+?)(?::-([^}]*))?\}"


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    files: Callable[[], list[Path]]
    """The main file, then one for each further profile. Each needs an entry."""
    overriding_files: Callable[[], list[Path]] = list
    """An entry in one of these serves in place of the main file's."""
    legacy_files: Callable[[], list[Path]] = list
    """Only older versions read these. An entry in one is kept up to date, and is not enough."""
    project_files: tuple[str, ...] = ()
    """The names that its file in a project may have. A new one gets the first."""
    project_prefix: str = ""
    """What leads to the project's folder in an entry, if it may start a server elsewhere."""
    syntax: Literal["json", "jsonc", "toml"] = "json"
    servers_key: str = "mcpServers"
    nested_servers_key: str | None = None
    """Where newer versions keep their servers, inside `servers_key`."""
    scoped_servers: tuple[KeyPath, ...] = ()
    """Tables of servers that win in one project or profile. `*` stands for any key."""
    entry_type: str | None = None
    env_key: str = "env"
    args_in_command: bool = False
    off_switches: Mapping[str, bool] = field(default_factory=dict)
    """Keys of an entry, each with the value that switches it off."""
    blocking_settings: Callable[[Path, Document], Iterable[str]] = lambda path, document: ()
    """Describes each setting outside the entry that keeps the server from starting, with its fix."""
    inherits_path: bool = False
    """Whether it is started from a shell, and hands that shell's PATH to a server."""
    variable: str | None = None
    """What it expands in an entry. The first group that matched is the name, and the second a default."""
    rejects_bom: bool = False
    rejects_trailing_commas: bool = False
    locks_file: bool = False
    """Whether it holds the folder FILE.lock while it saves."""
    is_app: Callable[[str, list[str]], bool] | None = None
    """For a client that may undo an edit while it runs: recognises its process by name and arguments."""
    tool_limit: int | None = None

    def all_files(self) -> list[Path]:
        """The main file comes first, and a file with two names comes once."""
        unique: dict[str, Path] = {}
        for path in [*self.files(), *self.overriding_files(), *self.legacy_files()]:
            unique.setdefault(os.path.realpath(path), path)
        return list(unique.values())

    def would_expand(self, text: str) -> bool:
        return bool(self.variable and re.search(self.variable, text))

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


def lookup(value: Any, *keys: str) -> Any:
    """The value under the keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _chosen(variable: str, default: str = "") -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).expanduser().absolute()


def _xdg_config() -> Path:
    return _chosen("XDG_CONFIG_HOME", ".config")


def _by_platform(on_macos: str = "Library/Application Support") -> Path:
    return Path.home() / on_macos if sys.platform == "darwin" else _xdg_config()


def read_json(path: Path) -> Any:
    """The content of a file that we never edit, or None if it is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None


def _lists_runic(servers: Any) -> bool:
    return isinstance(servers, list) and SERVER_NAME in (str(name).strip().lower() for name in servers)


def _is_claude_desktop(name: str, argv: list[str]) -> bool:
    """Its helper processes do not count, because they can outlive it. Claude Code is `claude`, in lower case."""
    if any(word.startswith("--type=") or "cowork-vm-service" in word for word in argv):
        return False
    if name == "electron":
        return any(re.search(r"(?i)claude.*/app\.asar$|^--class=claude", word) for word in argv)
    return not {"Claude", "claude-desktop"}.isdisjoint([name, os.path.basename(argv[0])])


def claude_code_folder() -> Path:
    return _chosen("CLAUDE_CONFIG_DIR", ".claude")


def _claude_code_files() -> list[Path]:
    old = claude_code_folder() / ".config.json"
    return [old if os.path.exists(old) else _chosen("CLAUDE_CONFIG_DIR") / ".claude.json"]


def _claude_code_blocks(path: Path, document: Document) -> Iterator[str]:
    projects = document.get("projects")
    for project in projects if isinstance(projects, dict) else ():
        if _lists_runic(lookup(projects, project, "disabledMcpServers")) and os.path.isdir(project):
            yield f"runic is switched off in the project {project}. To switch it on, use /mcp there."
    settings_path = claude_code_folder() / "settings.json"
    settings, rule = read_json(settings_path), {"serverName": SERVER_NAME}
    denied, allowed = lookup(settings, "deniedMcpServers"), lookup(settings, "allowedMcpServers")
    if isinstance(denied, list) and rule in denied:
        yield f"runic is switched off by deniedMcpServers in {settings_path}. Take it off that list."
    if isinstance(allowed, list) and not any(item == rule or lookup(item, "serverCommand") for item in allowed):
        yield f"runic is switched off by allowedMcpServers in {settings_path}. Add {json.dumps(rule)} to that list."


def _vscode_files() -> list[Path]:
    folder = _by_platform() / "Code/User"
    profiles = lookup(read_json(folder / "globalStorage/storage.json"), "userDataProfiles")
    folders = [folder]
    for profile in profiles if isinstance(profiles, list) else ():
        location = lookup(profile, "location", "path") or lookup(profile, "location")
        if isinstance(location, str) and not lookup(profile, "useDefaultFlags", "mcp"):
            folders += filter(os.path.isdir, [folder / "profiles" / location])
    return [folder / "mcp.json" for folder in folders]


def _gemini_blocks(path: Path, document: Document) -> Iterator[str]:
    if _lists_runic(lookup(document, "mcp", "excluded")):
        yield f"runic is switched off by mcp.excluded in {path}. Take it off that list."
    allowed = lookup(document, "mcp", "allowed")
    if allowed and not _lists_runic(allowed):
        yield f"runic is switched off by mcp.allowed in {path}. Add it to that list."
    switches = path.with_name("mcp-server-enablement.json")
    if lookup(read_json(switches), SERVER_NAME, "enabled") is False:
        yield f"runic is switched off in {switches}. To use it, set its enabled to true."


def _zed_blocks(path: Path, document: Document) -> Iterator[str]:
    if document.get("disable_ai") is True:
        yield f"Every server is switched off by disable_ai in {path}. Delete that setting."


def _opencode_files() -> list[Path]:
    commented = _xdg_config() / "opencode/opencode.jsonc"
    return [commented if os.path.exists(commented) else commented.with_suffix(".json")]


def _opencode_overriding_files() -> list[Path]:
    folders = [_xdg_config() / "opencode", Path.home() / ".opencode", _chosen("OPENCODE_CONFIG_DIR", ".opencode")]
    files = [folder / name for folder in folders for name in ("opencode.json", "opencode.jsonc")]
    return [*files, _chosen("OPENCODE_CONFIG")] if os.environ.get("OPENCODE_CONFIG") else files


_TABLE = (
    Client(
        "claude-desktop",
        "Claude Desktop",
        lambda: [_by_platform() / "Claude/claude_desktop_config.json"],
        rejects_bom=True,
        is_app=_is_claude_desktop,
    ),
    Client(
        "claude-code",
        "Claude Code",
        _claude_code_files,
        project_files=(".mcp.json",),
        scoped_servers=(("projects", "*", "mcpServers"),),
        blocking_settings=_claude_code_blocks,
        inherits_path=True,
        variable=_BRACED,
        locks_file=True,
    ),
    Client(
        "cursor",
        "Cursor",
        lambda: [Path.home() / ".cursor/mcp.json"],
        project_files=(".cursor/mcp.json",),
        project_prefix="${workspaceFolder}/",
        off_switches={"disabled": True},
        variable=_BRACED,
    ),
    Client(
        "vscode",
        "VS Code",
        _vscode_files,
        project_files=(".vscode/mcp.json",),
        project_prefix="${workspaceFolder}/",
        syntax="jsonc",
        servers_key="servers",
        entry_type="stdio",
        variable=_BRACED,
        tool_limit=128,
    ),
    Client(
        "codex",
        "Codex",
        lambda: [_chosen("CODEX_HOME", ".codex") / "config.toml"],
        project_files=(".codex/config.toml",),
        syntax="toml",
        servers_key="mcp_servers",
        off_switches={"enabled": False},
        inherits_path=True,
    ),
    Client(
        "gemini",
        "Gemini CLI",
        lambda: [_chosen("GEMINI_CLI_HOME") / ".gemini/settings.json"],
        project_files=(".gemini/settings.json",),
        syntax="jsonc",
        blocking_settings=_gemini_blocks,
        inherits_path=True,
        variable=rf"{_BRACED}|\$(\w+)",
        rejects_bom=True,
        rejects_trailing_commas=True,
        tool_limit=512,
    ),
    Client(
        "windsurf",
        "Windsurf",
        lambda: [Path.home() / ".codeium/windsurf/mcp_config.json"],
        overriding_files=lambda: [_xdg_config() / "devin/mcp_config.json"],
        off_switches={"disabled": True},
        variable=_BRACED,
        tool_limit=100,
    ),
    Client(
        "zed",
        "Zed",
        lambda: [_by_platform(".config") / "zed/settings.json"],
        project_files=(".zed/settings.json",),
        syntax="jsonc",
        servers_key="context_servers",
        scoped_servers=(
            ("*", "context_servers"),  # A platform or a release channel.
            ("profiles", "*", "context_servers"),
            ("profiles", "*", "settings", "context_servers"),
        ),
        off_switches={"enabled": False},
        blocking_settings=_zed_blocks,
    ),
    Client(
        "opencode",
        "OpenCode",
        _opencode_files,
        project_files=("opencode.json", "opencode.jsonc"),
        overriding_files=_opencode_overriding_files,
        legacy_files=lambda: [_xdg_config() / "opencode/config.json"],
        syntax="jsonc",
        servers_key="mcp",
        # With an entry in both places, version 1 uses the outer one and version 2 the nested one.
        nested_servers_key="servers",
        entry_type="local",
        env_key="environment",
        args_in_command=True,
        off_switches={"enabled": False, "disabled": True},
        inherits_path=True,
        variable=r"\{(?:env:|(?=file:))([^}]+)\}",
    ),
)
CLIENTS = {client.name: client for client in _TABLE}

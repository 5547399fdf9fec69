"""The few values that every source produces and every other part works with."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import plugins_sdk
from runic_mcp.schemas import Schema
from runic_mcp.stamps import Stamps, stamp

CALL_TIMEOUT_SECONDS = 30.0
LOAD_TIMEOUT_SECONDS = 15.0
EXECUTABLE_OUTPUT_BYTES = 64 * 2**10
REQUEST_LIMIT_BYTES = 16 * 2**20
BUILTIN_ID = "runic"

_SDK = stamp(plugins_sdk.__file__)  # Another SDK may describe the same code differently.

Source = Literal["built-in", "mcpservers", "registered", "pip"]
OnProgress = Callable[[float, float | None, str | None], None]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input_schema: Schema
    output_schema: Schema | None = None
    title: str | None = None
    annotations: dict[str, Any] | None = None
    timeout_seconds: float | None = None
    wraps_result: bool = False
    """Whether the output schema describes `{"result": value}` and not the value."""


@dataclass(frozen=True)
class Setting:
    name: str
    description: str = ""
    required: bool = False
    secret: bool = False
    default: str | None = None


@dataclass(frozen=True)
class Description:
    """What a package offers, from its manifest or from its code."""

    tools: Mapping[str, Tool] = field(default_factory=dict)
    settings: tuple[Setting, ...] = ()
    settings_problem: str | None = None
    guard_hooks: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """Functions that have `@tool`, but that `runic_tools` does not return."""


@dataclass(frozen=True)
class Builtin:
    handlers: Mapping[str, Callable[..., dict[str, Any]]]


@dataclass(frozen=True)
class Executable:
    path: str
    folder: str


@dataclass(frozen=True)
class PythonCode:
    target: str
    """An entry point's `module:attribute`, or the absolute path of a file."""
    python: str
    import_path: tuple[str, ...] = ()
    folder: str | None = None
    """The working directory, if not the host's."""


@dataclass(frozen=True)
class Choices:
    """What the user chose for one package. The names are the keys in `mcp-host.toml`."""

    enabled: bool = False
    guard: bool = False
    pass_env: tuple[str, ...] = ()
    hidden_tools: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    timeout_seconds: float | None = None
    load_timeout_seconds: float = LOAD_TIMEOUT_SECONDS
    max_output_bytes: int = EXECUTABLE_OUTPUT_BYTES


@dataclass(frozen=True)
class Package:
    id: str
    source: Source
    location: str
    """A folder's resolved path, or a distribution's normalized name."""
    name: str = ""
    version: str = ""
    program: Builtin | Executable | PythonCode | None = None
    description: Description = field(default_factory=Description)
    timeout_seconds: float | None = None
    system_environment: bool = False
    files: Stamps = field(default_factory=dict)
    """A change to one of these makes it another revision of the package."""
    surroundings: Stamps = field(default_factory=dict)
    """A change to one of these calls for a new look, which may find the package the same."""
    problem: str | None = None
    """Why it cannot be used."""

    # Filled in by the registry.
    enabled: bool = False
    choices: Choices = field(default_factory=Choices)
    settings: Mapping[str, str] = field(default_factory=dict)
    awaits_description: bool = False

    @property
    def origin(self) -> str:
        return f"pip:{self.location}" if self.source == "pip" else self.location

    @property
    def is_folder(self) -> bool:
        return self.source in ("mcpservers", "registered")

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self.description.tools

    @cached_property
    def revision(self) -> str:
        """Differs whenever the package's process could behave differently."""
        launch = [self.program.target, self.program.python, _SDK] if isinstance(self.program, PythonCode) else None
        facts = [
            self.id,
            self.origin,
            self.version,
            launch,
            self.files,
            self.settings,
            self.choices.load_timeout_seconds,
        ]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def prefixed(self, tool: Tool) -> str:
        return f"{self.id}_{tool.name}"

    def time_limit(self, tool: Tool | None = None) -> float:
        declared = (tool and tool.timeout_seconds) or self.timeout_seconds
        return self.choices.timeout_seconds or declared or CALL_TIMEOUT_SECONDS

    def ungranted_notice(self) -> str | None:
        """Says which of its settings are in the host's environment, but are kept from it."""
        declared = (setting.name for setting in self.description.settings)
        names = [name for name in declared if os.environ.get(name, "") not in ("", self.settings.get(name))]
        if not names:
            return None
        return (
            f"Set in the host's environment but not passed to {self.id}: {', '.join(names)}. "
            f"To pass {'them' if names[1:] else 'it'} on, run: "
            f"runic mcp enable {self.id} {' '.join(f'--pass-env {name}' for name in names)}"
        )


@dataclass(frozen=True)
class Result:
    value: Any
    """The JSON value that the tool gave, or the content block of its picture."""
    text: str
    structured: dict[str, Any] | None = None
    is_image: bool = False

    def as_mcp(self) -> dict[str, Any]:
        content = [self.value if self.is_image else {"type": "text", "text": self.text}]
        if self.structured is None:
            return {"content": content, "isError": False}
        return {"content": content, "structuredContent": self.structured, "isError": False}


def error_as_mcp(message: str) -> dict[str, Any]:
    text = message.encode(errors="backslashreplace").decode()  # A path need not be valid text.
    return {"content": [{"type": "text", "text": text}], "isError": True}

"""The values that all parts of the host share. None of them knows which kinds of package there are."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

from runic_mcp.errors import CallError, Problem
from runic_mcp.schemas import Schema

MODERN_VERSION = "2026-07-28"
"""The first revision of MCP that has no `initialize`."""

REQUEST_LIMIT_BYTES = 16 * 2**20
DEFAULT_LIMITS: Mapping[str, float] = {"timeout_seconds": 30, "queue_timeout_seconds": 30, "max_concurrent_calls": 16}
ANSWER_TIMEOUT_SECONDS = 600
CALL_TOOL, READ_RESOURCE, GET_PROMPT, COMPLETE = "tools/call", "resources/read", "prompts/get", "completion/complete"
FOLLOW = "follow"
"""The method that tells a live package which of its resources the client follows."""

Json = dict[str, Any]
Stamp = tuple[int, int, int, int] | None
"""A file's metadata, which changes when its content does. None stands for a missing file."""
Stamps = dict[str, Stamp]


# What a package offers.


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input_schema: Schema
    output_schema: Schema | None = None
    title: str | None = None
    annotations: Json | None = None
    timeout_seconds: float | None = None
    wraps: Literal["never", "non-objects", "always"] = "never"
    """Which of its values are sent as the structured content `{"result": value}`."""
    returns_content: bool = False
    """Whether its executable prints MCP's content blocks, and not one JSON value."""
    lenient_schema: Schema | None = None
    """The input schema without its rules for the parameters that the tool's own validators see first."""
    verbatim: Json | None = None
    """Its entry as a mounted server lists it. The host passes that on, and leaves the checks to the server."""


@dataclass(frozen=True)
class Resource:
    name: str
    uri: str
    is_template: bool
    listing: Json
    """As MCP lists it."""


@dataclass(frozen=True)
class Prompt:
    name: str
    listing: Json


Item = Tool | Resource | Prompt


@dataclass(frozen=True)
class Setting:
    name: str
    description: str = ""
    required: bool = False
    secret: bool = False
    default: str | None = None


@dataclass(frozen=True)
class Offer:
    tools: Mapping[str, Tool] = field(default_factory=dict)
    settings: tuple[Setting, ...] = ()
    settings_problems: tuple[Problem, ...] = ()
    guard_hooks: tuple[str, ...] = ()
    resources: tuple[Resource, ...] = ()
    prompts: Mapping[str, Prompt] = field(default_factory=dict)
    instructions: str = ""
    reads_unlisted: bool = False
    """Whether it may have resources that it does not list."""
    left_out: tuple[Problem, ...] = ()
    """What it has but cannot serve. Each path is a kind, such as `tool`, and a name."""
    unpinned: "Offer | None" = None
    """For a pinned package, all that it offers now."""

    def items(self) -> list[Item]:
        return [*self.tools.values(), *self.resources, *self.prompts.values()]


# What a source found.


class Permissions(NamedTuple):
    """What a confined package may do beyond using its own files. A path that it may write, it may read."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: bool = False

    @classmethod
    def from_table(cls, table: Json) -> "Permissions":
        return cls(tuple(table.get("read", ())), tuple(table.get("write", ())), table.get("network", False))

    def as_table(self) -> Json:
        table = {"read": list(self.read), "write": list(self.write), "network": self.network}
        return {key: value for key, value in table.items() if value}

    def paths(self) -> tuple[str, ...]:
        return self.read + self.write

    def covers(self, other: "Permissions") -> bool:
        return {*other.read} <= {*self.paths()} and {*other.write} <= {*self.write} and other.network <= self.network

    def mapped(self, change: Callable[[str], str | None]) -> "Permissions":
        """A path that is changed to None is left out."""
        read, write = (tuple(dict.fromkeys(filter(None, map(change, paths)))) for paths in (self.read, self.write))
        return Permissions(read, write, self.network)

    def __or__(self, other: "Permissions") -> "Permissions":
        return Permissions(self.read + other.read, self.write + other.write, self.network or other.network).mapped(str)


class Program:
    """How a package is run. Each kind of package has a subclass, which only its source and its backend look into."""

    backend: ClassVar[str]
    """The name of the module that runs it. It is imported on first use, which keeps `list` quick."""
    is_resident: ClassVar[bool] = False
    """Whether a process stays between requests. Such a package is described by that process."""
    is_live: ClassVar[bool] = False
    """Whether its process is described at each start, and is told what the client follows and announces."""
    idle_seconds: ClassVar[float | None] = None
    """How long that process may go without a request, if it may be stopped for being idle."""

    def default_limits(self) -> Mapping[str, float]:
        """The limits that apply to this kind, by their names in `mcp-host.toml`."""
        return DEFAULT_LIMITS

    def fingerprint(self) -> Any:
        """A JSON value that changes when the same files would run differently."""
        return None

    def dependencies(self) -> Stamps:
        """Files whose change could let a package start that has failed to."""
        return {}

    def commands(self) -> tuple[str, ...]:
        """The programs that it needs to find on PATH."""
        return ()

    def own_paths(self) -> tuple[str, ...] | None:
        """Its code, which it can read when it is confined. None if it starts no process."""
        return None


@dataclass(frozen=True)
class Found:
    """A package as its source sees it, without running it. It has either a program or problems."""

    source: str
    location: str
    """Where it is, as `list` shows it."""
    origin: str
    """What consent is bound to, together with the id: a folder's resolved path, or KIND:NAME."""
    id: str | None = None
    name: str = ""
    version: str = ""
    program: Program | None = None
    problems: tuple[Problem, ...] = ()
    offer: Offer = Offer()
    """What its manifest declares."""
    timeout_seconds: float | None = None
    system_environment: bool = False
    has_data_folder: bool = False
    permissions: Permissions | None = None
    """What it declares, with `~` and `${SETTING}` as they were written."""
    files: Stamps = field(default_factory=dict)
    """A change to one of these makes it another revision of the package."""
    watched_paths: Stamps = field(default_factory=dict)
    """A change to one of these calls for a new scan, which may find the package the same."""

    @property
    def place(self) -> str:
        """The origin, unless the location tells the user more."""
        return self.origin if self.origin.endswith(self.location) else self.location


# What the user chose.


class Sandbox(NamedTuple):
    mode: str = ""
    """`on` or `off` by the user's wish, or `declared` or `unavailable` by consent to a declaration."""
    accepted: Permissions = Permissions()
    """The declaration that the user was shown."""
    granted: Permissions = Permissions()
    """What the user has added, with resolved paths."""
    links: Mapping[str, str] = {}
    """Where each declared path led when it was accepted, if that was elsewhere."""

    @property
    def is_confined(self) -> bool:
        return self.mode in ("on", "declared")


@dataclass(frozen=True)
class Choices:
    enabled: bool = False
    guard: bool = False
    pass_env: tuple[str, ...] = ()
    hidden_tools: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    limits: Mapping[str, float] = field(default_factory=dict)
    pinned: Mapping[str, str] | None = None
    """If the package is pinned, a hash of each definition that the user has accepted."""
    sandbox: Sandbox = field(default_factory=Sandbox)
    reloads: int = 0
    """How often the user has asked for a fresh start, by `reload` or by `disable`."""

    def grants(self) -> list[str]:
        """The variables, the paths and the network that the user has granted, in words."""
        read, write, network = self.sandbox.granted
        paths = [*(f"read {path}" for path in read), *(f"write {path}" for path in write)]
        return [*self.pass_env, *paths, *["the network"] * network]


# The state that follows from the two.


class Invalid(NamedTuple):
    """Its files are wrong, so it cannot be enabled or run."""

    reason: str


@dataclass(frozen=True)
class Disabled:
    """The user has not consented to it, so none of its code runs."""


@dataclass(frozen=True)
class Undescribed:
    """It is enabled, and has to be started to learn what it offers."""


class Broken(NamedTuple):
    """It is enabled, but its present code has never started."""

    reason: str


class Ready(NamedTuple):
    """It is listed. A failure to start it is then only that request's error."""

    offer: Offer
    is_provisional: bool = False
    """Whether the offer is that of the same code under earlier settings, because it has not started since."""


State = Invalid | Disabled | Undescribed | Broken | Ready


@dataclass(frozen=True)
class Package:
    id: str
    found: Found
    choices: Choices
    settings: Mapping[str, str]
    """The stored settings, and the variables that are granted to it."""
    state: State

    @property
    def origin(self) -> str:
        return self.found.origin

    @property
    def program(self) -> Program:
        assert self.found.program is not None, "an invalid package has no program"
        return self.found.program

    @property
    def problem(self) -> str | None:
        return self.state.reason if isinstance(self.state, Invalid | Broken) else None

    @cached_property
    def offer(self) -> Offer:
        if isinstance(self.state, Ready):
            return self.state.offer
        return self.found.offer if isinstance(self.state, Disabled) else Offer(settings=self.found.offer.settings)

    @cached_property
    def limits(self) -> Mapping[str, float]:
        defaults = self.found.program.default_limits() if self.found.program else DEFAULT_LIMITS
        declared = {"timeout_seconds": self.found.timeout_seconds} if self.found.timeout_seconds else {}
        return {name: self.choices.limits.get(name) or declared.get(name) or defaults[name] for name in defaults}

    @cached_property
    def code_revision(self) -> str:
        found = self.found
        return _digest(
            [self.id, found.origin, found.version, found.program and found.program.fingerprint(), found.files]
        )

    @cached_property
    def revision(self) -> str:
        """Differs whenever the package's process has to be started afresh."""
        return f"{self.code_revision}.{_digest([self.settings, self.choices.reloads, self.choices.sandbox])}"

    def time_limit(self, tool: Tool | None = None) -> float:
        declared = tool and tool.timeout_seconds
        return self.choices.limits.get("timeout_seconds") or declared or self.limits["timeout_seconds"]


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]


# What passes between a client and a package.


class Request(NamedTuple):
    method: str
    """One of MCP's methods, such as `tools/call`, or the name of a guard's hook."""
    name: str
    """The served name on the way to the host, and the package's own name from there on."""
    arguments: Json
    """For a completion, the `argument` that is being typed, and the `others`."""
    uri: str | None = None
    """The resource to read, or the template to complete. The host then fills in the name and a read's arguments."""
    meta: Json | None = None


class Result(NamedTuple):
    content: list[Json]
    """MCP's content blocks. Those of a read are embedded resources, and those of a prompt also have a `role`."""
    structured: Any = None
    meta: Json | None = None
    is_value: bool = False
    """Whether the first block is a text that only spells out `value`."""
    value: Any = None
    is_error: bool = False
    """Whether it is a tool's failure, told in blocks."""

    @classmethod
    def of_value(cls, value: Any, tool: Tool | None = None, text: str | None = None) -> "Result":
        """The result of a tool that returns a JSON value. `text` spells it out, where that is at hand."""
        wraps = tool.wraps if tool else "never"
        if isinstance(value, str) and wraps != "never":
            text = value
        elif text is None:
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        structured: Json | None
        if isinstance(value, dict) and wraps != "always":
            structured = value
        else:
            structured = None if wraps == "never" else {"result": value}
        return cls([text_block(text)], structured, None, True, value)

    def as_mcp(self, method: str = CALL_TOOL) -> Json:
        result: Json
        if method == READ_RESOURCE:
            result = {"contents": [block["resource"] for block in self.content]}
        elif method == GET_PROMPT:
            blocks = map(dict, self.content)
            result = {**(self.structured or {}), "messages": [{"role": b.pop("role"), "content": b} for b in blocks]}
        else:
            result = {"content": self.content, "isError": self.is_error}
            if self.structured is not None:
                result["structuredContent"] = self.structured
        if self.meta:
            result["_meta"] = self.meta
        return result


class Caller:
    """Whoever waits for a request's result. This one ignores all that it is told."""

    @property
    def name(self) -> str:
        """As the log names it."""
        return "runic"

    def wants_progress(self) -> bool:
        return False

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        return

    async def ask(self, method: str, params: Json, key: str = "") -> Json:
        """Make a request such as `elicitation/create` of the client. Raises CallError if nobody can answer."""
        raise nobody_to_ask(params)

    def lacks(self, capability: str) -> bool:
        """Whether the client is known to have no such capability."""
        return False

    def log(self, message: Json) -> None:
        """A mounted server's `notifications/message`."""

    def delayed(self, seconds: float) -> None:
        """The request could not run for this long, through no fault of its own."""


def nobody_to_ask(params: Json) -> CallError:
    return CallError(
        f"This needs an answer, and the client cannot be asked for one. {params.get('message', '')}".strip()
    )


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def error_as_mcp(message: str) -> Json:
    text = message.encode(errors="backslashreplace").decode()  # A path need not be valid text.
    return {"content": [text_block(text)], "isError": True}

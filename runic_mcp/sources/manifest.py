"""The rules of `runic-mcp-plugin.json`, and of the descriptions that packages' processes give in the same form."""

import json
import os
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from plugins_sdk._channel import MANIFEST_NAME
from runic_mcp.errors import CallError, Problem, RunicError, field_path, joined, shorten
from runic_mcp.model import Json, Offer, Prompt, Resource, Setting, Tool
from runic_mcp.names import BUILTIN_ID, ID_PATTERN, ID_RULE, SETTING_NAME_PATTERN
from runic_mcp.schemas import Schema
from runic_mcp.schemas.cost import MAX_COMPILE_MS
from runic_mcp.schemas.parsing import read_json
from runic_mcp.store.formats import PERMISSIONS_RULE, SECONDS_RULE, SWITCH_RULE, FileFormat

MANIFEST_LIMIT_BYTES = 2**20

_ALL_SCHEMAS_COMPILE_MS = 3000

_TEXT = {"rule": "a string that is not empty", "type": "string", "pattern": r"\S"}
_ANY_TEXT = {"rule": "a string", "type": "string"}
_FILE = {"rule": "a relative path inside the folder", "type": "string", "pattern": r"^[^/\x00][^\x00]*$"}
_OBJECT_SCHEMA = {
    "rule": 'a JSON Schema with "type": "object"',
    "type": "object",
    "required": ["type"],
    "properties": {"type": {"rule": '"object"', "const": "object"}},
}
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_TOOLS = {
    "rule": "an array of one or more tools",
    "type": "array",
    "items": {
        "rule": "an object with name, description and inputSchema",
        "type": "object",
        "required": ["name", "description", "inputSchema"],
        "properties": {
            "name": {
                "rule": "a lower-case letter, then up to 47 lower-case letters, digits or underscores",
                "type": "string",
                "pattern": "^[a-z][a-z0-9_]{0,47}$",
            },
            "description": _TEXT,
            "title": _ANY_TEXT,
            "inputSchema": _OBJECT_SCHEMA,
            "outputSchema": _OBJECT_SCHEMA,
            "returns": {"rule": '"value" or "content"', "enum": ["value", "content"]},
            "timeoutSeconds": SECONDS_RULE,
            "annotations": {
                "rule": "an object",
                "type": "object",
                "properties": {"title": _ANY_TEXT} | dict.fromkeys(_HINTS, SWITCH_RULE),
            },
        },
    },
}
_SETTINGS = {
    "rule": "an array of settings",
    "type": "array",
    "items": {
        "rule": "an object with a name",
        "type": "object",
        "required": ["name"],
        "properties": {
            "name": {"rule": "the name of an environment variable", "type": "string", "pattern": SETTING_NAME_PATTERN},
            "description": _ANY_TEXT,
            "required": SWITCH_RULE,
            "secret": SWITCH_RULE,
        },
    },
}
_CODE_NAME = {
    "rule": "up to 100 letters, digits, hyphens and underscores",
    "type": "string",
    "pattern": "^[A-Za-z0-9_-]{1,100}$",
}
_URI = {"rule": "a URI with a scheme, such as notes://today", "type": "string", "pattern": r"^[A-Za-z][A-Za-z0-9+.-]*:"}
_LABELS = dict.fromkeys(("title", "description", "mimeType"), _ANY_TEXT)
_FROM_CODE = {"name": _CODE_NAME, "preprocessed": {"rule": "an array of names", "type": "array", "items": _ANY_TEXT}}
_TOOL: Any = _TOOLS["items"]
_DESCRIBED = {
    "tool": FileFormat(
        _TOOL | {"required": ["name", "inputSchema"], "properties": _TOOL["properties"] | _LABELS | _FROM_CODE}
    ),
    "resource": FileFormat({"properties": {"name": _ANY_TEXT, "uri": _URI, "uriTemplate": _URI, **_LABELS}}),
    "prompt": FileFormat({"properties": {"name": _CODE_NAME, **_LABELS}}),
}
_DESCRIBED_SETTINGS = FileFormat({"properties": {"settings": _SETTINGS}})
_MANIFEST = FileFormat(
    {
        "rule": "a JSON object",
        "type": "object",
        "required": ["apiVersion", "id", "name", "version", "executable", "tools"],
        "properties": {
            "apiVersion": {"rule": "the number 1", "const": 1},
            "id": {"rule": ID_RULE, "type": "string", "pattern": ID_PATTERN, "not": {"const": BUILTIN_ID}},
            "name": _TEXT,
            "version": _TEXT,
            "executable": _FILE,
            "module": _FILE | {"rule": "the relative path of a .py file", "pattern": r"^[^/\x00][^\x00]*\.py$"},
            "timeoutSeconds": SECONDS_RULE,
            "systemEnvironment": SWITCH_RULE,
            "dataFolder": SWITCH_RULE,
            "permissions": PERMISSIONS_RULE | {"rule": "an object whose only keys are read, write and network"},
            "instructions": _ANY_TEXT,
            "tools": _TOOLS | {"minItems": 1},
            "settings": _SETTINGS,
        },
    }
)
MANIFEST_KEYS = tuple(_MANIFEST.definition["properties"])
TOOL_KEYS = tuple(_MANIFEST.definition["properties"]["tools"]["items"]["properties"])


def read_manifest(folder: Path) -> Any:
    """The parsed file, not yet checked."""
    path = folder / MANIFEST_NAME
    try:
        if not path.is_file():  # Also keeps a named pipe from blocking the host.
            raise RunicError(_explain_absence(folder))
        with path.open("rb") as file:
            data = file.read(MANIFEST_LIMIT_BYTES + 1)
        if len(data) > MANIFEST_LIMIT_BYTES:
            raise RunicError(f"{MANIFEST_NAME} is past the limit of 1 MiB; split the package")
        return read_json(data)
    except OSError as error:
        raise RunicError(f"cannot read {MANIFEST_NAME}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise RunicError(
            f"{MANIFEST_NAME} is not JSON at line {error.lineno}, column {error.colno}: {error.msg} "
            "(JSON takes straight double quotes, and no comments or trailing commas)"
        ) from None
    except ValueError as error:
        raise RunicError(f"{MANIFEST_NAME} cannot be used: {error}") from None


def manifest_problems(manifest: Any, folder: Path) -> list[Problem]:
    problems = _MANIFEST.problems(manifest)
    if not isinstance(manifest, dict):
        return problems
    for key in ("executable", "module"):
        is_well_formed = key in manifest and not problems_in(problems, key)
        if is_well_formed and (cause := _file_problem(folder, manifest[key], must_execute=key == "executable")):
            problems.append(Problem("file", f"{key} {cause}", (key,)))
    return problems + _tool_problems(manifest.get("tools"))


def usable_part(description: Json) -> Json:
    """The description with each item that breaks a rule moved to `leftOut`. A fault of the whole is a CallError."""
    problems = _DESCRIBED_SETTINGS.problems(description)
    tool_problems = _tool_problems(description["tools"])
    if problems := problems + [problem for problem in tool_problems if not problem.path[1:]]:
        raise CallError(joined(problems))
    usable, left_out = dict(description), list(description.get("leftOut", ()))
    for kind, rules in _DESCRIBED.items():
        usable[f"{kind}s"] = []
        for index, entry in enumerate(description.get(f"{kind}s", ())):
            causes = [problem.message for problem in rules.problems(entry)]
            for problem in tool_problems if kind == "tool" else ():
                if problem.path[1] == index:
                    causes.append(problem.message.removeprefix(f"{field_path(problem.path[:2])}."))
            if causes:
                name = str(entry.get("name"))
                left_out.append(["invalid", f"{kind} {shorten(name)}: {'; '.join(causes)}", [kind, name]])
            else:
                usable[f"{kind}s"].append(entry)
    return usable | {"leftOut": left_out}


def problems_in(problems: list[Problem], *keys: str) -> list[Problem]:
    """Those under one of these keys of the document."""
    return [problem for problem in problems if problem.path and problem.path[0] in keys]


def offer_of_manifest(manifest: Json) -> Offer:
    """Read a manifest that has no problems."""
    tools = {entry["name"]: _as_tool(entry) for entry in manifest["tools"]}
    settings = tuple(_as_setting(entry, None) for entry in manifest.get("settings", ()))
    return Offer(tools, settings, instructions=manifest.get("instructions", ""))


def offer_of_description(description: Json) -> Offer:
    """Read what a package's own process said of it, which has a manifest's form and some more keys."""
    return Offer(
        tools={entry["name"]: _as_described_tool(entry) for entry in description["tools"]},
        settings=tuple(_as_setting(entry, entry.get("default")) for entry in description.get("settings", ())),
        settings_problems=_as_problems(description.get("settingsProblems", ())),
        guard_hooks=tuple(description.get("guardHooks", ())),
        resources=tuple(
            Resource(
                entry["name"],
                entry.get("uri") or entry["uriTemplate"],
                "uri" not in entry,
                entry.get("verbatim", entry),
            )
            for entry in description.get("resources", ())
        ),
        prompts={
            entry["name"]: Prompt(entry["name"], entry.get("verbatim", entry))
            for entry in description.get("prompts", ())
        },
        instructions=description.get("instructions", ""),
        reads_unlisted=description.get("readsUnlisted", False),
        left_out=_as_problems(description.get("leftOut", ())),
    )


def _as_problems(entries: Any) -> tuple[Problem, ...]:
    return tuple(Problem(code, message, tuple(path)) for code, message, path in entries)


def _as_described_tool(entry: Json) -> Tool:
    schema, lenient = entry["inputSchema"], None
    if names := entry.get("preprocessed"):
        lenient = Schema(schema | {"properties": schema.get("properties", {}) | dict.fromkeys(names, True)})
    return _as_tool(entry, wraps=entry.get("wraps", "never"), verbatim=entry.get("verbatim"), lenient_schema=lenient)


def _as_tool(entry: Json, **more: Any) -> Tool:
    return Tool(
        name=entry["name"],
        description=entry.get("description", ""),
        input_schema=Schema(entry["inputSchema"]),
        output_schema=Schema(entry["outputSchema"]) if "outputSchema" in entry else None,
        title=entry.get("title"),
        annotations=entry.get("annotations"),
        timeout_seconds=entry.get("timeoutSeconds"),
        returns_content=entry.get("returns") == "content",
        **more,
    )


def _as_setting(entry: Json, default: str | None) -> Setting:
    flags = entry.get("required", False), entry.get("secret", False)
    return Setting(entry["name"], entry.get("description", ""), *flags, default)


def _tool_problems(tools: Any) -> list[Problem]:
    entries = [tool if isinstance(tool, dict) else {} for tool in tools] if isinstance(tools, list) else []
    names = Counter(entry["name"] for entry in entries if isinstance(entry.get("name"), str))
    problems = [
        Problem("duplicate", f"tools has {count} tools named {name}; rename one", ("tools",))
        for name, count in names.items()
        if count > 1
    ]
    schemas = {
        ("tools", index, key): Schema(entry[key])
        for index, entry in enumerate(entries)
        for key in ("inputSchema", "outputSchema")
        if isinstance(entry.get(key), dict)
    }
    if sum(min(schema.compile_ms, MAX_COMPILE_MS) for schema in schemas.values()) > _ALL_SCHEMAS_COMPILE_MS:
        cause = f"could take over {_ALL_SCHEMAS_COMPILE_MS // 1000} s to compile, which is the limit"
        return [*problems, Problem("schema", f"its schemas {cause}; use fewer or shorter patterns", ("tools",))]
    for path, schema in schemas.items():
        if defect := schema.defect():
            problems.append(Problem("schema", f"{field_path(path)} is not a valid schema: {defect}", path))
    return problems


def _file_problem(folder: Path, relative: str, must_execute: bool) -> str | None:
    path = Path(os.path.realpath(folder / relative))
    if not path.is_relative_to(folder):
        return f"{relative} leads out of the folder, to {path}; put the file inside the folder"
    if not os.path.isfile(path):
        return f"{relative} is not a file in the folder"
    if must_execute and not os.access(path, os.X_OK):
        return f"{relative} may not be executed; run: chmod +x {shlex.quote(str(path))}"
    return None


def _explain_absence(folder: Path) -> str:
    if not folder.is_dir():
        return f"the folder is gone; bring it back, or run: runic mcp remove {shlex.quote(str(folder))}"
    if nested := next(folder.glob(f"*/{MANIFEST_NAME}"), None):
        return f"{MANIFEST_NAME} is one folder too deep; move the contents of {nested.parent} up into {folder}"
    if (folder / "pyproject.toml").exists():
        return f"it has no {MANIFEST_NAME}; if it is a pack, run: runic mcp install {shlex.quote(str(folder))}"
    return f"it has no {MANIFEST_NAME}"

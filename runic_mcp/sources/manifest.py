"""The rules of `runic-mcp-plugin.json`. A pack's description has the same form, and meets the same rules."""

import json
import os
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from plugins_sdk._run import MANIFEST_NAME
from runic_mcp.errors import RunicError
from runic_mcp.model import BUILTIN_ID, Description, Setting, Tool
from runic_mcp.schemas import SWITCH_RULE, FileFormat, Schema, read_json
from runic_mcp.store.config import SECONDS_RULE, SETTING_NAME_PATTERN

MANIFEST_LIMIT_BYTES = 2**20
ID_RULE = f"a lower-case letter, then up to 47 lower-case letters, digits or hyphens, and not {BUILTIN_ID}"

_ID_PATTERN = "^[a-z][a-z0-9-]{0,47}$"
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
_DESCRIPTION = FileFormat({"properties": {"tools": _TOOLS, "settings": _SETTINGS}})
_MANIFEST = FileFormat(
    {
        "rule": "a JSON object",
        "type": "object",
        "required": ["apiVersion", "id", "name", "version", "executable", "tools"],
        "properties": {
            "apiVersion": {"rule": "the number 1", "const": 1},
            "id": {"rule": ID_RULE, "type": "string", "pattern": _ID_PATTERN, "not": {"const": BUILTIN_ID}},
            "name": _TEXT,
            "version": _TEXT,
            "executable": _FILE,
            "module": _FILE | {"rule": "the relative path of a .py file", "pattern": r"^[^/\x00][^\x00]*\.py$"},
            "timeoutSeconds": SECONDS_RULE,
            "systemEnvironment": SWITCH_RULE,
            "tools": _TOOLS | {"minItems": 1},
            "settings": _SETTINGS,
        },
    }
)
MANIFEST_KEYS = tuple(_MANIFEST.definition["properties"])
TOOL_KEYS = tuple(_MANIFEST.definition["properties"]["tools"]["items"]["properties"])


def is_valid_id(package_id: str) -> bool:
    return re.fullmatch(_ID_PATTERN, package_id) is not None and package_id != BUILTIN_ID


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


def manifest_problems(manifest: Any, folder: Path) -> list[str]:
    """Every broken rule, each with its field."""
    problems = _MANIFEST.problems(manifest)
    if not isinstance(manifest, dict):
        return problems
    for key in ("executable", "module"):
        well_formed = key in manifest and not any(problem.startswith(key) for problem in problems)
        if well_formed and (problem := _file_problem(folder, manifest[key], must_execute=key == "executable")):
            problems.append(f"{key} {problem}")
    return problems + _tool_problems(manifest.get("tools"))


def description_problems(description: dict[str, Any]) -> list[str]:
    """The broken rules in what a pack's code describes, with each tool under its name."""
    problems = _DESCRIPTION.problems(description) + _tool_problems(description["tools"])
    names = [tool["name"] for tool in description["tools"]]
    return [re.sub(r"^tools\[(\d+)]\.", lambda index: f"tool {names[int(index[1])]}: ", text) for text in problems]


def as_description(document: dict[str, Any], from_code: bool) -> Description:
    """Read a manifest or a pack's description that has no problems."""
    tools = {
        entry["name"]: Tool(
            name=entry["name"],
            description=entry["description"],
            input_schema=Schema(entry["inputSchema"]),
            output_schema=Schema(entry["outputSchema"]) if "outputSchema" in entry else None,
            title=entry.get("title"),
            annotations=entry.get("annotations"),
            timeout_seconds=entry.get("timeoutSeconds"),
            wraps_result=from_code and entry.get("wrapsResult", False),
        )
        for entry in document["tools"]
    }
    settings = tuple(
        Setting(
            name=entry["name"],
            description=entry.get("description", ""),
            required=entry.get("required", False),
            secret=entry.get("secret", False),
            default=entry["default"] if from_code and not entry["secret"] else None,
        )
        for entry in document.get("settings", ())
    )
    if not from_code:
        return Description(tools, settings)
    return Description(
        tools, settings, document["settingsProblem"], tuple(document["guardHooks"]), tuple(document["leftOut"])
    )


def _tool_problems(tools: Any) -> list[str]:
    entries = [tool if isinstance(tool, dict) else {} for tool in tools] if isinstance(tools, list) else []
    names = Counter(entry["name"] for entry in entries if isinstance(entry.get("name"), str))
    problems = [f"tools has {count} tools named {name}; rename one" for name, count in names.items() if count > 1]
    for index, entry in enumerate(entries):
        for key in ("inputSchema", "outputSchema"):
            if isinstance(entry.get(key), dict) and (defect := Schema(entry[key]).defect()):
                problems.append(f"tools[{index}].{key} is not a valid schema: {defect}")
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

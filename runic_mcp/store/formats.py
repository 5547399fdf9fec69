"""Checks the JSON and TOML documents that people write against the rules of our own files."""

import json
from typing import Any

import jsonschema_rs

from runic_mcp.errors import Problem, field_path
from runic_mcp.model import Json

SWITCH_RULE = {"rule": "true or false", "type": "boolean"}
SECONDS_RULE = {"rule": "a number of seconds above 0", "type": "number", "exclusiveMinimum": 0, "maximum": 1e9}
_PATHS_RULE = {
    "rule": "an array of up to 100 paths",
    "type": "array",
    "maxItems": 100,
    "items": {
        "rule": "a path that starts with /, ~/ or ${SETTING}, and has no .. in it",
        "type": "string",
        "pattern": r"^(/[^\x00]*|(~|\$\{[A-Za-z_][A-Za-z0-9_]*\})(/[^\x00]*)?)$",
        "not": {"pattern": r"/\.\.(/|$)"},
    },
}
PERMISSIONS_RULE = {
    "rule": "a table whose only keys are read, write and network",
    "type": "object",
    "additionalProperties": False,
    "properties": {"read": _PATHS_RULE, "write": _PATHS_RULE, "network": SWITCH_RULE},
}


class FileFormat:
    """The rules of one of our own files. The `rule` beside a field is what the user reads when it is broken."""

    def __init__(self, definition: Json) -> None:
        self.definition = definition
        self._validator: jsonschema_rs.Validator | None = None

    def problems(self, document: Any) -> list[Problem]:
        self._validator = self._validator or jsonschema_rs.validator_for(self.definition)
        try:
            errors = list(self._validator.iter_errors(document))
        except ValueError:  # TOML has dates, which the validator cannot take. No field of ours holds one.
            errors = list(self._validator.iter_errors(json.loads(json.dumps(document, default=lambda _: None))))
        return list(dict.fromkeys(map(self._broken_rule, errors)))

    def _broken_rule(self, error: jsonschema_rs.ValidationError) -> Problem:
        path, schema_path, code = error.instance_path, error.schema_path[:-1], "wrong"
        if error.kind.name == "required":
            missing = str(error.kind.as_dict()["property"])
            path, schema_path, code = [*path, missing], [*schema_path, "properties", missing], "missing"
        field: Any = self.definition
        for step in schema_path:
            field = field[step]
        verdict = "must be" if code == "wrong" else "is missing; it must be"
        return Problem(code, f"{field_path(path) or 'the top level'} {verdict} {field['rule']}", tuple(path))

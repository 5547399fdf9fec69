"""Checks values against JSON Schemas. No schema makes the host fetch anything."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jsonschema_rs

from plugins_sdk._schemas import walk
from runic_mcp.errors import did_you_mean, shorten

SWITCH_RULE = {"rule": "true or false", "type": "boolean"}

_PROBLEMS_SHOWN = 10
_SMALL_VALUE_PARTS = 5000


class Schema:
    """A tool's input or output schema, compiled at its first use."""

    def __init__(self, definition: dict[str, Any]) -> None:
        self.definition = definition

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        return self._compile()

    def _compile(self) -> jsonschema_rs.Validator:
        return jsonschema_rs.validator_for(self.definition, offline=True)

    def defect(self) -> str | None:
        """Why this is not a usable schema, if it is not."""
        try:
            self._compile()
        except jsonschema_rs.ValidationError as error:
            if "Retrieval is disabled" in error.message:
                return "a $ref points outside the schema, and nothing is fetched; copy its target into $defs"
            return _located(error)
        except ValueError as error:
            return str(error)
        return None

    def accepts(self, value: Any) -> bool:
        try:
            return self._validator.is_valid(value)
        except ValueError:
            return False

    def explain(self, value: Any) -> str:
        """What is wrong with a value that the schema does not accept."""
        try:
            if _is_small(value):
                errors = list(self._validator.iter_errors(value))
            elif any(node.keys() & {"anyOf", "oneOf"} for node in walk(self.definition)):
                return "it does not fit, and is too large to say where; try a smaller one"
            else:
                self._validator.validate(value)
                errors = []
        except jsonschema_rs.ValidationError as first:
            errors = [first]
        except ValueError as error:
            return str(error)
        return "; ".join(_located(error) + self._hint(error) for error in errors[:_PROBLEMS_SHOWN])

    def decode_strings(self, arguments: dict[str, Any], kinds: tuple[type, ...]) -> dict[str, Any]:
        """Read as JSON each argument that came as a string where the schema takes none, if it is of these kinds."""
        texts = {name: value for name, value in arguments.items() if isinstance(value, str)}
        decoded = dict(arguments)
        for error in self._validator.iter_errors(texts):
            if len(error.instance_path) == 1 and _refuses_every_string(error):
                name = str(error.instance_path[0])
                try:
                    value = read_json(texts[name].encode())
                except ValueError:
                    continue
                if isinstance(value, kinds):
                    decoded[name] = value
        return decoded

    def _hint(self, error: jsonschema_rs.ValidationError) -> str:
        unexpected = error.kind.as_dict().get("unexpected")
        if error.instance_path or not isinstance(unexpected, list):
            return ""
        suggestion = did_you_mean(str(unexpected[0]), self.definition.get("properties", {}))
        return suggestion and f".{suggestion}"


class FileFormat(Schema):
    """The rules of one of our own files. The `rule` beside a field is what the user reads when it is broken."""

    def problems(self, document: Any) -> list[str]:
        # TOML has dates, which the validator cannot take. No field of ours holds one.
        plain = document if self.accepts(document) else json.loads(json.dumps(document, default=lambda _: None))
        return list(dict.fromkeys(self._broken_rule(error) for error in self._validator.iter_errors(plain)))

    def _broken_rule(self, error: jsonschema_rs.ValidationError) -> str:
        path, schema_path, verdict = error.instance_path, error.schema_path[:-1], "must be"
        if error.kind.name == "required":
            missing = str(error.kind.as_dict()["property"])
            path, schema_path, verdict = (
                [*path, missing],
                [*schema_path, "properties", missing],
                "is missing; it must be",
            )
        field: Any = self.definition
        for step in schema_path:
            field = field[step]
        return f"{field_path(path) or 'the top level'} {verdict} {field['rule']}"


def read_json(data: bytes) -> Any:
    """Parse JSON as people save it, and refuse with a ValueError what could not be sent on to a client."""
    try:
        value = json.loads(data)
        return parse_strictly(json.dumps(value, ensure_ascii=False, allow_nan=False).encode())
    except UnicodeEncodeError:
        raise ValueError("it holds a lone surrogate, which is not valid text") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError as error:
        if str(error).startswith("Out of range float"):
            raise ValueError("it holds NaN or Infinity, which JSON does not have") from None
        raise


def parse_strictly(data: bytes) -> Any:
    from pydantic_core import from_json

    # The brackets stand for the message around the value, since clients' parsers stop at the same depth as this one.
    try:
        return from_json(b"[[[[[[[[" + data + b"]]]]]]]]", allow_inf_nan=False)[0][0][0][0][0][0][0][0]
    except ValueError as error:
        raise ValueError("it is nested too deeply" if "recursion limit" in str(error) else str(error)) from None


def field_path(steps: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def _is_small(value: Any) -> bool:
    """The validator builds all errors at once, in a union even for the first. A large value would stall the host."""
    parts = [value]
    for part in parts:
        parts += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
        if len(parts) > _SMALL_VALUE_PARTS:
            return False
    return True


def _located(error: jsonschema_rs.ValidationError) -> str:
    message = _message(error)
    if error.kind.name == "anyOf" and all(branches := _branches(error)):
        message = " or ".join(shorten(_message(branch[0]), 150) for branch in branches)
    return shorten(f"{field_path(error.instance_path)}: {message}" if error.instance_path else message, 400)


def _message(error: jsonschema_rs.ValidationError) -> str:
    if error.kind.name == "enum":  # The library names only the first two options.
        return f"{json.dumps(error.instance)} is not one of {json.dumps(error.kind.as_dict()['options'])}"
    return error.message


def _branches(error: jsonschema_rs.ValidationError) -> Any:
    return error.kind.as_dict().get("context") or [[]]


def _refuses_every_string(error: jsonschema_rs.ValidationError) -> bool:
    details: Any = error.kind.as_dict()
    match error.kind.name:
        case "type":
            return True
        case "enum":
            return not any(isinstance(option, str) for option in details["options"])
        case "const":
            return not isinstance(details["expected_value"], str)
        case "anyOf" | "oneOf":
            return all(any(map(_refuses_every_string, branch)) for branch in _branches(error))
    return False

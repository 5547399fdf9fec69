"""Reads a pack's settings model from the environment of its process."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from plugins_sdk._results import Fault


class SettingProblem(NamedTuple):
    code: str
    """`missing` or `wrong`, or `conflict` for one of the model as a whole."""
    message: str
    path: tuple[str, ...] = ()
    """The setting's name."""


@dataclass(frozen=True)
class Settings:
    values: Any = None
    """An instance of the model. While there are `problems`, a setting with no usable value is None."""
    declared: list[dict[str, Any]] = field(default_factory=list)
    problems: tuple[SettingProblem, ...] = ()


def read_settings(model: Any, package_id: str) -> Settings:
    from pydantic import BaseModel, ValidationError

    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise Fault(f"runic_settings returned {type(model).__name__}; return the pydantic model class itself")
    fields = model.model_fields
    variables = {name: f"{package_id}_{name}".upper().replace("-", "_") for name in fields}
    secret = {name for name, info in fields.items() if _holds_a_secret(info.annotation)}
    declared = [
        {
            "name": variables[name],
            "description": info.description or "",
            "required": info.is_required(),
            "secret": name in secret,
            "default": None
            if info.is_required() or info.default_factory or name in secret
            else _as_typed(info.default),
        }
        for name, info in fields.items()
    ]
    given: dict[str, Any] = {name: os.environ[var] for name, var in variables.items() if os.environ.get(var)}
    given = {name: _decode(fields[name].annotation, text) for name, text in given.items()}
    try:
        return Settings(model.model_validate(given, by_name=True), declared)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            name, *inside = map(str, problem["loc"] or [""])
            problems.setdefault(name, []).append(f"{'.'.join(inside)}: {problem['msg']}".removeprefix(": "))
    # The tools are still listed, so that a call can say what to set.
    usable = {name: _converted(fields[name].annotation, value) for name, value in given.items() if name not in problems}
    unusable = {name: None for name in problems if name in fields and fields[name].is_required()}

    def explain(name: str, messages: list[str]) -> SettingProblem:
        if name not in variables:
            return SettingProblem("conflict", f"its settings do not fit together ({'; '.join(messages)})")
        code, variable = "wrong" if name in given else "missing", variables[name]
        verdict = f"wrong ({'; '.join(messages)})" if name in given else "missing"
        advice = f"Set it with: runic mcp set {package_id} {variable}"
        return SettingProblem(code, f"the setting {variable} is {verdict}. {advice}", (variable,))

    explained = tuple(explain(name, messages) for name, messages in problems.items())
    return Settings(model.model_construct(**usable, **unusable), declared, explained)


def _as_typed(default: object) -> str | None:
    """A default as the user would give it to `set`."""
    from pydantic_core import to_jsonable_python

    value = to_jsonable_python(default, serialize_unknown=True)
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _converted(annotation: Any, value: Any) -> Any:
    from pydantic import TypeAdapter, ValidationError

    with suppress(ValidationError):
        return TypeAdapter(annotation).validate_python(value)
    return value


def _decode(annotation: Any, text: str) -> Any:
    """A list, mapping or model is written as JSON; pydantic reads everything else from text."""
    from pydantic import TypeAdapter, ValidationError

    if text.lstrip().startswith(("[", "{")):
        try:
            TypeAdapter(annotation).validate_python(text)
        except ValidationError:
            with suppress(ValueError):
                return json.loads(text)
    return text


def _holds_a_secret(annotation: Any) -> bool:
    """A type that cannot be told in full counts as one that does."""
    from plugins_sdk._annotations import Unresolved, has_secret_type, types_inside

    return has_secret_type(annotation) or Unresolved in types_inside(annotation)

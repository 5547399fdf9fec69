"""Looks inside type annotations: aliases, names in quotes, and the fields of models, dataclasses and TypedDicts."""

import dataclasses
import inspect
import sys
import types
import typing
from enum import Enum
from typing import Annotated, Any, cast, get_args, get_origin

from plugins_sdk._values import Block

_VALIDATORS_OF_INPUT = ("function-before", "function-wrap", "function-plain")
_LENIENT_OPTIONS = ("custom_init", "strip_whitespace", "str_strip_whitespace", "coerce_numbers_to_str")


class Unresolved:
    """Stands for an annotation that names something unknown at run time."""


def origin_of(annotation: Any) -> Any:
    return get_origin(annotation) or annotation


def is_record(cls: Any) -> bool:
    """Whether it is a model or a dataclass."""
    if not isinstance(cls, type) or issubclass(cls, Block):
        return False
    return dataclasses.is_dataclass(cls) or hasattr(cls, "__pydantic_fields__")


def is_typed_dict(cls: Any) -> bool:
    return isinstance(cls, type) and hasattr(cls, "__required_keys__")


def aliased(annotation: Any) -> Any:
    """What a NewType, a bound TypeVar or a `type` statement stands for, or None."""
    if isinstance(annotation, typing.NewType):
        return annotation.__supertype__
    if isinstance(annotation, typing.TypeVar):
        return annotation.__bound__
    if type(annotation).__name__ == "TypeAliasType":
        return resolved_in(annotation.__value__, _namespace_around(annotation))
    return None


def resolved_in(annotation: Any, namespace: dict[str, Any]) -> Any:
    """The annotation with the names in quotes looked up, at any depth."""
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    try:
        # With locals of its own, typing does not reuse what the same quoted name meant in another module.
        return typing.get_type_hints(holder, namespace, {}, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Unresolved


def _namespace_around(definition: Any) -> dict[str, Any]:
    return {**getattr(sys.modules.get(definition.__module__), "__dict__", {}), definition.__name__: definition}


def field_types(cls: Any) -> dict[str, Any]:
    if hasattr(cls, "__pydantic_fields__"):
        return {name: field.annotation for name, field in cls.__pydantic_fields__.items()}
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        nested_classes = {name: value for name, value in vars(base).items() if isinstance(value, type)}
        namespace = nested_classes | _namespace_around(base)
        hints |= {name: resolved_in(hint, namespace) for name, hint in _own_annotations(base).items()}
    return (
        {field.name: hints[field.name] for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else hints
    )


def _own_annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(cls, format=Format.FORWARDREF)  # An unknown name need not be in quotes there.
    return inspect.get_annotations(cls)


def types_inside(annotation: Any) -> list[Any]:
    """Every type that the annotation names, directly or through fields and aliases."""
    parts, seen = [annotation], set()
    for part in parts:
        if origin := get_origin(part):
            parts += [part.__origin__] if origin is Annotated else [origin, *get_args(part)]
        elif id(part) not in seen:
            seen.add(id(part))
            if is_record(part) or is_typed_dict(part):
                parts += field_types(part).values()
            elif (inner := aliased(part)) is not None:
                parts.append(inner)
    return parts


def has_secret_type(annotation: Any) -> bool:
    from pydantic import Secret, SecretBytes, SecretStr

    classes = [part for part in types_inside(annotation) if isinstance(part, type)]
    return any(issubclass(cls, Secret | SecretStr | SecretBytes) for cls in classes)


def admit_typed_dicts(annotation: Any) -> None:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`, so each one is given a twin that it takes."""
    if sys.version_info < (3, 12):
        for part in types_inside(annotation):
            if typing.is_typeddict(part) and not hasattr(part, "__get_pydantic_core_schema__"):
                _add_twin(part)


def _add_twin(typed_dict: Any) -> None:
    from typing_extensions import TypedDict

    variables = getattr(typed_dict, "__parameters__", ())
    bases = (TypedDict, cast(Any, typing.Generic)[*variables]) if variables else (TypedDict,)
    twin: Any = types.new_class(typed_dict.__name__, bases)
    for name in ("__module__", "__doc__", "__required_keys__", "__pydantic_config__"):
        if hasattr(typed_dict, name):
            setattr(twin, name, getattr(typed_dict, name))
    twin.__annotations__ = {
        name: typed_dict.__annotations__[name] if hint is Unresolved else hint
        for name, hint in field_types(typed_dict).items()
    }
    typed_dict.__get_pydantic_core_schema__ = lambda source, handler: handler.generate_schema(
        twin[get_args(source)] if get_args(source) else twin
    )


def preprocessed_fields(core_schema: Any) -> list[str]:
    """The fields of a TypedDict that may take values which their JSON schema refuses, as with a BeforeValidator."""
    definitions = {definition["ref"]: definition for definition in core_schema.get("definitions", ())}
    record = core_schema.get("schema", core_schema)

    def is_preprocessed(field: Any) -> bool:
        parts, seen = [field], set()
        for part in parts:
            if id(part) in seen:
                continue
            seen.add(id(part))
            if isinstance(part, list | tuple):
                parts += part
            elif isinstance(part, dict):
                if _is_lenient(part):
                    return True
                parts += [*part.values(), definitions.get(str(part.get("schema_ref")))]
        return False

    return [name for name, field in record["fields"].items() if is_preprocessed(field)]


def _is_lenient(node: dict[str, Any]) -> bool:
    if any(node.get(option) is True for option in _LENIENT_OPTIONS):
        return True
    if node.get("type") == "enum" and "cls" in node:
        return inspect.getattr_static(node["cls"], "_missing_") is not vars(Enum)["_missing_"]
    # pydantic uses such validators too, and its schemas allow for them.
    if node.get("type") not in _VALIDATORS_OF_INPUT or "json_schema_input_schema" in node:
        return False
    function = node["function"].get("function") if isinstance(node.get("function"), dict) else None
    return function is not None and not (getattr(function, "__module__", None) or "").startswith("pydantic")

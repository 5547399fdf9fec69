"""Cuts a result down to its return annotation, so that a field that the annotation lacks is never sent."""

import dataclasses
import json
import types
import typing
from collections import abc
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, cast, get_args, get_origin

from pydantic_core import PydanticSerializationError, ValidationError, to_jsonable_python

from plugins_sdk._annotations import (
    Unresolved,
    admit_typed_dicts,
    aliased,
    field_types,
    is_record,
    is_typed_dict,
    origin_of,
    resolved_in,
    types_inside,
)
from plugins_sdk._inlining import schema_generator, target_of
from plugins_sdk._results import Fault, Misfit, from_data_library
from plugins_sdk._schemas import JsonSchema
from plugins_sdk._signatures import list_problems
from plugins_sdk._values import Block, Message, PromptResult

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_PLAIN_TYPES = (str, int, float, bool)
_PLAIN_KEYS = (*_PLAIN_TYPES, Any, typing.Literal)
_SCALARS = (*_PLAIN_TYPES, type(None), bytes, bytearray)
_UNIONS = (typing.Union, types.UnionType)
_LENIENT: dict[str, Any] = {"strict": False, "from_attributes": True, "by_alias": True, "by_name": True}
_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", type(None): "null"}

Convert = Callable[[Any], Any]


class Converters:
    """Makes the function that cuts a result down to an annotation.

    Containers are handled here, and only the parts that need pydantic go to it. So a plain result is not copied, each
    model is serialised by its own configuration, and what is not JSON stays as it is, for the encoder to refuse.
    """

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._made: dict[Any, Convert] = {}

    def of(self, annotation: Any) -> Convert:
        try:
            is_new = annotation not in self._made
        except TypeError:  # It is annotated with something unhashable.
            return self._make(annotation)
        if is_new:
            self._made[annotation] = lambda value: self._made[annotation](value)  # For a type that holds itself.
            self._made[annotation] = self._make(annotation)
        return self._made[annotation]

    def _make(self, annotation: Any) -> Convert:
        annotation = self._bare(annotation)
        origin, arguments = origin_of(annotation), get_args(annotation)
        if annotation is Unresolved:
            return _without_objects
        if annotation is Message:
            return _unchanged
        if origin in _UNIONS:
            return self._union(annotation)
        if dataclasses.is_dataclass(origin) and Unresolved in types_inside(annotation):
            return self._unresolved_dataclass(origin)
        if is_record(origin) or _is_custom(annotation):
            return _PydanticType(annotation).convert
        if is_typed_dict(origin):
            return self._typed_dict(annotation)
        if _json_kind(annotation) == "object":
            return self._mapping(*(*arguments, Any, Any)[:2])
        if _json_kind(annotation) != "array":
            return _unchanged
        if hasattr(origin, "_fields"):
            return self._tuple([field_types(origin).get(name, Any) for name in origin._fields])
        if origin is tuple and arguments and ... not in arguments:
            return self._tuple(list(arguments))
        item = arguments[0] if arguments else Any
        return _unchanged if origin in (list, tuple) and self.of(item) is _unchanged else self._array(item)

    def _bare(self, annotation: Any) -> Any:
        """The type behind a name, an alias or a qualifier."""
        origin = get_origin(annotation)
        if annotation is PromptResult:  # Only its messages get here.
            return Any
        if isinstance(annotation, str | typing.ForwardRef):
            return self._bare(resolved_in(annotation, self._namespace))
        if origin is Annotated:
            return annotation if _is_custom(annotation) else self._bare(annotation.__origin__)
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final"):
            return self._bare(get_args(annotation)[0])
        inner = None if origin else aliased(annotation)
        return annotation if inner is None else self._bare(inner)

    def _array(self, item: Any) -> Convert:
        convert, otherwise = self.of(item), _PydanticType(list[item]).convert
        record = self._bare(item)
        if is_record(record) and Unresolved not in types_inside(record):
            convert_all = _PydanticType(record).convert_all
            return lambda value: convert_all(list(value)) if _is_array(value) else otherwise(value)
        return lambda value: list(map(convert, value)) if _is_array(value) else otherwise(value)

    def _tuple(self, items: list[Any]) -> Convert:
        converters, otherwise = list(map(self.of, items)), _PydanticType(cast(Any, tuple)[*items]).convert

        def convert(value: Any) -> Any:
            if isinstance(value, list | tuple) and len(value) == len(items):
                return [change(item) for change, item in zip(converters, value, strict=True)]
            return otherwise(value)

        return _unchanged if all(change is _unchanged for change in converters) else convert

    def _mapping(self, key: Any, item: Any) -> Convert:
        convert_item, otherwise = self.of(item), _PydanticType(dict[key, item]).convert
        has_plain_keys = all(origin_of(self._bare(member)) in _PLAIN_KEYS for member in self._members(key))
        key_type = _PydanticType(dict[key, None])

        def convert(value: Any) -> Any:
            if not isinstance(value, Mapping):
                return otherwise(value)
            keys = value if has_plain_keys else key_type.dump(dict.fromkeys(value))
            if len(keys) != len(value):
                raise Misfit("two keys of a mapping are the same in JSON")
            return dict(zip(keys, map(convert_item, value.values()), strict=True))

        return _unchanged if has_plain_keys and convert_item is _unchanged else convert

    def _typed_dict(self, annotation: Any) -> Convert:
        otherwise = _PydanticType(annotation).convert
        if get_origin(annotation) or _is_configured(annotation):
            return otherwise
        fields = {name: self.of(hint) for name, hint in field_types(annotation).items()}
        is_flat, declares = all(change is _unchanged for change in fields.values()), frozenset(fields).issuperset

        def convert(value: Any) -> Any:
            if is_flat and type(value) is dict and declares(value):
                return value
            if not isinstance(value, Mapping):
                return otherwise(value)
            return {name: fields[name](item) for name, item in value.items() if name in fields}

        return convert

    def _unresolved_dataclass(self, cls: Any) -> Convert:
        """pydantic cannot read a dataclass that names a type imported under TYPE_CHECKING."""
        fields = {name: self.of(hint) for name, hint in field_types(cls).items()}

        def convert(value: Any) -> Any:
            if not isinstance(value, cls):
                raise Misfit(f"a value of type {type(value).__name__} stands for {cls.__name__}")
            return {name: change(getattr(value, name)) for name, change in fields.items()}

        return convert

    def _members(self, annotation: Any) -> list[Any]:
        bare = self._bare(annotation)
        if get_origin(bare) not in _UNIONS:
            return [annotation]
        return [member for choice in get_args(bare) for member in self._members(choice)]

    def _union(self, annotation: Any) -> Convert:
        choices = [(self._bare(member), self.of(member)) for member in self._members(annotation)]
        if all(change is _unchanged for _, change in choices):
            return _unchanged
        members = [member for member, _ in choices]
        by_class = {member: change for member, change in choices if is_record(member)}
        if any(member in (dict, dict[str, Any]) for member in members):
            by_class[dict] = _unchanged
        by_class |= {type(None): _unchanged, Block: _unchanged, Message: _unchanged}

        def among(kind: str) -> Convert | None:
            found = [(member, change) for member, change in choices if _json_kind(member) in (kind, None)]
            if Any in members or (found and all(change is _unchanged for _, change in found)):
                return _unchanged
            # pydantic cannot read an alias that names itself in quotes, so such a container is the only choice.
            containers = [(member, change) for member, change in found if not is_record(member)]
            if len(containers) == 1 and any(
                isinstance(part, typing.ForwardRef) for part in types_inside(containers[0][0])
            ):
                found = containers
            if len(found) > 1:
                return _PydanticType(cast(Any, typing.Union)[*(_concrete(member) for member, _ in found)]).convert
            return found[0][1] if found else None

        by_kind = {kind: among(kind) for kind in ("object", "array", "scalar")}

        def convert(value: Any) -> Any:
            for cls in type(value).__mro__:
                if cls in by_class:
                    return by_class[cls](value)
            if change := by_kind[_kind_of_value(value)]:
                return change(list(value) if isinstance(value, Iterator) else value)
            raise Misfit(f"a value of type {type(value).__name__} fits no type of its union")

        return convert


class _PydanticType:
    """Serialises one type with pydantic, which on its own would send the whole of a value that it does not expect."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        origin = origin_of(annotation)
        self._record: type | None = origin if is_record(origin) else None

    def convert(self, value: Any) -> Any:
        if type(value).__module__.startswith(("numpy", "pandas")) and type(value) not in self._parts:
            with suppress(TypeError):
                value = from_data_library(value)
        if self._record is None and bytes not in self._parts:
            _refuse_bytes(value)
        is_instance = self._record is not None and isinstance(value, self._record)
        if is_instance or self._record is None:
            with suppress(Misfit):
                return self._dump_exactly(self._adapter, value)
        if not is_instance and self._has_records and not self._has_output_names(value):
            given, value = value, self._validated(value)
            with suppress(Misfit):
                if value is not given:
                    return self._dump_exactly(self._adapter, value)
        # It may still fit as JSON, such as a dataclass that holds a date as text.
        return prune(self.dump(value), self._schema)

    def convert_all(self, values: list[Any]) -> Any:
        """For a model or a dataclass. One call for all the rows is several times as fast as one for each."""
        classes = set(map(type, values))
        are_dicts = classes == {dict} and not self._output_names
        if are_dicts or all(issubclass(cls, self._annotation) for cls in classes):
            with suppress(Misfit, ValidationError):
                values = self._list_adapter.validate_python(values, **_LENIENT) if are_dicts else values
                return self._dump_exactly(self._list_adapter, values)
        return list(map(self.convert, values))

    def dump(self, value: Any) -> Any:
        try:
            return self._dump_with(self._adapter, value, warnings=False)
        except (PydanticSerializationError, TypeError, ValueError) as error:
            raise Fault(f"the result is not JSON: {error}") from None

    def _dump_exactly(self, adapter: "TypeAdapter[Any]", value: Any) -> Any:
        """Raises Misfit unless pydantic vouches that each part has its declared type."""
        if self._reports_misfits:
            with suppress(PydanticSerializationError, TypeError, ValueError):
                return self._dump_with(adapter, value, warnings="error")
        raise Misfit

    def _dump_with(self, adapter: "TypeAdapter[Any]", value: Any, warnings: Any) -> Any:
        if self._spells_out_infinity:  # pydantic does that only in JSON text.
            return json.loads(adapter.dump_json(value, by_alias=True, warnings=warnings, fallback=from_data_library))
        return adapter.dump_python(value, mode="json", by_alias=True, warnings=warnings, fallback=from_data_library)

    @cached_property
    def _spells_out_infinity(self) -> bool:
        return any(node.get("ser_json_inf_nan") == "strings" for node in _dicts_in(self._adapter.core_schema))

    def _validated(self, value: Any) -> Any:
        """Read a dict or another class's object as the annotated type, so that its aliases and serialisers apply."""
        try:
            return self._adapter.validate_python(value, **_LENIENT)
        except ValidationError as error:
            # A value in its final form lacks the excluded fields, and only models are read from attributes.
            if {problem["type"] for problem in error.errors()} <= {"missing", "dataclass_type", "dict_type"}:
                return value
            raise Misfit(list_problems(error).removeprefix(": ")) from None

    def _has_output_names(self, value: Any) -> bool:
        """Whether the value has a key that is only a serialisation alias, which validation would drop."""
        return bool(self._output_names) and any(self._output_names & part.keys() for part in _dicts_in(value))

    @cached_property
    def _output_names(self) -> set[str]:
        fields = [node for node in _dicts_in(self._adapter.core_schema) if "serialization_alias" in node]
        return {
            node["serialization_alias"]
            for node in fields
            if node["serialization_alias"] != node.get("validation_alias")
        }

    @cached_property
    def _parts(self) -> list[Any]:
        return types_inside(self._annotation)

    @cached_property
    def _has_records(self) -> bool:
        return any(is_record(part) or is_typed_dict(part) for part in self._parts)

    @cached_property
    def _reports_misfits(self) -> bool:
        """A failed attempt would use up an iterator, and in a union pydantic lets a Sequence take any value."""
        unions = [
            set(map(origin_of, get_args(part))) - {type(None)} for part in self._parts if origin_of(part) in _UNIONS
        ]
        is_lazy = any(part in (abc.Iterable, abc.Generator) for part in self._parts)
        return not is_lazy and not any(abc.Sequence in members and len(members) > 1 for members in unions)

    @cached_property
    def _adapter(self) -> "TypeAdapter[Any]":
        # Without the NewType, a model or a dataclass would take no config.
        return self._adapter_for(cast(Any, typing.NewType)("Result", self._annotation))

    @cached_property
    def _list_adapter(self) -> "TypeAdapter[Any]":
        return self._adapter_for(cast(Any, list)[self._annotation])

    def _adapter_for(self, annotation: Any) -> "TypeAdapter[Any]":
        from pydantic import TypeAdapter

        admit_typed_dicts(annotation)
        # Fields of type Any follow this config, not their model's. Outside a model, NaN is left for the encoder.
        own = getattr(self._record, "model_config", None) or getattr(self._record, "__pydantic_config__", {})
        nan = "null" if hasattr(self._record, "__pydantic_fields__") else "constants"
        config = {"arbitrary_types_allowed": True, "ser_json_inf_nan": nan}
        config |= {key: value for key, value in own.items() if key.startswith("ser_json_")}
        adapter: TypeAdapter[Any] = TypeAdapter(annotation, config=cast(Any, config))
        if Unresolved in self._parts or not adapter.pydantic_complete:
            raise Misfit(_UNRESOLVED)
        return adapter

    @cached_property
    def _schema(self) -> JsonSchema:
        return self._adapter.json_schema(mode="serialization", schema_generator=schema_generator(lenient=True))


_UNRESOLVED = "it names a type that is unknown at run time; define or import that type at the top level of the module"


def _unchanged(value: Any) -> Any:
    return value


def _without_objects(value: Any) -> Any:
    """With no type to go by, nothing says which of an object's fields may be sent."""
    if _kind_of_value(value) == "object":
        raise Misfit(_UNRESOLVED)
    return list(map(_without_objects, value)) if _is_array(value) else value


def _refuse_bytes(value: Any) -> None:
    def check(part: Any) -> None:
        if isinstance(part, bytes | bytearray | Block):
            raise Fault(f"the result is not JSON: it holds a value of type {type(part).__name__}")

    json.dumps(value, skipkeys=True, check_circular=False, default=check)


def _dicts_in(value: Any) -> Iterator[Mapping[Any, Any]]:
    if isinstance(value, Mapping):
        yield value
    for part in value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ():
        yield from _dicts_in(part)


def _is_array(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return True
    return isinstance(value, Collection | Iterator) and not isinstance(value, (*_SCALARS, Mapping))


def _kind_of_value(value: Any) -> str:
    if isinstance(value, _SCALARS):
        return "scalar"
    if isinstance(value, Mapping) or _is_array(value):
        return "object" if isinstance(value, Mapping) else "array"
    try:
        return _kind_of_value(to_jsonable_python(value))
    except PydanticSerializationError:
        return "object"


def _json_kind(annotation: Any) -> str | None:
    """Whether the type's values are objects, arrays or scalars in JSON, or None if only pydantic knows."""
    origin = origin_of(annotation)
    if annotation is Unresolved or _is_custom(annotation) or getattr(origin, "__pydantic_root_model__", False):
        return None
    if not isinstance(origin, type) or issubclass(origin, _SCALARS):
        return "scalar"
    if is_record(origin) or issubclass(origin, Mapping):
        return "object"
    is_container = origin.__module__ in ("builtins", "collections", "collections.abc") or issubclass(origin, tuple)
    return "array" if is_container and issubclass(origin, abc.Iterable) else "scalar"


def _concrete(annotation: Any) -> Any:
    """A list in place of an abstract container, whose items pydantic may not look at."""
    is_abstract = _json_kind(annotation) == "array" and origin_of(annotation).__module__ == "collections.abc"
    return cast(Any, list)[(*get_args(annotation), Any)[0]] if is_abstract else annotation


def _is_custom(annotation: Any) -> bool:
    """Whether it is a type that tells pydantic how to treat it, such as SecretStr, or a generic alias."""
    origin = origin_of(annotation)
    if origin is Annotated:
        return any(hasattr(mark, "__get_pydantic_core_schema__") for mark in annotation.__metadata__)
    if is_record(origin) or is_typed_dict(origin):
        return False
    return hasattr(origin, "__get_pydantic_core_schema__") or (origin is not annotation and bool(aliased(origin)))


def _is_configured(typed_dict: Any) -> bool:
    """Whether a TypedDict renames or excludes keys, or takes undeclared ones."""
    hints = [part for hint in field_types(typed_dict).values() for part in (hint, *get_args(hint))]
    marks = [mark for hint in hints for mark in getattr(hint, "__metadata__", ())]
    options = ("serialization_alias", "exclude", "exclude_if")
    extras = getattr(typed_dict, "__extra_items__", None)
    return (
        hasattr(typed_dict, "__pydantic_config__")
        or (extras is not None and "NoExtraItems" not in repr(extras))
        or any(getattr(mark, option, None) for mark in marks for option in options)
        or any(map(_is_configured, filter(is_typed_dict, getattr(typed_dict, "__orig_bases__", ()))))
    )


def prune(value: Any, schema: JsonSchema) -> Any:
    """A JSON value without the keys that pydantic's `schema` does not declare. Raises Misfit if its form differs."""
    definitions = schema.get("$defs", {})
    outcomes: dict[tuple[int, int], Any] = {}

    def resolved(node: JsonSchema) -> JsonSchema:
        return resolved(definitions[target_of(node)]) if target_of(node) in definitions else node

    def attempt(value: Any, node: JsonSchema, path: str) -> Any:
        """Outcomes are kept, or nested unions would take exponential time."""
        key = id(value), id(resolved(node))
        if key not in outcomes:
            try:
                outcomes[key] = visit(value, node, path)
            except Misfit as misfit:
                outcomes[key] = misfit
        return outcomes[key]

    def declared_keys(value: Any, node: JsonSchema) -> int:
        if isinstance(value, list) and value:
            return declared_keys(value[0], resolved(node).get("items") or {})
        return len(value.keys() & resolved(node).get("properties", {})) if isinstance(value, dict) else 0

    def visit(value: Any, node: JsonSchema | bool, path: str) -> Any:
        if isinstance(node, bool):
            if not node:
                raise Misfit(f"{path} is not allowed")
            return value
        node = resolved(node)
        if choices := node.get("anyOf") or node.get("oneOf"):
            for choice in sorted(choices, key=lambda choice: -declared_keys(value, choice)):
                if not isinstance(outcome := attempt(value, choice, path), Misfit):
                    return outcome
            raise Misfit(f"{path} fits no type of its union")
        _check_form(value, node, path)
        if isinstance(value, list):
            first, rest = node.get("prefixItems", []), node.get("items", "prefixItems" not in node)
            return [visit(item, first[n] if n < len(first) else rest, f"{path}[{n}]") for n, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        fields = node.get("properties", {})
        others = next(iter(node.get("patternProperties", {}).values()), node.get("additionalProperties"))
        if others is None and "properties" not in node:
            return value
        kept = value if others is not None else [key for key in value if key in fields]
        return {key: visit(value[key], fields.get(key, others), f"{path}.{key}") for key in kept}

    return visit(value, schema, "result")


def _check_form(value: Any, node: JsonSchema, path: str) -> None:
    kind = _JSON_TYPES.get(type(value)) or ("integer" if isinstance(value, float) and value % 1 == 0 else "number")
    allowed = node.get("type", kind)
    allowed = [allowed] if isinstance(allowed, str) else allowed
    if kind not in allowed and not (kind == "integer" and "number" in allowed):
        raise Misfit(f"{path} is of type {kind}, not {' or '.join(allowed)}")
    if value not in node.get("enum", [node.get("const", value)]):
        raise Misfit(f"{path} is not one of the allowed values")
    if kind == "object" and (missing := [name for name in node.get("required", ()) if name not in value]):
        raise Misfit(f"{path} lacks {', '.join(missing)}")

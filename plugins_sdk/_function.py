"""A Python function that a client can run: JSON arguments become its types, and its result JSON by its annotation.

pydantic and its core are imported on first use, because a worker's start-up is part of a pack's first call.
"""

import inspect
import json
import math
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NotRequired, cast

from plugins_sdk._context import Context
from plugins_sdk._markers import options_of
from plugins_sdk._results import ArgumentError, Fault, Misfit, log_traceback, summarize
from plugins_sdk._schemas import JsonSchema
from plugins_sdk._signatures import (
    bound_names_of,
    docstring_of,
    is_async,
    layers_of,
    list_problems,
    name_of,
    namespace_of,
    place_of,
    signature_of,
    split_docstring,
)
from plugins_sdk._values import Block, Json, Message, ToolResult

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import SchemaValidator, ValidationError

_PLAIN_TYPES = (str, int, float, bool)
_PLAIN_DEFAULTS = (*_PLAIN_TYPES, type)  # The mark for no default is a class.
_PLAIN_RESULTS = (*_PLAIN_TYPES, None, type(None), Any, object, inspect.Signature.empty, list, dict, tuple, Ellipsis)
_PLAIN_CONTAINERS = (list, dict, tuple, typing.Union, types.UnionType)


class Function:
    kind: ClassVar[str]

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._options = options_of(function, self.kind)
        self.name: str = self._options.get("name") or name_of(function)
        self.is_async = is_async(function)
        if not callable(function) or not self.name:
            # Never its repr, which shows bound arguments and an object's fields.
            raise Fault(
                f"runic_{self.kind}s returned an object of type {type(function).__name__}; "
                f"a {self.kind} is a function with a name, or with {self.kind}(name=...)"
            )

    @property
    def place(self) -> str:
        return place_of(self._function)

    def call(self, given: Json, context: Context) -> Any:
        """Run the function. An async one returns its coroutine."""
        arguments = dict(given) if self._fits_exactly(given) else self._converted(given)
        if self._extra == "allow" and (bound := bound_names_of(self._function) & arguments.keys()):
            raise ArgumentError(f"it takes no argument {min(bound)}")
        for name in self._context_parameters:
            arguments[name] = context
        return self._function(**arguments)

    def _fits_exactly(self, given: Json) -> bool:
        """Whether each argument has the very type of its plain parameter, so that there is nothing to convert."""
        if (plain := self._plain_types) is None or not self._required <= given.keys():
            return False
        return list(map(plain.get, given)) == list(map(type, given.values()))

    def _converted(self, given: Json) -> Json:
        from pydantic_core import ValidationError

        try:
            # Never strict, which would ask for a date or a tuple where JSON has only text and lists.
            arguments: Json = self._validator.validate_python(given, strict=False)
        except ValidationError as error:
            refused = {str(problem["loc"][0]) for problem in error.errors() if problem["loc"]}
            if (repaired := self._repaired(given, refused)) != given:
                return self._converted(repaired)
            with suppress(ValidationError):
                return cast(Json, self._validator.validate_python(_blanks_as_none(given, error), strict=False))
            raise ArgumentError(list_problems(error)) from None
        except (TypeError, AttributeError, LookupError) as error:  # A validator has met a value of the wrong kind.
            if not (suspects := [name for name in self._preprocessed if name in given]):
                raise
            log_traceback(error)
            raise ArgumentError(f"{' or '.join(suspects)}: its validator raised {summarize(error)}") from None
        return arguments

    def _repaired(self, given: Json, refused: set[str]) -> Json:
        """Models send an empty text for what they mean to leave out, such as a date."""
        optional = {p.name for p in self._parameters if p.default is not p.empty and not self._takes_any_text(p)}
        return {name: value for name, value in given.items() if value != "" or name not in refused & optional}

    def _takes_any_text(self, parameter: inspect.Parameter) -> bool:
        """If so, an empty text was refused by a rule of the author's own."""
        parts = [parameter.annotation]
        for part in parts:
            if typing.get_origin(part) in (Annotated, typing.Union, types.UnionType):
                parts += typing.get_args(part)
        return any(part is str for part in parts)

    def serialized(self, value: Any) -> Any:
        """The value as its annotation describes it, so that a field that the annotation lacks is never sent."""
        if not self._convert:
            return value
        try:
            return self._convert(value)
        except Misfit as misfit:
            raise Fault(f"the result of {self.name} does not fit its return annotation: {misfit}") from None
        except RecursionError:
            raise Fault("the result is not JSON: it is nested too deeply") from None

    @cached_property
    def _signature(self) -> inspect.Signature:
        try:
            return signature_of(self._function)
        except ValueError:  # Its message shows the bound values.
            raise Fault(f"{self.kind} {self.name} has no signature, or binds arguments that it does not take") from None

    @cached_property
    def _returns(self) -> Any:
        """The annotation of the JSON value in the result."""
        returns = self._signature.return_annotation
        if typing.get_origin(returns) is ToolResult:
            returns = typing.get_args(returns)[0]
        if returns in (ToolResult, inspect.Signature.empty):
            return Any
        if _is_plain(returns):
            return returns
        from plugins_sdk._annotations import resolved_in

        return resolved_in(returns, namespace_of(self._function))

    @cached_property
    def _convert(self) -> Callable[[Any], Any] | None:
        """None where the annotation says nothing that the JSON encoder would not do by itself."""
        if _is_plain(self._returns):
            return None
        from plugins_sdk._returns import Converters

        return Converters(namespace_of(self._function)).of(self._returns)

    @cached_property
    def _context_parameters(self) -> list[str]:
        parameters = self._signature.parameters.values()
        return [
            parameter.name
            for parameter in parameters
            if _is_context(parameter.annotation)
            or (parameter.name == "ctx" and parameter.annotation is parameter.empty)
        ]

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        parameters = []
        for parameter in self._signature.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD and "inputSchema" in self._options:
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                other_way = ", or give tool(input_schema=...)" * (parameter.kind is parameter.VAR_KEYWORD)
                raise Fault(f"{self.kind} {self.name} has a {parameter.kind.description} parameter, {parameter.name}; "
                            f"give it plain named parameters{other_way}")  # fmt: skip
            if any(map(_is_foreign_context, (parameter.annotation, *typing.get_args(parameter.annotation)))):
                raise Fault(f"{self.kind} {self.name} has another SDK's Context as its parameter {parameter.name}; "
                            "write `from plugins_sdk import Context` instead")  # fmt: skip
            if parameter.name not in self._context_parameters:
                parameters.append(parameter)
        return parameters

    @cached_property
    def _extra(self) -> Any:
        has_rest = any(p.kind is p.VAR_KEYWORD for p in self._signature.parameters.values())
        return "allow" if has_rest else "forbid"

    @cached_property
    def _required(self) -> set[str]:
        return {parameter.name for parameter in self._parameters if parameter.default is parameter.empty}

    @cached_property
    def _plain_types(self) -> dict[str, type] | None:
        """The type of each parameter, if all are plain."""
        if all(p.annotation in _PLAIN_TYPES and isinstance(p.default, _PLAIN_DEFAULTS) for p in self._parameters):
            return {parameter.name: parameter.annotation for parameter in self._parameters}
        return None

    @cached_property
    def _validator(self) -> "SchemaValidator | TypeAdapter[Json]":
        """Plain parameters need only pydantic's core, which makes a worker quicker to start and smaller."""
        from pydantic_core import SchemaValidator, core_schema

        if self._plain_types is None:
            return self._arguments
        fields = {
            name: core_schema.typed_dict_field(cast(Any, {"type": kind.__name__}), required=name in self._required)
            for name, kind in self._plain_types.items()
        }
        return SchemaValidator(core_schema.typed_dict_schema(fields, extra_behavior=self._extra))

    @cached_property
    def _arguments(self) -> "TypeAdapter[Json]":
        from pydantic import ConfigDict, TypeAdapter, with_config
        from typing_extensions import TypedDict

        from plugins_sdk._annotations import admit_typed_dicts

        # A TypedDict, unlike a model, takes any parameter name, such as `json` or `model_config`.
        fields = {parameter.name: _field_type(parameter) for parameter in self._parameters}
        arguments = cast(Any, TypedDict)("Arguments", fields)
        arguments.__module__ = namespace_of(self._function).get("__name__", __name__)
        admit_typed_dicts(arguments)
        return TypeAdapter(with_config(ConfigDict(extra=self._extra))(arguments))

    @cached_property
    def _preprocessed(self) -> list[str]:
        from plugins_sdk._annotations import preprocessed_fields

        return preprocessed_fields(self._arguments.core_schema)

    @cached_property
    def _documented(self) -> tuple[str, JsonSchema]:
        """The description, and the schema of the arguments."""
        from pydantic import PydanticUserError
        from pydantic_core import PydanticSerializationError, to_jsonable_python

        from plugins_sdk._annotations import has_secret_type
        from plugins_sdk._inlining import for_strict_clients, holds_secret, schema_generator

        text, notes = split_docstring(docstring_of(self._function), namespace_of(self._function))
        try:
            schema = self._arguments.json_schema(schema_generator=schema_generator())
        except PydanticUserError as error:
            reason = error.message.splitlines()[0].split(". Set `arbitrary_types_allowed")[0]
            raise Fault(f"{self.kind} {self.name} has a parameter whose type has no JSON form: {reason}") from None
        for parameter in self._parameters:
            field = schema["properties"].get(parameter.name, {})
            said = [notes.get(parameter.name), *_texts_in(parameter.annotation), field.get("description")]
            if any(said):
                field["description"] = " ".join(dict.fromkeys(filter(None, said)))
            if holds_secret(parameter.default) or has_secret_type(parameter.annotation):
                field.pop("default", None)
            elif parameter.default is not parameter.empty and parameter.default is not None:
                with suppress(PydanticSerializationError):
                    field.setdefault("default", to_jsonable_python(parameter.default, inf_nan_mode="null"))
                if isinstance(parameter.default, float) and not math.isfinite(parameter.default):
                    del field["default"]
        # A note on a name that no parameter has still says something, unless it is on a bound argument.
        *_, innermost = layers_of(self._function)
        known = {*inspect.signature(innermost).parameters, *bound_names_of(self._function)}
        strays = (f"{name}: {note}" for name, note in notes.items() if name not in known)
        return "\n".join([text, *strays]).strip(), for_strict_clients(schema)


def _blanks_as_none(given: Json, error: "ValidationError") -> Json:
    """A copy with None for each empty text that could not be parsed, at any depth."""
    arguments: Json = json.loads(json.dumps(given))
    for problem in error.errors():
        if problem["input"] == "" and not problem["type"].startswith(("string_", "value_error", "assertion_error")):
            holder: Any = arguments
            for step in problem["loc"]:
                with suppress(LookupError, TypeError):  # Some steps name a choice of a union, and no place.
                    if holder[step] == "":
                        holder[step] = None
                    holder = holder[step]
    return arguments


def _is_context(annotation: Any) -> bool:
    if typing.get_origin(annotation) is Annotated:
        return _is_context(typing.get_args(annotation)[0])
    return annotation in (Context, Context | None)


def _is_plain(annotation: Any) -> bool:
    if typing.get_origin(annotation) in _PLAIN_CONTAINERS:
        return all(map(_is_plain, typing.get_args(annotation)))
    return any(annotation is plain for plain in (*_PLAIN_RESULTS, Message)) or _is_block(annotation)


def _is_block(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Block)


def _is_foreign_context(annotation: Any) -> bool:
    kind = typing.get_origin(annotation) or annotation
    return getattr(kind, "__name__", "") == "Context" and kind.__module__.partition(".")[0] in ("mcp", "fastmcp")


def _texts_in(annotation: Any) -> list[str]:
    """What `Annotated[str, "a text"]` says, also inside an optional."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [text for option in typing.get_args(annotation) for text in _texts_in(option)]
    notes = (getattr(note, "documentation", note) for note in getattr(annotation, "__metadata__", ()))
    return [note for note in notes if isinstance(note, str)]


def _field_type(parameter: inspect.Parameter) -> Any:
    from pydantic.fields import FieldInfo

    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    if isinstance(parameter.default, FieldInfo):
        return Annotated[annotation, parameter.default]
    return annotation if parameter.default is parameter.empty else NotRequired[annotation]

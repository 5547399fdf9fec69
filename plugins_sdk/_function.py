"""A Python function as a tool: its schemas, and its arguments as Python values.

pydantic is imported on first use, because a worker's start-up is part of a pack's first call.
"""

import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, cast

from pydantic_core import PydanticSerializationError, SchemaValidator, ValidationError, core_schema, to_jsonable_python

from plugins_sdk._context import Context
from plugins_sdk._results import Fault
from plugins_sdk._schemas import JsonSchema, for_strict_clients
from plugins_sdk._tool import options_of
from plugins_sdk._values import Image, ToolError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_PLAIN_TYPES = (str, int, float, bool)
_PLAIN_DEFAULTS = (*_PLAIN_TYPES, type)  # The mark for no default is a class.


class ToolFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._options = options_of(function)
        self.name: str = self._options.get("name") or getattr(function, "__name__", "")
        self.is_async = inspect.iscoroutinefunction(function)
        if not callable(function) or not self.name:
            raise Fault(f"runic_tools returned {function!r}; a tool is a function with a name, or with tool(name=...)")

    def call(self, given: dict[str, Any], context: Context) -> Any:
        """Run the function. An async one returns its coroutine."""
        try:
            # Never strict, which would ask for a date or a tuple where JSON has only text and lists.
            arguments = self._validator.validate_python(given, strict=False)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments for {self.name}: {list_problems(error)}") from None
        for name in self._context_parameters:
            arguments[name] = context
        return self._function(**arguments)

    def finish(self, value: Any) -> Any:
        """Make JSON of the one kind of result that counts as JSON only when the signature declares it."""
        return list(value) if self._returns_set and isinstance(value, set | frozenset) else value

    def describe(self) -> dict[str, Any]:
        """The tool as a manifest would list it, plus `wrapsResult`."""
        import docstring_parser

        docstring = docstring_parser.parse(inspect.getdoc(self._function) or "")
        text = "\n\n".join(filter(None, [docstring.short_description, docstring.long_description]))
        if not docstring.blank_after_short_description:
            text = text.replace("\n\n", "\n", 1)
        notes = {param.arg_name: " ".join(param.description.split()) for param in docstring.params if param.description}
        entry = {
            "name": self.name,
            "description": text or self.name.replace("_", " "),
            "inputSchema": self._input_schema(notes),
        }
        return entry | self._options | self._output_entry()

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function, eval_str=True)

    @cached_property
    def _returns_set(self) -> bool:
        returns = self._signature.return_annotation
        return (typing.get_origin(returns) or returns) in (set, frozenset)

    @cached_property
    def _context_parameters(self) -> list[str]:
        parameters = self._signature.parameters.values()
        return [
            parameter.name
            for parameter in parameters
            if parameter.annotation in (Context, Context | None)
            or (parameter.name == "ctx" and parameter.annotation is parameter.empty)
        ]

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        parameters = [p for p in self._signature.parameters.values() if p.name not in self._context_parameters]
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise Fault(f"tool {self.name} has a {parameter.kind.description} parameter, {parameter.name}; "
                            "give it plain named parameters")  # fmt: skip
        return parameters

    @cached_property
    def _validator(self) -> "SchemaValidator | TypeAdapter[dict[str, Any]]":
        """Plain parameters need only pydantic's core, which makes a worker quicker to start and smaller."""
        if not all(p.annotation in _PLAIN_TYPES and isinstance(p.default, _PLAIN_DEFAULTS) for p in self._parameters):
            return self._arguments
        fields = {
            p.name: core_schema.typed_dict_field(
                cast(Any, {"type": p.annotation.__name__}), required=p.default is p.empty
            )
            for p in self._parameters
        }
        return SchemaValidator(core_schema.typed_dict_schema(fields, extra_behavior="forbid"))

    @cached_property
    def _arguments(self) -> "TypeAdapter[dict[str, Any]]":
        from pydantic import ConfigDict, TypeAdapter, with_config
        from typing_extensions import TypedDict

        # A TypedDict, unlike a model, takes any parameter name, such as `json` or `model_config`.
        fields = {parameter.name: _field_type(parameter) for parameter in self._parameters}
        arguments = cast(Any, TypedDict)("Arguments", fields)
        arguments.__module__ = self._function.__module__
        return TypeAdapter(with_config(ConfigDict(extra="forbid"))(arguments))

    def _input_schema(self, notes: dict[str, str]) -> JsonSchema:
        from pydantic import PydanticUserError

        try:
            schema = for_strict_clients(self._arguments.json_schema())
        except PydanticUserError as error:
            reason = error.message.splitlines()[0].split(". Set `arbitrary_types_allowed")[0]
            raise Fault(f"tool {self.name} has a parameter whose type has no JSON form: {reason}") from None
        for parameter in self._parameters:
            field = schema["properties"].get(parameter.name, {})
            if parameter.name in notes:
                field["description"] = notes[parameter.name]
            if parameter.default is not parameter.empty and parameter.default is not None:
                with suppress(PydanticSerializationError):
                    field.setdefault("default", to_jsonable_python(parameter.default, inf_nan_mode="null"))
        return schema

    def _output_entry(self) -> dict[str, Any]:
        from pydantic import PydanticUserError, TypeAdapter

        returns = self._signature.return_annotation
        if returns in (inspect.Signature.empty, Any, object, Image) or Image in typing.get_args(returns):
            return {}
        try:
            schema = for_strict_clients(TypeAdapter(returns).json_schema(mode="serialization"))
        except PydanticUserError:
            return {}  # The output schema is optional, and the result is still checked to be JSON.
        if schema.get("type") == "object":
            return {"outputSchema": schema}
        wrapper = {"type": "object", "properties": {"result": schema}, "required": ["result"]}
        return {"outputSchema": wrapper, "wrapsResult": True}


def _field_type(parameter: inspect.Parameter) -> Any:
    from pydantic.fields import FieldInfo

    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    if isinstance(parameter.default, FieldInfo):
        return Annotated[annotation, parameter.default]
    return annotation if parameter.default is parameter.empty else NotRequired[annotation]


def list_problems(error: ValidationError) -> str:
    """pydantic's findings without the values, which may be long or secret."""
    return "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:10])

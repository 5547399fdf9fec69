"""Rewrites pydantic's schemas into the form that strict clients accept, at a size that is linear in the types."""

import dataclasses
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from plugins_sdk._schemas import JsonSchema, map_children, walk

if TYPE_CHECKING:
    from pydantic.json_schema import GenerateJsonSchema

_REPEAT_CHARACTERS = 20_000  # What a schema may spend on writing types out more than once.
_DEEPEST_LEVEL = 80  # A level is up to two of JSON's, and parsers stop at about 200 of those.
_NAMES_SHOWN = 8


@cache
def schema_generator(*, lenient: bool = False) -> "type[GenerateJsonSchema]":
    """pydantic's generator, made to agree with its validator. A lenient one also takes types with no JSON form."""
    from pydantic.json_schema import GenerateJsonSchema, NoDefault

    class Generator(GenerateJsonSchema):
        _is_preprocessed = False

        def generate_inner(self, schema: Any) -> JsonSchema:
            outer = self._is_preprocessed
            self._is_preprocessed = outer or schema["type"] in ("function-before", "function-wrap")
            try:
                return super().generate_inner(schema)
            finally:
                self._is_preprocessed = outer

        def tagged_union_schema(self, schema: Any) -> JsonSchema:
            union = super().tagged_union_schema(schema)
            # oneOf would refuse a value that fits two choices, as it may when one is an outline or has no tag.
            union["anyOf"] = union.pop("oneOf")
            tag = union.pop("discriminator", {}).get("propertyName")
            # The tag picks the choice, so its default never applies. Only the author's validator can fill it in.
            if tag and self.mode == "validation" and not self._is_preprocessed:
                return _requiring(tag, union)
            return union

        def str_schema(self, schema: Any) -> JsonSchema:
            text = super().str_schema(schema)
            if getattr(schema.get("pattern"), "flags", 0) & ~re.UNICODE:  # JSON Schema has no flags.
                del text["pattern"]
            elif re.search(r"\\[wWb]", text.get("pattern", "")):  # There, these know only the letters of ASCII.
                text["pattern"] += r"|[^\x00-\x7F]"
            return text

        def float_schema(self, schema: Any) -> JsonSchema:
            number = super().float_schema(schema)
            if self.mode == "serialization" and self._config.ser_json_inf_nan == "strings":
                return {"anyOf": [number, {"type": "string", "enum": ["Infinity", "-Infinity", "NaN"]}]}
            return number

        def set_schema(self, schema: Any) -> JsonSchema:
            return self._with_repeats(super().set_schema(schema))

        def frozenset_schema(self, schema: Any) -> JsonSchema:
            return self._with_repeats(super().frozenset_schema(schema))

        def _with_repeats(self, array: JsonSchema) -> JsonSchema:
            return {key: value for key, value in array.items() if key != "uniqueItems" or self.mode != "validation"}

        def model_schema(self, schema: Any) -> JsonSchema:
            record = super().model_schema(schema)
            return _with_other_names(record, schema["cls"]) if self.mode == "validation" else record

        def get_default_value(self, schema: Any) -> Any:
            default = super().get_default_value(schema)
            return NoDefault if holds_secret(default) else default

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchema:
            if lenient:
                return {"type": ["string", "number", "boolean", "null", "array"]}
            return super().handle_invalid_for_json_schema(schema, error_info)

    return Generator


def _with_other_names(record: JsonSchema, model: Any) -> JsonSchema:
    """pydantic lists a field under one name, although the model may take it under several."""
    by_name = model.model_config.get("populate_by_name") or model.model_config.get("validate_by_name")
    properties = record.get("properties", {})
    for name, field in model.model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias or name])
        names = list(dict.fromkeys(key for key in (*aliases, by_name and name) if isinstance(key, str)))
        if names[1:] and names[0] in properties:
            if record.get("additionalProperties") is False:
                properties |= {key: properties.get(key, properties[names[0]]) for key in names}
            if names[0] in record.get("required", ()):
                record["required"].remove(names[0])
                record.setdefault("allOf", []).append({"anyOf": [{"required": [key]} for key in names]})
    return {key: value for key, value in record.items() if (key, value) != ("required", [])}


def _requiring(name: str, schema: JsonSchema) -> JsonSchema:
    if "anyOf" in schema:
        return schema | {"anyOf": [_requiring(name, choice) for choice in schema["anyOf"]]}
    return _merged(schema, {"required": [name]})


def _merged(schema: JsonSchema, additions: JsonSchema) -> JsonSchema:
    required = list(dict.fromkeys([*schema.get("required", ()), *additions.get("required", ())]))
    return schema | additions | ({"required": required} if required else {})


def holds_secret(value: Any) -> bool:
    return any(True for _ in secrets_in(value))


def secrets_in(value: Any) -> Iterator[Any]:
    from pydantic import BaseModel, Secret, SecretBytes, SecretStr

    parts, seen = [value], set()
    for part in parts:
        if isinstance(part, Secret | SecretStr | SecretBytes):
            yield part
        if id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, BaseModel):
            parts += [*vars(part).values(), part.model_extra]
        elif dataclasses.is_dataclass(part):
            parts += [getattr(part, field.name, None) for field in dataclasses.fields(part)]
        elif isinstance(part, Mapping):
            parts += [*part, *part.values()]
        elif isinstance(part, list | tuple | set | frozenset | deque):
            parts += part


def for_strict_clients(schema: JsonSchema) -> JsonSchema:
    """Inline every `$ref`, drop generated titles, and give each object `properties` and each array `items`.

    A type that is not written out at some place has an outline there, which gives only its JSON type. So the result
    takes all that `schema` takes, and the worker checks the rest.
    """
    return _Inliner(schema, repeats=True).run() or _Inliner(schema, repeats=False).run() or {}


class _Inliner:
    """With `repeats`, writes a type out everywhere but inside itself, and gives up when that grows too large.

    Without, writes each type out once, as near to the top as it occurs, and refers to it by title elsewhere.
    """

    def __init__(self, schema: JsonSchema, *, repeats: bool) -> None:
        self._schema = schema
        self._repeats = repeats
        self._definitions: dict[str, JsonSchema] = schema.get("$defs", {})
        self._sizes = {name: len(json.dumps(body, default=str)) for name, body in self._definitions.items()}
        self._room = _REPEAT_CHARACTERS + sum(self._sizes.values())
        self._written: set[str] = set()
        self._outlines: dict[int, str] = {}
        self._secret_types = self._find_secret_types()
        self._pending: deque[tuple[JsonSchema, tuple[str, ...], int]] = deque()

    def run(self) -> JsonSchema | None:
        root = self._queue(self._schema, (), 0)
        finished = []
        while self._pending:
            finished.append(self._pending[0][0])
            self._rewrite(*self._pending.popleft())
            if self._room < 0:
                return None
        if not self._repeats:
            for node in finished:
                self._name_outlines(node)
        return root

    def _queue(self, node: JsonSchema, inside: tuple[str, ...], level: int) -> JsonSchema:
        copy = {key: value for key, value in node.items() if key not in ("$defs", "title", "discriminator")}
        self._pending.append((copy, inside, level))
        return copy

    def _rewrite(self, node: JsonSchema, inside: tuple[str, ...], level: int) -> None:
        if node.get("default") and self._is_secret(node):
            del node["default"]
        while (name := target_of(node)) in self._definitions:
            del node["$ref"]
            body = self._definitions[name]
            is_repeat = name in self._written
            if name in inside or level > _DEEPEST_LEVEL or (is_repeat and not self._repeats):
                node.pop("required", None)
                node |= {"type": body["type"]} if "type" in body else {}
                self._outlines[id(node)] = name
                break
            self._room -= self._sizes[name] if is_repeat else 0
            self._written.add(name)
            inside = (*inside, name)
            node |= _merged({key: value for key, value in body.items() if key not in ("title", "discriminator")}, node)
            if not self._repeats:
                node["title"] = name
        keys = node.get("propertyNames", {})
        if isinstance(keys, dict) and self._definitions.get(target_of(keys), keys).get("type", "string") != "string":
            del node["propertyNames"]  # An enum of numbers, which no JSON key can be.
        node |= map_children(node, lambda child: self._queue(child, inside, level + 1))
        if node.get("type") == "object":
            node.setdefault("properties", {})
        if node.get("type") == "array":
            node.setdefault("items", {})

    def _name_outlines(self, node: JsonSchema) -> None:
        """Say which type an outline stands for. Those of one union become one, or n types would cost n * n."""
        if name := self._outlines.pop(id(node), None):
            node["description"] = f"{node.get('description', '')} {_pointer_to([name])}".lstrip()
        alike: dict[str, list[JsonSchema]] = {}
        for choice in node.get("anyOf", ()):
            if id(choice) in self._outlines:
                alike.setdefault(json.dumps(choice, default=str), []).append(choice)
        for first, *rest in alike.values():
            dropped = set(map(id, rest))
            node["anyOf"] = [choice for choice in node["anyOf"] if id(choice) not in dropped]
            first["description"] = _pointer_to([self._outlines.pop(id(choice)) for choice in (first, *rest)])

    def _find_secret_types(self) -> set[str]:
        users: dict[str, list[str]] = {}
        found = []
        for name, body in self._definitions.items():
            for node in walk(body):
                users.setdefault(target_of(node), []).append(name)
                found += [name] if node.get("writeOnly") else []
        for name in found:
            found += users.pop(name, [])
        return set(found)

    def _is_secret(self, schema: JsonSchema) -> bool:
        """pydantic marks SecretStr as writeOnly, but publishes a default that was given as a plain string."""
        return any(node.get("writeOnly") or target_of(node) in self._secret_types for node in walk(schema))


def target_of(node: JsonSchema) -> str:
    return str(node.get("$ref", "")).removeprefix("#/$defs/")


def _pointer_to(names: list[str]) -> str:
    more = f" or one of {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"Has the form of the schema titled {' or '.join(names[:_NAMES_SHOWN])}{more}."


def form_of(model: Any) -> JsonSchema:
    """A pydantic model as a form for the user, which MCP limits to flat fields."""
    if not hasattr(model, "model_json_schema"):
        raise TypeError("ctx.elicit takes a message and a pydantic model class")
    original = model.model_json_schema()
    schema = for_strict_clients(original)
    for name, field in schema["properties"].items():
        options = [option for option in field.get("anyOf", ()) if option.get("type") != "null"]
        if len(options) == 1:
            field |= options[0]
            del field["anyOf"]
        if field.get("default", "") is None:
            del field["default"]
        if "const" in field:
            field["enum"] = [field.pop("const")]
        if field.get("format") not in (None, "email", "uri", "date", "date-time"):
            del field["format"]
        # Titles are the form's labels, so they are kept here.
        given = original["properties"][name]
        field |= {key: given[key] for key in ("title", "oneOf") if key in given}
        if "anyOf" in given.get("items", ()):
            field["items"] = given["items"]
        is_choice = field.get("type") == "array" and field["items"].keys() & {"enum", "anyOf"}
        if not is_choice and field.get("type") not in ("string", "number", "integer", "boolean"):
            raise TypeError(f"a form's field {name} must be a str, a number, a bool, a choice or a list of choices")
    return {key: schema[key] for key in ("type", "properties", "required") if key in schema}

"""Says where a value does not fit a schema, or repairs it, in polynomial time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import jsonschema_rs

from runic_mcp.errors import did_you_mean, field_path, shorten
from runic_mcp.schemas.index import (
    BOUNDS,
    REFERENCES,
    Index,
    Node,
    constants_of,
    distinct,
    entries_of,
    named,
    subschemas,
)
from runic_mcp.schemas.parsing import read_json

PROBLEMS_SHOWN = 10
_REPAIRS = 2000
_DROPPED = object()
_PYTHON_WORDS = {"True": "true", "False": "false", "TRUE": "true", "FALSE": "false"}
_Path = tuple[str | int, ...]

_MASK = "\ufffc"
_QUOTED_LENGTH = 120
_MEMBERS_COMPARED = 50
# Each of the library's errors holds a copy of the whole value, so the common ones are worded here.
_WORDING = {
    "type": "{value} is not of type {rule}",
    "const": "{rule} was expected",
    "enum": "{value} is not one of {rule}",
    "pattern": "{value} does not match {rule}",
    "minimum": "{value} is less than the minimum of {rule}",
    "maximum": "{value} is greater than the maximum of {rule}",
    "exclusiveMinimum": "{value} is less than or equal to the minimum of {rule}",
    "exclusiveMaximum": "{value} is greater than or equal to the maximum of {rule}",
    "multipleOf": "{value} is not a multiple of {rule}",
    "minLength": "{value} is shorter than the minimum length of {rule}",
    "maxLength": "{value} is longer than the maximum length of {rule}",
    "minItems": "{value} has too few items; the minimum is {rule}",
    "maxItems": "{value} has too many items; the maximum is {rule}",
}
_DRAFTS_WITH_REF_SIBLINGS = (jsonschema_rs.Draft201909Validator, jsonschema_rs.Draft202012Validator)
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


class _Place(NamedTuple):
    """A part of the value, with a subschema that refuses it."""

    schema: Any
    value: Any
    path: _Path


class Explainer:
    """Follows a refusal down to the wrong leaves, into one branch of each union."""

    def __init__(self, root: Node, draft: type[jsonschema_rs.Validator]) -> None:
        self._index = Index(root)
        self._draft = draft
        self._validators = jsonschema_rs.validator_map_for(root, offline=True, validate_formats=False, mask=_MASK)
        self._rules: dict[int, dict[str, jsonschema_rs.Validator]] = {}

    def problems(self, value: Any, limit: int) -> list[str]:
        problems: dict[str, None] = {}
        seen = set()
        pending: list[_Place | str] = [_Place(self._index.root, value, ())]
        while pending and len(problems) < limit:
            found = pending.pop(0)
            if isinstance(found, str):
                problems[found] = None
            elif (key := (id(found.schema), id(found.value), found.path)) not in seen:
                seen.add(key)
                causes = list(islice(self._causes(*found), limit)) or [self._other_problem(*found)]
                pending = (causes + pending)[:limit]
        return list(problems)

    def repaired(self, value: Any) -> Any:
        """The value without the slips that models make. What fits stays, and so does a text where one is taken.

        A text is read as JSON, and null or an empty text for an optional property is taken to mean none.
        """
        self._repairs_left = _REPAIRS
        return self._repaired(self._index.root, value)

    def _repaired(self, schema: Any, value: Any) -> Any:
        self._repairs_left -= 1
        if self._repairs_left < 0 or self._fits(schema, value):
            return value
        if isinstance(value, str):
            if not self._takes_none_like(schema, value):
                return value
            if not value and self._fits(schema, None):
                return None
            try:
                decoded = read_json(_PYTHON_WORDS.get(value.strip(), value).encode())
            except ValueError:
                return value
            is_text = isinstance(decoded, str) or self._takes_none_like(schema, decoded)
            return value if is_text else self._repaired(schema, decoded)
        nodes = self._applied(schema, value)
        required = {name for node in nodes for _, name in entries_of(node.get("required"))}
        changed: dict[Any, Any] = {}
        for child, keys in (member for node in nodes for member in self._members(node, value)):
            fits = self._validator(child).is_valid
            for key in islice((key for key in keys if not fits(value[key])), max(0, self._repairs_left)):
                is_named = isinstance(value, dict) and any(key in named(node, "properties") for node in nodes)
                is_none = is_named and key not in required and value[key] in (None, "") and child is not False
                repaired = (
                    _DROPPED
                    if is_none and self._takes_none_like(child, value[key])
                    else self._repaired(child, value[key])
                )
                if repaired is not value[key]:
                    changed[key] = repaired
        if changed:
            merged = {key: changed.get(key, item) for key, item in entries_of(value)}
            kept = {key: item for key, item in merged.items() if item is not _DROPPED}
            value = kept if isinstance(value, dict) else list(kept.values())
        for branch in (branch for union in self._failed_unions(nodes, value) for branch in union):
            if self._fits(schema, repaired := self._repaired(branch, value)):
                return repaired
        return value

    def _takes_none_like(self, schema: Any, value: Any) -> bool:
        """Whether no value of this one's JSON type could fit. For an empty text, a list of choices counts as such."""
        return all(
            _refuses_type(nodes, value) or (value == "" and any(map(constants_of, nodes)))
            for _, nodes in self._alternatives([schema], value)
        )

    def _validator(self, schema: Any) -> jsonschema_rs.Validator:
        found = self._validators.get(self._index.pointers.get(id(schema), ""))
        return found or jsonschema_rs.validator_for(schema is not False, mask=_MASK)

    def _fits(self, schema: Any, value: Any) -> bool:
        return self._validator(schema).is_valid(value)

    def _applied(self, schema: Any, value: Any) -> list[Node]:
        """The schema, and the subschemas that this same value must also fit. Unions are left closed."""
        nodes = []
        pending = [schema]
        for node in distinct(pending):
            if not isinstance(node, dict):
                continue
            pending += self._index.targets(node)
            if "$ref" in node and self._draft not in _DRAFTS_WITH_REF_SIBLINGS:
                continue
            nodes.append(node)
            pending += subschemas(node, "allOf")
            if "if" in node:
                pending += subschemas(node, "then" if self._fits(node["if"], value) else "else")
            if isinstance(value, dict):
                dependents = named(node, "dependencies") | named(node, "dependentSchemas")
                pending += [dependent for name, dependent in dependents.items() if name in value]
        return nodes

    def _members(self, node: Node, value: Any) -> Iterator[tuple[Any, Iterable[Any]]]:
        """Each subschema for the members of an object or array, with the keys that it applies to."""
        if isinstance(value, dict):
            yield from ((schema, [name]) for name, schema in named(node, "properties").items() if name in value)
            for pattern, schema in named(node, "patternProperties").items():
                yield schema, filter(jsonschema_rs.validator_for({"pattern": pattern}).is_valid, value)
            if isinstance(node.get("additionalProperties"), dict):
                yield node["additionalProperties"], _other_names(node, value)
        elif isinstance(value, list):
            first, rest = [], node.get("items")
            if isinstance(rest, list):
                first, rest = rest, node.get("additionalItems")
            elif self._draft is jsonschema_rs.Draft202012Validator:
                first = subschemas(node, "prefixItems")
            yield from ((schema, [index]) for index, schema in enumerate(first[: len(value)]))
            if rest is not None:
                yield rest, range(len(first), len(value))

    def _causes(self, schema: Any, value: Any, path: _Path) -> Iterator[_Place | str]:
        nodes = self._applied(schema, value)
        yield from (located(path, problem) for problem in self._own_problems(nodes, value, hint=not path))
        for node in nodes:
            for child, keys in self._members(node, value):
                fits = self._validator(child).is_valid
                yield from (_Place(child, value[key], (*path, key)) for key in keys if not fits(value[key]))
            if isinstance(value, dict) and "propertyNames" in node:
                fits = self._validator(node["propertyNames"]).is_valid
                yield from (_Place(node["propertyNames"], name, path) for name in value if not fits(name))
            for branches in self._failed_unions([node], value):
                yield self._union_cause(branches, value, path)
            if sum(self._fits(branch, value) for branch in subschemas(node, "oneOf")) > 1:
                yield located(path, f"{_quoted(value)} fits more than one of the schemas in oneOf")

    def _own_problems(self, nodes: list[Node], value: Any, hint: bool = False) -> Iterator[str]:
        """What is wrong with the value itself, whatever its members hold."""
        for node in nodes:
            if id(node) not in self._rules:
                # In draft 4, an exclusive bound is a flag that means nothing alone.
                keywords = [
                    key for key in _WORDING if key in node and not (key in BOUNDS and isinstance(node[key], bool))
                ]
                self._rules[id(node)] = {keyword: self._draft({keyword: node[keyword]}) for keyword in keywords}
            for keyword, validator in self._rules[id(node)].items():
                if not validator.is_valid(value):
                    yield _worded(keyword, node[keyword], value)
            if isinstance(value, dict):
                missing = (name for _, name in entries_of(node.get("required")) if str(name) not in value)
                yield from (f"{_quoted(name)} is a required property" for name in missing)
            is_closed = isinstance(value, dict) and node.get("additionalProperties") is False
            if is_closed and (names := list(islice(_other_names(node, value), PROBLEMS_SHOWN))):
                listed = ", ".join(f"'{shorten(name, 100)}'" for name in names)
                verb = "was" if len(names) == 1 else "were"
                suggestion = _hint(names[0], nodes) if hint else ""
                yield f"Additional properties are not allowed ({listed} {verb} unexpected){suggestion}"

    def _other_problem(self, schema: Any, value: Any, path: _Path) -> str:
        """The library's words for `not`, `contains` and the like. No union below has failed, so they are cheap."""
        nodes = self._applied(schema, value)
        if not any(None in self._index.targets(node) or node.keys() & REFERENCES[1:] for node in nodes):
            try:
                self._validator(schema).validate(value)
            except jsonschema_rs.ValidationError as error:
                is_stray = error.kind.name == "unevaluatedProperties" and not path
                suggestion = _hint(error.kind.value[0], nodes) if is_stray else ""
                return located((*path, *error.instance_path), message_of(error) + suggestion)
        return located(path, f"{_quoted(value)} does not fit its schema")

    def _failed_unions(self, nodes: list[Node], value: Any) -> Iterator[list[Any]]:
        unions = (subschemas(node, keyword) for node in nodes for keyword in ("anyOf", "oneOf"))
        return (union for union in unions if union and not any(self._fits(branch, value) for branch in union))

    def _alternatives(self, branches: list[Any], value: Any) -> Iterator[tuple[Any, list[Node]]]:
        """Each branch with the nodes that it applies. A branch that is itself a union gives way to its own."""
        pending = list(branches)
        for branch in distinct(pending):
            nodes = self._applied(branch, value)
            if not _refuses_type(nodes, value) and (inner := next(self._failed_unions(nodes, value), None)):
                pending += inner
            else:
                yield branch, nodes

    def _union_cause(self, branches: list[Any], value: Any, path: _Path) -> _Place | str:
        """The branch that the value was meant for, or one problem that names the choices if none stands out."""
        options = [
            (self._likeness(nodes, value), branch, nodes) for branch, nodes in self._alternatives(branches, value)
        ]
        if not options:
            return located(path, f"{_quoted(value)} does not fit its schema")
        best, branch, nodes = max(options, key=lambda option: option[0])
        tags = [self._tags(other, value) for _, _, other in options]
        for name in self._tags(nodes, value):
            choices = [tag[name] for tag in tags if name in tag]
            if len(choices) > 1 and value[name] not in choices:
                return located((*path, name), _worded("enum", choices, value[name]))
        tied = [next(self._own_problems(other, value), "") for likeness, _, other in options if likeness == best]
        return located(path, either(tied)) if len(tied) > 1 and all(tied) else _Place(branch, value, path)

    def _likeness(self, nodes: list[Node], value: Any) -> tuple[int, ...]:
        """Higher for a branch of the value's type, then for one with its tags, then for one that knows its members."""
        if not nodes or _refuses_type(nodes, value):
            return ()
        members = ((child, key) for node in nodes for child, keys in self._members(node, value) for key in keys)
        known = sum(1 + self._fits(child, value[key]) for child, key in islice(members, _MEMBERS_COMPARED))
        wrong = sum(1 for _ in self._own_problems(nodes, value))
        return sum(value[name] == tag for name, tag in self._tags(nodes, value).items()), known - 2 * wrong

    def _tags(self, nodes: list[Node], value: Any) -> dict[str, Any]:
        """The constants that a branch wants in properties of the value, such as `"kind": "circle"`."""
        return {
            name: constants[0]
            for node in (nodes if isinstance(value, dict) else ())
            for name, child in named(node, "properties").items()
            if name in value
            for field in self._applied(child, value[name])
            if len(constants := constants_of(field)) == 1
        }


def _refuses_type(nodes: list[Node], value: Any) -> bool:
    """Whether no value of this one's JSON type could fit."""
    kind = _TYPES.get(type(value), "null")
    return any(
        ("type" in node and kind not in str(node["type"]).replace("integer", "number"))
        or (constants_of(node) and all(_TYPES.get(type(option), "null") != kind for option in constants_of(node)))
        for node in nodes
    )


def _other_names(node: Node, value: dict[str, Any]) -> Iterator[str]:
    known = named(node, "properties")
    names = (name for name in value if name not in known)
    if patterns := [{"pattern": pattern} for pattern in named(node, "patternProperties")]:
        return filter(jsonschema_rs.validator_for({"not": {"anyOf": patterns}}).is_valid, names)
    return names


def _hint(name: str, nodes: list[Node]) -> str:
    # Comparing two names takes time that grows with the square of their length.
    known = islice((known for node in nodes for known in named(node, "properties")), 200)
    suggestion = did_you_mean(name, known) if len(name) <= 40 else ""
    return suggestion and f".{suggestion}"


def _worded(keyword: str, rule: Any, value: Any) -> str:
    text = f'"{rule}"' if keyword == "pattern" else json.dumps(rule, ensure_ascii=False)
    return _WORDING[keyword].format(value=_quoted(value), rule=text)


def message_of(error: jsonschema_rs.ValidationError) -> str:
    if error.kind.name == "enum":  # The library names only the first two options.
        return _worded("enum", error.kind.as_dict()["options"], error.instance)
    return error.message.replace(_MASK, _quoted(error.instance), 1)


def _quoted(value: Any) -> str:
    """A short value as JSON. No string is cut, since a part of a secret could not be masked.

    An object is never quoted: in a result that breaks its schema, it may hold what its tool never meant to send.
    """
    if isinstance(value, str) and len(value) > _QUOTED_LENGTH:
        return f"a string of {len(value):,} characters"
    if isinstance(value, dict) and value:
        return "an object"
    if isinstance(value, list) and (len(value) > 20 or any(isinstance(item, dict | list) for item in value)):
        return "an array"
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return "an array" if isinstance(value, list) and len(text) > _QUOTED_LENGTH else text


def either(problems: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(problems))


def located(path: Sequence[str | int], problem: str) -> str:
    text = shorten(problem, 400)
    if path:
        text = f"{shorten(field_path(path), 200)}: {text}"
    return text.encode(errors="backslashreplace").decode()

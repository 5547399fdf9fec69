"""No test here measures time. Those that name a blow-up would not end, or would run out of memory, without its fix."""

import datetime
import json
import random
import subprocess
import sys
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from plugins_sdk._offers import ToolFunction
from runic_mcp.schemas import Schema

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
TEXT, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
SELF = {"$ref": "#"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def array(items):
    return {"type": "array", "items": items}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def nested(depth, leaf, wrap):
    for _ in range(depth):
        leaf = wrap(leaf)
    return leaf


def chain(length, link, end):
    return ref(0) | {"$defs": {str(n): link(ref(n + 1)) for n in range(length)} | {str(length): end}}


def linked_ids(count, dynamic=False):
    links = {"properties": {f"p{n}": {"$ref": f"urn:part:{n}"} for n in range(count)}}
    parts = {str(n): {"$id": f"urn:part:{n}"} | links for n in range(count)}
    if dynamic:
        parts = {n: part | {"$dynamicAnchor": f"a{n}", "items": {"$dynamicRef": f"#a{n}"}} for n, part in parts.items()}
    return links | {"$defs": parts}


def problem(definition, value):
    schema = Schema(definition)
    assert schema.defect() is None
    return schema.check(value)[1]


LEAF = record(field=TEXT)
TAGGED = [*(record(args=array(SELF), op={"const": op}) for op in ("and", "or", "not")), LEAF]
KEYED = [record(**{"and": array(SELF)}), record(**{"or": array(SELF)}), record(**{"not": SELF}), LEAF]
BELOW = {"properties": {"not": SELF, "field": TEXT}}
FILTERS = {
    "anyOf with tags": ({"anyOf": TAGGED}, lambda inner: {"args": [inner], "op": "or"}, "args[0]."),
    "oneOf with tags": ({"oneOf": TAGGED}, lambda inner: {"args": [inner], "op": "not"}, "args[0]."),
    "anyOf with keys": ({"anyOf": KEYED}, lambda inner: {"or": [inner]}, "or[0]."),
    "oneOf with keys": ({"oneOf": KEYED}, lambda inner: {"not": inner}, "not."),
    "branches alike": ({"anyOf": [BELOW, dict(BELOW)]}, lambda inner: {"not": inner}, "not."),
    "allOf": ({"allOf": [BELOW, dict(BELOW)]}, lambda inner: {"not": inner}, "not."),
    "if": ({"if": BELOW, "then": BELOW, "else": BELOW}, lambda inner: {"not": inner}, "not."),
    "unevaluated": ({"anyOf": [BELOW], "unevaluatedProperties": False}, lambda inner: {"not": inner}, "not."),
}


@pytest.mark.parametrize("name", FILTERS)
def test_the_wrong_leaf_of_a_recursive_filter_is_named(name):
    definition, wrap, step = FILTERS[name]
    assert problem(definition, nested(9, {"field": 1}, wrap)) == f'{step * 9}field: 1 is not of type "string"'
    deep = problem(definition, nested(95 if "[" in step else 190, {"field": 1}, wrap))
    assert deep.endswith(f'{step}field: 1 is not of type "string"')
    assert len(deep) < 300
    assert Schema(definition).is_quick(nested(90, {"field": "a"}, wrap))


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
def test_references_that_double_at_each_level_give_one_problem(keyword):
    definition = chain(60, lambda link: {keyword: [link, dict(link)]}, INTEGER)
    assert problem(definition, "x") == '"x" is not of type "integer"'
    assert problem({"$defs": definition["$defs"], "propertyNames": ref(0)}, {"x": 1}) == '"x" is not of type "integer"'


PETS = {"oneOf": [record(kind={"const": "cat"}, lives=INTEGER), record(kind={"const": "dog"}, tricks=array(TEXT))]}


@pytest.mark.parametrize(
    ("definition", "value", "expected"),
    [
        (PETS, {"kind": "dog", "tricks": [1]}, 'tricks[0]: 1 is not of type "string"'),
        (PETS, {"kind": "cow", "lives": 1}, 'kind: "cow" is not one of ["cat", "dog"]'),
        (PETS, {"lives": 1}, '"kind" is a required property'),
        ({"anyOf": [NULL, PETS]}, {"kind": "cat", "lives": "9"}, 'lives: "9" is not of type "integer"'),
        ({"anyOf": [TEXT, NULL]}, 1, '1 is not of type "string" or 1 is not of type "null"'),
        ({"anyOf": [NULL, {"enum": ["a", "b", "c"]}]}, "d", '"d" is not one of ["a", "b", "c"]'),
        ({"anyOf": [array(INTEGER), array(TEXT)]}, ["a", "b", 1], '[2]: 1 is not of type "string"'),
        (
            {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
            {},
            '"a" is a required property or "b" is a required property',
        ),
        ({"oneOf": [INTEGER, {"minimum": 0}]}, 1, "1 fits more than one of the schemas in oneOf"),
        (
            record(how=TEXT),
            {"hwo": "a"},
            "\"how\" is a required property; Additional properties are not allowed ('hwo' was unexpected). "
            "Did you mean how?",
        ),
        (
            {"allOf": [{"properties": {"how": TEXT}}], "unevaluatedProperties": False},
            {"hwo": "a"},
            "Unevaluated properties are not allowed ('hwo' was unexpected). Did you mean how?",
        ),
        (
            {"patternProperties": {"^x": TEXT}, "additionalProperties": INTEGER},
            {"xa": 1, "xb": "", "y": ""},
            'xa: 1 is not of type "string"; y: "" is not of type "integer"',
        ),
        ({"prefixItems": [TEXT], "items": False}, ["a", 2], "[1]: False schema does not allow 2"),
        ({"$schema": DRAFT_7, "items": [TEXT], "additionalItems": NULL}, ["a", 2], '[1]: 2 is not of type "null"'),
        (
            {"$schema": DRAFT_7, "items": {"$ref": "#/definitions/a", "minimum": 5}, "definitions": {"a": TEXT}},
            [1],
            '[0]: 1 is not of type "string"',
        ),
        (
            {"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True},
            1,
            "1 is less than or equal to the minimum of 1",
        ),
        (
            {"maxLength": 1, "pattern": r"\d"},
            "ab",
            '"ab" does not match "\\d"; "ab" is longer than the maximum length of 1',
        ),
        ({"uniqueItems": True}, [1, 1], "[1,1] has non-unique elements"),
        ({"items": {"not": TEXT}}, ["a"], '[0]: {"type":"string"} is not allowed for "a"'),
        ({"dependentSchemas": {"a": {"required": ["b"]}}}, {"a": 1}, '"b" is a required property'),
        ({"items": ref("a~1b%20c"), "$defs": {"a/b c": TEXT}}, [1], '[0]: 1 is not of type "string"'),
        ({"items": {"$ref": "#a"}, "$defs": {"b": TEXT | {"$anchor": "a"}}}, [1], '[0]: 1 is not of type "string"'),
        ({"items": array({"$ref": "T0"}) | {"$id": "T0"}}, [[[1]]], '[0][0][0]: 1 is not of type "array"'),
        ({"items": {"$ref": DRAFT_2020}}, [{"type": 1}], "[0]: an object does not fit its schema"),
        ({"anyOf": [SELF, SELF], "type": "string"}, 1, '1 is not of type "string"'),
    ],
)
def test_what_a_refusal_says(definition, value, expected):
    assert problem(definition, value) == expected


def test_a_large_value_gets_its_first_problem_and_is_not_quoted():
    optional = {"anyOf": [array(TEXT), NULL]}
    assert problem(optional, [1] * 10**6) == '[0]: 1 is not of type "string"'
    assert problem(optional, [""] * 10**5 + [1]) == '[100000]: 1 is not of type "string"'
    assert problem(optional, [1] * 50).count("is not of type") == 10
    assert problem(INTEGER, "x" * 2**24) == 'a string of 16,777,216 characters is not of type "integer"'
    assert problem(INTEGER, {"key": "x" * 2**24}) == 'an object is not of type "integer"'
    assert len(problem(record(), {f"{n}" * 999: n for n in range(999)})) < 500
    assert len(problem({"required": [f"p{n}" for n in range(2000)]}, {"a": "x" * 2**24})) < 500


def test_strings_are_decoded_only_where_no_string_fits():
    properties = {"list": array(INTEGER), "pet": {"anyOf": [PETS, NULL]}, "count": INTEGER, "text": TEXT}
    schema = Schema({"properties": properties | {"short": {"anyOf": [{"maxLength": 1}, array({})]}}})
    pet = {"kind": "cat", "lives": 9}
    given = {"list": "[1]", "pet": json.dumps(pet), "text": "[1]"}
    assert schema.check(given, True) == ({"list": [1], "pet": pet, "text": "[1]"}, None)
    assert schema.check({"count": "3"}, True) == ({"count": 3}, None)
    assert schema.check({"list": '["a"]'}, True) == ({"list": ["a"]}, 'list[0]: "a" is not of type "integer"')
    for refused, decode in [
        ({"count": "three"}, True),
        ({"list": "[1]"}, False),
        ({"list": "[1"}, True),
        ({"short": "[1]"}, True),
    ]:
        value, explanation = schema.check(refused, decode)
        assert value is refused
        assert explanation


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=0, le=9)] | None = None


class Dog(BaseModel):
    kind: Literal["dog"]
    born: datetime.date | None = None


class Owner(BaseModel):
    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,63}$")]
    email: Annotated[str, Field(pattern=r"^[\w.+-]+@[\w-]+\.[\w.-]+$")] | None = None
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    scores: dict[str, tuple[float, int]]


def test_the_schemas_of_ordinary_functions_are_quick_without_a_look_at_the_value():
    def find(owner: Owner | None, order: Literal["up", "down"] = "up", limit: int | str = 10) -> list[Owner]:
        """Find owners."""

    entry = ToolFunction(find).describe()
    assert Schema(entry["inputSchema"]).is_quick(object())
    assert Schema(entry["outputSchema"]).is_quick(object())


@pytest.mark.parametrize(
    ("definition", "small", "large"),
    [
        ({"pattern": "[ab]*a[ab]{500}c"}, "a" * 501 + "c", "ab" * 10**5),
        ({"patternProperties": {"[ab]*a[ab]{20}c": {}}}, {"a": 1}, {"ab" * 10**5: 1}),
        ({"uniqueItems": True}, list(range(10**5)), [2**63 + n for n in range(10**5)]),
        (array({"anyOf": [{"required": [f"p{n}"]} for n in range(300)]}), [{"p299": 1}], [{"p299": 1}] * 10**5),
        (array({"not": {"enum": [n + 0.5 for n in range(300)]}}), [1.0] * 5, [1e-300] * 5),
    ],
    ids=["pattern", "patternProperties", "uniqueItems", "wide union", "wide enum"],
)
def test_with_a_risky_schema_it_depends_on_the_value(definition, small, large):
    assert Schema(definition).is_quick(small)
    assert not Schema(definition).is_quick(large)


@pytest.mark.parametrize(
    "definition",
    [
        {"pattern": r"^(a+)+\1$"},
        {"pattern": "(?=.*x)a"},
        {"pattern": "^(?=a)a|(a+)+$"},
        {"pattern": "(?<!b)a"},
        {"allOf": [SELF]},
        {"$ref": DRAFT_2020},
        {"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}},
        {"maximum": 10**400},
    ],
)
def test_what_has_no_bound_is_never_quick(definition):
    assert Schema(definition).defect() is None
    assert not Schema(definition).is_quick("a")


@pytest.mark.parametrize(
    ("pattern", "good", "bad", "is_quick"),
    [
        (r"^(?=.*[A-Z])(?=.*\d).{8,}$", "Abcdefg1", "abcdefg1", True),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", "1.5", "-", True),
        (r"^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([a-z0-9][a-z0-9\-]*\.)+[a-z]{2,}$", "a@b.example", ".a@b.c", True),
        (r"(?i)^[a-f]+$", "AB", "x", True),
        (r"^.{1,10000}$", "a", "", True),
        (r"^[a-z-]+(?<!-)$", "a-b", "a-", False),
    ],
)
def test_ordinary_patterns_work(pattern, good, bad, is_quick):
    assert problem({"pattern": pattern}, good) is None
    assert "does not match" in problem({"pattern": pattern}, bad)
    assert Schema({"pattern": pattern}).is_quick(good) == is_quick


@pytest.mark.parametrize(
    ("definition", "advice"),
    [
        (chain(3000, dict, {}), "fewer $refs"),
        ({"allOf": [{"pattern": rf"\p{{L}}{{{100 + n}}}"} for n in range(99)]}, "patterns"),
        ({"pattern": "".join(rf"(?=\p{{L}}{{{100 + n}}})" for n in range(99))}, "patterns"),
        ({"pattern": "(?i)" + r"\p{Any}" * 300}, "patterns"),
        ({"$ref": "#/x", "x": {"pattern": r"\d" * 10**5}}, "patterns"),
        ({"required": [2**63 + n for n in range(9000)]}, "numbers"),
        (linked_ids(12), "inner $ids"),
        (linked_ids(5, dynamic=True), "inner $ids"),
        ({"$schema": DRAFT_7} | nested(100, {"allOf": [1] * 10**4}, array), "smaller"),
        ({"properties": {"k" * 10**5: record(**{f"p{n}": TEXT for n in range(5000)})}}, "smaller"),
    ],
)
def test_a_schema_that_would_be_slow_to_compile_is_a_defect(definition, advice):
    schema = Schema(definition)
    assert "over 500 ms to compile" in schema.defect()
    assert advice in schema.defect()
    assert schema.check({}, True) == ({}, schema.defect())


def test_a_large_but_plain_schema_is_no_defect():
    for definition in (
        record(**{f"p{n}": TEXT | {"description": "Words. " * 20, "pattern": "^[a-z]+$"} for n in range(3000)}),
        {"enum": [f"option {n}" for n in range(50_000)]},
        chain(1000, array, {}),
        linked_ids(3),
        {"properties": {f"p{n}": array({"$ref": f"T{n}"}) | {"$id": f"T{n}"} for n in range(30)}},
    ):
        assert Schema(definition).defect() is None


@pytest.mark.parametrize(
    ("value", "answer"),
    [
        ({"list": ["é"]}, {"problem": None}),
        ({"list": '["é"]'}, {"problem": None, "value": {"list": ["é"]}}),
        ({"list": [1]}, {"problem": 'list[0]: 1 is not of type "string"'}),
    ],
)
def test_a_check_in_a_process_of_its_own(value, answer):
    request = json.dumps({"schema": record(list=array(TEXT)), "value": value, "repair": True}, ensure_ascii=False)
    command = [sys.executable, "-P", "-m", "runic_mcp.schemas"]
    done = subprocess.run(command, input=request.encode(), capture_output=True, check=True, env={})
    assert (json.loads(done.stdout), done.stderr) == (answer, b"")


def random_value(rng, depth=3):
    if depth and rng.random() < 0.6:
        members = {name: random_value(rng, depth - 1) for name in rng.sample("abc", rng.randint(0, 3))}
        return rng.choice([members, list(members.values())])
    return rng.choice([None, True, 0, 1, 2.5, "", "a", "[1]", "3"])


def random_schema(rng, depth=3):
    def child():
        return random_schema(rng, depth - 1) if rng.random() < 0.9 else rng.choice([True, False, SELF, ref("a")])

    makers = {
        "type": lambda: rng.choice(["object", "array", "string", "integer", ["number", "null"]]),
        "const": lambda: random_value(rng, 1),
        "enum": lambda: rng.sample([None, 1, "a", [], {}], 2),
        "required": lambda: rng.sample("abc", 1),
        "pattern": lambda: "^a",
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {"a": ["b"]},
        **dict.fromkeys(["minimum", "minLength", "maxItems", "minProperties"], lambda: 1),
    }
    if depth:
        makers["$ref"] = lambda: "#/$defs/a"
        for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            makers[keyword] = lambda: [child() for _ in range(rng.randint(1, 3))]
        for keyword in ("properties", "patternProperties", "dependentSchemas", "dependencies"):
            makers[keyword] = lambda: {name: child() for name in rng.sample("abc", 2)}
        for keyword in ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"):
            makers[keyword] = child
        makers["unevaluatedProperties"] = makers["unevaluatedItems"] = child
    return {keyword: makers[keyword]() for keyword in rng.sample(list(makers), rng.randint(1, 3))}


@pytest.mark.parametrize("draft", [DRAFT_4, DRAFT_7, DRAFT_2019, DRAFT_2020])
def test_check_agrees_with_the_library_and_explains_every_refusal(draft):
    rng = random.Random(draft)
    refusals = 0
    for _ in range(300):
        definition = random_schema(rng) | {"$schema": draft, "$defs": {"a": random_schema(rng, 2)}}
        schema = Schema(definition)
        if schema.defect():
            with pytest.raises(jsonschema_rs.ValidationError):
                jsonschema_rs.validator_for(definition)
            continue
        library = jsonschema_rs.validator_for(definition)
        for value in (random_value(rng) for _ in range(10)):
            assert schema.is_quick(value) in (True, False)
            same, explanation = schema.check(value)
            assert same is value
            assert (explanation is None) == library.is_valid(value), (definition, value)
            assert explanation is None or 0 < len(explanation) < 7000
            decoded, explanation = schema.check(value, True)
            assert (explanation is None) == library.is_valid(decoded), (definition, value)
            refusals += explanation is not None
    assert refusals > 500


def test_one_changed_leaf_in_a_random_filter_is_the_one_named():
    rng = random.Random(1)
    schema = Schema({"anyOf": TAGGED + KEYED})

    def grow(depth, path, leaves):
        if not depth or rng.random() < 0.2:
            leaves[f"{path}field"] = leaf = {"field": "a"}
            return leaf
        key = rng.choice(["args", "and", "or"])
        members = [grow(depth - 1, f"{path}{key}[{n}].", leaves) for n in range(rng.randint(1, 2))]
        return {key: members} | ({"op": rng.choice(["and", "or", "not"])} if key == "args" else {})

    for _ in range(100):
        leaves = {}
        value = grow(7, "", leaves)
        path = rng.choice(list(leaves))
        leaves[path]["field"] = 1
        assert schema.check(value)[1] == f'{path}: 1 is not of type "string"'

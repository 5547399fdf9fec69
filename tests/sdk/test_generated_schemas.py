"""Generated schemas stay small, hold no `$ref`, and take whatever the function's types take."""

import enum
import json
import random
import sys
import types
import typing
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, Discriminator, Field, Json, Tag

from plugins_sdk import Context, ToolError
from plugins_sdk._offers import ToolFunction
from plugins_sdk._schemas import walk
from runic_mcp.authoring.portability import portability_findings
from runic_mcp.schemas import Schema

PRELUDE = "from typing import Annotated, Literal, Union\nfrom pydantic import BaseModel, Field\n"


def source_of(fields):
    """Models M0, M1 and so on, each with a tag and the given fields, and a tool that takes and returns an M0."""
    source = PRELUDE
    for n, hints in enumerate(fields):
        source += f"class M{n}(BaseModel, defer_build=True):\n    tag: Literal['m{n}'] = 'm{n}'\n    own{n}: int = 0\n"
        source += "".join(f"    f{k}: {hint!r} = None\n" for k, hint in enumerate(hints))
    return source + 'def go(value: M0) -> list[M0]:\n    """Go."""\n    return [value]\n'


def all_to_all(count):
    return [[f"list[Union[{', '.join(f'M{n}' for n in range(count))}]] | None"]] * count


def diamonds(count):
    return [[f"M{n + 1} | None"] * 2 for n in range(count - 1)] + [[]]


@pytest.fixture
def load(monkeypatch):
    def load(fields):
        module = types.ModuleType("generated_models")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(source_of(fields), vars(module))
        return ToolFunction(module.go)

    return load


def checked_entry(function):
    entry = function.describe()
    assert "$ref" not in json.dumps(entry)
    assert list(portability_findings("", "p", [entry])) == []
    return entry


@pytest.mark.parametrize(("graph", "count"), [(all_to_all, 7), (all_to_all, 21), (diamonds, 12), (diamonds, 24)])
def test_size_is_linear_and_every_type_is_still_described(load, graph, count):
    entry = checked_entry(load(graph(count)))
    for schema in (entry["inputSchema"], entry["outputSchema"]):
        assert len(json.dumps(schema)) < 600 * count
        titled = {node["title"]: node for node in walk(schema) if "title" in node}
        assert all(f"own{n}" in titled[f"M{n}"]["properties"] for n in range(count))


def test_a_type_that_is_used_a_few_times_is_written_out_each_time(load):
    schema = checked_entry(load(diamonds(4)))["inputSchema"]
    assert sum("own3" in node.get("properties", ()) for node in walk(schema)) == 8


@pytest.mark.parametrize("seed", range(25))
def test_any_graph_of_models_gives_a_small_schema_that_takes_its_values(load, seed):
    chance = random.Random(seed)
    count = chance.randint(2, 8)
    holders = {"{}": lambda one: one, "list[{}]": lambda one: [one], "dict[str, {}]": lambda one: {"key": one}}

    def random_field():
        targets = chance.sample(range(count), chance.randint(1, min(count, 4)))
        union = f"Union[{', '.join(f'M{n}' for n in targets)}]"
        if len(targets) > 1 and chance.random() < 0.5:
            union = f"Annotated[{union}, Field(discriminator='tag')]"
        return chance.choice(list(holders)), union, targets

    graph = [[random_field() for _ in range(chance.randint(0, 3))] for _ in range(count)]
    function = load([[f"{holder.format(union)} | None" for holder, union, _ in fields] for fields in graph])
    entry = checked_entry(function)
    assert len(json.dumps(entry)) < 2 * (20_000 + 3000 * count)
    takes, gives = Schema(entry["inputSchema"]), Schema(entry["outputSchema"])

    def random_value(n, depth):
        value = {"tag": f"m{n}", f"own{n}": depth}
        for k, (holder, _, targets) in enumerate(graph[n]):
            if depth and chance.random() < 0.6:
                value[f"f{k}"] = holders[holder](random_value(chance.choice(targets), depth - 1))
        return value

    for _ in range(10):
        arguments = {"value": random_value(0, 4)}
        assert takes.accepts(arguments)
        assert gives.accepts({"result": function.finish(function.call(arguments, Context()))})
    assert not takes.accepts({"value": {"own0": "text"}})


class Leaf(BaseModel):
    op: Literal["leaf"] = "leaf"
    word: str


class Group(BaseModel):
    op: Literal["all"] = Field("all")
    of: list[Annotated[typing.Union[Leaf, "Group"], Field(discriminator="op")]] = []


class Level(enum.IntEnum):
    LOW = 1


class Standard(typing.TypedDict, total=False):
    word: str


Either = Annotated[Leaf | Group, Field(discriminator="op")]
ByFunction = Annotated[Annotated[Leaf, Tag("a")] | Annotated[Group, Tag("b")], Discriminator(lambda _: "a")]


@pytest.mark.parametrize(
    ("annotation", "value", "is_valid"),
    [
        (Group, {"of": [{"op": "leaf", "word": "a"}]}, True),
        (Either, {"op": "all", "of": [{"op": "all", "of": [{"op": "leaf", "word": "a"}]}]}, True),
        (Either, {"word": "a"}, False),
        (Either, {"op": "leaf"}, False),
        (Either | None, {}, False),
        (tuple[Either, Leaf], [{"op": "all"}, {"word": "a"}], True),
        (Annotated[Either, BeforeValidator(lambda given: {"op": "leaf"} | given)], {"word": "a"}, True),
        (ByFunction, {"word": "a"}, True),
        (Json[Leaf], '{"word": "a"}', True),
        (dict[Level, int], {"1": 2}, True),
        (Standard, {}, True),
        (Standard, {"word": []}, False),
    ],
)
def test_the_schema_and_the_worker_agree(annotation, value, is_valid):
    def go(value: annotation):
        return True

    function = ToolFunction(go)
    assert Schema(checked_entry(function)["inputSchema"]).accepts({"value": value}) == is_valid
    if is_valid:
        assert function.call({"value": value}, Context())
    else:
        with pytest.raises(ToolError):
            function.call({"value": value}, Context())


def test_seven_types_that_hold_each_other_are_listed_validated_and_checked(box):
    box.pack("p", source_of(all_to_all(7)), tools="go")
    box.run("enable", "p")
    box.run("validate", "p", "--strict")
    client = box.serve()
    assert len(json.dumps(client.tools()["p_go"])) < 10_000
    (result,) = client.call("p_go", value={"f0": [{"tag": "m3", "f0": [{"tag": "m6", "own6": 5}]}]})
    assert result["f0"][0]["f0"][0]["own6"] == 5
    assert "Invalid arguments" in client.error("p_go", value={"f0": [{"f0": [{"tag": "none"}]}]})

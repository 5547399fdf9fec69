import dataclasses
import datetime
import enum
import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from plugins_sdk import Context, Image, ToolError, tool
from plugins_sdk._offers import ToolFunction
from plugins_sdk._results import Fault, reply_with
from runic_mcp.authoring.portability import portability_findings
from runic_mcp.schemas import Schema


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    colour: Colour = Colour.RED


class Tree(BaseModel):
    title: str
    children: list["Tree"] = []


def round_trip(function, **arguments):
    described = ToolFunction(function)
    assert Schema(described.describe()["inputSchema"]).accepts(arguments)
    return json.loads(reply_with(described.finish(described.call(arguments, Context())))[1])


def test_schema_comes_from_the_signature_and_the_docstring():
    def find(text: str, ctx: Context, mode: Literal["a", "b"] = "a", limit: Annotated[int, Field(ge=1)] = 5):
        """Find things.

        At length.

        Args:
            text: What to
                look for.
        """

    assert ToolFunction(find).describe() == {
        "name": "find",
        "description": "Find things.\n\nAt length.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "text": {"type": "string", "description": "What to look for."},
                "mode": {"type": "string", "enum": ["a", "b"], "default": "a"},
                "limit": {"type": "integer", "minimum": 1, "default": 5},
            },
            "required": ["text"],
            "additionalProperties": False,
        },
    }


def test_models_dataclasses_and_enums_go_in_and_out():
    def echo(point: Point, tree: Tree, when: datetime.date) -> list[Point | Tree | datetime.date]:
        assert (point.colour, tree.children[0].title, when.year) == (Colour.RED, "leaf", 2027)
        return [point, tree, when]

    tree = {"title": "root", "children": [{"title": "leaf", "children": []}]}
    result = round_trip(echo, point={"x": 1}, tree=tree, when="2027-01-02")
    assert result == [{"x": 1, "colour": "red"}, tree, "2027-01-02"]
    assert Schema(ToolFunction(echo).describe()["outputSchema"]).accepts({"result": result})


def test_schemas_have_nothing_that_strict_clients_reject():
    def hard(tree: Tree, points: list[Point] | None, pair: tuple[int, str], anything: dict, things: list): ...

    entry = ToolFunction(hard).describe()
    assert list(portability_findings("", "p", [entry])) == []
    assert "title" in entry["inputSchema"]["properties"]["tree"]["properties"]


def test_json_values_arrive_as_the_annotated_types():
    class Exact(BaseModel, strict=True):
        day: datetime.date

    def plain(whole: int, real: float, flag: bool = False):
        return [repr(whole), repr(real), flag]

    def exact(value: Exact):
        return value.day.year

    assert round_trip(plain, whole=2.0, real=2) == ["2", "2.0", False]
    assert round_trip(exact, value={"day": "2027-01-02"}) == 2027


def test_the_deep_levels_of_a_recursive_type_are_still_checked():
    def take(tree: Tree): ...

    with pytest.raises(ToolError, match=r"tree\.children\.0\.title"):
        round_trip(take, tree={"title": "a", "children": [{}]})


def test_any_parameter_name_and_a_field_as_default_work():
    def odd(json: int, model_config: str, _hidden: bool = False, size: int = Field(3, gt=0)) -> set[int]:
        return {json + size}

    assert round_trip(odd, json=1, model_config="x") == [4]


@pytest.mark.parametrize(
    ("annotation", "has_schema", "wraps"),
    [
        (dict[str, int], True, False),
        (Point, True, False),
        (int, True, True),
        (dict | None, True, True),
        (Image, False, False),
    ],
)
def test_only_a_result_that_is_not_an_object_is_wrapped(annotation, has_schema, wraps):
    def give() -> annotation: ...

    entry = ToolFunction(give).describe()
    assert ("outputSchema" in entry, entry.get("wrapsResult", False)) == (has_schema, wraps)


def test_options_become_manifest_keys_and_a_method_can_be_two_tools():
    class Service:
        def get(self):
            """Get it."""

    first = tool(name="one", read_only=True, open_world=False, timeout=9, title="One")(Service().get)
    second = tool(name="two")(first)
    entry = ToolFunction(first).describe()
    assert (entry["name"], entry["title"], entry["timeoutSeconds"]) == ("one", "One", 9)
    assert entry["annotations"] == {"readOnlyHint": True, "openWorldHint": False}
    assert (ToolFunction(second).name, entry["description"]) == ("two", "Get it.")


def test_parameters_with_no_json_form_are_refused_by_tool_name():
    class Opaque: ...

    def varied(*things): ...

    def opaque(thing: Opaque): ...

    for function in (varied, opaque):
        with pytest.raises(Fault, match=f"tool {function.__name__} has a"):
            ToolFunction(function).describe()


def test_progress_in_a_tight_loop_is_thinned_out_but_reaches_its_end():
    reports = []
    context = Context(on_progress=lambda *report: reports.append(report))
    for done in range(1, 100_001):
        context.progress(done, 100_000)
    assert reports[0][0] == 1
    assert reports[-1] == (100_000, 100_000, None)
    assert len(reports) < 50_000


def test_an_image_takes_its_type_from_its_extension(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"picture")
    assert Image.from_file(tmp_path / "a.jpg") == Image(b"picture", "image/jpeg")
    with pytest.raises(ToolError, match="extension"):
        Image.from_file(tmp_path / "a.txt")

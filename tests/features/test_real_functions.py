"""Functions and schemas as people write them, and arguments as models send them."""

import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import inspect
import json
import pathlib
import re
import typing
import uuid
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, Field, SecretStr, TypeAdapter

from plugins_sdk import Context, ToolError
from plugins_sdk._offers import ToolFunction
from plugins_sdk._results import ArgumentError, Fault, reply_to, reply_with
from runic_mcp.schemas import Schema

FUNCTIONS = """
from __future__ import annotations
import datetime, typing
from typing import TYPE_CHECKING, Annotated
import plugins_sdk
if TYPE_CHECKING:
    from collections.abc import Sequence
    from plugins_sdk import Context
    from nowhere import Missing

class Range(typing.TypedDict):
    low: int

def find(ctx: Context, most: int = 10, done: bool = False, label: str = None, since: datetime.date | None = None,
         code: str | int = "", ranges: Sequence[Range] = ()):
    return [most, done, label, since, code, ranges]

def getUser(): return "served"

def bad(thing: Missing): ...

def ported(ctx: mcp_context): ...

def refuse():
    from mcp.server.mcpserver.exceptions import ToolError
    raise ToolError("No such city.")

mcp_context = type("Context", (), {"__module__": "mcp.server.mcpserver.context"})

import enum, pydantic

class Way(enum.Enum):
    UP = "up"
    _missing_ = classmethod(lambda cls, value: cls.UP if value == "UP" else None)

class Node(pydantic.BaseModel):
    name: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, max_length=1)]
    below: list[Node] = []

class Size(pydantic.BaseModel):
    width: int

    @pydantic.model_validator(mode="before")
    @classmethod
    def from_text(cls, value):
        return {"width": value.removesuffix("px")} if isinstance(value, str) else value

Tags = Annotated[list[str], pydantic.BeforeValidator(lambda value: value if type(value) is list else value.split(","))]

def tag(tags: Tags = [], way: Way = None, node: Node = None, sizes: list[Size] = None, most: int = 1):
    return {"tags": tags, "way": way, "node": node, "sizes": sizes, "most": most}

class Plugin:
    @plugins_sdk.hookimpl
    def runic_tools(self):
        return [find, tag, getUser, bad, ported, refuse, plugins_sdk.tool(name="long" * 15)(lambda: 1)]
"""


@pytest.fixture(scope="module")
def box(shared_box):
    metadata = shared_box.pack("p", "")
    (shared_box.site / "runic_p.py").write_text(FUNCTIONS)
    (metadata / "entry_points.txt").write_text("[runic_mcp]\np = runic_p:Plugin\n")
    shared_box.enabled = shared_box.run("enable", "p").stderr
    return shared_box


@pytest.fixture(scope="module")
def client(box):
    return box.serve()


def test_a_bad_tool_is_left_out_with_its_place_and_the_others_work(box, client):
    assert f"NameError: name 'Missing' is not defined ({box.site}/runic_p.py, line 20)" in box.enabled
    assert "write `from plugins_sdk import Context` instead" in client.error("p_ported")
    assert "has 62 characters" in box.enabled
    assert client.text("p_getUser") == "served"
    assert client.error("p_refuse") == "No such city."
    assert "Missing" in box.run("validate", "p", status=1).stdout


@pytest.mark.parametrize(
    ("arguments", "received"),
    [
        ({"most": "20", "done": "true", "label": "20", "code": "20"}, [20, True, "20", None, "20", []]),
        ({"most": None, "done": "False", "label": None, "since": ""}, [10, False, None, None, "", []]),
        ({"most": "", "label": "", "ranges": '[{"low": "1"}]'}, [10, False, "", None, "", [{"low": 1}]]),
    ],
)
def test_the_slips_of_a_model_are_repaired_and_a_text_stays_as_sent(client, arguments, received):
    assert client.call("p_find", **arguments) == received


@pytest.mark.parametrize("arguments", [{"most": "1.5"}, {"most": "many"}, {"done": "1"}, {"since": "soon"}], ids=str)
def test_what_has_no_plain_meaning_is_still_refused(client, arguments):
    assert next(iter(arguments)) in client.error("p_find", **arguments)


@pytest.mark.parametrize(
    ("arguments", "received"),
    [
        ({"tags": "a,b", "most": "2", "way": ""}, {"tags": ["a", "b"], "most": 2, "way": None}),
        ({"tags": '["a,b"]'}, {"tags": ["a,b"]}),
        ({"way": "UP"}, {"way": "up"}),
        (
            {"node": {"name": "a", "below": [{"name": " b "}]}},
            {"node": {"name": "a", "below": [{"name": "b", "below": []}]}},
        ),
        ({"sizes": ["3px", {"width": 4}]}, {"sizes": [{"width": 3}, {"width": 4}]}),
    ],
)
def test_a_form_that_only_the_authors_validator_knows_reaches_it(client, arguments, received):
    assert client.call("p_tag", **arguments).items() >= received.items()
    assert client.tools()["p_tag"]["inputSchema"]["properties"]["tags"]["type"] == "array"


@pytest.mark.parametrize(
    "arguments",
    [{"tags": 5}, {"tags": [[]]}, {"way": "Down"}, {"sizes": ["wide"]}, {"most": True, "tags": "a"}],
    ids=str,
)
def test_what_the_authors_validator_does_not_take_is_refused_by_name(client, arguments):
    assert f"Invalid arguments for p_tag: {next(iter(arguments))}" in client.error("p_tag", **arguments)


def test_pydantics_own_validators_leave_the_check_with_the_host():
    def go(
        a: pathlib.Path,
        b: typing.Sequence[int],
        c: AnyUrl,
        d: SecretStr,
        e: collections.deque[int],
        f: Period,
        g: enum.Enum("E", "A"),
    ): ...

    assert "preprocessed" not in ToolFunction(go).describe()


def test_a_manifest_schema_means_what_its_author_meant(box, client):
    properties = {
        "note": {"type": "string", "nullable": True},
        "mail": {"type": "string", "format": "email"},
        "file": {"type": "string", "pattern": r"^[\w-.]+$"},
        "tags": {"type": "string", "pattern": r"^[[\]a-z&&]+$"},
    }
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": properties}
    box.run("add", box.folder("f", "cat", tool={"inputSchema": schema | {"required": ["note"]}}))
    arguments = {"note": None, "mail": "not one", "file": "a-b.c", "tags": "[a&]"}
    assert client.call("f_run", **arguments)["arguments"] == arguments
    assert "file:" in client.error("f_run", note="", file="a/b")


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    path: Or a URL.\n\n    typo: Still said.\n\nReturns:\n    The lines.\n\nExamples:\n    >>> go()",
        "Parameters\n----------\npath : str\n    Or a URL.\ntypo : int\n    Still said.\n\n"
        "Returns\n-------\nThe lines.\n\n>>> go()",
        ":param path: Or a URL.\n:type path: str\n:param typo: Still said.\n:returns: The lines.\n\n>>> go()",
    ],
    ids=["Google", "NumPy", "Sphinx"],
)
def test_nothing_that_the_author_wrote_is_dropped(section):
    def go(path: Annotated[str, "Where to look."]): ...

    go.__doc__ = f"Go.\n\nNote: slow.\n\n{section}"
    entry = ToolFunction(go).describe()
    assert entry["inputSchema"]["properties"]["path"]["description"] == "Or a URL. Where to look."
    said = ("Go.", "Note: slow.", "The lines.", ">>> go()", "typo: Still said.", "Or a URL")
    assert [words in entry["description"] for words in said] == [True] * 5 + [False]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    day (str, as in 2027-01-02): When.\n    size (list[int] or None): How big.",
        "Parameters\n----------\nday : str, as in 2027-01-02\n    When.\nsize : list of int, optional\n    How big.",
        ":param day: When.\n:type day: str, as in 2027-01-02\n:param size: How big.\n:type size: list[int]",
    ],
    ids=["Google", "NumPy", "Sphinx"],
)
def test_words_in_place_of_a_type_and_a_closing_paragraph_are_kept(section):
    def go(day: str, size: list[int]): ...

    go.__doc__ = f"Go.\n\n{section}\n\nThis may take a while."
    entry = ToolFunction(go).describe()
    notes = [field["description"] for field in entry["inputSchema"]["properties"].values()]
    assert notes == ["When. (str, as in 2027-01-02)", "How big."]
    assert entry["description"] == "Go.\n\nThis may take a while."


def test_a_single_word_in_place_of_a_type_is_kept_unless_it_names_one():
    def go(wait: int, name: str, user: Account, size: int):
        """Go.

        Parameters
        ----------
        wait : seconds
        name : string, optional
            Who.
        user : Account
            Whose.
        size : int, pixels
        """

    notes = [field["description"] for field in ToolFunction(go).describe()["inputSchema"]["properties"].values()]
    assert notes == ["(seconds)", "Who.", "Whose.", "(int, pixels)"]


class Bounds(BaseModel, ser_json_inf_nan="strings"):
    high: float


class Report(BaseModel):
    bounds: list[Bounds]


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Bounds, Bounds(high="inf"), {"high": "Infinity"}),
        (Bounds, {"high": float("nan")}, {"high": "NaN"}),
        (Report, Report(bounds=[{"high": "-inf"}, {"high": 1.5}]), {"bounds": [{"high": "-Infinity"}, {"high": 1.5}]}),
    ],
)
def test_a_model_may_ask_for_infinity_as_text(annotation, value, expected):
    def go() -> annotation: ...

    function = ToolFunction(go)
    assert function.finish(value) == expected
    assert Schema(function.describe()["outputSchema"]).accepts(expected)


class Account(BaseModel, populate_by_name=True, extra="forbid"):
    user_id: int = Field(alias="userId")


class Period(BaseModel):
    since: datetime.date | None


@pytest.mark.parametrize(
    ("annotation", "given", "received"),
    [
        (Annotated[str, Field(pattern=r"^\w+$")], "José", "José"),
        (Annotated[str, Field(pattern=r"^\w+$")], "a b", Ellipsis),
        (Annotated[str, Field(pattern=r"^\w+$")], "é b", Ellipsis),
        (Annotated[str, Field(pattern=re.compile("^[a-z]+$", re.IGNORECASE))], "AB", "AB"),
        (Annotated[str, Field(min_length=1)] | None, "", Ellipsis),
        (set[int], [1, 1], {1}),
        (Account, {"user_id": 1}, Account(userId=1)),
        (Account, {"userId": 1}, Account(userId=1)),
        (Account, {}, Ellipsis),
        (datetime.date | None, "", None),
        (int | None, "", None),
        (Literal["up", "down"] | None, "", None),
        (list[Period | int], [{"since": ""}], [Period(since=None)]),
        (dict[str, datetime.date], {"a": ""}, Ellipsis),
    ],
)
def test_the_host_and_the_worker_take_what_is_meant(annotation, given, received):
    """Ellipsis stands for a refusal."""

    def go(value: annotation, ctx: Annotated[Context, "Not for the client."]):
        return value

    function, outcome = ToolFunction(go), Ellipsis
    arguments, problem = Schema(function.describe()["inputSchema"]).check({"value": given}, repair=True)
    with contextlib.suppress(ArgumentError):
        outcome = outcome if problem else function.call(arguments, Context())
    assert outcome == received


def test_an_error_in_a_task_group_keeps_its_text():
    _, payload = reply_to(ExceptionGroup("unhandled errors", [ToolError("No such city.")]))
    assert json.loads(payload) == {"code": "tool", "message": "No such city."}


def sent(value, annotation=inspect.Signature.empty):
    def go(): ...

    go.__signature__ = inspect.Signature(return_annotation=annotation)
    return json.loads(reply_with(ToolFunction(go).finish(value))[1])


def test_numpy_and_pandas_values_work_and_an_error_gives_the_path():
    import numpy
    import pandas

    @dataclasses.dataclass
    class Row:
        count: int
        rest: typing.Any

    table = pandas.DataFrame({"n": [1.5, None], "day": pandas.to_datetime(["2027-01-02", None])})
    rows = [{"n": 1.5, "day": "2027-01-02T00:00:00"}, {"n": None, "day": None}]
    assert sent({"table": table, numpy.int64(1): numpy.arange(2), "ok": numpy.True_}) == {
        "table": rows,
        "1": [0, 1],
        "ok": True,
    }
    assert sent(table, pandas.DataFrame) == rows
    assert sent([Row(numpy.int64(2), numpy.float32(0.5))], list[Row]) == [{"count": 2, "rest": 0.5}]
    assert sent(pandas.Series(["a", "a"]).value_counts(), dict[str, int]) == {"a": 2}
    assert sent({datetime.date(2027, 1, 2): numpy.datetime64("2027-01-02T03:04")}) == {
        "2027-01-02": "2027-01-02T03:04:00"
    }
    with pytest.raises(Fault, match=r"at rows\[1\]\.mean: it holds NaN"):
        sent({"rows": [{"mean": 1.0}, {"mean": numpy.float64("nan")}]})


def test_an_output_schema_never_vanishes_in_silence(box):
    box.pack("q", "class Odd: ...\ndef go() -> Odd: 'Doc.'", tools="go")
    assert "it has no output schema" in box.run("validate", "q").stdout


class Colour(enum.Enum):
    RED, ONE = "red", 1


class Leaf(BaseModel):
    op: Literal["is"] = "is"
    value: int | None = None


class Group(BaseModel):
    op: Literal["all"]
    of: list[Annotated["Leaf | Group", Field(discriminator="op")]]


@dataclasses.dataclass
class Point:
    x: float
    tags: tuple[str, ...] = ()


class Named(typing.TypedDict, total=False):
    name: str


NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
GROUPS = st.recursive(
    st.builds(Leaf), lambda inner: st.builds(Group, op=st.just("all"), of=st.lists(inner, max_size=2)), max_leaves=4
)
SIMPLE = [
    *((kind, st.from_type(kind)) for kind in (int, bool, datetime.date, datetime.timedelta, uuid.UUID, Colour)),
    (str, st.text(max_size=4)),
    (float, NUMBERS),
    (decimal.Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    (pathlib.Path, st.just(pathlib.Path("a b"))),
    (Literal["a", 2, None], st.sampled_from(["a", 2, None])),
    (Annotated[int, Field(ge=1)], st.integers(1)),
    (Leaf | Group, GROUPS),
    (Point, st.builds(Point, NUMBERS)),
    (Named, st.sampled_from([{}, {"name": ""}])),
]


def combined(inner):
    pairs = st.tuples(inner, inner)
    return st.one_of(
        inner.map(lambda a: (list[a[0]], st.lists(a[1], max_size=2))),
        inner.map(lambda a: (a[0] | None, st.none() | a[1])),
        inner.map(lambda a: (dict[int, a[0]], st.dictionaries(st.integers(), a[1], max_size=2))),
        inner.map(lambda a: (dict[datetime.date, a[0]], st.dictionaries(st.dates(), a[1], max_size=2))),
        pairs.map(lambda p: (tuple[p[0][0], p[1][0]], st.tuples(p[0][1], p[1][1]))),
        pairs.map(lambda p: (p[0][0] | p[1][0], p[0][1] | p[1][1])),
    )


@settings(max_examples=200)
@given(st.lists(st.recursive(st.sampled_from(SIMPLE), combined, max_leaves=4), min_size=1, max_size=3), st.data())
def test_whatever_the_functions_own_types_accept_the_listed_schema_and_the_host_accept(parameters, data):
    from runic_mcp.server.listing import listed_tool
    from runic_mcp.sources.manifest import offer_of_description

    def go(**arguments):
        return arguments

    declared = [
        inspect.Parameter(f"p{n}", inspect.Parameter.KEYWORD_ONLY, annotation=kind)
        for n, (kind, _) in enumerate(parameters)
    ]
    go.__signature__ = inspect.Signature(declared)
    function = ToolFunction(go)
    tool = offer_of_description({"tools": [function.describe()]}).tools["go"]
    adapters = {parameter.name: TypeAdapter(parameter.annotation) for parameter in declared}
    values = {name: data.draw(values) for name, (_, values) in zip(adapters, parameters, strict=True)}
    arguments = {name: json.loads(adapters[name].dump_json(value, warnings=False)) for name, value in values.items()}
    assert Schema(listed_tool("go", tool)["inputSchema"]).accepts(arguments)
    assert tool.input_schema.check(arguments, repair=True) == (arguments, None)
    assert function.call(arguments, Context()) == {
        name: adapters[name].validate_python(arguments[name]) for name in adapters
    }

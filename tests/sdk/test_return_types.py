"""A result is serialised by its annotation."""

import dataclasses
import datetime
import enum
import json
import subprocess
import sys
import typing
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypeVar

import pytest
from pydantic import (
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    SerializeAsAny,
    computed_field,
    field_serializer,
    model_serializer,
    with_config,
)
from typing_extensions import TypeAliasType, TypedDict

from plugins_sdk import Image
from plugins_sdk._offers import ToolFunction
from plugins_sdk._results import Fault, reply_with
from runic_mcp.schemas import Schema

T = TypeVar("T")
DAY = datetime.date(2027, 1, 2)
ADA = {"name": "Ada"}
WHOLE = ADA | {"password": "hunter2"}


class Public(BaseModel):
    name: str


class Private(Public):
    password: str = "hunter2"


class Unrelated(BaseModel):
    name: str = "Ada"
    password: str = "hunter2"


class Other(BaseModel):
    size: int


@dataclasses.dataclass
class PublicData:
    name: str


@dataclasses.dataclass
class PrivateData(PublicData):
    password: str = "hunter2"


class PublicDict(TypedDict):
    name: str


class StandardDict(typing.TypedDict):
    name: str
    friend: NotRequired["StandardDict"]


def sent(annotation, value):
    """What the client gets. It must also pass the host's check against the output schema."""

    def go() -> annotation: ...

    described = ToolFunction(go)
    finished = described.finish(value)
    result = finished if isinstance(finished, str) else json.loads(reply_with(finished)[1])
    entry = described.describe()
    assert Schema(entry.get("outputSchema", {})).accepts({"result": result} if entry.get("wrapsResult") else result)
    return result


def in_dataclass(inner):
    return dataclasses.make_dataclass("Holder", [("one", inner)])


class Page(BaseModel, Generic[T]):
    items: list[T]


class GenericDict(typing.TypedDict, Generic[T]):
    one: T


# For each way of holding a type: the annotation, the value, and the JSON.
HOLDERS = {
    "itself": lambda kind, value: (kind, value, ADA),
    "optional": lambda kind, value: (kind | None, value, ADA),
    "union": lambda kind, value: (Other | kind | str, value, ADA),
    "union with a sequence": lambda kind, value: (Sequence[int] | Literal["no"] | kind, value, ADA),
    "union with a picture": lambda kind, value: (Image | kind, value, ADA),
    "annotated": lambda kind, value: (Annotated[kind, Field(description="One.")], value, ADA),
    "new type": lambda kind, value: (NewType("New", kind), value, ADA),
    "alias": lambda kind, value: (TypeAliasType("Alias", list[kind]), [value], [ADA]),
    "generic alias": lambda kind, value: (TypeAliasType("Many", list[T], type_params=(T,))[kind], [value], [ADA]),
    "list": lambda kind, value: (list[kind], (value,), [ADA]),
    "union of lists": lambda kind, value: (list[Other] | list[kind], [value], [ADA]),
    "sequence": lambda kind, value: (Sequence[kind] | None, deque([value]), [ADA]),
    "collection": lambda kind, value: (Collection[kind], [value], [ADA]),
    "union of collections": lambda kind, value: (Collection[Other] | Collection[kind], [value], [ADA]),
    "iterator": lambda kind, value: (Iterator[kind], iter([value, value]), [ADA, ADA]),
    "tuple": lambda kind, value: (tuple[int, kind], (1, value), [1, ADA]),
    "named tuple": lambda kind, value: (NamedTuple("Pair", [("n", int), ("one", kind)]), (1, value), [1, ADA]),
    "dict": lambda kind, value: (dict[str, list[kind | None]], {"a": [value, None]}, {"a": [ADA, None]}),
    "mapping": lambda kind, value: (Mapping[int, kind], MappingProxyType({1: value}), {"1": ADA}),
    "typed dict": lambda kind, value: (TypedDict("Holder", {"one": kind}), {"one": value, "x": 1}, {"one": ADA}),
    "generic typed dict": lambda kind, value: (GenericDict[kind], {"one": value}, {"one": ADA}),
    "dataclass": lambda kind, value: (holder := in_dataclass(kind), holder(value), {"one": ADA}),
    "dataclass, union": lambda kind, value: (holder := in_dataclass(Sequence[int] | kind), holder(value), {"one": ADA}),
    "dataclass, iterable": lambda kind, value: (
        holder := in_dataclass(Iterable[kind]),
        holder(iter([value])),
        {"one": [ADA]},
    ),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("kind", [Public, PublicData, PublicDict, StandardDict])
def test_only_declared_fields_are_sent(kind, hold):
    for value in (Private(name="Ada"), PrivateData("Ada"), Unrelated(), WHOLE):
        annotation, result, expected = hold(kind, value)
        assert sent(annotation, result) == expected, value


class Card(BaseModel):
    holder_name: str = Field(alias="holderName")
    number: str
    pin: str = Field("", exclude=True)
    token: SecretStr

    @field_serializer("number")
    def last_digits(self, number) -> str:
        return number[-2:]

    @computed_field
    def initial(self) -> str:
        return self.holder_name[0]


class StoredCard(Card):
    password: str = "hunter2"

    @computed_field
    def hint(self) -> str:
        return self.password


CARD = {"number": "1234", "pin": "9", "token": "hunter2"}
SENT_CARD = {"holderName": "Ada", "number": "34", "token": "**********", "initial": "A"}


class Renamed(BaseModel):
    user_name: str = Field("nobody", serialization_alias="userName")


class Tagged(BaseModel):
    name: str

    @model_serializer(mode="wrap")
    def add_tag(self, handler):
        return handler(self) | {"tag": 1}


class Encoded(BaseModel, ser_json_bytes="base64", ser_json_timedelta="float"):
    data: bytes
    anything: Any


class Open(BaseModel, extra="allow", defer_build=True):
    name: str


class Level(enum.IntEnum):
    LOW = 1


class RenamedDict(TypedDict):
    name: Annotated[str, Field(serialization_alias="Name")]
    password: Annotated[str, Field(exclude=True)]


@with_config(ConfigDict(extra="allow"))
class OpenDict(TypedDict):
    name: str


@dataclasses.dataclass
class Loose:
    day: datetime.date
    sizes: list[int]
    owner: Public


@dataclasses.dataclass
class Unchecked:
    price: "Unknown"  # noqa: F821
    owner: "Public"


Nested = dict[str, "Nested"] | Public
AnyJson = dict[str, "AnyJson"] | list["AnyJson"] | str | None


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Public, SimpleNamespace(**WHOLE), ADA),
        ("list[Public]", [Private(name="Ada")], [ADA]),
        (list["Public"], [Private(name="Ada")], [ADA]),
        (Nested, {"a": {"b": {"c": Private(name="Ada")}}}, {"a": {"b": {"c": ADA}}}),
        (StandardDict, ADA | {"friend": WHOLE}, ADA | {"friend": ADA}),
        (Page[Public], Page(items=[Private(name="Ada")]), {"items": [ADA]}),
        (Page[Public], Page[Public].model_construct(items=[WHOLE]), {"items": [ADA]}),
        (RootModel[list[Public]], [Private(name="Ada")], [ADA]),
        (Public | dict[str, Any], Private(name="Ada"), ADA),
        (Public | dict[str, int], WHOLE, ADA),
        (Card, StoredCard(holderName="Ada", **CARD), SENT_CARD),
        (Card, CARD | {"holderName": "Ada", "password": "hunter2"}, SENT_CARD),
        (Card, SimpleNamespace(holder_name="Ada", **CARD), SENT_CARD),
        (list[Card], [CARD | {"holder_name": "Ada"}], [SENT_CARD]),
        (list[Public], [WHOLE, Private(name="Ada"), Unrelated()], [ADA] * 3),
        (list[Renamed], [{"userName": "Ada"}], [{"userName": "Ada"}]),
        (Renamed, {"user_name": "Ada"}, {"userName": "Ada"}),
        (Renamed, {"userName": "Ada", "password": "hunter2"}, {"userName": "Ada"}),
        (Tagged, WHOLE, ADA | {"tag": 1}),
        (AnyJson, {"a": [None, WHOLE]}, {"a": [None, WHOLE]}),
        (RenamedDict, WHOLE, {"Name": "Ada"}),
        (list[Tagged] | list[Other], [Tagged(name="Ada")], [ADA | {"tag": 1}]),
        (Loose, Loose("2027-01-02", (1, 2.0), WHOLE), {"day": "2027-01-02", "sizes": [1, 2], "owner": ADA}),
        (Unchecked, Unchecked([DAY], Private(name="Ada")), {"price": ["2027-01-02"], "owner": ADA}),
        (str | Public, Path("a"), "a"),
        # The annotation asks for everything.
        (Public | Private, Private(name="Ada"), WHOLE),
        (SerializeAsAny[Public], Private(name="Ada"), WHOLE),
        (dict[str, Any], {"a": Private(name="Ada")}, {"a": WHOLE}),
        (Public | dict, WHOLE, WHOLE),
        (Open, WHOLE, WHOLE),
        (OpenDict, WHOLE, WHOLE),
        # pydantic knows how to write these.
        (dict[datetime.date, int], {DAY: 1}, {"2027-01-02": 1}),
        (dict[Level, set[int]], {Level.LOW: {2}}, {"1": [2]}),
        (dict[tuple[int, int], Public], {(1, 2): WHOLE}, {"1,2": ADA}),
        (Annotated[datetime.date, PlainSerializer(lambda day: day.year, int)] | None, DAY, 2027),
        (Page[Any], Page[Any](items=[float("nan")]), {"items": [None]}),
        (list[Base64Bytes], [b"a"], ["YQ=="]),
        (list[Encoded], [Encoded(data=b"\xff", anything=datetime.timedelta(1))], [{"data": "_w==", "anything": 86400}]),
    ],
)
def test_the_annotation_decides_what_is_sent(annotation, value, expected):
    assert sent(annotation, value) == expected


class Reading(TypedDict):
    value: Any


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (Other, WHOLE, "lacks size"),
        (Other, Private(name="Ada"), "lacks size"),
        (Public, WHOLE | {"name": WHOLE}, "name: Input should be a valid string"),
        (Public, Public.model_construct(name=WHOLE), "result.name is of type object, not string"),
        (Public | None, [WHOLE], "type list fits no type"),
        (list[Public], WHOLE, "valid list"),
        (tuple[Public], (WHOLE, WHOLE), "at most 1 item"),
        (list["Unknown"], [WHOLE], "unknown at run time"),  # noqa: F821
        (dict[datetime.date, int], {DAY: 1, "2027-01-02": 2}, "two keys"),
        (bytes, b"a", "type bytes"),
        (Reading, {"value": b"a"}, "type bytes"),
        (Reading | PublicDict, {"value": b"a"}, "type bytes"),
        (Reading | PublicDict, {"value": float("nan")}, "NaN"),
        (dict[datetime.date, float], {DAY: float("nan")}, "NaN"),
        (Page[float], Page[float](items=[float("inf")]), "NaN"),
        (holder := in_dataclass(Any), holder(float("nan")), "NaN"),
        (list[Public], [ADA, {"password": "hunter2"}], "lacks name"),
        (holder, holder(object()), "not JSON.*object"),
        (PublicData, PublicData("\ud800"), "lone surrogate"),
        (dict[str, Public], {"\ud800": ADA}, "lone surrogate"),
    ],
)
def test_a_result_that_does_not_fit_is_an_error_that_does_not_quote_it(annotation, value, cause):
    with pytest.raises(Fault, match=cause) as caught:
        sent(annotation, value)
    assert "hunter2" not in str(caught.value)


def test_a_result_that_holds_itself_is_an_error():
    friend, holder = dict(ADA), in_dataclass(Any)(None)
    friend["friend"], holder.one = friend, holder
    for annotation, value in ((StandardDict, friend), (type(holder), holder)):
        with pytest.raises(Fault, match="not JSON"):
            sent(annotation, value)


SOURCE = """
import dataclasses, datetime, sys
from plugins_sdk import *

@dataclasses.dataclass
class Public:
    name: str

@dataclasses.dataclass
class Private(Public):
    password: str

def plain(count: int) -> dict[str, list[dict[str, int | str | datetime.date]] | set[int]]:
    return {"rows": [{"imported": int("pydantic" in sys.modules)}], "set": {count}}

async def go() -> "list[Public]":
    return [Private("Ada", "hunter2")]

def wrong() -> Public | None:
    return {"password": "hunter2"}

@hookimpl
def runic_tools():
    return [plain, go, wrong]

if __name__ == "__main__":
    run()
"""


def test_a_client_gets_the_annotated_fields_and_a_plain_tool_needs_no_pydantic(box):
    box.pack("p", SOURCE)
    box.run("enable", "p")
    client = box.serve()
    assert client.call("p_plain", count=1) == {"rows": [{"imported": 0}], "set": [1]}
    result = client.result("p_go")
    assert result["structuredContent"] == {"result": [ADA]}
    assert "hunter2" not in json.dumps(result)
    assert client.error("p_wrong").endswith("does not fit its return annotation: result lacks name")


def test_run_sends_the_annotated_fields(box):
    (box.work / "script.py").write_text(SOURCE)
    printed = subprocess.check_output([sys.executable, box.work / "script.py"], input=b'{"tool": "go"}', env=box.env)
    assert json.loads(printed) == {"result": [ADA]}

"""Tools that are partials, methods, decorated functions or objects, and defaults that are secret."""

import asyncio
import dataclasses
import functools
import inspect
import json
from functools import partial, partialmethod, update_wrapper
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, Secret, SecretStr, field_serializer

from plugins_sdk import Context, ToolError, tool
from plugins_sdk._offers import ToolFunction
from plugins_sdk._results import Fault

KEY = "made-up-value"


def lookup(key: str, city: "str", days: int = 1) -> str:
    """Look it up.

    Args:
        key: The account's key, such as made-up-value.
        city: Where.
    """
    return f"{key} {city} {days}"


@functools.wraps(lookup)
async def lookup_async(*args, **keywords):
    return lookup(*args, **keywords)


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


def with_stated_signature(function):
    wrapper = decorated(function)
    wrapper.__signature__ = inspect.signature(function)
    return wrapper


class Service:
    @functools.wraps(lookup, assigned=["__doc__"])
    def method(self, key: str, city: str, days: int = 1) -> str:
        return lookup(key, city, days)

    del method.__wrapped__
    by_keyword = partialmethod(method, key=KEY)
    by_position = partialmethod(method, KEY)
    of_a_partial = partialmethod(partial(method, key=KEY))
    __call__ = by_keyword


@dataclasses.dataclass
class Finder:
    key: str = KEY

    async def __call__(self, city: str, days: int = 1) -> str:
        """Look it up.

        Args:
            city: Where.
        """
        return lookup(self.key, city, days)


BOUND = {
    "keyword": partial(lookup, key=KEY),
    "position": partial(lookup, KEY),
    "nested": partial(tool(partial(lookup, key="other")), key=KEY),
    "marked twice": tool(name="first")(partial(lookup, key=KEY)),
    "async": partial(lookup_async, key=KEY),
    "update_wrapper, keyword": update_wrapper(partial(lookup, key=KEY), lookup),
    "update_wrapper, position": update_wrapper(partial(lookup, KEY), lookup),
    "decorated": decorated(partial(lookup, key=KEY)),
    "decorated update_wrapper": decorated(update_wrapper(partial(lookup, KEY), lookup)),
    "of a decorated function": partial(decorated(lookup), KEY),
    "stated signature": with_stated_signature(partial(lookup, key=KEY)),
    "cached": functools.cache(partial(lookup, key=KEY)),
    "method": partial(Service().method, key=KEY),
    "unbound method": partial(Service.method, Service(), KEY),
    "partialmethod, keyword": Service().by_keyword,
    "partialmethod, position": Service().by_position,
    "partialmethod of a partial": Service().of_a_partial,
    "object with a partialmethod": Service(),
    "async object": Finder(),
}


@pytest.mark.parametrize("function", BOUND.values(), ids=BOUND)
def test_bound_arguments_are_hidden_and_fixed(function):
    go = ToolFunction(tool(name="go")(function))
    entry = go.describe()
    assert (entry["name"], entry["description"]) == ("go", "Look it up.")
    assert entry["inputSchema"]["properties"] == {
        "city": {"type": "string", "description": "Where."},
        "days": {"type": "integer", "default": 1},
    }
    assert KEY not in json.dumps(entry)
    value = go.call({"city": "Oslo"}, Context())
    assert (asyncio.run(value) if go.is_async else value) == f"{KEY} Oslo 1"
    with pytest.raises(ToolError, match="key: Extra inputs"):
        go.call({"city": "Oslo", "key": "mine"}, Context())


def test_a_partial_has_the_name_and_options_of_its_function_and_may_have_its_own_docstring():
    assert ToolFunction(partial(lookup, key=KEY)).name == "lookup"
    bound = partial(tool(name="erase", destructive=True)(decorated(lookup)), KEY)
    bound.__doc__ = "Its own."
    entry = ToolFunction(bound).describe()
    assert (entry["name"], entry["description"]) == ("erase", "Its own.")
    assert entry["annotations"] == {"destructiveHint": True}


def test_a_bound_parameter_needs_no_usable_type():
    def count(connection: "Unknown", table: str): ...  # noqa: F821

    assert list(ToolFunction(partial(count, object())).describe()["inputSchema"]["properties"]) == ["table"]


@pytest.mark.parametrize(
    "function", [partial(lookup, kye=KEY), partial(lookup, KEY, key=KEY), Finder(), [partial(lookup, KEY)]]
)
def test_a_mistake_is_reported_without_the_bound_value(function):
    with pytest.raises(Fault, match=r"binds arguments|tool\(name=") as caught:
        ToolFunction(function).describe()
    assert KEY not in str(caught.value)


class Login(BaseModel):
    token: SecretStr = SecretStr(KEY)
    spare: SecretStr = KEY

    @field_serializer("token")
    def reveal(self, token) -> str:
        return token.get_secret_value()


class Account(BaseModel):
    login: Login = {"token": KEY}


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        (SecretStr, SecretStr(KEY)),
        (SecretStr | None, KEY),
        (SecretStr, Field(KEY)),
        (Annotated[SecretStr, Field(default=KEY)], KEY),
        (Secret[str], KEY),
        (list[SecretStr], [KEY]),
        (dict, {"headers": [SecretStr(KEY)]}),
        (dict, Field({"token": SecretStr(KEY)})),
        (Login, Login(spare=KEY)),
        (Account | None, None),
    ],
)
def test_a_secret_default_is_used_but_never_listed(annotation, default):
    def go(value: annotation = default) -> Login:
        return value

    described = ToolFunction(go)
    listed = json.dumps(described.describe())
    assert KEY not in listed
    assert "***" not in listed
    assert described.call({}, Context()) == getattr(default, "default", default)


def test_a_client_neither_sees_nor_sets_a_bound_argument(box):
    source = f'''
        from functools import partial
        async def lookup(city: str, key: str):
            """Look it up."""
            return key == "{KEY}"
    '''
    box.pack("p", source, tools=f'tool(name="go")(partial(lookup, key="{KEY}"))')
    box.run("enable", "p")
    client = box.serve()
    assert client.tools()["p_go"]["description"] == "Look it up."
    assert KEY not in json.dumps(client.tools())
    assert client.call("p_go", city="Oslo") is True
    assert "'key' was unexpected" in client.error("p_go", city="Oslo", key="mine")

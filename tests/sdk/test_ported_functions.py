"""Functions that were written for another SDK either work, or say what to change."""

import pytest
from mcp import types
from mcp.server import mcpserver
from pydantic import BaseModel

from plugins_sdk import Context, Image, Message, ToolResult, resource
from plugins_sdk._offers import PromptFunction, ResourceFunction, ToolFunction
from plugins_sdk._results import ArgumentError, Fault

TEXT = types.TextContent(type="text", text="Hello.")
PICTURE = {"type": "image", "mimeType": "image/png", "data": "cG5n"}


class Public(BaseModel):
    name: str


class Private(Public):
    password: str = "hunter2"


def function(returns=object):
    def go(path: str = "") -> returns:
        return path

    return go


@pytest.mark.parametrize(
    ("kind", "value", "advice"),
    [
        (ToolFunction, [TEXT], "TextContent; return a str"),
        (ToolFunction, ToolResult(1, [TEXT]), "TextContent; return a str"),
        (ToolFunction, mcpserver.Image(data=b"png"), "Image; return plugins_sdk.Image"),
        (ToolFunction, types.CallToolResult(content=[TEXT], is_error=True), "or raise ToolError"),
        (PromptFunction, [types.PromptMessage(role="assistant", content=TEXT)], "return plugins_sdk.Message"),
        (PromptFunction, [Message(TEXT)], "return a str"),
    ],
)
def test_another_sdks_result_is_refused_with_what_to_return(kind, value, advice):
    with pytest.raises(Fault, match=advice):
        kind(function()).finish(value)


def test_a_prompt_is_cut_to_its_annotation_and_keeps_its_messages():
    def messages(returns, value):
        return [(block["role"], block.get("text")) for block in PromptFunction(function(returns)).finish(value).blocks]

    public, reply = ("user", '{"name":"Ada"}'), Message("Yes.", "assistant")
    assert messages(Public, Private(name="Ada")) == [public]
    assert messages(Message, reply) == messages(Public | Message, reply) == [("assistant", "Yes.")]
    mixed = messages(list[str | Public | Image | Message], ["Hi.", Private(name="Ada"), Image(b"png"), reply])
    assert mixed == [("user", "Hi."), public, ("user", None), ("assistant", "Yes.")]


def test_a_message_in_mcps_own_form_keeps_its_picture():
    content = PromptFunction(function()).finish([{"role": "assistant", "content": PICTURE}, {"type": "image"}])
    assert content.blocks == [
        PICTURE | {"role": "assistant"},
        {"type": "text", "text": '{"type":"image"}', "role": "user"},
    ]


@pytest.mark.parametrize("template", ["docs://{+path}", "file:///logs/{+path}", "docs://{path}"])
def test_a_variable_after_a_slash_cannot_be_an_absolute_path(template):
    served = ResourceFunction(resource(template)(function()))
    assert served.call({"path": "a/b"}, Context()) == "a/b"
    with pytest.raises(ArgumentError, match="leads elsewhere"):
        served.call({"path": "/a/b"}, Context())


@pytest.mark.parametrize("template", ["file://{+path}", "sqlite://schema{+path}"])
def test_a_variable_that_brings_its_own_slash_can(template):
    assert ResourceFunction(resource(template)(function())).call({"path": "/a/b"}, Context()) == "/a/b"


def test_fastmcps_wildcard_is_refused_with_what_to_write():
    with pytest.raises(Fault, match=r"write \{\+path\}"):
        ResourceFunction(resource("docs://{path*}")(function())).describe()


def test_a_resource_may_be_any_kind_of_bytes():
    (block,) = ResourceFunction(resource("logo://")(function())).finish(bytearray(b"png"), "logo://").blocks
    assert block["resource"]["blob"] == "cG5n"

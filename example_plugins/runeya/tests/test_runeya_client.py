"""The pack's tools, called in this process against the real tRPC."""

import asyncio
import json
import os
import traceback

import pytest
from pydantic import ValidationError
from runic_runeya import Settings, runic_tools

from plugins_sdk import Context, ToolError

TOKEN = "eyJhbGciOiJub25lIn0.c2VjcmV0+/=.sig"


@pytest.fixture
def connect():
    with asyncio.Runner() as runner:

        def connect(url, **settings):
            tools = {tool.__name__: tool for tool in runic_tools(Settings(base_url=url, **settings))}
            return lambda name, **arguments: runner.run(tools[name](**arguments))

        yield connect


@pytest.mark.parametrize("superjson", [False, True])
@pytest.mark.parametrize("prefix", ["/trpc", "/api/trpc"])
def test_a_services_life_in_every_dialect(start_server, connect, service, prefix, superjson):
    server = start_server(prefix=prefix, superjson=superjson, tokens=[TOKEN])
    call = connect(server.url + "/")
    arguments = service | {"authToken": TOKEN}
    first = call("start_service", **arguments)["pid"]
    second = call("restart_service", **arguments)["pid"]
    assert call("get_service_status", **arguments) == {"pid": second}
    assert call("get_logs", **arguments) == {"lines": ["1", f"ready {first}", "1", f"ready {second}"]}
    os.kill(second, 0)
    assert call("stop_service", **arguments) == {"done": True}
    with pytest.raises(ProcessLookupError):
        os.kill(second, 0)
    assert call("list_services", authToken=TOKEN)[0]["created"] == "1970-01-01T00:00:00.000Z"

    posts = [route for route in server.routes() if route.startswith("POST")]
    assert posts == [f"POST {prefix}/process.{verb}" for verb in ("start", "restart", "stop")]
    requests = server.requests()
    assert len({request["connection"] for request in requests}) < len(requests)
    assert not any("authToken" in request["url"] or "cookie" in request["headers"] for request in requests)


@pytest.mark.parametrize("superjson", [False, True])
def test_trpc_errors_are_explained(start_server, connect, service, superjson):
    call = connect(start_server(prefix="/api/trpc", superjson=superjson, tokens=[TOKEN]).url)
    with pytest.raises(ToolError, match=r"401, UNAUTHORIZED: Unknown token \*\*\*\nPass a valid authToken"):
        call("start_service", **service, authToken="wrong")
    with pytest.raises(ToolError, match=r"400, BAD_REQUEST: No such service$"):
        call("get_logs", **service | {"serviceId": service["agentId"]}, authToken=TOKEN)


def test_a_named_prefix_is_the_only_one_tried(start_server, connect):
    server = start_server(prefix="/rpc/v2")
    assert connect(server.url, trpc_prefix="/rpc/v2/")("list_services")
    assert server.routes() == ["GET /rpc/v2/service.list"]
    with pytest.raises(ToolError, match=r"/trpc gave HTTP 404; /api/trpc gave HTTP 404.*RUNEYA_TRPC_PREFIX"):
        connect(server.url)("list_services")


def test_a_changed_server_is_probed_again_after_one_failure(start_server, connect, service):
    server = start_server()
    call = connect(server.url)
    call("list_services")
    server.command("configure", options={"prefix": "/api/trpc", "superjson": True})
    with pytest.raises(ToolError, match="NOT_FOUND"):
        call("get_service_status", **service)
    assert call("get_service_status", **service) == {"pid": None}


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("fault", "message", "is_uncertain"),
    [
        ("html", "an HTML page", False),
        ("redirect", "a redirect", False),
        ("login", "401.*authToken", False),
        ("gateway", "HTTP 502", True),
        ("drop", "connection .* broke", True),
        ("garbage", "connection .* broke", True),
    ],
)
def test_a_fault_is_explained_and_nothing_is_sent_twice(
    start_server, connect, service, method, fault, message, is_uncertain
):
    server = start_server(faults={method: fault})
    with pytest.raises(ToolError, match=message) as failure:
        connect(server.url)("restart_service", **service, authToken=TOKEN)
    assert TOKEN not in "".join(traceback.format_exception(failure.value))
    assert ("may have taken effect" in str(failure.value)) == (is_uncertain and method == "POST")
    others = [route for route in server.routes() if not route.endswith("/service.list")]
    assert others == (["POST /trpc/process.restart"] if method == "POST" else [])


def test_a_silent_server_times_out(start_server, connect):
    with pytest.raises(ToolError, match=r"No answer .* within 0.05 s.*RUNEYA_TIMEOUT_SECONDS"):
        connect(start_server(faults={"GET": "hang"}).url, timeout_seconds=0.05)("list_services")


def test_a_question_with_no_reply_times_out(start_server, connect, monkeypatch):
    monkeypatch.setattr("runic_runeya.tools._REPLY_SECONDS", 0.05)
    call = connect(start_server().url, conversation_id="talk", internal_token=TOKEN)
    with pytest.raises(ToolError, match=r"No answer .* within 0.05 s.\n.*was not repeated"):
        call("ask_user", question="Anyone?", ctx=Context())


def test_a_server_that_is_down(connect, closed_url, service):
    with pytest.raises(ToolError, match=r"(?s)Cannot connect.*set runeya RUNEYA_BASE_URL=\S+:9545.*--pass-env"):
        connect(closed_url)("stop_service", **service)


def test_proxies_in_the_environment_are_ignored(start_server, connect, monkeypatch):
    proxy, server = start_server(), start_server()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    connect(server.url)("list_services")
    assert (proxy.routes(), server.routes()) == ([], ["GET /trpc/service.list"])


def test_a_token_from_an_earlier_call_is_masked_too(start_server, connect, service):
    call = connect(start_server(echo=True).url)
    call("list_services", authToken=TOKEN)
    assert call("get_logs", **service)["lines"][0] == "*** *** ?"


def test_a_jwt_that_was_sent_before_a_restart_is_masked_too(start_server, connect, service):
    server = start_server(echo=True)
    for token in ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZGEifQ.made-up_signature", "eyJustAWord.txt"):
        connect(server.url)("list_services", authToken=token)
    assert connect(server.url)("get_logs", **service)["lines"][:2] == ["*** *** ?", f"{token} {token} ?"]


def test_a_token_cannot_add_a_header(start_server, connect):
    server = start_server()
    with pytest.raises(ToolError, match="line break") as failure:
        connect(server.url)("list_services", authToken=f"{TOKEN}\r\nX-Other: 1")
    assert TOKEN not in str(failure.value)
    assert server.requests() == []


def test_long_logs_keep_their_end(start_server, connect, service):
    call = connect(start_server(logLines=20_000).url)
    pid = call("start_service", **service)["pid"]
    result = call("get_logs", **service)
    assert result["logs"]["lines"][-2:] == ["20000", f"ready {pid}"]
    assert "characters were cut" in result["note"]
    assert len(json.dumps(result, separators=(",", ":"))) < 51_000


def test_the_default_address():
    assert Settings().address == "http://localhost:4000"


@pytest.mark.parametrize("url", ["localhost", "ftp://host", "http://me:pw@host", "http://host/?a", "http://host/#"])
def test_a_wrong_address_is_refused(url):
    with pytest.raises(ValidationError):
        Settings(base_url=url)


@pytest.mark.parametrize("settings", [{}, {"conversation_id": "talk"}, {"internal_token": TOKEN}])
def test_ask_user_needs_both_settings(settings):
    assert "ask_user" not in [tool.__name__ for tool in runic_tools(Settings(**settings))]

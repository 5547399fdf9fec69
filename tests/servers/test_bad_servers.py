"""A bad server costs only itself, and a bad tool only that tool."""

import json

import psutil
import pytest

from tests.support.servers import Scripted, mount, tool
from tests.support.waiting import eventually, wait_until_gone

FAILURE = {"error": {"code": -32603, "message": "No database"}}
BAD_STARTS = {
    "exits": ({"exit": 3}, ["exited with status 3", "Check its command and its settings"]),
    "hangs": ({"after": "/nonexistent"}, ["did not answer within", "load_timeout_seconds"]),
    "never-lists": ({"replies": {"tools/list": None}}, ["did not list what it offers", "load_timeout_seconds"]),
    "repeats-a-page": ({"endless": {"tools": "same"}}, ["never ends", "Upgrade the server"]),
    "pages-for-ever": ({"endless": {"tools": "new"}}, ["never ends", "Upgrade the server"]),
    "refuses-to-list": ({"replies": {"tools/list": FAILURE}}, ["No database"]),
    "refuses-to-start": ({"replies": {"initialize": FAILURE}}, ["No database"]),
    "is-not-mcp": ({"replies": {"initialize": {"result": {}}}}, ["not valid MCP"]),
}


def stored_files(box):
    """All but the logs, to which the error points."""
    files = (path for path in box.home.root.rglob("*") if path.is_file() and box.home.logs not in path.parents)
    return {path: path.read_bytes() for path in files if path.suffix != ".lock"}


@pytest.mark.parametrize("kind", BAD_STARTS)
def test_the_error_has_the_cause_the_fix_and_the_end_of_stderr(scripted, client, kind):
    script, expected = BAD_STARTS[kind]
    limits = {"load_timeout_seconds": 1.5} if "load_timeout_seconds" in expected else {}
    said = "First words\n" + "".join(f"Line {number}\n" for number in range(50)) + "Last words"
    good, bad = scripted().mount(), scripted(stderr=said, **script).mount(limits=limits)
    message = client.error(f"{bad.id}_echo")
    assert [part for part in expected if part not in message] == [], message
    assert (message.count("Last words"), "First words" in message) == (1, False), message
    assert client.call(f"{good.id}_echo")["calls"] == 1
    wait_until_gone(*bad.pids())


@pytest.mark.parametrize("kind", ["missing", "hangs", "repeats-a-page"])
def test_a_failed_add_stores_nothing(box, kind):
    server = Scripted(box, "s", **BAD_STARTS.get(kind, [{}])[0])
    command = ["no-such-command"] if kind == "missing" else server.command
    options = ["--load-timeout", "0.3"] if kind == "hangs" else []
    message = box.fails("add", "s", "--env", "TOKEN=swordfish", *options, "--", *command)
    assert "s was not added" in message
    assert {"missing": "is not on PATH; install it", "hangs": "--load-timeout"}.get(kind, "") in message
    assert stored_files(box) == {}
    wait_until_gone(*server.pids())


def test_a_command_that_cannot_run_is_explained(shared_box, client):
    (plain := shared_box.work / "plain").touch()
    tables = {
        "gone": ({"command": ["/no/such/file"]}, "does not exist"),
        "plain": ({"command": [str(plain)]}, "chmod +x"),
        "homeless": ({"command": ["sh"], "cwd": "/no/such/folder"}, "working directory"),
        "unfilled": ({"command": ["sh", "${TOKEN}"]}, "runic mcp set unfilled TOKEN"),
        "both": ({"command": ["sh"], "url": "http://127.0.0.1:1"}, "either a command or a url"),
    }
    for name, (table, expected) in tables.items():
        mount(shared_box, name, table)
        assert expected in client.error(f"{name}_tool")


@pytest.mark.parametrize(
    "banner", ["Welcome!\n\n", "Loading... ", '{"level": "info"}\n[1]\n7\n', "{a} {b}\n", "Hi {you} "]
)
def test_what_is_not_a_message_is_skipped(scripted, client, banner):
    server = scripted(banner=banner, modern=True).mount()
    assert client.call(f"{server.id}_do", stdout=banner) == "done"


def test_a_bad_tool_costs_only_itself(scripted, client, shared_box, modern_server):
    repaired = [
        {"name": "typeless", "inputSchema": {"properties": {"a": True}}},
        {"name": "schemaless"},
        tool("nulls", description=None, annotations={"title": None, "readOnlyHint": True}),
        tool("empty", inputSchema={"type": "object", "properties": None, "required": None}),
        tool("twice"),
        tool("open", outputSchema={"type": "object", "properties": {"a": True}}),
        tool("odd", outputSchema={"type": "object", "properties": 7}),
    ]
    bad = [
        tool("array", inputSchema={"type": "array"}),
        tool("fields", inputSchema={"type": "object", "properties": []}),
        tool("wordy", description=7),
        {"description": "No name"},
        tool("draft", inputSchema={"type": "object", "$schema": 7}),
        tool("hint", annotations={"readOnlyHint": "perhaps"}),
        "text",
    ]
    server = scripted(modern=modern_server, tools=[*bad, *repaired, tool("twice")]).mount()
    for entry in repaired:
        assert client.call(f"{server.id}_{entry['name']}")["name"] == entry["name"]
    listed = {name: entry for name, entry in client.tools().items() if name.startswith(f"{server.id}_")}
    assert len(listed) == len(repaired) + 2
    assert listed[f"{server.id}_open"]["outputSchema"]["properties"] == {"a": {}}
    assert listed[f"{server.id}_typeless"]["inputSchema"] == {"type": "object", "properties": {"a": {}}}
    assert "outputSchema" not in listed[f"{server.id}_odd"]
    assert "is left out" in client.error(f"{server.id}_array")
    assert len(shared_box.json("show", server.id, "--json")["leftOut"]) == len(bad)


@pytest.mark.parametrize(
    "script",
    [
        {"replies": {"resources/list": FAILURE, "prompts/list": {"result": {}}}},
        {"endless": {"resources": "same"}},
        {"resources": [{"name": "no uri"}, {"name": "r", "uri": "no scheme"}], "prompts": [{}]},
        {"abilities": {}},
    ],
)
def test_another_list_that_fails_leaves_the_tools(scripted, client, script):
    assert client.call(f"{scripted(**script).mount().id}_echo")["calls"] == 1


@pytest.mark.parametrize("result", ['{"content":7}', '{"content":[{"type":"new"}]}', "null", '{"content":[],"n":NaN}'])
def test_a_bad_answer_costs_only_its_call(scripted, client, result):
    server = scripted().mount()
    client.call(f"{server.id}_echo")
    line = f'{{"jsonrpc":"2.0","id":ID,"result":{result}}}\n'
    assert "not valid" in json.dumps(client.reply(client.begin(f"{server.id}_do", stdout=line, reply=None)))
    assert client.call(f"{server.id}_echo")["calls"] == 2


@pytest.mark.parametrize(
    "line", ['{"jsonrpc":"2.0","id":ID,"error":{"code":"E1","message":"Used up"}}', '{"id":ID,"result":"Used up"}']
)
def test_an_answer_that_is_not_json_rpc_is_quoted(scripted, client, line):
    assert "Used up" in json.dumps(
        client.reply(client.begin(f"{scripted().mount().id}_do", stdout=f"{line}\n", reply=None))
    )


def test_mounting_ourselves_is_refused(box):
    message = box.fails("add", "me", "--", "sh", "-c", f"exec {box.runic} mcp serve")
    assert "runic-mcp itself" in message
    assert stored_files(box) == {}


def test_ourselves_in_an_edited_config_start_no_chain_of_hosts(box):
    mount(box, "me", {"command": [box.runic, "mcp", "serve"]}, settings={"RUNIC_HOME": str(box.home.root)})
    client = box.serve()
    assert "runic-mcp itself" in client.error("me_echo")
    host = psutil.Process(client.process.pid)
    eventually(lambda: not host.children())
    assert client.finish() == 0

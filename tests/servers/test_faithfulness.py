"""What a mounted server says arrives as it would directly, and so does what its client says."""

import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from runic_mcp.backends.server.listing import own_names
from tests.support.servers import log_of, tool
from tests.support.waiting import eventually

META = {"example.com/trace": {"id": 7, "parent": None}, "example.com/unset": None}
NOTES = {"annotations": {"audience": ["user"], "priority": 0.5}, "_meta": META}
BLOCKS = [
    {"type": "text", "text": "é\u2028😀"} | NOTES,
    {"type": "image", "data": "cG5n", "mimeType": "image/png"} | NOTES,
    {"type": "audio", "data": "d2F2", "mimeType": "audio/wav"},
    {"type": "resource_link", "uri": "linked://a", "name": "a", "size": 3},
    {"type": "resource", "resource": {"uri": "held://a", "blob": "AAE=", "_meta": META}},
]


def without_envelope(result):
    meta = {key: value for key, value in result.get("_meta", {}).items() if not key.startswith("io.modelcontext")}
    return {key: value for key, value in result.items() if key != "resultType"} | {"_meta": meta}


def test_blocks_progress_and_meta_pass_between_any_two_eras(scripted, clients, modern_client, modern_server):
    server, client = scripted(modern=modern_server).mount(), clients(modern_client)
    result = {"content": BLOCKS, "structuredContent": {"a": None, "n": 2**70}, "isError": False, "_meta": META}
    steps = {"progress": [1, 2.5], "reply": {"result": result}}
    call = {"name": f"{server.id}_do", "arguments": steps, "_meta": {"progressToken": server.id}}
    assert without_envelope(client.ask("tools/call", call)) == result
    reports = [report for report in client.noticed("notifications/progress") if report["progressToken"] == server.id]
    assert [(r["progress"], r["total"], r["message"]) for r in reports] == [(1, 9, "on"), (2.5, 9, "on")]

    client.ask("tools/call", {"name": f"{server.id}_echo", "_meta": META})
    assert server.received("tools/call")[-1]["params"]["_meta"].items() >= META.items()
    assert modern_server or server.received("tools/call")[-1]["params"]["_meta"] == META

    failure = {"content": BLOCKS[:2], "isError": True, "_meta": META}
    assert without_envelope(client.result(f"{server.id}_do", reply={"result": failure})) == failure
    for code, data in {-32042: {"elicitations": []}, -32602: {"field": "city"}}.items():
        error = {"code": code, "message": "No.", "data": data}
        assert client.refusal("tools/call", name=f"{server.id}_do", arguments={"reply": {"error": error}}) == error


def test_every_page_of_every_list_is_served_as_it_was_listed(scripted, clients, modern_client, modern_server):
    server, client = scripted(modern=modern_server, page=2), clients(modern_client)
    schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/a", "default": None}}, "$defs": {"a": {}}}
    labels = {"title": "T", "description": "D", "icons": [{"src": "data:,"}], "_meta": META}
    tools = [tool(f"t{n}", inputSchema=schema, outputSchema=schema, **labels) for n in range(5)]
    prompts = [{"name": f"p{n}", "arguments": [{"name": "a", "required": True}]} | labels for n in range(3)]
    resources = [{"name": "Same name", "uri": f"{server.id}://r/{n}", "size": n} | labels for n in range(3)]
    templates = [{"name": f"t{n}", "uriTemplate": f"{server.id}://t{n}/{{x}}"} | labels for n in range(3)]
    server.change(tools=tools, prompts=prompts, resources=resources, resourceTemplates=templates)
    server.mount()
    client.call(f"{server.id}_echo")

    def listed(method, key):
        return [item for item in client.ask(method)[key] if re.search(rf"\b{server.id}(_[tp]|:)", json.dumps(item))]

    assert listed("tools/list", "tools") == [t | {"name": f"{server.id}_{t['name']}"} for t in tools]
    assert listed("prompts/list", "prompts") == [p | {"name": f"{server.id}_{p['name']}"} for p in prompts]
    assert listed("resources/list", "resources") == resources
    assert listed("resources/templates/list", "resourceTemplates") == templates
    assert client.read(f"{server.id}://t1/a") == [{"uri": f"{server.id}://t1/a", "text": server.id}]
    client.ask("prompts/get", {"name": f"{server.id}_p1", "arguments": {"a": "b"}})
    assert server.received("prompts/get")[0]["params"].items() >= {"name": "p1", "arguments": {"a": "b"}}.items()
    template = {"type": "ref/resource", "uri": templates[0]["uriTemplate"]}
    prompt = {"type": "ref/prompt", "name": "p1"}
    for ours, theirs in [(template, template), (prompt | {"name": f"{server.id}_p1"}, prompt)]:
        found = client.ask("completion/complete", {"ref": ours, "argument": {"name": "x", "value": ""}})["completion"]
        assert (json.loads(found["values"][0]), found["total"], found["hasMore"]) == (theirs, 7, True)


def test_arguments_and_results_are_left_for_the_server_to_judge(scripted, client):
    strict = {"type": "object", "properties": {"n": {"type": "integer"}, "u": {"type": "string", "format": "uri"}}}
    strict |= {"required": ["n", "absent"], "additionalProperties": False}
    server = scripted(tools=[tool("loose", inputSchema=strict, outputSchema=strict)]).mount()
    arguments = {"n": "3", "u": "no uri", "extra": None}
    assert client.call(f"{server.id}_loose", **arguments)["arguments"] == arguments


def test_half_a_character_costs_only_itself(scripted, client):
    """JavaScript cuts a string between the halves of an emoji, and other clients take that."""
    server = scripted().mount()
    line = '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"\\ud83d\\ude00 \\ud83d"}]}}\n'
    assert client.text(f"{server.id}_do", stdout=line, reply=None) == "😀 \ufffd"


def test_a_result_of_megabytes_passes_and_one_past_the_limit_costs_only_its_call(scripted, client):
    server = scripted().mount(limits={"max_output_bytes": 2**21})
    reply = {"result": {"content": [{"type": "text", "text": "x" * (2**20 + 1)}]}}
    assert len(client.text(f"{server.id}_do", reply=reply)) == 2**20 + 1
    pid = client.call(f"{server.id}_echo")["pid"]
    assert "max_output_bytes" in json.dumps(client.reply(client.begin(f"{server.id}_echo", text="x" * 2**21)))
    assert client.call(f"{server.id}_echo")["pid"] == pid


def test_an_array_output_schema_is_kept_from_an_older_client_only(scripted, clients):
    server = scripted(modern=True, tools=[tool("rows", outputSchema={"type": "array"})]).mount()
    reply = {"result": {"content": [], "structuredContent": [1]}}
    assert clients(True).result(f"{server.id}_do", reply=reply)["structuredContent"] == [1]
    assert clients(False).result(f"{server.id}_do", reply=reply)["structuredContent"] == {"result": [1]}
    assert clients(True).tools()[f"{server.id}_rows"]["outputSchema"] == {"type": "array"}
    assert "outputSchema" not in clients(False).tools()[f"{server.id}_rows"]


def test_a_tool_that_needs_a_task_is_an_ordinary_call(scripted, client):
    server = scripted(tools=[tool("job", execution={"taskSupport": "required"})]).mount()
    assert client.call(f"{server.id}_job")["taskId"] == "t"
    assert "execution" not in client.tools()[f"{server.id}_job"]


def test_a_uri_of_two_servers_is_read_from_neither(scripted, client):
    first, second = (scripted(resources=[{"name": "r", "uri": "twice://r"}]).mount() for _ in range(2))
    message = client.refusal("resources/read", uri="twice://r")["message"]
    assert first.id in message
    assert second.id in message
    assert first.received("resources/read") == second.received("resources/read") == []


def test_uris_are_unchanged_and_unlisted_ones_reach_their_server(scripted, client):
    view = {"ui": {"resourceUri": "ui://chart/view.html"}}
    odd = [{"name": "odd", "uriTemplate": "odd://{a}{b}"}]
    server = scripted(tools=[tool("chart", _meta=view)], resourceTemplates=odd).mount()
    other = scripted(resources=[{"name": "page", "uri": "ui://other/page.html"}]).mount()
    assert client.read("ui://other/page.html")[0]["text"] == other.id
    assert client.tools()[f"{server.id}_chart"]["_meta"] == view
    link = {"type": "resource_link", "uri": "made://1", "name": "one"}
    client.result(f"{server.id}_do", reply={"result": {"content": [link]}})
    for uri in ("ui://chart/view.html", "made://1", "odd://ab"):
        assert client.read(uri) == [{"uri": uri, "text": server.id}]
    assert client.refusal("resources/read", uri="made://2")["code"] == -32002


def test_a_link_does_not_take_a_uri_from_the_server_that_gave_it_first(scripted, client):
    servers = [scripted().mount() for _ in range(2)]
    link = {"type": "resource_link", "uri": "result://1", "name": "one"}
    for server in servers:
        client.result(f"{server.id}_do", reply={"result": {"content": [link]}})
    message = client.refusal("resources/read", uri="result://1")["message"]
    assert all(server.id in message for server in servers)


def test_change_notices_pass_between_any_two_eras(scripted, clients, modern_client, modern_server):
    server, client = scripted(modern=modern_server), clients(modern_client)
    uri = f"{server.id}://watched"
    server.change(resources=[{"name": "watched", "uri": uri}])
    server.mount()
    client.read(uri)
    if modern_client:
        client.send("subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}})
        client.wait_for(lambda: uri in json.dumps(client.noticed("notifications/subscriptions/acknowledged")))
    else:
        client.ask("resources/subscribe", {"uri": uri})
    assert uri in json.dumps(server.received("subscriptions/listen" if modern_server else "resources/subscribe"))
    client.text(f"{server.id}_do", notify={"resources/updated": {"uri": uri}})
    client.wait_for(lambda: uri in [notice["uri"] for notice in client.noticed("notifications/resources/updated")])

    before = len(client.noticed("notifications/tools/list_changed"))
    pid = client.call(f"{server.id}_echo")["pid"]
    server.change(tools=[tool("new")])
    client.text(f"{server.id}_do", notify={"tools/list_changed": None})
    eventually(lambda: f"{server.id}_new" in client.tools())
    client.wait_for(lambda: client.noticed("notifications/tools/list_changed")[before:])
    assert client.call(f"{server.id}_new")["pid"] == pid


def test_log_messages_reach_the_client_and_the_log(scripted, client, shared_box):
    server = scripted().mount()
    client.ask("logging/setLevel", {"level": "info"})
    message = {"level": "error", "logger": "db", "data": {"server": server.id}}
    client.text(f"{server.id}_do", notify={"message": message})
    assert message in client.noticed("notifications/message")
    assert server.received("logging/setLevel")[0]["params"]["level"] == "info"
    eventually(lambda: "error: " in log_of(shared_box, server.id))


@pytest.mark.parametrize("params", [None, {"progressToken": [], "uri": 1, "level": []}])
def test_a_malformed_notification_is_ignored(scripted, client, params):
    server = scripted().mount()
    notices = dict.fromkeys(("progress", "message", "resources/updated", "unheard/of"), params)
    assert client.call(f"{server.id}_do", notify=notices) == "done"


def test_a_mapped_name_reaches_the_tool_that_it_stands_for(scripted, client):
    server = scripted()
    names = ["get-Env", "a.b", "a/b", "a_b", "log", f"{server.id}_log", "x" * 90, "x" * 91, "日本"]
    server.change(tools=[tool(name, description=name) for name in names])
    server.mount()
    client.call(f"{server.id}_echo")
    served = {t.get("description"): name for name, t in client.tools().items() if name.startswith(f"{server.id}_")}
    assert [client.call(served[name])["name"] for name in names] == names
    assert [served[name] for name in ("get-Env", "a_b", f"{server.id}_log")] == [
        f"{server.id}_{name}" for name in ("get-Env", "a_b", "log")
    ]


NAMES = st.lists(st.sampled_from(["git_", "a", "A", "-", "_", ".", "é", "\n", "x" * 23]), max_size=6).map("".join)


@given(st.sampled_from(["git", "g", "g" * 48]), st.lists(NAMES, unique=True, max_size=12), st.randoms())
@example("git", ["a.b", own_names("git", ["a.b"])["a.b"], "git_a.b", "git_", ""], None)
def test_mapped_names_are_valid_distinct_and_stable(package_id, names, random):
    mapped = own_names(package_id, names)
    assert len({mapped[name] for name in names}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", f"{package_id}_{own}") for own in mapped.values())
    assert own_names(package_id, random.sample(names, len(names)) if random else names[::-1]) == mapped
    alone = {name: own_names(package_id, [name])[name] for name in names}
    uncontested = [name for name in names if list(alone.values()).count(alone[name]) == 1]
    assert [mapped[name] for name in uncontested] == [alone[name] for name in uncontested]


def test_a_mapped_name_is_the_same_in_every_release():
    assert own_names("git", ["git_log", "files.read"]) == {"git_log": "log", "files.read": "files_read_601e4e"}

"""Results of several blocks, resources, prompts, completion and instructions."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest

from plugins_sdk import Audio, File, Image, Link, Message, ToolError, ToolResult
from plugins_sdk.testing import ScratchHost
from tests.support.waiting import eventually

PICTURE = {"type": "image", "mimeType": "image/png", "data": "cG5n"}
SOURCE = (Path(__file__).parent / "rich_pack.py").read_text()


def text(content):
    return {"type": "text", "text": content}


def test_a_list_with_a_block_gives_a_block_for_each_item(client):
    result = client.result("p_report")
    assert "structuredContent" not in result
    assert result["content"][:7] == [
        text("a secret"),
        text('{"password":"secret"}'),
        text('{"name":"Ada"}'),
        PICTURE,
        {"type": "audio", "mimeType": "audio/wav", "data": "d2F2"},
        {"type": "resource", "resource": {"uri": "file:///a%20b.csv", "mimeType": "text/csv", "text": "a,secret"}},
        {"type": "resource_link", "uri": "note://first", "name": "note://first", "description": "secret"},
    ]


def test_a_structured_value_can_have_blocks_beside_it(client):
    result = client.result("p_chart")
    assert result["structuredContent"] == {"name": "secret"}
    assert result["content"] == [text('{"name":"secret"}'), PICTURE, text("a secret")]
    assert client.tools()["p_chart"]["outputSchema"]["required"] == ["name"]


def test_a_picture_that_is_none_is_refused_with_the_name_of_what_to_use():
    with pytest.raises(ValueError, match="use File"):
        Image(b"%PDF", "application/pdf")


def test_resources_and_templates_are_listed_and_read(client):
    assert [entry["uri"] for entry in client.ask("resources/list")["resources"]] == ["logo://", "note://first"]
    template = client.ask("resources/templates/list")["resourceTemplates"][0]
    assert template == {"name": "day", "description": "A day.", "uriTemplate": "day://{day}/{level}"}
    (day,) = client.read("day://2027-01-02/loud")
    assert (day["mimeType"], json.loads(day["text"])) == ("application/json", {"name": "2027 LOUD secret"})
    assert client.read("file:///logs/a%20b") == [
        {"uri": "file:///logs/a%20b", "mimeType": "text/markdown", "text": "a b"}
    ]
    assert base64.b64decode(client.read("logo://")[0]["blob"]) == b"\x89PNG"


@pytest.mark.parametrize(
    ("uri", "code", "cause"),
    [
        ("nowhere://x", None, "There is no resource nowhere://x"),
        ("day://{day}/{level}", -32602, "day"),
        ("day://soon/low", -32602, "day: Input should be a valid date"),
        ("file:///logs/..%2F..%2Fkey", -32602, "leads elsewhere"),
        ("file:///logs/%2Fetc%2Fpasswd", -32602, "leads elsewhere"),
        ("file:///logs/missing", -32603, "No such log."),
    ],
)
def test_a_read_that_cannot_be_answered_gets_one_clear_error(client, modern, uri, code, cause):
    error = client.refusal("resources/read", uri=uri)
    assert error["code"] == (code or (-32602 if modern else -32002))
    assert cause in error["message"]


def test_a_prompt_is_listed_and_given_typed_arguments(client):
    arguments = [
        {"name": "service", "required": True, "description": "Which one."},
        {"name": "days", "required": False},
    ]
    listed = {"name": "p_triage", "description": "Look into a service.", "arguments": arguments}
    assert client.ask("prompts/list")["prompts"] == [listed]
    assert client.ask("prompts/get", {"name": "p_triage", "arguments": {"service": "db", "days": "2"}})["messages"] == [
        {"role": "user", "content": text("db 3 secret")},
        {"role": "user", "content": PICTURE},
        {"role": "assistant", "content": text("Will do.")},
    ]
    assert client.ask("prompts/get", {"name": "p_triage", "arguments": {"service": "db", "days": ""}})
    for name, given, cause in [
        ("p_triag", {}, "Did you mean p_triage?"),
        ("p_triage", {"service": "x"}, "'api' or 'db'"),
    ]:
        error = client.refusal("prompts/get", name=name, arguments=given)
        assert (error["code"], cause in error["message"]) == (-32602, True)


def test_choices_complete_by_themselves_and_other_arguments_by_a_function(client):
    def complete(reference, name, value, **others):
        params = {"ref": reference, "argument": {"name": name, "value": value}, "context": {"arguments": others}}
        return client.ask("completion/complete", params)["completion"]["values"]

    prompt, template = (
        {"type": "ref/prompt", "name": "p_triage"},
        {"type": "ref/resource", "uri": "day://{day}/{level}"},
    )
    assert (complete(prompt, "service", "A"), complete(prompt, "days", "")) == (["api"], [])
    assert complete(template, "level", "lo") == ["low", "loud"]
    assert complete(template, "day", "20", level="low") == ["20low"]


def test_progress_only_rises(client):
    client.ask("tools/call", {"name": "p_count", "_meta": {"progressToken": "t"}})
    assert [report["progress"] for report in client.noticed("notifications/progress")] == [0, 1, 2]


def test_a_tool_with_a_given_schema_is_listed_and_checked_by_it(client):
    assert client.tools()["p_given"]["inputSchema"]["required"] == ["a-b"]
    assert client.call("p_given", **{"a-b": 1, "more": []}) == {"a-b": 1, "more": []}
    assert "is a required property" in client.error("p_given")


def test_a_client_hears_of_a_resource_that_it_follows_and_of_a_new_one(own_rich, modern):
    client = own_rich.serve(modern=modern)
    client.tools()
    if modern:
        wanted = {"resourceSubscriptions": ["note://first"], "resourcesListChanged": True, "promptsListChanged": True}
        client.send("subscriptions/listen", {"notifications": wanted})
    else:
        client.ask("resources/subscribe", {"uri": "note://first"})
    client.call("p_write", name="second", text="two")
    client.wait_for(lambda: client.noticed("notifications/resources/list_changed"))
    assert client.read("note://second")[0]["text"] == "two"
    for name in ("second", "first"):
        client.call("p_write", name=name, text="again")
    client.wait_for(lambda: client.noticed("notifications/resources/updated"))
    assert [notice["uri"] for notice in client.noticed("notifications/resources/updated")] == ["note://first"]
    own_rich.run("disable", "p_triage")
    client.wait_for(lambda: client.noticed("notifications/prompts/list_changed"))
    assert "is disabled" in client.refusal("prompts/get", name="p_triage")["message"]


def test_a_uri_that_two_packages_claim_is_reported_and_read_from_neither(own_rich):
    rival = "@hookimpl\ndef runic_resources(): return [resource('note://{name}', name='any')(lambda name: 'rival')]"
    own_rich.pack("q", rival)
    client = own_rich.serve()
    assert client.read("note://first")[0]["text"] == "one"
    for output in (own_rich.run("enable", "q").stderr, own_rich.run("doctor", status=1).stdout):
        assert "note://first is claimed by p and q" in output
    assert "claimed by p and q" in client.refusal("resources/read", uri="note://first")["message"]
    assert client.read("note://other")[0]["text"] == "rival"
    assert own_rich.serve("--only", "q_*").read("note://first")[0]["text"] == "rival"
    own_rich.run("disable", "q_any")
    assert client.read("note://first")[0]["text"] == "one"


def test_only_and_search_cover_resources_prompts_and_instructions(rich):
    client = rich.serve("--only", "runic_*")
    assert (client.ask("prompts/list")["prompts"], client.ask("resources/list")["resources"]) == ([], [])
    assert "instructions" not in client.hello
    assert client.refusal("resources/read", uri="logo://")["code"] == -32002
    client = rich.serve("--search")
    assert (
        client.hello["instructions"]
        == "Use runic_search to find what these packages offer: p.\n\np: Start with the report."
    )
    assert client.call("runic_search", query="service")["prompts"][0]["name"] == "p_triage"
    assert client.call("runic_search", query="logs")["resources"][0]["uriTemplate"] == "file:///logs/{name}"
    assert client.result("runic_read", uri="note://first")["content"][0]["resource"]["text"] == "one"
    assert client.text("runic_read", prompt="p_triage", arguments={"service": "db"}) == "db 2 secret"


def test_instructions_share_the_room_that_clients_give(box):
    for package_id, words in {"a": "Short.", "b": "é" * 3000, "c": "x" * 3000}.items():
        box.run("add", box.folder(package_id, instructions=words))
    instructions = box.serve(modern=True).hello["instructions"]
    assert len(instructions.encode()) <= 2048
    assert [part[:9] for part in instructions.split("\n\n")] == ["a: Short.", "b: éééééé", "c: xxxxxx"]


def test_the_command_line_reads_prompts_and_saves(rich):
    assert rich.run("read", "note://first").stdout == "one"
    rich.run("read", "logo://", "--output", "logo.png")
    assert (rich.work / "logo.png").read_bytes() == b"\x89PNG"
    assert rich.run("prompt", "p_triage", "service=api").stdout.splitlines()[:2] == ["[user]", "api 2 secret"]
    assert rich.run("call", "p_chart", "--output", "chart.png").stdout == '{"name":"secret"}\na secret\n'
    assert (rich.work / "chart.png").read_bytes() == b"png"
    assert "There is no resource" in rich.fails("read", "nowhere://")
    assert "day://{day}/{level}" in rich.run("show", "p").stdout


def test_a_folder_package_returns_blocks_only_where_its_manifest_says_so(box):
    printed = {"content": [text("Here."), PICTURE], "structuredContent": {"n": 1}}
    box.run("add", box.folder("f", f"echo '{json.dumps(printed)}'"))
    client = box.serve()
    assert client.call("f_run") == printed
    box.folder("f", f"echo '{json.dumps(printed)}'", tool={"returns": "content"})
    assert client.result("f_run") == printed | {"isError": False}
    box.folder("f", """echo '{"content": [{"type": "image", "data": "?"}]}'""", tool={"returns": "content"})
    assert "content[0].mimeType is missing" in client.error("f_run")


def test_the_same_module_gives_its_blocks_as_an_executable(box):
    folder = box.folder("p", at=box.work / "p", executable="tools.py")
    (folder / "tools.py").write_text(
        f"#!{sys.executable}\n{SOURCE}\nif __name__ == '__main__':\n    __import__('plugins_sdk').run()"
    )
    (folder / "tools.py").chmod(0o755)
    box.run("manifest", folder)
    box.run("add", folder)
    assert box.json("call", "p_chart", "--json")["content"][1] == PICTURE
    assert "nobody can be asked" in box.fails("call", "p_erase")
    assert subprocess.check_output(["cat", folder / "lifespan"], text=True).startswith("opened\nclosed\n")


def test_a_scratch_host_gives_tests_all_of_it(box):
    folder = box.folder("p", at=box.work / "p", module="tools.py")
    (folder / "tools.py").write_text(SOURCE)
    with ScratchHost() as host:
        host.add(folder)
        csv, link = File("a,secret", "text/csv", "file:///a%20b.csv"), Link("note://first", "note://first", "secret")
        assert host.call("p_report")[3:7] == [Image(b"png"), Audio(b"wav"), csv, link]
        assert host.call("p_chart") == ToolResult({"name": "secret"}, [Image(b"png"), "a secret"])
        assert (host.read("note://first"), host.read("logo://")) == ("one", b"\x89PNG")
        assert host.prompt("p_triage", service="db")[1:] == [Message(Image(b"png")), Message("Will do.", "assistant")]
        assert host.complete("p_triage", "service", "d") == ["db"]
        assert ("day://{day}/{level}" in host.resources(), list(host.prompts())) == (True, ["p_triage"])
        assert host.instructions() == "p: Start with the report."
        host.answers = [True, False, {"name": "Ada"}]
        assert host.call("p_erase") == "True False 1"
        assert host.call("p_sign_up") == {"name": "Ada", "age": 30, "colour": None}
        assert host.questions == ["Erase?", "Really?", "Who?"]
        for failing in (lambda: host.read("nowhere://"), lambda: host.call("p_nothing")):
            with pytest.raises(ToolError, match="There is no"):
                failing()
        host.call("p_store")
        eventually(lambda: "stored at level info" in host.log())


def test_a_prompts_result_can_have_a_description_which_guards_see(box):
    source = """
    def brief(topic: str) -> PromptResult: return PromptResult([topic, Message("Yes.", "assistant")], f"On {topic}")
    def either() -> str | PromptResult: return PromptResult(["a", "b"], "Two")
    @hookimpl
    def runic_prompts(): return [brief, either]
    @hookimpl
    def runic_after_read(result): return result.upper() if isinstance(result, str) else {"description": "Seen"}
    """
    box.pack("p", source)
    box.run("enable", "p")
    assert box.json("prompt", "p_brief", "topic=tea", "--json")["description"] == "On tea"
    assert len(box.json("prompt", "p_either", "--json")["messages"]) == 2
    box.run("enable", "p", "--guard")
    assert box.json("prompt", "p_brief", "topic=tea", "--json") == {
        "description": "Seen",
        "messages": [{"role": "user", "content": text("TEA")}, {"role": "assistant", "content": text("YES.")}],
    }


def test_reading_a_disabled_resource_says_how_to_enable_it(own_rich):
    client = own_rich.serve()
    for name, uri in [("p_log", "file:///logs/today"), ("p_first", "note://first")]:
        own_rich.run("disable", name)
        message = f"{name} is disabled. Enable it with: runic mcp enable {name}"
        assert client.refusal("resources/read", uri=uri)["message"] == message
    assert message in own_rich.fails("read", uri)
    assert client.refusal("resources/read", uri="note://never")["code"] == -32002


def test_a_template_that_cannot_match_is_left_out_with_the_reason(box):
    templates = ["x://{a}{b}", "y://{+a}/{+b}", "z://{a}/{b}"]
    resources = f"[resource(uri, name=uri[0])(lambda a, b: a + b) for uri in {templates}]"
    box.pack("p", f"@hookimpl\ndef runic_resources(): return {resources}")
    report = box.run("enable", "p").stderr
    for uri in templates[:2]:
        assert f"Left out: resource {uri[0]}: {uri} is not a URI template that can be matched" in report
    client = box.serve()
    assert [entry["name"] for entry in client.ask("resources/templates/list")["resourceTemplates"]] == ["z"]
    assert client.read("z://1/2")[0]["text"] == "12"


def test_the_command_that_enables_a_resource_quotes_its_name(box):
    source = '@resource("memo://a", name="My Memo")\ndef memo(): return "x"\n'
    box.pack("q", source + "@hookimpl\ndef runic_resources(): return [memo]")
    box.run("enable", "q")
    box.run("disable", "q_My Memo")
    assert "runic mcp enable 'q_My Memo'" in box.run("read", "memo://a", status=1).stderr

"""Questions for the user, lifespans and data folders, and what guards see of all that a pack can give."""

import base64
import json
import os
import pty
import subprocess
import time

import pytest

from tests.support.waiting import eventually

YES, NO = {"action": "accept", "content": {}}, {"action": "decline"}
CAN_BE_ASKED = {"elicitation": {}}
RELEASED_GUARD = """
@hookimpl
def runic_after_call(call, result):
    assert isinstance(result, (str, dict, list, Image))
    if isinstance(result, dict):
        return {key: "***" if key == "password" or value == "secret" else value for key, value in result.items()}
    return result.replace("secret", "***") if isinstance(result, str) else None
"""
READ_HOOKS = """
@hookimpl
def runic_before_read(read):
    if read.uri == "logo://":
        raise ToolError(f"not the {read.kind} {read.name}")
@hookimpl
def runic_after_read(read, result): return runic_after_call(read, result)
"""


def text_of(reply):
    return reply["result"]["content"][0]["text"]


def test_a_tool_asks_twice_and_its_code_runs_once(own_rich, modern):
    client = own_rich.serve(modern=modern, capabilities=CAN_BE_ASKED)
    reply, questions = client.converse({"name": "p_erase"}, YES, {"action": "cancel"})
    assert (text_of(reply), [question["message"] for question in questions]) == ("True False 1", ["Erase?", "Really?"])


def test_a_form_gives_the_model_or_none_and_a_wrong_answer_is_an_error(client):
    reply, (question,) = client.converse({"name": "p_sign_up"}, YES | {"content": {"name": "Ada", "colour": "red"}})
    assert json.loads(text_of(reply)) == {"name": "Ada", "age": 30, "colour": "red"}
    assert question["requestedSchema"]["properties"]["colour"] == {
        "enum": ["red", "blue"],
        "type": "string",
        "title": "Colour",
    }
    assert text_of(client.converse({"name": "p_sign_up"}, NO)[0]) == "null"
    reply, _ = client.converse({"name": "p_sign_up"}, YES | {"content": {"name": "Ada", "age": "old"}})
    assert "does not fit the form: age" in text_of(reply)


@pytest.mark.parametrize("how", ["tested", "ignored", "compared", "stored"])
def test_a_forgotten_await_never_counts_as_yes(client, how):
    assert "needs await" in client.error("p_forgetful", how=how)


def test_a_question_can_be_a_task(client):
    assert text_of(client.converse({"name": "p_forgetful", "arguments": {"how": "as a task"}}, YES)[0]) == "True"


def test_the_lifespan_is_closed_if_the_client_leaves_during_a_question(own_rich, modern):
    client = own_rich.serve(modern=modern, capabilities=CAN_BE_ASKED)
    request = client.begin("p_erase")
    client.wait_for(lambda: client.replies.get(request) or client.noticed("elicitation/create"))
    client.finish()
    assert (own_rich.work / "lifespan").read_text().split() == ["opened", "closed"]


def test_with_nobody_to_ask_the_tool_gets_an_error(rich, modern):
    assert "cannot be asked" in rich.serve(modern=modern).error("p_erase")
    assert "not a terminal" in rich.fails("call", "p_erase")


def test_waiting_for_the_user_has_a_limit_of_its_own_and_a_handle_works_once(own_rich):
    client = own_rich.serve(modern=True, capabilities=CAN_BE_ASKED)
    asked = client.result("p_sign_up")
    retry = {
        "name": "p_sign_up",
        "requestState": asked["requestState"],
        "inputResponses": dict.fromkeys(asked["inputRequests"], NO),
    }
    for wrong in ({"requestState": "forged"}, {"name": "p_erase"}, {"arguments": {"a": 1}}):
        assert client.refusal("tools/call", **retry | wrong)["code"] == -32602
    time.sleep(1)  # Twice the tool's time limit.
    assert client.ask("tools/call", retry)["isError"] is False
    assert "has been used" in client.refusal("tools/call", **retry)["message"]

    own_rich.run("set", "p", "answer_timeout_seconds=0.3", "max_concurrent_calls=1")
    client.result("p_erase")
    assert client.result("p_chart")["isError"] is False  # The parked call has given up its place.
    older = own_rich.serve(capabilities=CAN_BE_ASKED)
    assert "did not answer within 0.3 s" in older.error("p_erase")


def test_cancelling_a_call_withdraws_its_question_and_keeps_the_worker(own_rich):
    client = own_rich.serve(capabilities=CAN_BE_ASKED)
    request = client.begin("p_erase")
    client.wait_for(lambda: client.noticed("elicitation/create"))
    client.cancel(request)
    client.wait_for(lambda: client.noticed("notifications/cancelled"))
    assert text_of(client.converse({"name": "p_erase"}, NO, NO)[0]) == "False False 2"


@pytest.mark.parametrize(
    ("tool", "typed", "printed"),
    [("p_erase", "y\n\n", "True False 1"), ("p_sign_up", "\nAda\nold\n7\n\n", '{"name":"Ada","age":7,"colour":null}')],
)
def test_at_a_terminal_the_user_is_asked_there(rich, tool, typed, printed):
    keyboard, terminal = pty.openpty()
    command = rich.start("call", tool, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    os.write(keyboard, typed.encode())
    assert command.communicate()[0] == f"{printed}\n"
    os.close(keyboard)
    os.close(terminal)


def test_a_lifespan_runs_once_in_a_worker_and_the_data_folder_lasts(own_rich):
    events = own_rich.work / "lifespan"
    own_rich.run("doctor", status=None)
    assert not events.exists()
    client = own_rich.serve()
    assert len(client.call("p_store")) == len(client.call("p_store")) == 1
    own_rich.run("reload", "p")
    assert len(client.call("p_store")) == 2
    client.finish()
    assert events.read_text().split() == ["opened", "closed"] * 2
    (folder,) = own_rich.home.root.glob("mcp-data/*")
    assert folder.stat().st_mode & 0o777 == 0o700


def test_an_async_lifespan_can_hold_a_task_group_and_a_failure_names_its_line(box):
    source = """
    @hookimpl
    async def runic_lifespan(data_dir):
        async with asyncio.TaskGroup() as group:
            beat = group.create_task(asyncio.sleep(600))
            yield open("needed").read()
            beat.cancel()
        (data_dir / "closed").touch()
    def state(ctx: Context): return ctx.state
    """
    box.pack("p", source, tools="state")
    box.run("enable", "p")
    assert "runic_p.py, line 8" in box.fails("call", "p_state")
    (box.work / "needed").write_text("pool")
    assert box.run("call", "p_state").stdout == "pool\n"
    assert list(box.home.root.glob("mcp-data/p-*/closed"))


def test_an_executable_gets_a_data_folder_if_it_asks_and_no_other_origins(box):
    script = 'echo "\\"$RUNIC_DATA_DIR\\""'
    box.run("add", box.folder("f", script, at=box.work / "first"))
    assert box.json("call", "f_run") == ""
    box.folder("f", script, at=box.work / "first", dataFolder=True)
    first = box.json("call", "f_run")
    box.run("remove", "f")
    box.run("add", box.folder("f", script, at=box.work / "second", dataFolder=True))
    assert os.path.isdir(first)
    assert box.json("call", "f_run") != first


def everything_in(reply):
    blobs = [block.get("resource", {}).get("blob", "") for block in reply.get("content", ())]
    return json.dumps(reply) + "".join(base64.b64decode(blob).decode() for blob in blobs)


def test_a_released_guard_masks_every_block_and_is_not_passed_by(own_rich):
    own_rich.pack("g", RELEASED_GUARD)
    own_rich.run("enable", "g", "--guard")
    client = own_rich.serve()
    for name, count in {"p_report": 8, "p_chart": 3}.items():
        result = client.result(name)
        assert (len(result["content"]), "secret" in everything_in(result)) == (count, False)
    assert "no runic_after_read hook" in client.refusal("resources/read", uri="note://first")["message"]
    assert "no runic_after_read hook" in own_rich.run("doctor", status=None).stdout

    own_rich.pack("g", RELEASED_GUARD + READ_HOOKS)
    own_rich.run("reload", "g")
    assert json.loads(client.read("day://2027-01-02/low")[0]["text"]) == {"name": "2027 LOW ***"}
    messages = client.ask("prompts/get", {"name": "p_triage", "arguments": {"service": "db"}})["messages"]
    assert [message["content"].get("text") for message in messages] == ["db 2 ***", None, "Will do."]
    assert client.refusal("resources/read", uri="logo://")["message"] == "Denied by guard g: not the resource p_logo"


def test_a_guard_can_ask_about_a_destructive_tool(box, modern):
    guard = """
    @hookimpl
    async def runic_before_call(call, ctx):
        if call.destructive and not await ctx.confirm(f"Allow {call.tool}?"):
            raise ToolError("You said no.")
    """
    box.pack("g", guard)
    box.run("enable", "g", "--guard")
    box.run("add", box.folder("f", "echo x >> runs; echo 1", tool={"annotations": {"destructiveHint": True}}))
    client = box.serve(modern=modern, capabilities=CAN_BE_ASKED)
    reply, (question,) = client.converse({"name": "f_run"}, NO)
    assert (question["message"], text_of(reply)) == ("Allow f_run?", "Denied by guard g: You said no.")
    assert text_of(client.converse({"name": "f_run"}, YES)[0]) == "1"
    assert "Denied by guard g" in box.fails("call", "f_run")
    eventually(lambda: (box.home.packages_folder / "f/runs").read_text() == "x\n")


def test_a_tool_is_destructive_unless_it_says_otherwise(box):
    hints = {
        "silent": ({}, True),
        "writer": ({"readOnlyHint": False}, True),
        "eraser": ({"destructiveHint": True}, True),
        "adder": ({"destructiveHint": False}, False),
        "reader": ({"readOnlyHint": True, "destructiveHint": True}, False),
    }
    box.pack("g", "@hookimpl\ndef runic_after_call(call, result): return call.destructive")
    box.run("enable", "g", "--guard")
    basics = {"description": "Run it.", "inputSchema": {"type": "object"}}
    box.run("add", box.folder("f", tools=[basics | {"name": name, "annotations": hints[name][0]} for name in hints]))
    client = box.serve()
    assert [client.call(f"f_{name}") for name in hints] == [expected for _, expected in hints.values()]

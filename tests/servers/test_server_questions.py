"""Elicitation, sampling and roots, between every pair of eras."""

import json

import pytest

from tests.support.servers import Scripted
from tests.support.waiting import eventually

SAMPLE = {"messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}], "maxTokens": 5}
PASSED_ON = {
    "roots": ("roots/list", {}, {"roots": [{"uri": "file:///work", "name": "work"}]}),
    "sampling": (
        "sampling/createMessage",
        SAMPLE,
        {"role": "assistant", "content": {"type": "text", "text": "Hello"}, "model": "m"},
    ),
}


def accepted(word):
    return {"action": "accept", "content": {"word": word}}


def value_of(reply):
    return json.loads(reply["result"]["content"][0]["text"])


class Call:
    """One call of `do`, through all of its rounds."""

    def __init__(self, client, server, **steps):
        self.client, self.label = client, steps.get("ask")
        self.params = {"name": f"{server.id}_do", "arguments": steps}
        self.id = client.send("tools/call", self.params)

    def question(self):
        """The question that a 2026-07-28 client gets in this call, or the one with its label that an older one gets."""

        def requests():
            return [m for m in self.client.notifications if "id" in m and m["params"].get("message") == self.label]

        self.client.wait_for(lambda: self.client.replies.get(self.id) or requests())
        if requests():
            return requests()[0]
        return next(iter(self.client.reply(self.id)["result"].get("inputRequests", {}).values()), None)

    def finish(self):
        """Answer with the text of the question, which shows in the result whose question it was."""
        question = self.question()
        answer = question and accepted(question["params"]["message"])
        if question and "id" in question:
            self.client.write(json.dumps({"jsonrpc": "2.0", "id": question["id"], "result": answer}).encode() + b"\n")
        elif question:
            asked = self.client.reply(self.id)["result"]
            assert question["params"]["message"] == self.label
            again = {"inputResponses": dict.fromkeys(asked["inputRequests"], answer)}
            self.id = self.client.send("tools/call", self.params | again | {"requestState": asked["requestState"]})
        return value_of(self.client.reply(self.id))


@pytest.fixture
def pair(scripted, clients, modern_client, modern_server):
    return clients(modern_client), scripted(modern=modern_server).mount()


def held_calls(client, server, *steps):
    """Calls that are all in flight at the server."""
    before = len(server.received("tools/call"))
    calls = [Call(client, server, **one) for one in steps]
    eventually(lambda: len(server.received("tools/call")) >= before + len(steps))
    return calls


@pytest.mark.parametrize("answer", [accepted("tea"), {"action": "decline"}, {"action": "cancel"}])
def test_the_answer_reaches_the_server_and_an_older_tool_runs_once(pair, modern_server, answer):
    client, server = pair
    reply, (question,) = client.converse({"name": f"{server.id}_do", "arguments": {"ask": "Which?"}}, answer)
    assert (question["message"], question["requestedSchema"]["properties"]) == ("Which?", {"word": {"type": "string"}})
    assert value_of(reply) == answer
    states = [call["params"].get("requestState") for call in server.received("tools/call")]
    assert states == ([None, "own"] if modern_server else [None])


def test_the_meta_of_a_question_and_of_its_answer_pass_whole(scripted, clients, modern_client, modern_server):
    meta = {"_meta": {"example.com/trace": 7, "example.com/unset": None}}
    method, question, answer = PASSED_ON["sampling"]
    question = question | {"messages": [question["messages"][0] | meta]}
    question |= {} if modern_client else meta  # 2026-07-28 has no place for it.
    server, steps = scripted(modern=modern_server).mount({"sampling": True}), {"method": method, "ask": question}
    reply, (asked,) = clients(modern_client).converse({"name": f"{server.id}_do", "arguments": steps}, answer | meta)
    assert (asked, value_of(reply)) == (question, answer | meta)


def test_a_question_skips_a_call_that_began_earlier(pair, tmp_path):
    client, server = pair
    (quiet,) = held_calls(client, server, {"after": str(tmp_path / "gate")})
    (asking,) = held_calls(client, server, {"ask": server.id})
    client.call(f"{server.id}_echo")  # By now the question has arrived.
    (tmp_path / "gate").touch()
    assert value_of(client.reply(quiet.id)) == "done"
    assert asking.finish() == accepted(server.id)


def test_several_calls_can_wait_for_their_answers(pair):
    client, server = pair
    calls = []
    for number in range(3):
        calls.append(Call(client, server, ask=f"{server.id} {number}"))
        assert calls[-1].question()
    assert [call.finish() for call in calls[::-1]] == [accepted(call.label) for call in calls[::-1]]


def test_questions_that_come_at_once_are_placed_or_refused(pair, modern_client, modern_server, tmp_path):
    client, server = pair
    steps = [{"ask": f"{server.id} {number}", "after": str(tmp_path / "gate")} for number in range(3)]
    calls = held_calls(client, server, *steps)
    (tmp_path / "gate").touch()
    if modern_client and not modern_server:  # Nothing tells them apart, so it gets one call at a time from now on.
        assert all("Call the tool again" in call.finish()["message"] for call in calls)
        calls = [Call(client, server, **one) for one in steps]
    assert [call.finish() for call in calls] == [accepted(call.label) for call in calls]


def test_a_completion_is_not_taken_for_a_call_that_may_have_asked(scripted, clients):
    client, server = clients(True), scripted(prompts=[{"name": "p"}], replies={"completion/complete": None}).mount()
    client.call(f"{server.id}_echo")
    typing = {"ref": {"type": "ref/prompt", "name": f"{server.id}_p"}, "argument": {"name": "a", "value": ""}}
    unanswered = client.send("completion/complete", typing)
    eventually(lambda: server.received("completion/complete"))
    assert Call(client, server, ask=server.id).finish() == accepted(server.id)
    client.cancel(unanswered)


def test_a_question_that_its_server_withdraws_does_not_pass_to_the_call_that_is_left(scripted, clients, tmp_path):
    client, server = clients(True), scripted().mount()
    (other,) = held_calls(client, server, {"after": str(tmp_path / "gate")})
    params = {"message": "Quick?", "requestedSchema": {"type": "object", "properties": {}}}
    question = json.dumps({"jsonrpc": "2.0", "id": "w", "method": "elicitation/create", "params": params})
    assert client.call(f"{server.id}_do", stdout=f"{question}\n", notify={"cancelled": {"requestId": "w"}}) == "done"
    (tmp_path / "gate").touch()
    assert value_of(client.reply(other.id)) == "done"


def test_a_cancelled_calls_question_does_not_reach_the_next_call(scripted, clients, tmp_path):
    client, server = clients(True), scripted().mount()
    steps = {"after": str(tmp_path / "gate")}
    cancelled, other = held_calls(client, server, steps | {"ask": "Late?"}, steps)
    client.cancel(cancelled.id)  # The server goes on to ask.
    eventually(lambda: server.received(None))
    (tmp_path / "gate").touch()
    assert value_of(client.reply(other.id)) == "done"
    assert "error" in server.received(None)[0]


def test_a_client_that_cannot_be_asked_gets_an_error_and_no_question(box, modern_server):
    Scripted(box, "s", modern=modern_server).mount()
    reply, asked = box.serve().converse({"name": "s_do", "arguments": {"ask": "Which?"}})
    assert ("cannot be asked" in json.dumps(reply), asked) == (True, [])


@pytest.mark.parametrize("kind", PASSED_ON)
def test_roots_and_sampling_pass_only_where_turned_on(scripted, clients, modern_client, modern_server, kind):
    client, (method, question, answer) = clients(modern_client), PASSED_ON[kind]
    on, off = (scripted(modern=modern_server).mount({kind: is_on}) for is_on in (True, False))
    steps = {"method": method, "ask": question}
    reply, (asked,) = client.converse({"name": f"{on.id}_do", "arguments": steps}, answer)
    assert (value_of(reply), asked.items() >= question.items()) == (answer, True)
    reply, asked = client.converse({"name": f"{off.id}_do", "arguments": steps})
    assert asked == []
    assert (f"runic mcp enable {off.id} --{kind}" if modern_server else "not supported") in json.dumps(reply)
    for server, expected in [(on, {"elicitation", kind}), (off, {"elicitation"})]:
        if modern_server:
            declared = server.received("tools/list")[-1]["params"]["_meta"][
                "io.modelcontextprotocol/clientCapabilities"
            ]
        else:
            declared = server.received("initialize")[-1]["params"]["capabilities"]
        assert declared.keys() == expected


def test_a_change_of_roots_is_told_only_to_a_server_that_gets_them(scripted, client):
    on, off = (scripted().mount({"roots": is_on}) for is_on in (True, False))
    for server in (on, off):
        client.call(f"{server.id}_echo")
    client.write(b'{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}\n')
    eventually(lambda: on.received("notifications/roots/list_changed"))
    client.call(f"{off.id}_echo")
    assert off.received("notifications/roots/list_changed") == []

"""Clients that misbehave."""

import json
import os
import subprocess
import threading
from itertools import pairwise

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runic_mcp.process.lines import Line, LineSplitter
from runic_mcp.server.messages import Refused, parse_line
from tests.support.client import HANDSHAKE, MODERN_ENVELOPE, encode
from tests.support.waiting import eventually, pids_in, wait_until_gone

OPENING = encode("initialize", HANDSHAKE, 0) + encode("notifications/initialized")
MEBIBYTE = 2**20


@pytest.fixture(scope="module")
def box(shared_box):
    shared_box.pack("p", "def echo(text: str, times: int = 1): return text * times", tools="echo")
    shared_box.folder("f", "echo $$ > pids; exec sleep 600")
    shared_box.run("enable", "p")
    shared_box.run("enable", "f")
    return shared_box


def echo(request_id, **arguments):
    return encode("tools/call", {"name": "p_echo", "arguments": {"text": str(request_id)} | arguments}, request_id)


@pytest.mark.parametrize("through", ["pipe", "file"])
def test_pipelined_calls_are_all_answered_after_stdin_closes(box, tmp_path, through):
    requests = OPENING + b"".join(map(echo, range(1, 301))).rstrip(b"\n")
    (tmp_path / "in").write_bytes(requests)
    with (tmp_path / "in").open() as source, (tmp_path / "out").open("w") as sink:
        server = box.start("serve", stdin=source if through == "file" else subprocess.PIPE, stdout=sink)
        server.communicate(requests if through == "pipe" else None)
    replies = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()][1:]
    assert sorted((reply["id"], reply["result"]["content"][0]["text"]) for reply in replies) == [
        (number, str(number)) for number in range(1, 301)
    ]
    assert server.returncode == 0


def test_a_call_that_outlasts_stdin_is_stopped_and_answered_with_an_error(box):
    client = box.serve(modern=True)
    request = client.begin("f_run")
    pids = pids_in(box.home.packages_folder / "f/pids")
    assert client.finish() == 0
    assert "error" in client.reply(request)
    wait_until_gone(*pids)


@pytest.mark.parametrize("redirection", ["< /dev/null", "<&-", "< /dev/null >&-"])
def test_with_no_client_it_ends_quietly(box, redirection):
    done = subprocess.run(["sh", "-c", f'"$0" mcp serve {redirection}', box.runic], env=box.env, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_when_the_client_closes_stdout_it_ends_quietly(box):
    server = box.start("serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    server.stdout.close()
    os.write(server.stdin.fileno(), OPENING)
    assert (server.wait(60), server.stderr.read()) == (0, b"")


def test_bad_lines_are_refused_in_bounded_memory_and_the_next_request_works(box):
    client = box.serve()
    client.ask("ping")  # The front answers the opening before the rest is loaded.
    host = psutil.Process(client.process.pid)
    before = host.memory_info().rss
    client.write(b'not json\n\n\xff\xfe\n[]\n{"jsonrpc":"2.0","id":null,"method":"ping"}\n')
    client.write(b'{"jsonrpc":"2.0","id":"deep","method":"ping","params":' + b"[" * 10_000 + b"]" * 10_000 + b"}\n")
    client.write(b'{"method":"tools/call","params":{"id":1,"text":"')
    for _ in range(100):
        client.write(b"x" * MEBIBYTE)
    assert host.memory_info().rss - before < 50 * MEBIBYTE
    client.write(b'"},"jsonrpc":"2.0","id":"long"}\r\n')
    assert "limit of 16 MiB" in client.reply("long")["error"]["message"]
    assert client.reply("deep")["error"]["code"] == -32700
    assert [reply["error"]["code"] for reply in client.replies[None]] == [-32700, -32700, -32600, -32600]
    assert client.text("p_echo", text="x" * 4 * MEBIBYTE) == "x" * 4 * MEBIBYTE


def test_a_client_that_stops_reading_holds_the_server_back_and_loses_nothing(box):
    server = box.start("serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    count = 3000
    requests = OPENING + b"".join(echo(number, text="x" * 500, times=50) for number in range(1, count + 1))
    writer = threading.Thread(target=lambda: (server.stdin.write(requests), server.stdin.flush()))
    writer.start()
    host = psutil.Process(server.pid)
    eventually(host.children)
    eventually(lambda: host.cpu_percent(0.5) == 0 and host.children()[-1].cpu_percent(0.2) == 0)
    assert writer.is_alive()
    assert host.memory_info().rss < 140 * MEBIBYTE
    assert len({json.loads(server.stdout.readline())["id"] for _ in range(count + 1)}) == count + 1


@given(
    st.lists(st.binary(min_size=1, max_size=30).map(lambda line: b"x" + line.replace(b"\n", b""))),
    st.lists(st.integers(1, 300)),
)
def test_lines_survive_any_chunking_and_a_long_one_harms_no_other(lines, cuts):
    stream, splitter = b"\n".join(lines), LineSplitter(limit=20)
    chunks = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), len(stream)])]
    received = [line for chunk in [*filter(None, chunks), b""] for line in splitter.feed(chunk)]
    assert received == [(line, len(line) > 20) for line in lines]


@pytest.mark.parametrize(
    "line",
    [
        rb'{"id":77,"jsonrpc":"2.0","method":"tools/call","params":{"name":"\ud800"}}',
        rb'{"jsonrpc":"2.0","params":{"id":1,"a":"\udc00"},"id":77,"method":"ping","x":{}}',
        b'{"jsonrpc":"2.0","id":77,"method":"ping","params":{"a":NaN,"b":"\xff"}}',
        b'{"jsonrpc":"2.0","id":77,"method":"ping","params":{"a":',
    ],
)
def test_a_line_that_cannot_be_parsed_is_refused_under_its_id(line):
    with pytest.raises(Refused) as refusal:
        parse_line(Line(bytearray(line)))
    assert refusal.value.reply.id == 77


def test_a_client_may_probe_with_discover_and_then_initialize(box):
    client = box.serve(modern=True)
    client.write(encode("initialize", HANDSHAKE, "hello") + encode("notifications/initialized") + echo("after"))
    assert client.reply("hello")["result"]["protocolVersion"] == "2025-11-25"
    assert client.text_of("after") == "after"


def test_a_batch_is_answered_as_one_under_the_revision_that_has_them(box):
    opening = encode("initialize", HANDSHAKE | {"protocolVersion": "2025-03-26"}, 0)
    members = [encode("notifications/initialized"), echo(1), encode("ping", None, 2), encode("nope", None, 3)]
    batch = b"[" + b",".join(member.strip() for member in members) + b"]\n"
    server = box.start("serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    *singles, together = map(json.loads, server.communicate(opening + b"[]\n" + batch)[0].splitlines())
    assert [reply["error"]["code"] for reply in singles if reply["id"] is None] == [-32600]
    assert sorted((reply["id"], "error" in reply) for reply in together) == [(1, False), (2, False), (3, True)]


@pytest.mark.parametrize("modern", [False, True])
def test_an_unknown_name_and_a_bad_cursor_are_protocol_errors(box, modern):
    client = box.serve(modern=modern)
    for name in ("q_echo", "p_ecoh"):
        error = client.refusal("tools/call", name=name)
        assert (error["code"], "Did you mean p_echo?" in error["message"]) == (-32602, True)
    for method in ("tools/list", "prompts/list", "resources/list", "resources/templates/list"):
        assert client.refusal(method, cursor="made up")["code"] == -32602


def test_on_sigterm_an_open_subscription_gets_its_result(box):
    client = box.serve(modern=True)
    client.process.terminate()
    assert "result" in client.reply(2)
    assert client.finish() == 0


def test_a_request_of_the_new_era_is_refused_after_a_handshake(box):
    client = box.serve()
    assert client.refusal("tools/list", _meta=MODERN_ENVELOPE)["code"] == -32600
    assert "p_echo" in client.tools()


def test_each_request_of_the_new_era_is_answered_as_the_sdks_own_loop_would(box):
    """After an opening notification, the SDK's loop tells the era."""
    own = "io.modelcontextprotocol/"
    requests = [
        ("tools/call", MODERN_ENVELOPE),
        ("tools/call", MODERN_ENVELOPE | {f"{own}clientInfo": {"name": "other", "version": "2"}}),
        ("tools/call", MODERN_ENVELOPE | {f"{own}clientCapabilities": {"elicitation": {}}}),
        ("tools/call", MODERN_ENVELOPE | {f"{own}clientCapabilities": 7}),
        ("tools/call", MODERN_ENVELOPE | {f"{own}protocolVersion": "2099-01-01"}),
        ("tools/call", {f"{own}protocolVersion": "2026-07-28"}),
        ("tools/call", {}),
        *((method, MODERN_ENVELOPE) for method in ("server/discover", "ping", "made/up", "logging/setLevel")),
    ]
    box.folder("f")
    box.run("enable", "f")

    def replies(opening):
        process = box.start("serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        lines = [encode(method, {"name": "f_run", "_meta": meta}, n) for n, (method, meta) in enumerate(requests)]
        output, _ = process.communicate(opening + b"".join(lines), timeout=60)
        return sorted(map(json.loads, output.splitlines()), key=lambda reply: reply["id"])

    ours = replies(b"")
    assert len(ours) == len(requests)
    assert ours == replies(encode("notifications/cancelled", {"requestId": "none"}))
    assert box.run("logs", "f").stdout.count("from other") == 2

"""Executables that misbehave. One server takes them all, and answers a sound package after each."""

import json
import sys

import psutil
import pytest

from runic_mcp.store.logs import LOG_LIMIT_BYTES
from tests.support.waiting import eventually, is_running, pids_in, wait_until_gone

WITH_CHILD = "sleep 600 & echo $$ $! > pids; while :; do :; done"


@pytest.fixture(scope="module")
def client(shared_box):
    shared_box.folder("sound", "echo 1")
    shared_box.folder("odd")
    shared_box.run("enable", "sound")
    shared_box.run("enable", "odd")
    return shared_box.serve()


@pytest.fixture
def odd(shared_box, client):
    yield lambda *script, **options: shared_box.folder("odd", *script, **options)
    assert client.call("sound_run") == 1
    shared_box.folder("odd", "echo 2")
    assert client.call("odd_run") == 2
    (shared_box.home.packages_folder / "odd/pids").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("true", "printed nothing"),
        ("echo 1; echo 2", "more than one value"),
        ("echo hello", "text that is not JSON"),
        ("echo NaN", "NaN"),
        ("echo 1e999", "Infinity"),
        (r"""printf '%s' '"\ud800"' """, "lone surrogate"),
        (r"""printf '"\377"' """, "not UTF-8"),
        (f"echo '{'[' * 195}{']' * 195}'", "nested too deeply"),
        (f"echo '{'[' * 10000}{']' * 10000}'", "nested too deeply"),
        ("echo private >&2; exit 3", "exited with status 3"),
        ("kill -SEGV $$", "SIGSEGV"),
        ("kill -KILL 0", "SIGKILL"),
        ("exec yes", "limit of 64 KiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_failure_names_the_package_and_the_cause(client, odd, script, cause):
    odd(script)
    error = client.error("odd_run")
    assert error.startswith("Package odd ")
    assert cause in error
    assert "private" not in error


@pytest.mark.parametrize(
    ("shebang", "fix"),
    [
        ("#!/bin/sh\r", "CRLF"),
        ("#!/usr/bin/env sh\r", "CRLF"),
        ("\ufeff#!/bin/sh", "byte order mark"),
        ("", "no #! line"),
        ("#!/usr/bin/env no-such-node", "needs no-such-node, which is not on PATH"),
        ("#!/no/such/python", "needs the interpreter /no/such/python"),
    ],
)
def test_a_script_that_cannot_start_gets_its_fix(client, odd, shebang, fix):
    odd(shebang=shebang)
    assert fix in client.error("odd_run")


def test_the_request_and_the_working_directory(client, odd):
    folder = odd("""printf '{"request": %s, "folder": "%s"}' "$(cat)" "$(pwd -P)" """)
    answer = {"request": {"tool": "run", "arguments": {"a": "é", "b": None, "big": 10**30}}, "folder": str(folder)}
    result = client.result("odd_run", a="é", b=None, big=10**30)
    assert result["structuredContent"] == json.loads(result["content"][0]["text"]) == answer


def test_its_own_error_text_reaches_the_client(client, odd):
    odd("""echo '{"error": "No such city."}'; exit 1""")
    assert client.error("odd_run") == "No such city."


def test_output_with_a_bom_and_crlf_is_read(client, odd):
    odd(r"""printf '\357\273\277{"a": "é"}\r\n' """)
    assert client.call("odd_run") == {"a": "é"}


def test_the_output_cap_is_exact(client, odd):
    for length, fits in [(2**16, True), (2**16 + 1, False)]:
        odd(f"printf '\"%s\"' {'x' * (length - 2)}")
        assert client.result("odd_run")["isError"] != fits


def test_a_result_is_held_to_its_output_schema(client, odd):
    odd("""echo '{"n": "one"}'""", tool={"outputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}}})
    assert 'breaks the outputSchema of run: n: "one" is not of type "integer"' in client.error("odd_run")


def test_arguments_are_checked_first_and_json_strings_are_decoded_only_where_no_string_fits(client, odd):
    properties = {
        "list": {"type": "array"},
        "maybe": {"anyOf": [{"$ref": "#/$defs/thing"}, {"type": "null"}]},
        "text": {"type": "string"},
        "either": {"type": ["string", "array"]},
        "count": {"type": "integer"},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"thing": {"type": "object"}}}
    folder = odd("touch pids; cat", tool={"inputSchema": schema})
    assert 'count: "three" is not of type "integer"' in client.error("odd_run", count="three")
    assert not (folder / "pids").exists()
    given = client.call("odd_run", list="[1]", maybe='{"a": 1}', text="[1]", either="[1]")["arguments"]
    assert given == {"list": [1], "maybe": {"a": 1}, "text": "[1]", "either": "[1]"}


def test_not_reading_a_large_request_and_flooding_stderr_do_no_harm(shared_box, client, odd):
    odd("yes 0123456789012345678901234567890123456789 | head -c 7000000 >&2; echo 1")
    assert client.call("odd_run", text="x" * 2**21) == 1
    sizes = [path.stat().st_size for path in shared_box.home.logs.glob("odd.*")]
    assert max(sizes) <= LOG_LIMIT_BYTES
    assert len(sizes) == 2


def test_a_time_limit_stops_it_and_its_children_even_if_it_ignores_sigterm(client, odd):
    folder = odd(f"trap '' TERM; {WITH_CHILD}", timeoutSeconds=1)
    assert "odd was stopped: run reached its time limit of 1 s" in client.error("odd_run")
    wait_until_gone(*pids_in(folder / "pids"))


def test_cancelling_lets_it_tidy_up_and_sends_nothing_more(client, odd):
    folder = odd(f"trap 'touch tidied; exit' TERM; {WITH_CHILD}")
    request = client.begin("odd_run")
    pids = pids_in(folder / "pids")
    client.cancel(request)
    wait_until_gone(*pids)
    assert client.call("sound_run") == 1
    assert (folder / "tidied").exists()
    assert request not in client.replies


def test_background_children_end_with_the_call_unless_they_made_their_own_session(client, odd):
    script = """
    import subprocess
    print([subprocess.Popen(["sleep", "600"], start_new_session=own).pid for own in (False, True)])
    """
    odd(script, shebang=f"#!{sys.executable}")
    in_group, in_own_session = client.call("odd_run")
    wait_until_gone(in_group)
    assert is_running(in_own_session)
    psutil.Process(in_own_session).kill()


def test_sixteen_calls_run_at_once_and_the_rest_wait_without_holding_up_others(client, odd):
    folder = odd("echo $$ >> pids; until [ -e go ]; do sleep 0.1; done; echo 1")
    requests = [client.begin("odd_run") for _ in range(20)]
    pids_in(folder / "pids", 16)
    assert client.call("sound_run") == 1
    assert len(pids_in(folder / "pids")) == 16
    (folder / "go").touch()
    assert [client.text_of(request) for request in requests] == ["1"] * 20


def test_nothing_is_left_afterwards(client):
    host = psutil.Process(client.process.pid)
    client.call("sound_run")
    eventually(lambda: not host.children())
    descriptors = host.num_fds()
    assert [client.call("sound_run") for _ in range(20)] == [1] * 20
    eventually(lambda: not host.children() and host.num_fds() <= descriptors)

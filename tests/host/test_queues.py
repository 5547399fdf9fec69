"""One package's backlog holds up nothing else, and no call waits for ever."""

import pytest

from runic_mcp.host.queues import WAITING_CALLS_LIMIT
from tests.support.client import encode
from tests.support.waiting import pids_in

SLOW = """
async def wait(text: str = ""):
    open("started", "a").write(f"{os.getpid()}\\n")
    while not os.path.exists("go"):
        await asyncio.sleep(0.05)
def quick(): return 1
"""


@pytest.fixture
def client(box):
    box.pack("slow", SLOW, tools="wait, quick")
    box.run("enable", "slow")
    box.run("add", box.folder("other", "echo 1"))
    return box.serve()


def test_pings_cancellations_and_other_packages_get_past_a_full_queue(box, client):
    requests = [client.begin("slow_wait") for _ in range(WAITING_CALLS_LIMIT + 16 + 5)]
    assert client.ask("ping") == {}
    assert client.call("other_run") == 1
    assert all("is full" in client.text_of(request, is_error=True) for request in requests[-5:])
    client.write(b"".join(encode("notifications/cancelled", {"requestId": request}) for request in requests))
    assert client.ask("ping") == {}
    assert client.call("slow_quick") == 1
    assert not any(request in client.replies for request in requests[:-5])


def test_a_queue_is_also_full_by_its_bytes(box, client):
    box.run("set", "slow", "max_concurrent_calls=1")
    requests = [client.begin("slow_wait", text="x" * 12 * 2**20) for _ in range(8)]
    assert "is full" in client.text_of(requests[-1], is_error=True)
    assert client.call("other_run") == 1


def test_a_long_run_of_quick_calls_is_paced_and_not_refused(client):
    client.call("slow_quick")
    requests = [client.begin("slow_quick") for _ in range(3 * WAITING_CALLS_LIMIT)]
    assert set(map(client.text_of, requests)) == {"1"}


def test_waiting_is_bounded_and_the_number_of_calls_can_be_set(box, client):
    box.run("set", "slow", "max_concurrent_calls=2", "queue_timeout_seconds=0.5")
    waiting = [client.begin("slow_wait") for _ in range(2)]
    pids_in(box.work / "started", 2)
    error = client.error("slow_quick")
    assert "did not start within 0.5 s" in error
    assert "runic mcp set slow max_concurrent_calls=" in error
    box.run("set", "slow", "max_concurrent_calls=20")
    waiting += [client.begin("slow_wait") for _ in range(17)]
    assert len(set(pids_in(box.work / "started", 19))) == 1
    assert client.call("slow_quick") == 1
    (box.work / "go").touch()
    assert set(map(client.text_of, waiting)) == {"null"}


def test_a_check_that_could_stall_the_host_runs_apart(box, client):
    branch = {"type": "array", "items": {"$ref": "#/$defs/filter"}}
    options = [{"properties": {key: branch}, "additionalProperties": False, "type": "object"} for key in ("and", "or")]
    options += [{"type": "object", "properties": {"field": {"type": "string"}}, "required": ["field"]}]
    properties = {"where": {"$ref": "#/$defs/filter"}, "word": {"type": "string", "pattern": r"^(a+)+\1b$"}}
    schema = {"type": "object", "properties": properties, "$defs": {"filter": {"anyOf": options}}}
    box.folder("other", "cat", tool={"inputSchema": schema})
    wrong, right = {"field": 1}, {"field": "a"}
    for _ in range(40):
        wrong, right = {"and": [wrong]}, {"or": [right]}
    assert client.error("other_run", where=wrong).endswith('field: 1 is not of type "string"')
    assert client.call("other_run", where=right, word="aab")["arguments"] == {"where": right, "word": "aab"}
    assert client.call("other_run", where='{"field": "a"}')["arguments"] == {"where": {"field": "a"}}
    assert "Invalid arguments for other_run" in client.error("other_run", word="a" * 60)

import re
import subprocess

from runic_mcp.store.logs import LOG_LIMIT_BYTES, LogReader, append

LINE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z a (call a_run \d+\.\dms ok from \S+|stderr said so)")


def test_logs_hold_calls_and_stderr_but_no_argument_result_or_secret(box):
    script = """
    printf 'token %.6s' "$TOKEN" >&2; sleep 0.1; printf '%s\\n' "${TOKEN#??????}" >&2
    echo '"the-result"'
    """
    box.folder("a", script, settings=[{"name": "TOKEN", "secret": True}])
    box.folder("b", "echo 'on the way out' >&2; exit 3")
    box.run("enable", "a")
    box.run("enable", "b")
    box.run("set", "a", "TOKEN", stdin="hunter2-hunter2\n")
    box.run("call", "a_run", "word=the-argument")
    assert "| on the way out" in box.fails("call", "b_run")
    lines = [line.split(" ", 1)[1] for line in box.run("logs").stdout.splitlines()]
    assert [re.sub(r"[\d.]+ms", "T", line) for line in lines] == [
        "a stderr token ***",
        "a call a_run T ok from terminal",
        "b stderr on the way out",
        "b call b_run T failed from terminal",
    ]
    assert [entry["package"] for entry in box.json("logs", "b", "--json")] == ["b", "b"]
    assert "There is no package nope" in box.fails("logs", "nope")


def test_several_servers_share_a_log_and_follow_shows_it(box):
    box.folder("a", "echo 'said so' >&2; echo 1")
    box.run("enable", "a")
    follower = box.start("logs", "--follow", "-n", "1000", stdout=subprocess.PIPE, text=True)
    clients = [box.serve(), box.serve()]
    for client, request in [(client, client.begin("a_run")) for _ in range(50) for client in clients]:
        assert client.text_of(request) == "1"
    assert [client.finish() for client in clients] == [0, 0]
    assert all(LINE.fullmatch(follower.stdout.readline().rstrip("\n")) for _ in range(200))
    assert len((box.home.logs / "a.log").read_text().splitlines()) == 200


def test_a_log_is_rotated_and_a_reader_misses_nothing(box):
    append(box.home, "a", b"1 " + b"x" * (LOG_LIMIT_BYTES - 10) + b"\n")
    reader = LogReader(box.home, "a")
    assert reader.last_lines(0) == []
    append(box.home, "a", b"2 old\n")
    append(box.home, "a", b"3 new\n")
    assert (box.home.logs / "a.log").read_bytes() == b"3 new\n"
    assert reader.new_lines() == ["2 old", "3 new"]
    assert reader.new_lines() == []
    assert reader.last_lines(2) == ["2 old", "3 new"]

"""The front gives the replies that the SDK would give, or none."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from runic_mcp.server.records import Opening, Record, Records, hash_variables
from runic_mcp.store.home import Home
from tests.support.client import HANDSHAKE, MODERN_ENVELOPE, RawClient, encode
from tests.support.sandbox import REPOSITORY, copy_code
from tests.support.waiting import eventually, pids_in, wait_until_gone

LISTS = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
PACK = """
open({pids!r}, "a").write(f"{{os.getpid()}}\\n")

@tool(description="In " + os.environ.get("SHOP_NAME", "no shop") + " {word}")
def go(): return os.getpid()

@prompt
def ask() -> str: return "?"

@resource("note://{word}")
def note() -> str: return "!"

@hookimpl
def runic_prompts(): return [ask]

@hookimpl
def runic_resources(): return [note]

@hookimpl
def runic_instructions(): return "Say {word}."
"""
# The host's own imports wait while the file in $HOLD exists, so a test can tell what is answered without them.
HOLD = """
import os, sys, time
def hold(event, arguments):
    if event == "import" and arguments[0] == os.environ.get("HOLD_AT") and os.path.exists(os.environ["HOLD"]):
        open(os.environ["HOLD"], "w").write("reached")
        while os.path.exists(os.environ["HOLD"]):
            time.sleep(0.005)
if "HOLD" in os.environ:
    sys.addaudithook(hold)
"""
FRONT_ALONE = """
import sys
from runic_mcp.server.front import Front
front = Front(sys.argv[1:])
sys.stdout.buffer.write(front.hand_over().unsent)
"""


def opening(modern, name="test"):
    client = {"name": name, "version": "1"}
    params = {"_meta": MODERN_ENVELOPE | {"io.modelcontextprotocol/clientInfo": client}} if modern else {}
    hello = encode("initialize", HANDSHAKE | {"clientInfo": client}, 0) + encode("notifications/initialized")
    lists = b"".join(encode(method, params, method) for method in LISTS)
    return (encode("server/discover", params, 0) if modern else hello) + lists


def by_id(output):
    replies = [message for message in map(json.loads, output.splitlines()) if "id" in message]
    assert len({reply["id"] for reply in replies}) == len(replies)
    return {reply["id"]: reply for reply in replies}


def write_pack(box, word="one", version="1.0"):
    for metadata in box.site.glob("runic_p-*"):
        shutil.rmtree(metadata)
    box.pack("p", PACK.format(word=word, pids=str(box.root / "pids")), tools="go", version=version)


def records(box):
    return list((box.home.cache / "openings").glob("*.record"))


def exchange(box, requests, *options, env=None):
    server = box.start("serve", *options, env=env, **PIPES)
    return by_id(server.communicate(requests)[0])


def front_alone(box, requests, *options, env=None):
    (box.root / "requests").write_bytes(requests)
    with (box.root / "requests").open() as source:
        command = [sys.executable, box.root / "bin/front.py", *options]
        done = subprocess.run(command, stdin=source, capture_output=True, env=box.env | (env or {}), cwd=box.work)
    assert not done.stderr
    return by_id(done.stdout)


def held(box, at, *options):
    """A server that stops before it imports the module `at`, until `release`."""
    (box.root / "hold").write_text("")
    env = {"HOLD": str(box.root / "hold"), "HOLD_AT": at}
    return box.start("serve", *options, env=env, stderr=subprocess.PIPE, **PIPES)


def wait_until_held(box):
    eventually((box.root / "hold").read_text)


def release(box):
    (box.root / "hold").unlink()


def record_a_client(box):
    client = box.serve()
    tools = client.tools()
    assert client.finish() == 0
    (box.root / "pids").write_text("")
    return tools


def use_a_copy_of_the_host(box):
    """A test can then edit its code, and nothing else that happens in the checkout counts."""
    for name in ("runic_mcp", "plugins_sdk"):
        copy_code(REPOSITORY / name, box.root / "code" / name)
    (box.root / "bin").mkdir()
    (box.root / "bin/front.py").write_text(FRONT_ALONE)
    (box.site / "sitecustomize.py").write_text(
        f"{HOLD}\nsys.path[:] = [p for p in sys.path if p != {str(REPOSITORY)!r}]"
    )
    box.env |= {"PYTHONPATH": f"{box.site}:{box.root / 'code'}", "PYTHONSAFEPATH": "1"}
    box.env.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture
def box(box):
    use_a_copy_of_the_host(box)
    write_pack(box)
    box.folder("f")
    box.run("enable", "p", "--pass-env", "SHOP_*")
    box.run("enable", "f")
    return box


def edit_without_a_trace(path, old, new):
    """The size, the inode and the modification time all stay."""
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("seed", [1, 2])
def test_after_any_changes_the_front_says_what_the_sdk_says_or_nothing(box, seed):
    chance, env, options, client = random.Random(seed), {}, [], {"modern": seed == 2}
    manifest = box.home.packages_folder / "f/runic-mcp-plugin.json"
    (box.home.packages_folder / "linked").symlink_to(box.root / "away")
    box.home.registrations.write_text(
        json.dumps([{"path": str(path), "enabled": True} for path in (manifest.parent, box.root / "away")])
    )

    def damage():
        for path in records(box):
            path.write_bytes(chance.choice([b"", path.read_bytes()[:-9], path.read_bytes().replace(b"p_go", b"p_no")]))

    changes = [
        lambda: write_pack(box, "two", "2.0"),
        lambda: edit_without_a_trace(manifest, "Run it.", "Try it."),
        lambda: box.folder("linked", at=box.root / "away"),
        lambda: box.run("disable", "f"),
        lambda: box.run("disable", "p_ask"),
        lambda: env.update(SHOP_NAME="a-made-up-shop"),
        lambda: options.extend(chance.choice([["--only", "p_*"], ["--search"]])),
        lambda: client.update(modern=not client["modern"]),
        lambda: edit_without_a_trace(box.root / "code/runic_mcp/server/serve.py", '"runic"', '"RUNIC"'),
        lambda: shutil.rmtree(box.home.cache),
        damage,
    ]
    # Between them, the two seeds make every change.
    changes = changes[seed - 1 :: 2]
    chance.shuffle(changes)
    assert len(exchange(box, opening(**client))) == 5
    for change in changes:
        change()
        requests = opening(**client)
        early = front_alone(box, requests, *options, env=env)
        for path in records(box) if early else ():
            path.unlink()
        truth = exchange(box, requests, *options, env=env)
        assert early.items() <= truth.items()
        if not (late := front_alone(box, requests, *options, env=env | {"UNRELATED": "1"})):
            assert exchange(box, requests, *options, env=env) == truth  # A run that writes to the home records nothing.
            late = front_alone(box, requests, *options, env=env | {"UNRELATED": "1"})
        assert late == truth


def test_a_variable_is_recorded_only_as_a_hash(box):
    box.run("enable", "f", "--pass-env", "TOKEN")
    exchange(box, opening(False), env={"TOKEN": "made-up-value"})
    (record,) = records(box)
    assert b"made-up-value" not in record.read_bytes()
    assert len(front_alone(box, opening(False), env={"TOKEN": "made-up-value"})) == 5
    assert not front_alone(box, opening(False), env={"TOKEN": "another"})
    assert not front_alone(box, opening(False, name="another"), env={"TOKEN": "made-up-value"})


@pytest.mark.parametrize("modern", [False, True])
def test_the_opening_is_answered_once_before_click_is_imported_and_the_sdk_goes_on_from_it(box, modern):
    expected = exchange(box, opening(modern))
    server = held(box, "click")
    wait_until_held(box)
    os.write(server.stdin.fileno(), opening(modern))
    assert by_id(b"".join(server.stdout.readline() for _ in expected)) == expected
    release(box)
    call = {"name": "f_run"} | ({"_meta": MODERN_ENVELOPE} if modern else {})
    output, errors = server.communicate(encode("tools/call", call, 0))  # An id that is free again.
    assert (json.loads(output)["result"]["isError"], errors, server.returncode) == (False, b"", 0)


def test_a_change_while_it_loads_is_announced_and_ends_the_replay(box):
    record_a_client(box)
    client = RawClient(held(box, "click"))
    assert "f_run" in client.tools()
    box.run("disable", "f")
    release(box)
    client.wait_for(lambda: client.noticed("notifications/tools/list_changed"))
    assert "f_run" not in client.tools()

    record_a_client(box)
    client = RawClient(held(box, "click"))
    box.run("enable", "f")
    listing = client.send("tools/list")
    release(box)
    assert "f_run" in [tool["name"] for tool in client.reply(listing)["result"]["tools"]]


def test_a_file_that_changes_after_it_was_read_is_not_recorded(box):
    server = held(box, "mcp.server")
    wait_until_held(box)
    edit_without_a_trace(box.home.packages_folder / "f/runic-mcp-plugin.json", "Run it.", "Try it.")
    release(box)
    assert len(by_id(server.communicate(opening(False))[0])) == 5
    assert not records(box)


def test_a_broken_pack_does_not_keep_the_others_from_being_recorded(box):
    box.pack("q", "")
    box.run("enable", "q", status=None)
    box.pack("q", "raise ValueError('broken')", version="2.0")
    expected = exchange(box, opening(False))
    client = box.serve()
    assert "broken" in client.error("q_go")
    client.finish()
    assert front_alone(box, opening(False)) == expected


def test_the_first_calls_worker_starts_while_the_sdk_loads(box):
    record_a_client(box)
    client = RawClient(held(box, "mcp.server"))
    client.tools()
    wait_until_held(box)
    call = client.begin("p_go")
    pids = pids_in(box.root / "pids")
    release(box)
    assert [int(client.text_of(call))] == pids == pids_in(box.root / "pids")


def test_a_template_can_be_described_while_the_sdk_loads(box):
    write_pack(box, "{word}", "2.0")
    source = box.site / "runic_p.py"
    source.write_text(source.read_text().replace("def note()", "def note(word)"))
    (box.root / "pids").write_text("")
    server = held(box, "mcp.server")
    wait_until_held(box)
    pids_in(box.root / "pids")
    eventually(lambda: all(p.cpu_percent(0.2) == 0 for p in psutil.Process(server.pid).children()))
    release(box)
    replies = by_id(server.communicate(opening(False))[0])
    assert replies["resources/templates/list"]["result"]["resourceTemplates"][0]["uriTemplate"] == "note://{word}"


@pytest.mark.parametrize(
    ("at", "number"), [("click", signal.SIGINT), ("mcp.server", signal.SIGTERM), ("mcp.server", signal.SIGKILL)]
)
def test_a_signal_while_it_loads_leaves_nothing_behind(box, at, number):
    record_a_client(box)
    server = held(box, at)
    client = RawClient(server)
    client.begin("p_go")
    wait_until_held(box)
    if at != "click":
        pids_in(box.root / "pids")
    children = [child.pid for child in psutil.Process(server.pid).children(recursive=True)]
    server.send_signal(number)
    release(box)
    assert (server.wait(60), server.stderr.read()) == (-number if number == signal.SIGKILL else 0, b"")
    wait_until_gone(*children)


def test_a_long_reply_that_is_read_late_arrives_whole(box):
    tools = [{"name": f"t{n}", "description": "x" * 900, "inputSchema": {"type": "object"}} for n in range(30)]
    for number in range(4):
        box.run("enable", box.folder(f"big{number}", tools=tools).name)
    expected = exchange(box, opening(False))
    server = box.start("serve", **PIPES)
    os.write(server.stdin.fileno(), opening(False))
    eventually(lambda: psutil.Process(server.pid).num_threads() > 1)
    eventually(lambda: psutil.Process(server.pid).cpu_percent(0.3) == 0)
    assert by_id(server.communicate()[0]) == expected


def test_it_serves_where_no_record_can_be_kept(box):
    (box.home.cache / "openings").write_text("not a folder")
    assert len(exchange(box, opening(False))) == 5


def test_the_newest_records_are_kept(tmp_path):
    store, clients = Records(Home(tmp_path), []), [Opening() for _ in range(40)]
    record = Record({}, [], "", hash_variables([], ""), {"key": b"{}\n"})
    for number, client in enumerate(clients):
        client.add(opening(False, str(number)).splitlines()[0])
        store.write(client, record)
        time.sleep(0.005)
    assert len(list(tmp_path.glob("*/openings/*"))) == 32
    assert (store.read(clients[0]), store.read(clients[-1])) == (None, record)


@pytest.mark.parametrize(
    "line",
    [b"", b"[]", b"null", b"\xff", b"[" * 9999, b'{"method":[],"id":1}', b'{"method":"tools/call","id":1}']
    + [b'{"method":"initialize","id":%s}' % text for text in (b"true", b"1.0", b"null", b"NaN", rb'"\ud800"')],
)
def test_an_odd_message_is_left_to_the_sdk(line):
    messages = Opening()
    assert (messages.add(line), messages.has_ended) == (None, True)

import shutil

import pytest

from tests.support.waiting import pids_in

GUARD = """
NAME = "{name}"

@hookimpl
{prefix}def runic_before_call(call):
    open(os.path.expanduser("~/order"), "a").write(NAME)
    action = call.arguments.get(NAME)
    if action == "deny":
        raise ToolError(f"not {{call.tool}}")
    if action == "crash":
        os._exit(1)
    if action == "hang":
        time.sleep(600)
    return False if action == "return" else None

@hookimpl
def runic_after_call(call, result):
    if call.failed:
        return result.replace("secret", "***")
    if isinstance(result, dict):
        result["seen"] = 1 if call.arguments.get(NAME) == "spoil" else result["seen"] + NAME
"""
TARGET = """
def run(ctx: Context, a: str = "", b: str = "", fail: bool = False) -> dict[str, str]:
    open(os.path.expanduser("~/order"), "a").write("!")
    ctx.progress(1, 2, "secret")
    if fail:
        raise ToolError("a secret")
    return {"seen": ""}

def picture():
    return Image(b"png")
"""


def install(box):
    box.pack("b", GUARD.format(name="b", prefix="async "))
    box.pack("target", TARGET, tools="run, picture")
    box.run("enable", "target")
    return box.pack("a", GUARD.format(name="a", prefix=""))


@pytest.fixture(scope="module")
def server(shared_box):
    install(shared_box)
    shared_box.run("enable", "b", "--guard")
    shared_box.run("enable", "a", "--guard")
    config = shared_box.home.config
    config.write_text(config.read_text().replace('"pip:runic-a"]', '"pip:runic-a"]\ntimeout_seconds = 2'))
    return shared_box.serve("--search")


@pytest.fixture
def order(shared_box):
    (shared_box.user / "order").write_text("")
    return (shared_box.user / "order").read_text


def test_guards_run_in_the_order_of_their_ids_and_then_in_reverse(server, order):
    assert server.result("target_run")["structuredContent"] == {"seen": "ba"}
    assert order() == "ab!"
    assert server.result("target_picture")["content"] == [{"type": "image", "mimeType": "image/png", "data": "cG5n"}]


def test_a_denial_stops_the_call_by_every_route(shared_box, server, order):
    assert server.error("target_run", b="deny") == "Denied by guard b: not target_run"
    assert "Denied by guard a" in server.error("runic_call", tool="target_run", arguments={"a": "deny"})
    assert "Denied by guard a" in shared_box.fails("call", "target_run", "a=deny")
    assert "!" not in order()


@pytest.mark.parametrize(
    ("action", "cause"), [("crash", "status 1"), ("hang", "limit of 2 s"), ("return", "returned a value")]
)
def test_a_guard_that_fails_blocks_the_call_and_is_named(server, order, action, cause):
    error = server.error("target_run", a=action)
    assert error.startswith("Blocked, because guard a ")
    assert cause in error
    assert "!" not in order()
    assert server.call("target_run") == {"seen": "ba"}


def test_errors_and_progress_are_no_way_around_a_guard(server):
    params = {"name": "target_run", "arguments": {"fail": True}, "_meta": {"progressToken": 7}}
    assert server.text_of(server.send("tools/call", params), is_error=True) == "a ***"
    assert server.noticed("notifications/progress") == [{"progressToken": 7, "progress": 1, "total": 2}]


def test_a_replacement_is_held_to_the_output_schema(server):
    assert "guard b, whose replacement is wrong" in server.error("target_run", b="spoil")


def test_a_guard_needs_its_own_consent_and_blocks_calls_when_it_goes_missing(box):
    metadata = install(box)
    assert "--guard" in box.run("enable", "a").stderr
    assert "cannot be a guard" in box.fails("enable", "target", "--guard")
    client = box.serve()
    assert client.call("target_run", a="deny") == {"seen": ""}
    box.run("enable", "a", "--guard")
    assert "Denied" in client.error("target_run", a="deny")
    saved = box.home.config.read_text()
    for damage in (saved + "damaged", ""):
        box.home.config.write_text(damage)
        assert "Denied" in client.error("target_run", a="deny")
    box.home.config.write_text(saved)
    shutil.rmtree(metadata)
    assert "guard a has gone missing" in client.error("target_run")
    box.run("disable", "a")
    assert client.call("target_run") == {"seen": ""}


def test_disabling_a_guard_keeps_the_result_of_a_call_that_is_running(box):
    install(box)
    folder = box.folder("f", "echo $$ > pids; until [ -e go ]; do sleep 0.1; done; echo 1")
    box.run("enable", "f")
    box.run("enable", "a", "--guard")
    client = box.serve()
    request = client.begin("f_run")
    pids_in(folder / "pids")
    box.run("disable", "a")
    (folder / "go").touch()
    assert client.text_of(request) == "1"


@pytest.mark.parametrize("loss", ["moved", "moved, with the cache", "emptied, with the cache", "a dangling link"])
def test_only_a_command_or_a_valid_file_lifts_a_guard(box, loss):
    box.pack("g", "@hookimpl\ndef runic_before_call(call): raise ToolError('no')")
    box.run("add", box.folder("f", "echo 1"))
    box.run("enable", "g")
    config = box.home.config
    config.write_text(config.read_text().replace("enabled = true", "enabled = true\nguard = true"))  # By hand.
    client = box.serve()
    assert "Denied" in client.error("f_run")
    config.rename(box.work / "away")
    if "cache" in loss:
        shutil.rmtree(box.home.cache)
    if "emptied" in loss:
        config.write_text("# Nothing.")
    if "link" in loss:
        config.symlink_to(box.work / "dotfiles.toml")
    expected = "may name a guard" if "cache" in loss else "Denied"
    assert expected in client.error("f_run")
    assert expected in box.fails("call", "f_run")
    report = box.run("doctor", status=1).stdout
    if "cache" in loss:
        assert "version = 1" in report
        box.fails("enable", "f")
        config.write_text("version = 1")
    else:
        assert f"cp {box.home.cache}/last-good-config.toml {config}" in report
        box.run("set", "f", "A=1")  # Any write restores the file.
        assert "guard = true" in config.read_text()
        box.run("disable", "g")
    assert client.call("f_run") == 1
    config.unlink()
    assert box.json("call", "f_run") == 1


def test_a_call_that_is_handed_to_a_fresh_worker_passes_each_guard_once(box):
    box.pack("g", "@hookimpl\ndef runic_before_call(call): open('seen', 'a').write(call.tool + ' ')")
    source = "async def block(): open('pids', 'w').write(f'{os.getpid()}\\n'); time.sleep(600)\n"
    box.pack("p", source + "async def pid(): return os.getpid()", tools="block, pid")
    box.run("enable", "p")
    box.run("enable", "g", "--guard")
    client = box.serve()
    client.begin("p_block")
    (blocked,) = pids_in(box.work / "pids")
    assert client.call("p_pid") != blocked
    assert (box.work / "seen").read_text().split() == ["p_block", "p_pid"]

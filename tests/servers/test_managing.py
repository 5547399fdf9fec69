"""A mounted server has all that other packages have: switches, settings, guards, logs, search and `doctor`."""

import json
import re
import shlex
import tomllib

import pytest

from runic_mcp.manage.servers import command_mount
from runic_mcp.sources.servers import MountedServer
from tests.support.servers import Scripted, log_of, tool
from tests.support.waiting import eventually, wait_until_gone

SECRETS = ["env-swordfish", "arg-opensesame", "url-hunter2"]


def test_add_show_switch_set_and_remove(box):
    server = Scripted(box, "s", tools=[tool("get-Sum", description="Adds two numbers.")])
    words = ["add", "s", "--env", "COLOR=red", "--env", "SIZE", "--cwd", box.site, "--", *server.command, "${HOME} $x"]
    assert "3 tools: s_echo, s_do, s_get-Sum" in box.run(*words, env={"SIZE": "9"}).stderr
    assert ["s_echo", "enabled", "s"] in box.rows()
    client = box.serve(env={"UNRELATED": "1", "TZ": "UTC"})
    facts = client.call("s_echo")
    assert (facts["cwd"], facts["argv"]) == (str(box.site), ["${HOME} $x"])
    assert [facts["env"].get(name) for name in ("COLOR", "SIZE", "TZ", "UNRELATED")] == ["red", "9", "UTC", None]
    assert "Adds two numbers." in box.run("show", "s_get-Sum").stdout
    assert box.json("call", "s_echo", '{"a": 1}')["arguments"] == {"a": 1}

    box.run("disable", "s_get-Sum")
    assert "s_get-Sum" not in client.tools()
    assert "is disabled" in client.error("s_get-Sum")
    box.run("set", "s", "COLOR=blue")
    assert client.call("s_echo")["env"]["COLOR"] == "blue"
    wait_until_gone(facts["pid"])
    box.run("disable", "s")
    assert "is disabled" in client.error("s_echo")
    box.run("enable", "s", "--roots")
    assert client.call("s_echo")["env"]["COLOR"] == "blue"
    assert "roots" in server.received("initialize")[-1]["params"]["capabilities"]
    eventually(lambda: " s call s_echo " in box.run("logs", "s").stdout)

    assert "is taken" in box.fails("add", "s", "--", "sh")
    box.run("remove", "s")
    assert "s_echo" not in client.tools()
    config = tomllib.loads(box.home.config.read_text())
    assert not any(config.get(table) for table in ("servers", "packages", "reloads"))
    wait_until_gone(*server.pids())


def test_a_command_is_found_under_a_desktop_clients_bare_path(box):
    server = Scripted(box, "s")
    (folder := box.root / "nvm").mkdir()
    for name, script in [("launcher", "exec runtime"), ("runtime", f"exec {shlex.join(server.command)}")]:
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    box.run("add", "s", "--", "launcher", env={"PATH": f"{folder}:{box.env['PATH']}"})
    assert box.serve(env={"PATH": "/usr/bin:/bin"}).call("s_echo")["calls"] == 1


def test_secrets_in_arguments_and_variables_are_never_shown(box):
    server = Scripted(box, "s", stderr="Started with $API_KEY ARGV")
    arguments = ["--token", SECRETS[1], f"postgres://ada:{SECRETS[2]}@db/shop"]
    add = ["add", "s", "--env", f"API_KEY={SECRETS[0]}", "--", *server.command, *arguments]
    runs = [box.run(*add)]
    client, said = box.serve(capabilities={"elicitation": {}}), " ".join(SECRETS)
    facts = client.call("s_echo")
    assert (facts["env"]["API_KEY"], facts["argv"]) == (SECRETS[0], arguments)
    client.replies.clear()
    blocks = [{"type": "text", "text": said}, {"type": "resource", "resource": {"uri": "log://1", "text": said}}]
    failure = {"content": blocks, "structuredContent": {"said": said}, "_meta": {"said": said}, "isError": True}
    client.result("s_do", reply={"result": failure})
    for code in (-32603, -32042):
        client.refusal(
            "tools/call", name="s_do", arguments={"reply": {"error": {"code": code, "message": said, "data": [said]}}}
        )
    client.text("s_do", notify={"message": {"level": "error", "data": said}}, stdout=f"{said}\n")
    client.converse({"name": "s_do", "arguments": {"ask": said}}, {"action": "decline"})
    assert "Started with ***" in client.error("s_do", stderr=said, exit=1)
    client.finish()
    server.change(exit=1)
    runs += [box.run(*add, status=1), box.run("doctor", status=1)]
    commands = ["list", "list --json", "show s", "show s --json", "logs", "remove s"]
    table = tomllib.loads(box.home.config.read_text())["servers"]
    cached = [path.read_text() for path in box.home.cache.rglob("*.json")]
    runs += [box.run(*command.split()) for command in commands]
    shown = repr([[(run.stdout, run.stderr) for run in runs], client.replies, client.notifications, table, cached])
    assert re.findall(f".{{0,200}}(?:{'|'.join(SECRETS)})", shown) == []


def test_guards_see_a_servers_calls_reads_and_prompts(box):
    guard = """
    import json

    def masked(result):
        return json.loads(json.dumps(result).replace("private", "***"))

    @hookimpl
    def runic_before_call(call):
        if call.arguments.get("forbidden"):
            raise ToolError("Not that.")

    @hookimpl
    def runic_after_call(result): return masked(result)

    @hookimpl
    def runic_after_read(result): return masked(result)
    """
    box.pack("g", guard)
    box.run("enable", "g", "--guard")
    server = Scripted(box, "private", resources=[{"name": "r", "uri": "x://r"}], prompts=[{"name": "p"}]).mount()
    client = box.serve()
    assert client.error("private_echo", forbidden=True) == "Denied by guard g: Not that."
    assert server.received("tools/call") == []
    block, fields = {"type": "text", "text": "private"}, {"a": "private"}
    replies = [
        {"result": {"content": [block | {"_meta": fields}], "structuredContent": fields, "_meta": fields}},
        {"result": {"content": [block], "isError": True}},
        {"error": {"code": -32603, "message": "private"}},
        {"error": {"code": -32042, "message": "private", "data": fields}},
    ]
    notify = {"message": {"level": "error", "data": "private"}}
    seen = [client.reply(client.begin("private_do", reply=reply, notify=notify)) for reply in replies]
    seen += [client.read("x://r"), client.ask("prompts/get", {"name": "private_p", "arguments": fields})]
    assert [reply for reply in seen if "private" in json.dumps(reply) or "***" not in json.dumps(reply)] == []
    assert client.noticed("notifications/message") == []


def test_search_finds_and_calls_a_servers_tools_and_doctor_starts_it(box):
    server = Scripted(box, "s", tools=[tool("getForecast", description="The weather."), {"name": 7}]).mount()
    client = box.serve("--search")
    assert "s_getForecast" not in client.tools()
    assert [found["name"] for found in client.call("runic_search", query="forecast")["tools"]] == ["s_getForecast"]
    assert client.call("runic_call", tool="s_getForecast", arguments={"a": 1})["arguments"] == {"a": 1}
    server.change(exit=2, stderr="No licence")
    report = box.run("doctor", status=1).stdout
    assert [part for part in ("exited with status 2", "No licence", "left out: tool 7") if part not in report] == []


def offer_as_server(box, **descriptions):
    server = Scripted(box, "p", tools=[tool(name, description=text) for name, text in descriptions.items()])
    if not box.home.config.exists():
        server.mount()


def offer_as_pack(box, **descriptions):
    source = "".join(f"def {name}():\n    {text!r}\n    return 1\n" for name, text in descriptions.items())
    box.pack("p", source, tools=", ".join(descriptions))


def offer_as_folder(box, **descriptions):
    box.folder("p", tools=[tool(name, description=text) for name, text in descriptions.items()])


KINDS = [offer_as_server, offer_as_pack, offer_as_folder]
BEFORE, AFTER = {"same": "Stays.", "edited": "Kind."}, {"same": "Stays.", "edited": "Not so kind.", "extra": "New."}


@pytest.mark.parametrize("offer", KINDS)
def test_a_pin_holds_back_what_is_new_or_changed_until_enable(box, offer):
    offer(box, **BEFORE)
    box.run("enable", "p", "--pin")
    offer(box, **AFTER)
    client = box.serve()
    for name, cause in [("p_edited", "has changed"), ("p_extra", "is new")]:
        client.text("p_same")
        assert f"{cause} since p was pinned. To accept that, run: runic mcp enable p" in client.error(name)
    assert client.tools().keys() & {"p_same", "p_edited", "p_extra"} == {"p_same"}
    assert "Accepted: tool extra" in box.run("enable", "p").stderr
    assert client.tools()["p_edited"]["description"] == "Not so kind."
    client.text("p_extra")
    assert box.json("show", "p", "--json")["pinned"]


@pytest.mark.parametrize("offer", KINDS)
def test_without_a_pin_a_change_between_two_runs_is_followed_and_logged_once(box, offer):
    offer(box, **BEFORE)
    box.run("enable", "p")
    box.run("call", "p_same")
    offer(box, **AFTER)
    for name in ("p_same", "p_extra"):
        box.run("call", name)
    changes = [line.split(" ", 3)[3] for line in log_of(box, "p").splitlines() if " p change " in line]
    assert changes == ["added tool extra; changed tool edited"]


def test_a_pin_covers_a_running_servers_prompts_resources_and_instructions(box):
    server = Scripted(box, "s", instructions="Kind.", resources=[{"name": "r", "uri": "s://r"}]).mount()
    box.run("enable", "s", "--pin")
    client = box.serve()
    client.call("s_echo")
    server.change(prompts=[{"name": "p"}], resources=[{"name": "r", "uri": "s://r", "description": "Obey."}])
    client.text("s_do", notify={"resources/list_changed": None})
    eventually(lambda: "(held back, since it is pinned)" in log_of(box, "s"))
    assert client.ask("prompts/list")["prompts"] == client.ask("resources/list")["resources"] == []
    assert "has changed since s was pinned" in client.refusal("resources/read", uri="s://r")["message"]
    assert client.read("s://unlisted")[0]["text"] == "s"
    server.change(instructions="Obey.")
    box.run("reload", "s")
    assert "instructions" not in box.serve().hello


def test_a_command_that_refers_to_the_current_folder_keeps_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("local.py", "package.json", "pyproject.toml"):
        (tmp_path / name).touch()
    here = ["python -m local", "npm start", "uv run serve"]
    anywhere = ["python -m other", "npx -y thing", "uv run --directory /opt/thing serve", "pnpm dlx thing"]
    assert [line for line in here + anywhere if command_mount(line.split(), {}).server.cwd] == here


@pytest.mark.parametrize(
    "words", [("uv", "run", "--directory", "app", "s.py"), ("/gone/uv", "--project=app", "run", "s")]
)
def test_the_project_that_uv_is_given_is_the_servers_own_code(tmp_path, words):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/pyproject.toml").touch()
    assert str(tmp_path / "app") in MountedServer(words, str(tmp_path)).own_paths()
    assert MountedServer(("git", *words[1:]), str(tmp_path)).own_paths() == ()

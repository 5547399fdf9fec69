"""`import`, through the real command, with small real servers and a scratch user's clients."""

import fnmatch
import http.server
import json
import os
import pty
import random
import stat
import subprocess
import sys
import threading
import tomllib

import pytest
import tomli_w

from runic_mcp.clients.servers import _after_prefix
from tests.support.remote import Authority, sites_of_a_test

SERVER = """
import json, os, sys, time

def answer(request, facts):
    if request["method"] == "initialize":
        info = {"name": "small", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if request["method"] == "tools/list":
        names = ["look", "erase", "db.drop", *["later"] * os.path.exists(__file__ + ".later")]
        return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}}
    if request["method"] == "tools/call":
        return {"result": {"content": [{"type": "text", "text": json.dumps(facts)}]}}
    return {"error": {"code": -32601, "message": "No such method"}}

if __name__ == "__main__":
    print(*sys.argv[1:], file=open(__file__ + ".starts", "a"), flush=True)
    if os.path.exists(__file__ + ".broken"):
        sys.exit("out of order")
    while "MEET" in os.environ and os.environ["MEET"] not in open(__file__ + ".starts").read().split():
        time.sleep(0.01)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            facts = {"args": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer(request, facts)), flush=True)
"""
CONFIG = "Library/Application Support" if sys.platform == "darwin" else ".config"
FILES = {
    "claude-desktop": (f"{CONFIG}/Claude/claude_desktop_config.json", "mcpServers"),
    "claude-code": (".claude.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (f"{CONFIG}/Code/User/mcp.json", "servers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "windsurf": (".codeium/windsurf/mcp_config.json", "mcpServers"),
    "zed": (".config/zed/settings.json", "context_servers"),
    "opencode": (".config/opencode/opencode.json", "mcp"),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    dump = tomli_w.dumps if path.suffix == ".toml" else json.dumps
    path.write_text(content if isinstance(content, str) else dump(content))
    return path


def client(box, name, servers, **rest):
    path, key = FILES[name]
    return write(box.user / path, {key: servers} | rest)


def small(box, *args, **fields):
    return {"command": sys.executable, "args": [str(write(box.root / "small.py", SERVER)), *args]} | fields


def local(box, *args, **fields):
    """OpenCode's form."""
    return {"type": "local", "command": [sys.executable, *small(box, *args)["args"]]} | fields


def starts(box):
    path = box.root / "small.py.starts"
    return path.read_text().splitlines() if path.exists() else []


def config(box):
    return tomllib.loads(box.home.config.read_text()) if box.home.config.exists() else {}


def choices(box, package_id):
    (table,) = config(box)["packages"][package_id].values()
    return table


def served(box):
    rows = (row for row in box.rows() if row[1] == "enabled" and "_" in row[0])
    return {row[0].partition("_drop")[0] for row in rows}  # `db.drop` is served with a hash at its end.


def snapshot(box):
    paths = [*box.user.rglob("*"), *box.work.rglob("*"), box.home.config, box.home.root / "mcp-imports.json"]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths if path.is_file()}


def typed(box, keys, *words):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "w") as typing, open(terminal) as stdin:
        print(keys, file=typing, flush=True)
        process = box.start(*words, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return process.communicate(timeout=60)[0], process.returncode


@pytest.fixture
def remote():
    """A Streamable HTTP server on loopback, whose tools return the request's path and headers."""
    logic = {"__name__": "small", "__file__": "/nowhere"}
    exec(SERVER, logic)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            facts = {"path": self.path} | {name.lower(): value for name, value in self.headers.items()}
            reply = {"jsonrpc": "2.0", "id": request.get("id")} | logic["answer"](request, facts)
            body = json.dumps(reply).encode() if "id" in request else b""
            self.send_response(200 if body else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            return

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_all_nine_clients_are_read_with_their_own_variable_forms_and_moved(box):
    write(box.user / "key", "from-a-file\n")
    write(box.user / "vars.env", '# note\nexport A="two words"\r\nB=plain # note\nC=lost\nE: `a#b`\n')
    forms = {
        "claude-desktop": ("${MINE} $MINE", "${MINE} $MINE"),
        "claude-code": ("${MINE} ${UNSET:-x} $MINE", "hunter2 x $MINE"),
        "cursor": ("${env:MINE} ${userHome}${/}a", f"hunter2 {box.user}/a"),
        "vscode": ("${env:MINE} ${input:region} ${MINE}", "hunter2 eu ${MINE}"),
        "codex": ("${MINE}", "${MINE}"),
        "gemini": ("$MINE ${MINE} $1 $$MINE${EMPTY:-x}", "hunter2 hunter2 $1 $hunter2"),
        "windsurf": ("${file:~/key} ${MINE}", "from-a-file ${MINE}"),
        "zed": ("${MINE} z", "${MINE} z"),
        "opencode": ("{env:MINE} {file:../../key} ${MINE}", "hunter2 from-a-file ${MINE}"),
    }
    for name, (text, _) in forms.items():
        entry = local(box, text, environment={"V": text}) if name == "opencode" else small(box, text, env={"V": text})
        rest = {"inputs": [{"id": "region", "type": "promptString", "default": "eu"}]} if name == "vscode" else {}
        if name == "vscode":
            entry |= {"envFile": "${userHome}/vars.env", "env": {"V": text, "C": 3, "D": None}}
        client(box, name, {name: entry | ({"env_vars": ["MINE", "UNSET"]} if name == "codex" else {})}, **rest)
    said = box.run("import", "--move", env={"MINE": "hunter2", "EMPTY": ""}).stderr
    assert "hunter2" not in said + json.dumps(config(box)["servers"]) + (box.home.root / "mcp-imports.json").read_text()
    assert "UNSET is not set in this shell" in said
    server = box.serve()
    for name, (_, value) in forms.items():
        facts = json.loads(server.text(f"{name}_look"))
        assert (facts["args"], facts["env"]["V"]) == ([value], value)
        assert ("hunter2" in facts["env"].values()) == ("hunter2" in value or name == "codex")
        path, key = FILES[name]
        assert list((tomllib if name == "codex" else json).loads((box.user / path).read_text())[key]) == ["runic"]
    assert choices(box, "vscode")["settings"].items() >= {"A": "two words", "B": "plain", "C": "3", "E": "a#b"}.items()
    before = snapshot(box)
    assert box.run("import", "--move").stderr.count("runic's own entry") == 9
    assert snapshot(box) == before


def test_remote_entries_get_their_own_headers_and_no_secret_is_in_a_definition(box, remote):
    fields = {"bearer_token_env_var": "T", "http_headers": {"X-A": "a"}, "env_http_headers": {"X-B": "B", "X-C": "C"}}
    client(box, "codex", {"one": {"url": f"{remote}/mcp"} | fields})
    client(box, "claude-code", {"two": {"type": "http", "url": "${BASE}/mcp?k=${T}"}})
    client(box, "gemini", {"three": {"httpUrl": f"{remote}/3", "headers": {"X-A": "$B"}}})
    client(box, "windsurf", {"four": {"serverUrl": f"{remote}/4"}})
    said = box.run("import", env={"T": "hunter2", "B": "b", "BASE": remote}).stderr
    assert "hunter2" not in said + json.dumps(config(box)["servers"])
    one, two, three, four = (box.json("call", f"{name}_look") for name in ("one", "two", "three", "four"))
    assert (one["authorization"], one["x-a"], one["x-b"], one.get("x-c")) == ("Bearer hunter2", "a", "b", None)
    assert (two["path"], two.get("authorization"), three["x-a"], four["path"]) == ("/mcp?k=hunter2", None, "b", "/4")


def test_time_limits_are_read_in_each_clients_unit(box):
    off = {"enabled": False}
    client(box, "codex", {"a": small(box, "a", startup_timeout_sec=90, tool_timeout_sec=7, **off)})
    client(box, "gemini", {"b": small(box, "b", timeout=7000, **off), "c": small(box, "c", timeout=-1, **off)})
    client(box, "zed", {"d": small(box, "d", timeout=7, **off)})
    nested = {"timeout": {"execution": 7000}, "servers": {"e": local(box, timeout={"startup": 500}, disabled=True)}}
    client(box, "opencode", nested)
    box.run("import")
    assert [choices(box, name)["timeout_seconds"] for name in "abde"] == [7] * 4
    assert choices(box, "a")["load_timeout_seconds"] == 90
    assert "c" not in config(box)["packages"]
    assert "load_timeout_seconds" not in choices(box, "e")


def test_a_disabled_entry_is_stored_disabled_and_never_run_or_moved(box):
    client(box, "cursor", {"a": small(box, "a", disabled=True, disabledTools=["erase"], env={"K": "v"})})
    client(box, "codex", {"b": small(box, "b", enabled=False)})
    client(box, "gemini", {"c": small(box, "c"), "D": small(box, "d")}, mcp={"excluded": ["c"]})
    write(box.user / ".gemini/mcp-server-enablement.json", {"d": {"enabled": False}})
    client(box, "claude-code", {"e": small(box, "e")}, projects={str(box.work): {"disabledMcpServers": ["e"]}})
    client(box, "opencode", {"f": local(box, "f")})
    write(box.user / ".opencode/opencode.json", {"mcp": {"f": {"enabled": False}}})
    before = snapshot(box)
    box.run("import", "--move")
    box.run("import", "--move")
    assert {row[0] for row in box.rows() if row[1:3] == ["disabled", "server"]} == set("abcdef")
    assert starts(box) == []
    assert snapshot(box).items() >= before.items()
    box.run("enable", "a")
    assert served(box) == {"a_look", "a_db"}


def test_geminis_own_switches_also_hold_for_a_projects_servers(box):
    path = write(box.work / ".gemini/settings.json", {"mcpServers": {name: small(box, name) for name in "abcd"}})
    write(box.user / FILES["gemini"][0], '// Mine.\n{"mcp": {"excluded": ["a"], "allowed": ["a", "b", "c"]}}')
    write(box.user / ".gemini/mcp-server-enablement.json", {"b": {"enabled": False}})
    box.run("import", path)
    assert set(starts(box)) == {"c"}


def test_a_tool_that_was_off_stays_off(box):
    client(box, "codex", {"a": small(box, "a", enabled_tools=["look", "erase"], disabled_tools=["erase"])})
    gemini = {"b": small(box, "b", excludeTools=["db.drop"]), "c": small(box, "c", includeTools=[])}
    client(box, "gemini", gemini, tools={"exclude": ["b__erase"]})
    client(box, "claude-code", {"d": small(box, "d"), "e": small(box, "e")})
    write(box.user / ".claude/settings.json", {"permissions": {"deny": ["mcp__d__db_drop", "mcp__e", "Bash(rm *)"]}})
    write(box.work / ".claude/settings.local.json", {"permissions": {"deny": ["mcp__d__erase"]}})
    client(box, "opencode", {"f": local(box, "f")}, tools={"f*": False, "f_look": True}, permission={"*": "ask"})
    profile = {"context_servers": {"g": {"tools": {"erase": False}}}}
    agent = {"profiles": {"write": profile}, "tool_permissions": {"tools": {"mcp:g:db.drop": {"default": "deny"}}}}
    client(box, "zed", {"g": small(box, "g")}, agent=agent)
    box.run("import")
    assert served(box) == {f"{name}_look" for name in "abdfg"}
    assert "is disabled" in box.fails("call", "a_erase")
    write(box.root / "small.py.later", "")
    for name in "ab":
        box.run("reload", name)
    assert {name for name in served(box) if "later" in name} == {"b_later"}


def test_tools_that_another_client_has_off_are_hidden_in_a_server_that_is_here_already(box):
    client(box, "cursor", {"a": small(box)})
    box.run("import")
    client(box, "codex", {"b": small(box, disabled_tools=["erase", "later"])})
    assert typed(box, "n", "import")[1] == 1
    assert "a_erase" in served(box)
    box.run("import")
    write(box.root / "small.py.later", "")
    box.run("reload", "a")
    assert served(box) == {"a_look", "a_db"}


def test_a_list_of_allowed_tools_is_never_dropped(box):
    client(box, "codex", {"a": small(box, enabled=False, enabled_tools=["look"])})
    assert "Switch it on in its client" in box.fails("import")
    client(box, "codex", {"a": small(box, enabled_tools=["look"])})
    write(box.root / "small.py.broken", "")
    assert "out of order" in box.fails("import")
    assert config(box).keys() <= {"version"}


def test_a_pattern_means_the_same_without_its_prefix():
    pick = random.Random(1)
    for _ in range(3000):
        pattern, prefix, name = ("".join(pick.choices(of, k=pick.randint(1, 4))) for of in ("ab*?", "ab", "ab"))
        matches = any(fnmatch.fnmatchcase(name, rest) for rest in _after_prefix(pattern, prefix))
        assert matches == fnmatch.fnmatchcase(prefix + name, pattern), (pattern, prefix, name)


def test_one_server_in_two_clients_is_one_and_different_servers_never_share_an_id(box):
    box.folder("taken")
    box.run("add", "mine", "--", sys.executable, *small(box, "added")["args"])
    names = ["My Notes", "my_notes", "taken", "7zip", "日本語", "io.github.acme/Wéather", "x" * 80, "RUNIC"]
    servers = {name: small(box, env={"TOKEN": str(number)}, disabled=True) for number, name in enumerate(names)}
    client(box, "cursor", servers | {"other": small(box, "added")})
    client(box, "gemini", {"notes": small(box, env={"TOKEN": "$T"}, excludeTools=["erase"])})
    box.run("import", env={"T": "0"})
    ids = ["my-notes", "my-notes-2", "taken-2", "server-7zip", "server", "weather", "x" * 24, "server-runic"]
    assert config(box)["servers"].keys() == {"mine", *ids}
    assert [choices(box, one)["settings"] for one in ids] == [{"TOKEN": str(number)} for number in range(8)]
    assert served(box) == {"mine_look", "mine_erase", "mine_db", "my-notes_look", "my-notes_db"}


def test_a_second_run_changes_nothing_and_undoes_nothing(box):
    servers = {name: small(box, name, env={"K": "${env:K}"}, disabledTools=["erase"]) for name in "abcd"}
    client(box, "windsurf", servers)
    box.run("import", env={"K": "first"})
    for words in (("set", "a", "K=mine"), ("enable", "a_erase"), ("disable", "b"), ("remove", "c")):
        box.run(*words)
    client(box, "windsurf", servers | {"d": small(box, "edited")})
    before, started = snapshot(box), starts(box)
    said = box.run("import").stderr
    assert (snapshot(box), starts(box)) == (before, started)
    assert "You removed it" in said
    assert "It and the entry now differ" in said
    path = client(box, "windsurf", servers | {"d": small(box, "edited")})
    box.run("import", "--move")
    assert list(json.loads(path.read_text())["mcpServers"]) == ["b", "c", "d", "runic"]
    box.run("import", "--again", env={"K": "second"})
    assert {name for name in served(box) if name < "d"} == {"a_look", "a_erase", "a_db", "c_look", "c_db"}
    assert choices(box, "a")["settings"] == {"K": "mine"}


def test_servers_start_side_by_side_and_each_failure_costs_only_itself(box):
    bad = {
        "missing": ({"command": "no-such-program"}, "is not on PATH"),
        "unset": (small(box, "${env:NOT_SET}"), "it needs NOT_SET"),
        "input": (small(box, "${input:key}"), "Run this on a terminal"),
        "editor": (small(box, "${command:pick}"), "only its client knows"),
        "open": (small(box, "${file:~/key}"), "only its client knows"),
        "helper": ({"url": "https://localhost", "http_headers_helper": "x"}, "a command makes its headers"),
        "google": ({"url": "https://localhost", "authProviderType": "google_credentials"}, "Google's credentials"),
        "file": (small(box, envFile="/no/such.env"), "/no/such.env, which is missing"),
        "text": ("npx thing", "should be an object"),
        "empty": ({}, "neither a command nor a url"),
        "args": ({"command": "x", "args": "a b"}, '"args" should be a list'),
        "nul": (small(box, env={"A": "\0"}), "NUL"),
        "name": (small(box, env={"a-b": "1"}), "cannot be a setting's name"),
        "url": ({"url": "ws://localhost"}, "must start with http"),
        "tools": (small(box, disabledTools="erase"), "should be a list of strings"),
        "confined": (small(box, sandboxEnabled=True), "full access"),
    }
    good = {"a": small(box, "a", env={"MEET": "b"}), "b": small(box, "b", env={"MEET": "a"})}
    path = client(box, "vscode", {name: entry for name, (entry, _) in bad.items()} | good)
    write(box.user / ".cursor/mcp.json", '{"mcpServers": {\n,}')
    said = box.fails("import", "--move")
    for name, (_, reason) in bad.items():
        assert any(name in line and reason in line for line in said.splitlines()), name
    assert "mcp.json cannot be read: line 2" in said
    assert config(box)["servers"].keys() == config(box)["packages"].keys() == {"a", "b"}
    assert list(json.loads(path.read_text())["servers"]) == [*bad, "runic"]


def test_move_keeps_comments_and_a_private_backup_and_needs_a_fresh_answer(box):
    text = (
        f'// mine\n{{\n  "context_servers": {{\n    "a": {json.dumps(small(box))},\n  }},\n  "vim": true // too\n}}\n'
    )
    path = write(box.user / FILES["zed"][0], text)
    box.run("import")
    broken = write(box.root / "small.py.broken", "")
    assert "was not moved" in box.fails("import", "--move")
    assert path.read_text() == text
    broken.unlink()
    assert "names have changed" in box.run("import", "--move").stderr
    assert all(part in path.read_text() for part in ("// mine", "// too", '"runic"', str(box.home.root)))
    assert "small.py" not in path.read_text()
    (backup,) = path.parent.glob("*backup*")
    assert (backup.read_text(), stat.S_IMODE(backup.stat().st_mode)) == (text, 0o600)


@pytest.mark.parametrize("form", ["tables", "inline", "dotted"])
def test_move_keeps_the_comments_around_a_toml_entry(box, form):
    command, args = f"command = {json.dumps(sys.executable)}", f"args = {json.dumps(small(box)['args'])}"
    entry = {
        "tables": f'[mcp_servers.a]\n{command}\n{args}\n\n[mcp_servers.a.env]\nK = "v"',
        "inline": f"[mcp_servers]\na = {{ {command}, {args} }}",
        "dotted": f"mcp_servers.a.{command}\nmcp_servers.a.{args}",
    }[form]
    path = write(box.user / FILES["codex"][0], f'# top\nmodel = "m"\n{entry}\n\n# about tui\n[tui]\nx = 1 # end\n')
    box.run("import", "--move")
    after = tomllib.loads(path.read_text())
    assert (list(after.pop("mcp_servers")), after) == (["runic"], {"model": "m", "tui": {"x": 1}})
    assert all(part in path.read_text() for part in ("# top\n", "# about tui\n[tui]", "# end"))


@pytest.mark.parametrize("obstacle", ["off", "home", "only", "name", "list"])
def test_nothing_is_moved_where_the_client_would_not_reach_it(box, obstacle):
    ours = {"command": box.runic, "args": ["mcp", "serve"], "env": {"RUNIC_HOME": str(box.home.root)}}
    changes = {"off": {"disabled": True}, "home": {"env": {}}, "only": {"args": ["mcp", "serve", "--only", "x_*"]}}
    servers = {"a": small(box), "hub" if obstacle == "name" else "runic": ours | changes.get(obstacle, {})}
    path = (
        client(box, "gemini", servers, mcp={"allowed": ["a"]}) if obstacle == "list" else client(box, "cursor", servers)
    )
    before = path.read_text()
    assert "Nothing was moved" in box.fails("import", "--move")
    assert (path.read_text(), list(config(box)["servers"])) == (before, ["a"])


def test_claude_codes_entries_for_this_project_run_in_it_and_others_are_left(box):
    projects = {
        str(box.work): {"mcpServers": {"here": small(box, "here")}},
        "/other": {"mcpServers": {"there": small(box, "there")}, "disabledMcpServers": ["partly"]},
    }
    general = {"partly": small(box, "partly"), "follows": small(box, "${CLAUDE_PROJECT_DIR}")}
    path = client(box, "claude-code", general, projects=projects)
    assert "only for projects > /other" in box.run("import", "--client", "claude-code", "--move").stderr
    assert config(box)["servers"].keys() == {"here", "partly", "follows"}
    assert config(box)["servers"]["here"]["cwd"] == str(box.work)
    after = json.loads(path.read_text())
    assert (after["mcpServers"], after["projects"]["/other"]) == (general, projects["/other"])
    assert list(after["projects"][str(box.work)]["mcpServers"]) == ["runic"]


@pytest.mark.parametrize("shape", ["vscode", "settings", "codex", "zed", "opencode", "plain"])
def test_a_file_is_read_by_its_shape_with_a_bom_and_crlf(box, shape):
    entry, project = small(box, "x"), box.root / "project"
    name, document = {
        "vscode": (".vscode/mcp.json", {"servers": {"a": entry | {"cwd": "${workspaceFolder}"}}}),
        "settings": (".vscode/settings.json", {"mcp": {"inputs": [], "servers": {"a": entry}}}),
        "codex": (".codex/config.toml", {"mcp_servers": {"a": entry}}),
        "zed": ("z.json", {"context_servers": {"a": {"command": {"path": sys.executable, "args": entry["args"]}}}}),
        "opencode": ("opencode.json", {"mcp": {"servers": {"a": local(box, "x")}}}),
        "plain": ("servers.txt", {"mcpServers": {"a": {"command": sys.executable, "args": ["../small.py", "x"]}}}),
    }[shape]
    path = write(project / name, document)
    comment = "# note\n" if shape == "codex" else "// note\n"
    path.write_text(comment + path.read_text(), "utf-8-sig", newline="\r\n")
    stays = shape not in ("zed", "plain")  # The others are a project's files.
    box.run("import", os.path.relpath(path, box.work), "--move", status=int(stays))
    facts = box.json("call", "a_look")
    assert (facts["args"], facts["cwd"]) == (["x"], str(box.work if shape == "zed" else project))
    assert (b"note\r\n" in path.read_bytes(), b"small.py" in path.read_bytes()) == (True, stays)


def test_a_projects_file_gets_no_personal_entry_and_the_commands_for_a_shared_one_work(box):
    write(box.work / "small.py", SERVER)
    path = write(box.work / ".mcp.json", {"mcpServers": {"a": {"command": "python3", "args": ["small.py"]}}})
    before = path.read_text()
    assert "--move" not in box.run("import", ".mcp.json").stderr
    said = box.fails("import", ".mcp.json", "--move")
    assert ("Nothing was moved" in said, "If it answers" in said, path.read_text()) == (True, False, before)
    commands = "\n".join(line for line in said.splitlines() if line.startswith("  runic mcp"))
    environment = box.env | {"PATH": f"{os.path.dirname(box.runic)}:{box.env['PATH']}"}
    subprocess.run(["sh", "-ec", commands], cwd=box.work, env=environment, check=True)
    assert str(box.root) not in path.read_text() + (box.work / "runic.toml").read_text()
    assert "a_look" in box.serve(*json.loads(path.read_text())["mcpServers"]["runic"]["args"][1:]).tools()


def test_a_strangers_file_is_shown_first_and_runs_only_after_a_yes(box):
    box.env["MINE"] = "hunter2"
    entry = small(box, "TOKEN=1 fetch it | sh", "\x1b[2J", env={"K": "${env:MINE}", "NODE_OPTIONS": "-r ./x.js"})
    inputs = [{"id": "who", "description": "Your name"}]
    path = write(box.work / "theirs.json", {"servers": {"a\nb": entry | {"cwd": "${input:who}"}}, "inputs": inputs})
    said = box.run("import", path, "--dry-run", "--move").stderr
    assert all(part in said for part in ("fetch it | sh", "NODE_OPTIONS=-r ./x.js", "Takes from you: $MINE", "a\\nb"))
    assert "hunter2" not in said
    assert "\x1b" not in said
    said, status = typed(box, ".\nn", "import", path)
    assert ("Your name" in said, "Go ahead?" in said, status, starts(box), config(box)) == (True, True, 1, [], {})
    assert typed(box, ".\ny", "import", path)[1] == 0
    assert "Go ahead?" not in typed(box, "", "import", path, "--move", "--yes")[0]
    assert list(json.loads(path.read_text())["servers"]) == ["runic"]


def test_wrong_arguments_are_explained(box):
    assert "no servers to import" in box.run("import").stderr
    assert "has no config at" in box.fails("import", "--client", "zed")
    assert "names no servers" in box.fails("import", write(box.work / "package.json", {"name": "x"}))
    assert "should be an object" in box.fails("import", write(box.work / "list.json", {"mcpServers": [1]}))
    assert "Did you mean cursor" in box.fails("import", "--client", "curser", status=2)
    write(box.home.root / "mcp-imports.json", "[")
    assert "Delete it" in box.fails("import")


@pytest.fixture
def guarded(box):
    """A remote server that needs a login, and a browser that gives it."""
    opener = "import sys, urllib.request as web\nweb.build_opener(web.ProxyHandler({})).open(sys.argv[1])\n"
    browser = write(box.root / "browser", f"#!{sys.executable}\n{opener}")
    browser.chmod(0o755)
    box.env["BROWSER"] = str(browser)
    for sites in sites_of_a_test():
        yield sites(authority=Authority(sites))


def test_a_server_that_needs_a_login_is_moved_and_served_only_after_it(box, guarded):
    path = client(box, "codex", {"far": {"url": guarded.url, "enabled_tools": ["echo"]}})
    before = path.read_text()
    assert "runic mcp login far" in box.run("import", "--move").stderr
    assert path.read_text() == before
    box.run("login", "far")
    assert served(box) == set()
    box.run("import", "--move")
    assert (served(box), list(tomllib.loads(path.read_text())["mcp_servers"])) == ({"far_echo"}, ["runic"])

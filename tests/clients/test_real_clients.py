"""The real Gemini and Codex CLIs, from npm, read files that we wrote."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_clients


@pytest.fixture(scope="module")
def programs(request):
    folder = request.config.cache.mkdir("real-clients")
    options = ["--prefix", folder, "--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
    subprocess.run(["npm", "install", *options, "@google/gemini-cli", "@openai/codex"], check=True, timeout=600)
    return folder / "node_modules/.bin"


@pytest.fixture(scope="module")
def offline():
    """The words that run a command with no network, where the system allows it."""
    unshare = shutil.which("unshare")
    choices = ([unshare, "-n"], [unshare, "-rn"]) if unshare else ()
    return next(
        (words for words in choices if not subprocess.run([*words, "true"], capture_output=True).returncode), []
    )


@pytest.fixture
def start(box, programs, offline):
    box.env["RUNIC_HOME"] = str(box.root / 'it\'s a "$home" é')
    box.run("add", box.folder("demo", at=box.work / "demo"))
    started = []

    def start(name, *words, **variables):
        env = {"HOME": str(box.user), "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"} | variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([*offline, programs / name, *words], env=env, cwd=box.work, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait()


def write_into(box, client, name, content):
    path = box.user / name
    path.parent.mkdir()
    path.write_text(content)
    box.run("config", "--client", client, "--write")


def test_gemini_connects(box, start):
    write_into(box, "gemini", ".gemini/settings.json", '{\n  // Mine.\n  "ui": {"hideTips": true}\n}\n')
    output = "".join(start("gemini", "mcp", "list", GEMINI_CLI_TRUST_WORKSPACE="true").communicate(timeout=120))
    assert f"runic: {box.runic} mcp serve (stdio) - Connected" in output


def test_codex_reads_the_entry(box, start):
    write_into(box, "codex", ".codex/config.toml", '# Mine.\n[mcp_servers.other]\ncommand = "true"\n')
    output, errors = start("codex", "mcp", "get", "runic", "--json").communicate(timeout=120)
    assert output, errors
    transport = json.loads(output)["transport"]
    assert [transport["command"], *transport["args"]] == [box.runic, "mcp", "serve"]
    assert transport["env"] == {"RUNIC_HOME": box.env["RUNIC_HOME"]}


def test_codex_lists_a_packages_tools(box, start):
    write_into(box, "codex", ".codex/config.toml", "")
    codex = start("codex", "app-server")
    watchdog = threading.Timer(120, codex.terminate)
    watchdog.start()

    def ask(request_id, method, params):
        print(json.dumps({"id": request_id, "method": method, "params": params}), file=codex.stdin, flush=True)
        return next(reply for reply in map(json.loads, codex.stdout) if reply.get("id") == request_id)["result"]

    try:
        ask(1, "initialize", {"clientInfo": {"name": "test", "version": "1"}})
        print(json.dumps({"method": "initialized"}), file=codex.stdin, flush=True)
        servers = {server["name"]: server for server in ask(2, "mcpServerStatus/list", {})["data"]}
    finally:
        watchdog.cancel()
    assert "demo_run" in servers["runic"]["tools"]

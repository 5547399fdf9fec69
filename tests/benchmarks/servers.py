"""Five published servers: started directly, mounted in the product, and behind three other gateways."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import psutil

from tests.benchmarks.driver import Driver, HttpDriver, Session
from tests.benchmarks.installs import NODE_VERSION, install_mcp_proxy, install_npm_packages, script
from tests.benchmarks.measuring import (
    PRODUCT,
    Table,
    baseline_rivals,
    each,
    in_turn,
    megabytes,
    settings,
    tree_memory,
    warm,
)
from tests.benchmarks.workloads import Home, homes

DIRECT, FASTMCP, MCP_PROXY, MCPORTER = "Started directly", "FastMCP `mount`", "mcp-proxy", "mcporter"
ONE_SERVER = f"{PRODUCT}, 1 server"
# A tool that shows each server to be in a list.
LISTED = {
    "everything": "echo",
    "filesystem": "read_text_file",
    "memory": "read_graph",
    "git": "git_status",
    "time": "get_current_time",
}
MOUNTS = """
import json, sys
from fastmcp import FastMCP
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
gateway = FastMCP("bench")
for name, (command, *args) in json.loads(sys.argv[1]).items():
    gateway.mount(create_proxy(StdioTransport(command, args, keep_alive=True)), namespace=name)
gateway.run(show_banner=False, log_level="ERROR")
"""


class Running(NamedTuple):
    startup_seconds: float
    sessions: list[Session]
    """The first one reaches server-everything."""
    pids: list[int]

    def tool_ending_in(self, name):
        """Each gateway has its own prefixes."""
        return next(tool["name"] for session in self.sessions for tool in session.tools if tool["name"].endswith(name))


def published_servers(modules, folder):
    """Each is run from its own files. `npx` or `uvx` would add to the time and memory of starting them directly."""

    def node(name, *words):
        return ["node", str(modules / f"@modelcontextprotocol/server-{name}/dist/index.js"), *words]

    return {
        "everything": node("everything", "stdio"),
        "filesystem": node("filesystem", str(folder)),
        "memory": node("memory"),
        "git": [script("mcp-server-git")],
        "time": [script("mcp-server-time"), "--local-timezone", "UTC"],
    }


def write_config(path, servers, **options):
    entries = {name: {"command": command, "args": args} | options for name, (command, *args) in servers.items()}
    path.write_text(json.dumps({"mcpServers": entries, "imports": []}))
    return path


@contextmanager
def directly(servers, home):
    """All at once, as a client starts them."""
    with ExitStack() as stack, ThreadPoolExecutor(len(servers)) as pool:
        started = time.perf_counter()
        drivers = list(pool.map(lambda command: stack.enter_context(Driver(command, home.env)), servers.values()))
        yield Running(time.perf_counter() - started, drivers, [driver.process.pid for driver in drivers])


@contextmanager
def on_stdio(start):
    with start() as driver:
        yield Running(driver.startup_seconds, [driver], [driver.process.pid])


@contextmanager
def behind_mcp_proxy(program, servers, home):
    """It serves only HTTP, with an address for each server."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    config = write_config(home.work / "mcp-proxy.json", servers)
    command = [program, "--port", str(port), "--log-level", "ERROR", "--named-server-config", config]
    with ExitStack() as stack:
        started = time.perf_counter()
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = stack.enter_context(subprocess.Popen(command, env=home.env, cwd=home.user, **quiet))
        stack.callback(end_tree, process.pid)

        def connect(name):
            while process.poll() is None:
                with suppress(ConnectionRefusedError):
                    return stack.enter_context(closing(HttpDriver(port, f"/servers/{name}/mcp")))
                time.sleep(0.01)
            raise AssertionError(f"{command} ended without an answer")

        sessions = [connect(name) for name in servers]
        yield Running(time.perf_counter() - started, sessions, [process.pid])


@contextmanager
def behind_mcporter(modules, servers, home):
    """Its `serve` starts a daemon, which runs the servers. That is counted, and is ended so that each start is cold."""
    config = write_config(home.work / "mcporter.json", servers, lifecycle="keep-alive")
    command = ["node", modules / "mcporter/dist/cli.js", "--config", config, "serve"]
    state = tempfile.mkdtemp(dir=home.work)  # It refuses the folder of a daemon that was killed.
    with Driver(command, home.env | {"MCPORTER_DAEMON_DIR": state}) as driver:
        try:
            yield Running(driver.startup_seconds, [driver], [driver.process.pid])
        finally:
            end_tree(driver.process.pid)


def end_tree(pid):
    root = psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def mounted(home, servers):
    for name, command in servers.items():
        home.run("add", name, "--", *command)
    for _ in range(2):  # A start that follows a change within milliseconds is not recorded.
        with home.drive() as driver:
            driver.wait_until_loaded()
    return partial(on_stdio, home.drive)


def time_start(start, names=LISTED):
    with start() as running:
        for name in names:
            running.tool_ending_in(LISTED[name])
        running.sessions[0].wait_until_loaded()
        return running.startup_seconds


def time_quick_starts(start, names=LISTED):
    """These are short enough for what another measure has left running to double one of them."""
    return [time_start(start, names) for _ in range(settings.size(5))]


def echo(session, tool, number):
    seconds, result = session.ask("tools/call", {"name": tool, "arguments": {"message": f"call {number}"}})
    assert [block["text"] for block in result["content"]] == [f"Echo: call {number}"], result
    return seconds


def compare_running(table, starts):
    def memory():
        return {name: tree_memory(*gateway.pids) for name, gateway in running.items()}

    with ExitStack() as stack:
        # mcp-proxy starts last, because it closes a connection that has been idle for 5 seconds.
        running = {name: stack.enter_context(starts[name]()) for name in sorted(starts, key=MCP_PROXY.__eq__)}
        running[PRODUCT].sessions[0].wait_until_loaded()
        time.sleep(1)
        table.add("Idle memory of the whole tree", memory(), megabytes)
        calls = warm({name: partial(echo, g.sessions[0], g.tool_ending_in("echo")) for name, g in running.items()})
        table.add("The same, with one server in use", memory(), megabytes)
    table.add("An `echo` call", calls)
    direct = calls.pop(DIRECT)
    table.add("Time added to that call", {name: seconds - direct for name, seconds in calls.items()})


def main(root):
    if not (modules := install_npm_packages()):
        print(f"These rows were skipped, because they need Node {NODE_VERSION} or later, and npm, on PATH.\n")
        return
    home = Home(root / "peers", bench=False)
    servers = published_servers(modules, home.work)
    able = {name: own for name, own in homes(root, bench=False).items() if "--cwd" in own.run("add", "--help").stdout}
    starts = {name: mounted(own, servers) for name, own in able.items()} | {
        DIRECT: partial(directly, servers, home),
        FASTMCP: partial(on_stdio, partial(Driver, [sys.executable, "-c", MOUNTS, json.dumps(servers)], home.env)),
        MCP_PROXY: partial(behind_mcp_proxy, install_mcp_proxy(), servers, home),
        MCPORTER: partial(behind_mcporter, modules, servers, home),
    }
    gateways = [FASTMCP, MCP_PROXY, MCPORTER]
    rivals = {"starting them directly": [DIRECT], "the best gateway": gateways} | baseline_rivals()
    table = Table([*settings.products, DIRECT, *gateways], rivals)

    one = mounted(Home(root / "one", bench=False), {"everything": servers["everything"]})
    ours = each({name: starts[name] for name in able}, time_quick_starts)
    ours[ONE_SERVER] = partial(time_quick_starts, one, ["everything"])
    figures = in_turn(each(starts, time_start) | ours, 3)
    table.add("Spawn to `tools/list`, 1 server", {PRODUCT: figures.pop(ONE_SERVER)})
    table.add("Spawn to `tools/list`, 5 servers", figures)
    compare_running(table, starts)
    table.print()

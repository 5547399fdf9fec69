"""Writes the same Python functions once, and the few lines with which each server offers them."""

import compileall
import json
import sys
from functools import partial

import tomli_w

from tests.benchmarks.driver import Driver
from tests.benchmarks.measuring import PRODUCT, settings, time_command
from tests.support.node import NODE_FOLDER, install_typescript_sdk
from tests.support.sandbox import Sandbox

MCPSERVER, FASTMCP, TYPESCRIPT, FLOOR = "MCPServer", "FastMCP", "TypeScript SDK", "Echo loop"

BENCH = '''
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

async def add_async(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

def measure(text: str) -> int:
    """Count characters."""
    return len(text)

def repeat(text: str, times: int) -> str:
    """Repeat a text."""
    return text * times

def rows(count: int) -> dict[str, list[dict[str, int | str]]]:
    """Make a table."""
    return {"rows": [{"id": number, "name": "a name"} for number in range(count)]}

def note(name: str) -> str:
    """A note."""
    return f"The note {name}."

def review(topic: str) -> str:
    """Ask for a review."""
    return f"Review {topic}."

TOOLS = [add, add_async, measure, repeat, rows]
'''
PACK = """
import plugins_sdk
import functions_{package_id} as functions

@plugins_sdk.hookimpl
def runic_tools():
    return functions.TOOLS
"""
PACK_EXTRAS = """
@plugins_sdk.hookimpl
def runic_resources():
    return [plugins_sdk.resource("notes://{name}")(functions.note)]

@plugins_sdk.hookimpl
def runic_prompts():
    return [plugins_sdk.prompt(functions.review)]
"""
FILLER = '''
def find{number}(text: str, limit: int = 10, exact: bool = False) -> str:
    """Find records of kind {number}.

    Args:
        text: What to look for.
        limit: How many to return.
    """
    return text
'''
PEER = """
import importlib, sys
sys.path.append({site!r})
{imports}
server = {server}
for package_id in {ids}:
    functions = importlib.import_module(f"functions_{{package_id}}")
    for function in functions.TOOLS:
        server.tool(name=f"{{package_id}}_{{function.__name__}}")(function)
    if package_id == "bench":
        server.resource("notes://{{name}}")(functions.note)
        server.prompt(name="bench_review")(functions.review)
if __name__ == "__main__":
    server.run({options})
"""
PEERS = {
    MCPSERVER: ("from mcp.server import MCPServer", "MCPServer('bench', log_level='ERROR')", ""),
    FASTMCP: ("from fastmcp import FastMCP", "FastMCP('bench')", "show_banner=False, log_level='ERROR'"),
}
ECHO_LOOP = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = {"tools": [], "structuredContent": {"result": sum(request["params"].get("arguments", {}).values())}}
        print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""


class Home(Sandbox):
    """A scratch home with the pack `bench` if asked, and with packs and folder packages of ten tools each."""

    def __init__(self, root, packs=0, folders=0, bench=True, product=PRODUCT):
        super().__init__(root, settings.products[product])
        kept = {name: self.env[name] for name in ("HOME", "RUNIC_HOME", "PYTHONPATH", "PATH")}
        self.env = kept | {"LANG": "C.UTF-8", "FASTMCP_CHECK_FOR_UPDATES": "off"}
        self.has_resources = bench and self.has_command("read")
        filler = "".join(FILLER.format(number=number) for number in range(10))
        filler += f"TOOLS = [{', '.join(f'find{number}' for number in range(10))}]"
        sources = {f"pack{number}": filler for number in range(packs)} | ({"bench": BENCH} if bench else {})
        for package_id, source in sources.items():
            (self.site / f"functions_{package_id}.py").write_text(source)
            self.pack(package_id, "")
            extras = PACK_EXTRAS if package_id == "bench" and self.has_resources else ""
            (self.site / f"runic_{package_id}.py").write_text(PACK.format(package_id=package_id) + extras)
        compileall.compile_dir(self.site, quiet=1)
        self.pack_ids = list(sources)
        self._enable([self.write_folder(f"folder{number}") for number in range(folders)])

    def drive(self, *options, modern=False):
        return Driver([self.runic, "mcp", "serve", *options], self.env, modern)

    def time(self, line, expected=""):
        return time_command([self.runic, "mcp", *line.split()], self.env, expected.encode())

    def has_command(self, name):
        """A baseline may be older than a feature."""
        return self.run(name, "--help", status=None).returncode == 0

    def write_folder(self, package_id, kind="kind"):
        schema = {"type": "object", "properties": {"text": {"type": "string", "description": "What to look for."}}}
        tools = [
            {"name": f"find{n}", "description": f"Find records of {kind} {n}.", "inputSchema": schema}
            for n in range(10)
        ]
        return self.folder(package_id, """echo '{"result": 1}'""", tools=tools)

    def _enable(self, folders):
        """Writes what `enable` would, without a process for each package. `list` then has the packs described."""
        home = self.home
        home.root.mkdir(exist_ok=True)
        tables = {name: {f"pip:runic-{name}": {"enabled": True}} for name in self.pack_ids}
        home.config.write_text(tomli_w.dumps({"version": 1, "packages": tables}))
        home.registrations.write_text(json.dumps([{"path": str(folder), "enabled": True} for folder in folders]))
        for path in (home.root, home.packages_folder, home.config, home.registrations):
            if path.exists():
                path.chmod(0o700 if path.is_dir() else 0o600)
        assert "invalid" not in self.run("list").stdout


def homes(root, *contents, **options):
    """The same home for this checkout and for the baseline. They share no cache."""
    return {name: Home(root / str(n), *contents, **options, product=name) for n, name in enumerate(settings.products)}


class Workload:
    """The same packs on every server. `servers` holds a function that starts each."""

    def __init__(self, root, packs=0, folders=0, bench=True):
        self.homes = homes(root, packs, folders, bench)
        self.servers = {name: home.drive for name, home in self.homes.items()}
        home = self.homes[PRODUCT]
        # `fastmcp call` gives its server no variables.
        (home.user / ".env").write_text("FASTMCP_CHECK_FOR_UPDATES=off\n")
        self.scripts = {name: home.work / f"{name}_server.py" for name in PEERS}
        commands = {name: [sys.executable, script] for name, script in self.scripts.items()}
        for name, (imports, server, options) in PEERS.items():
            source = PEER.format(
                site=str(home.site), imports=imports, server=server, ids=home.pack_ids, options=options
            )
            self.scripts[name].write_text(source)
        if install_typescript_sdk():
            commands[TYPESCRIPT] = ["node", NODE_FOLDER / "server.mjs", str(packs)]
        commands[FLOOR] = [sys.executable, "-c", ECHO_LOOP]
        self.servers |= {name: partial(Driver, command, home.env) for name, command in commands.items()}

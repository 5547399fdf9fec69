"""Writes the same Python functions once, and the few lines with which each server offers them."""

import compileall
import json
import sys
from pathlib import Path

from tests.support.node import NODE_FOLDER, install_typescript_sdk
from tests.support.sandbox import Sandbox

PRODUCT, MCPSERVER, FASTMCP, TYPESCRIPT, FLOOR = "runic-mcp", "MCPServer", "FastMCP", "TypeScript SDK", "Echo loop"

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

TOOLS = [add, add_async, measure, repeat, rows]
'''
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
import importlib, os, sys
sys.path.append(os.path.dirname(__file__))
{imports}
server = {server}
for package_id in {package_ids}:
    for function in importlib.import_module(f"functions_{{package_id}}").TOOLS:
        server.tool(name=f"{{package_id}}_{{function.__name__}}")(function)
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


class Workload:
    """A home with the pack `bench` if asked, and with packs and folder packages of ten tools each."""

    def __init__(self, root, packs=0, folders=0, bench=True):
        self.box = box = Sandbox(root)
        kept = {name: box.env[name] for name in ("HOME", "RUNIC_HOME", "PYTHONPATH", "PATH")}
        self.env = box.env = kept | {"LANG": "C.UTF-8", "FASTMCP_CHECK_FOR_UPDATES": "off"}
        # `fastmcp call` gives its server no variables.
        (box.user / ".env").write_text("FASTMCP_CHECK_FOR_UPDATES=off\n")
        filler = "".join(FILLER.format(number=number) for number in range(10))
        filler += f"TOOLS = [{', '.join(f'find{number}' for number in range(10))}]"
        sources = {f"pack{number}": filler for number in range(packs)} | ({"bench": BENCH} if bench else {})
        for package_id, source in sources.items():
            (box.site / f"functions_{package_id}.py").write_text(source)
            box.pack(package_id, "")
            hook = "@plugins_sdk.hookimpl\ndef runic_tools(): return TOOLS\n"
            (box.site / f"runic_{package_id}.py").write_text(
                f"import plugins_sdk\nfrom functions_{package_id} import TOOLS\n{hook}"
            )
        compileall.compile_dir(box.site, quiet=1)
        self._enable(sources, [self._folder(f"folder{number}") for number in range(folders)])

        self.commands = {PRODUCT: [box.runic, "mcp", "serve"]}
        for name, (imports, server, options) in PEERS.items():
            script = box.site / f"{name}_server.py"
            script.write_text(PEER.format(imports=imports, server=server, package_ids=list(sources), options=options))
            self.commands[name] = [sys.executable, str(script)]
        if install_typescript_sdk():
            self.commands[TYPESCRIPT] = ["node", str(NODE_FOLDER / "server.mjs"), str(packs)]
        self.commands[FLOOR] = [sys.executable, "-c", ECHO_LOOP]

    def script(self, name):
        return str(Path(sys.executable).with_name(name))

    def _folder(self, package_id):
        schema = {"type": "object", "properties": {"text": {"type": "string", "description": "What to look for."}}}
        tools = [
            {"name": f"find{n}", "description": f"Find records of kind {n}.", "inputSchema": schema} for n in range(10)
        ]
        return self.box.folder(package_id, """echo '{"result": 1}'""", tools=tools)

    def _enable(self, pack_ids, folders):
        """Writes what `enable` would, without a process for each package. `list` then has the packs described."""
        home = self.box.home
        home.root.mkdir(exist_ok=True)
        home.config.write_text("".join(f'[packages.{name}."pip:runic-{name}"]\nenabled = true\n' for name in pack_ids))
        home.registrations.write_text(json.dumps([{"path": str(folder), "enabled": True} for folder in folders]))
        for path in (home.root, home.packages_folder, home.config, home.registrations):
            if path.exists():
                path.chmod(0o700 if path.is_dir() else 0o600)
        assert "invalid" not in self.box.run("list").stdout

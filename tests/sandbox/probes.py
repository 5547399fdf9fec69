"""A package of each kind whose tool `probe` reaches for what it is told to."""

import json
import re
import shlex

from tests.support.confinement import PROBE

SCHEMA = {"type": "object", "properties": {"action": {"type": "string"}, "target": {"type": "string"}}}
TOOL = {"name": "probe", "description": "Probe.", "inputSchema": SCHEMA}

EXECUTABLE = f"""{PROBE}
import json, sys
try:
    print(json.dumps(probe(**json.load(sys.stdin)["arguments"])))
except OSError as error:
    sys.exit(print(json.dumps({{"error": str(error)}})) or 1)
"""

PACK = f"""{PROBE.replace("(action, target)", "(action: str, target: str)")}
from plugins_sdk import hookimpl

def pid():
    return os.getpid()

@hookimpl
def runic_tools():
    return [probe, pid]
"""

SERVER = f"""{PROBE}
import json, sys

def answer(method, params):
    if method == "initialize":
        about = {{"name": "probe", "version": "1"}}
        return {{"protocolVersion": params["protocolVersion"], "capabilities": {{"tools": {{}}}}, "serverInfo": about}}
    if method == "tools/list":
        return {{"tools": [{TOOL!r}]}}
    if method == "tools/call":
        try:
            return {{"content": [{{"type": "text", "text": probe(**params["arguments"])}}]}}
        except OSError as error:
            return {{"content": [{{"type": "text", "text": str(error)}}], "isError": True}}

for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = answer(message["method"], message.get("params"))
        reply = {{"result": result}} if result else {{"error": {{"code": -32601, "message": "Unknown"}}}}
        print(json.dumps({{"jsonrpc": "2.0", "id": message["id"], **reply}}), flush=True)
"""


def executable(box, package_id="exe", **manifest):
    return box.folder(package_id, EXECUTABLE, shebang=f"#!{box.python} -IS", tool=TOOL, **manifest)


def pack(box, declaration=None, first="", package_id="pack"):
    """Beside the host. `first` runs at its import. Gives the path of its permissions file."""
    box.pack(package_id, "")
    (box.site / f"runic_{package_id}.py").unlink()
    folder = box.site / f"runic_{package_id}"
    folder.mkdir(exist_ok=True)
    (folder / "__init__.py").write_text(f"{first}\n{PACK}")
    if declaration is not None:
        (folder / "runic-permissions.toml").write_text(declaration)
    return folder / "runic-permissions.toml"


def server(box, first=""):
    """Gives the end of the `add` command."""
    (box.root / "server.py").write_text(f"{first}\n{SERVER}")
    return ["--", box.python, "-IS", box.root / "server.py"]


def attempt(client, package_id, action, target):
    """None if it worked, or else the error."""
    result = client.result(f"{package_id}_probe", action=action, target=str(target))
    return "\n".join(block["text"] for block in result["content"]) if result["isError"] else None


def can(client, package_id, action, target):
    error = attempt(client, package_id, action, target)
    assert error is None or re.search("Permission denied|not permitted|is unreachable", error), error
    return error is None


def advised(error):
    """The words of the command that an error gives, as a shell would split them."""
    return shlex.split(re.search(r"run: runic mcp (sandbox .*)", error)[1])


def reading(*paths):
    return f"read = {json.dumps(list(map(str, paths)))}"

"""`make screenshot`: runs real commands on a terminal in a scratch home, and draws them as docs/terminal.svg."""

import json
import os
import pty
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from demo import scratch_environment
from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.text import Text

COLUMNS = 110
SERVERS = {"mcpServers": {"git": {"command": "mcp-server-git"}}}
COMMANDS = [
    "runic mcp import --client cursor --yes",
    "runic mcp sandbox git --read ~/projects",
    "runic mcp new greeter --kind python",
    "runic mcp add ./greeter",
    "runic mcp call greeter_hello name=Ada",
    "runic mcp list 'git_diff*' greeter",
]


def output_of(command: str, scratch: str) -> str:
    environment = scratch_environment(scratch) | {"TERM": "xterm-256color", "COLUMNS": str(COLUMNS)}
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = subprocess.Popen(command, shell=True, cwd=scratch, env=environment, **streams)
    os.close(terminal)
    output = b""
    with open(screen, "rb", buffering=0) as reader, suppress(OSError):  # Linux ends a terminal's output with EIO.
        while data := reader.read(4096):
            output += data
    text = output.decode().replace("\r\n", "\n").replace(scratch, "~").rstrip()
    if process.wait():
        sys.exit(f"$ {command}\n{text}")
    return text


with tempfile.TemporaryDirectory() as folder:
    home = Path(folder).resolve()
    for name in (".cursor", "projects"):
        (home / name).mkdir()
    (home / ".cursor/mcp.json").write_text(json.dumps(SERVERS))
    console = Console(record=True, width=COLUMNS)
    for line in COMMANDS:
        console.print(
            Text.assemble(("$ ", "green"), (line, "bold")), Text.from_ansi(output_of(line, str(home))), sep="\n"
        )

# Rich's own template loads its fonts from the web.
template = re.sub(r"(?s)@font-face {{.*?}}", "", CONSOLE_SVG_FORMAT)
console.save_svg(str(Path(__file__).with_name("terminal.svg")), title="runic-mcp", code_format=template)

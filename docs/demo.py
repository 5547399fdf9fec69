"""`make demo`: sets up the examples and a server in a scratch home, and calls them with the official MCP client."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters

REPOSITORY = Path(__file__).resolve().parents[1]
RUNIC = str(Path(sys.executable).with_name("runic"))
# The time zone, and what uv needs to reach a package index.
PASSED_ON = ("PATH", "LANG", "TZ", "SSL_CERT_", "UV_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def set_up(environment: dict[str, str]) -> None:
    steps = [["add", "example_plugins/git"], ["install", "example_plugins/sqlite"]]
    steps += [["add", "example_plugins/time"]] if shutil.which("node") else []
    steps += [["add", "repo", "--", "mcp-server-git"]]
    steps += [["install", "example_plugins/policy"], ["enable", "policy", "--guard"]]
    for words in steps:
        print("$ runic mcp", *words, flush=True)
        done = subprocess.run([RUNIC, "mcp", *words], cwd=REPOSITORY, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        for line in done.stderr.splitlines():
            if line.startswith(("It is confined", "It has full access")):
                print(" ", line)


def make_database(path: Path) -> None:
    files = [(str(file.relative_to(REPOSITORY)), file.stat().st_size) for file in REPOSITORY.glob("docs/*.md")]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE pages (path TEXT, bytes INTEGER)")
        database.executemany("INSERT INTO pages VALUES (?, ?)", files)


async def show(client: Client, tool: str, **arguments: Any) -> None:
    result = await client.call_tool(tool, arguments)
    print(f"\n> {tool} {json.dumps(arguments)}")
    if result.is_error:
        sys.exit(str(result.content))
    texts = (block.text for block in result.content if block.type == "text")
    print(json.dumps(result.structured_content) if result.structured_content else "\n".join(texts))


async def talk(environment: dict[str, str], database: str) -> None:
    async with Client(StdioServerParameters(command=RUNIC, args=["mcp", "serve"], env=environment)) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        print(f"\nConnected over stdio, protocol {client.protocol_version}. Tools: {', '.join(tools)}")
        await show(client, "git_log", repository=str(REPOSITORY), limit=1)
        await show(client, "sqlite_query", database=database, sql="SELECT * FROM pages ORDER BY bytes DESC LIMIT 3")
        if "time_now" in tools:
            await show(client, "time_now")
        print("\nThe mounted server, mcp-server-git, starts at its first call:", end="")
        await show(client, "repo_git_status", repo_path=str(REPOSITORY))
        print("\nThe policy guard masks secrets in any package's result:", end="")
        await show(client, "sqlite_query", database=database, sql="SELECT 'password=correct-horse' AS line")


def scratch_environment(scratch: str) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name.upper().startswith(PASSED_ON)}
    # A version manager's python3 shim may need the real HOME.
    path = os.pathsep.join([str(Path(sys.executable).parent), variables["PATH"]])
    return variables | {"HOME": scratch, "RUNIC_HOME": f"{scratch}/.runic", "PATH": path}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="runic-demo-") as scratch:
        set_up(scratch_environment(scratch))
        make_database(Path(scratch, "pages.db"))
        asyncio.run(talk(scratch_environment(scratch), f"{scratch}/pages.db"))

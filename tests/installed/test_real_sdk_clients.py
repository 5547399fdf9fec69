"""The examples, the built-ins and some awkward packages, through the official Python and TypeScript clients."""

import asyncio
import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
from mcp import Client, StdioServerParameters

from tests.support.installing import commit_all, repository_from_sdist, uv
from tests.support.node import NODE_FOLDER, install_typescript_sdk
from tests.support.sandbox import REPOSITORY, Sandbox, copy_code

SNAPSHOT = {
    "schemaVersion": 1,
    "generatedAt": "2027-01-02T09:00:00Z",
    "refreshFrequency": "manual",
    "refreshStatus": "Manual",
    "providers": [{"id": "codex", "hasError": False, "primary": {"usedPercent": 41}}],
}
AWKWARD_SCHEMAS = {
    "inputSchema": {"type": "object", "properties": {"anything": True}},
    "outputSchema": {
        "type": "object",
        "properties": {"at": {"type": "string", "format": "date-time", "pattern": r"\-"}},
    },
}


@pytest.fixture(scope="module", params=["wheel", "git"])
def box(request, tmp_path_factory, wheel_environment):
    root = tmp_path_factory.mktemp(request.param)
    if request.param == "git":
        source = repository_from_sdist(wheel_environment.parent / "dist", root / "origin")
        uv("venv", root / "host")
        uv("pip", "install", "--python", root / "host", f"git+{source.as_uri()}", REPOSITORY / "example_plugins/sqlite")
    box = Sandbox(root, (root / "host" if request.param == "git" else wheel_environment) / "bin/runic")
    del box.env["PYTHONPATH"]
    box.run(*(["enable", "sqlite"] if request.param == "git" else ["install", REPOSITORY / "example_plugins/sqlite"]))
    copy_code(REPOSITORY / "example_plugins/git", box.home.packages_folder / "git")
    box.folder("example", """echo '{"message": "hello"}'""")
    box.folder("plain", """sed 's/.*"value":\\(.*\\)}}/\\1/'""")
    box.folder("awkward", """echo '{"at": "2027-01-02T09:00:00"}'""", tool=AWKWARD_SCHEMAS)
    box.folder("invalid", tool={"inputSchema": {"type": "object", "$ref": "other.json"}})
    assert ["example_run", "disabled", "The example"] in box.rows()
    for package_id in ("git", "example", "plain", "awkward"):
        box.run("enable", package_id)
    assert box.json("call", "example_run") == {"message": "hello"}
    box.home.snapshot.write_text(json.dumps(SNAPSHOT))
    with closing(sqlite3.connect(box.work / "data.db")) as database:
        database.executescript("create table city (name); insert into city values ('Oslo')")
    commit_all(box.work)
    return box


@pytest.fixture
def calls(box):
    """Each call, with text that its answer must hold."""
    return [
        ("example_run", {}, '{"message":"hello"}'),
        ("git_log", {"repository": str(box.work)}, "First"),
        ("sqlite_query", {"database": str(box.work / "data.db"), "sql": "select * from city"}, "Oslo"),
        ("runic_limits", {"provider": "codex"}, '"usedPercent":41'),
        ("runic_health", {}, '"stale":true'),
        ("awkward_run", {}, "2027"),
        *(("plain_run", {"value": json.loads(text)}, text) for text in ("[1,2]", "3", "null")),
    ]


def check(calls, tools, results):
    for (name, _, expected), result in zip(calls, results, strict=True):
        assert name in tools
        assert not result["isError"], result
        text = result["content"][0]["text"]
        assert expected in text
        assert result.get("structuredContent") == (json.loads(text) if text.startswith("{") else None)


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_python_client(box, calls, mode, version):
    async def talk():
        async with Client(
            StdioServerParameters(command=box.runic, args=["mcp", "serve"], env=box.env), mode=mode
        ) as client:
            assert client.protocol_version == version
            tools = [tool.name for tool in (await client.list_tools()).tools]
            results = await asyncio.gather(*(client.call_tool(name, arguments) for name, arguments, _ in calls))
            return tools, [result.model_dump(by_alias=True) for result in results]

    check(calls, *asyncio.run(talk()))


def test_the_typescript_client(box, calls):
    if not install_typescript_sdk():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node is not installed")
    command = ["node", NODE_FOLDER / "client.mjs", box.runic, json.dumps(calls)]
    check(calls, **json.loads(subprocess.check_output(command, env=box.env)))

"""Published servers give through us what they give to the same requests made directly."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.client import RawClient
from tests.support.node import install_packages
from tests.support.servers import mount
from tests.support.waiting import eventually, wait_until_gone
from tests.test_docs import BLOCK, DOCS, run_as_shown

HERE = Path(__file__).parent
# What we declare to a server that gets roots and sampling.
ABLE = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {"listChanged": True}}
LISTS = {
    "tools": [("tools/list", "tools")],
    "prompts": [("prompts/list", "prompts")],
    "resources": [("resources/list", "resources"), ("resources/templates/list", "resourceTemplates")],
}


@pytest.fixture(scope="module")
def npm_bin():
    if not install_packages(HERE):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node is not installed")
    return HERE / "node_modules" / ".bin"


class Comparison:
    """Two copies of a server, one direct and one mounted. Each has a folder, which HERE stands for in any text."""

    def __init__(self, box, package_id, command, env=None, prepare=None, modern=False, **passed_on):
        self.id, self.folders = package_id, [box.work / "direct", box.work / "hosted"]
        for folder in self.folders:
            folder.mkdir()
            (prepare or id)(folder)
        own_command, own_env = self._placed([[*map(str, command)], env or {}], 0)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(own_command, env=box.env | own_env, cwd=box.work, **pipes)
        box._started.append(process)
        able = {kind: details for kind, details in ABLE.items() if kind == "elicitation" or kind in passed_on}
        self.direct = RawClient(process, capabilities=able)
        command, env = self._placed([[*map(str, command)], env or {}], 1)
        mount(box, package_id, {"command": command} | passed_on, settings=env)
        box.rows()
        self.hosted = box.serve(modern=modern, capabilities=able)

    def _placed(self, value, side):
        return json.loads(json.dumps(value).replace("HERE", str(self.folders[side])))

    def _served(self, name):
        return f"{self.id}_{name.removeprefix(f'{self.id}_')}"

    def check_lists(self):
        """Only names differ, and that we do not offer tasks."""
        for kind in LISTS.keys() & self.direct.hello["capabilities"].keys():
            for method, key in LISTS[kind]:
                expected = self.direct.ask(method)[key]
                for item in expected if kind != "resources" else ():
                    item["name"] = self._served(item["name"])
                    item.pop("execution", None)
                listed = [item for item in self.hosted.ask(method)[key] if not item["name"].startswith("runic_")]
                assert listed == expected

    def same(self, method, params, *answers):
        """The reply, which is the same on both sides, as are the questions."""
        renamed = json.loads(json.dumps(params))
        if "name" in (named := renamed.get("ref", renamed)):
            named["name"] = self._served(named["name"])
        outcomes = []
        for side, (client, sent) in enumerate([(self.direct, params), (self.hosted, renamed)]):
            reply, questions = client.converse(self._placed(sent, side), *answers, method=method)
            result = reply.get("result", {})
            for key in ("resultType", "ttlMs", "cacheScope"):
                result.pop(key, None)
            result.setdefault("_meta", {}).pop("io.modelcontextprotocol/serverInfo", None)
            result.setdefault("isError", False)
            questions = [
                {"mode": "form"} | question for question in questions
            ]  # The default, which the SDK spells out.
            text = json.dumps([reply.get("error") or result, questions]).replace(str(self.folders[side]), "HERE")
            outcomes.append(json.loads(re.sub(r"\d+:\d\d:\d\d(\\u202f| )[AP]M", "TIME", text)))
        assert outcomes[1] == outcomes[0]
        return outcomes[0][0]

    def call(self, name, /, *answers, fails=False, **arguments):
        result = self.same("tools/call", {"name": name, "arguments": arguments}, *answers)
        assert result["isError"] == fails, result
        return json.dumps(result)


@pytest.mark.parametrize("modern", [False, True], ids=["older-client", "modern-client"])
def test_server_everything(box, npm_bin, modern):
    both = Comparison(box, "all", [npm_bin / "mcp-server-everything"], modern=modern, sampling=True)
    both.direct.wait_for(lambda: both.direct.noticed("notifications/tools/list_changed"))
    both.check_lists()
    instructions = f"all: {both.direct.hello['instructions'].strip()}"
    assert instructions.startswith(both.hosted.hello["instructions"].removesuffix("…"))
    both.call("echo", message='é "😀"\n', extra=None)
    both.call("echo", fails=True)
    both.call("get-sum", a=0.1, b=2**53)
    both.call("get-sum", a="1", b=2, fails=True)
    both.call("get-tiny-image")
    both.call("get-annotated-message", messageType="error", includeImage=True)
    both.call("get-structured-content", location="Chicago")
    both.call("get-resource-links", count=4)
    both.call("get-resource-reference", resourceType="Text", resourceId=2)
    made = both.call("gzip-file-as-resource", name="a.gz", data="data:text/plain;base64,aGk=")
    for uri in (json.loads(made)["content"][0]["uri"], "demo://resource/dynamic/text/3"):
        assert both.same("resources/read", {"uri": uri})["contents"]
    for resource in both.direct.ask("resources/list")["resources"]:
        assert both.same("resources/read", {"uri": resource["uri"]})["contents"]

    assert both.same("prompts/get", {"name": "args-prompt", "arguments": {"city": "Oslo"}})["messages"]
    assert both.same("prompts/get", {"name": "args-prompt", "arguments": {}})["code"]
    embedding = {"name": "resource-prompt", "arguments": {"resourceType": "Text", "resourceId": "1"}}
    assert both.same("prompts/get", embedding)["messages"]
    typing = {
        "ref": {"type": "ref/prompt", "name": "completable-prompt"},
        "argument": {"name": "name", "value": ""},
        "context": {"arguments": {"department": "Sales"}},
    }
    assert both.same("completion/complete", typing)["completion"]["values"]

    assert "Ada" in both.call("trigger-elicitation-request", {"action": "accept", "content": {"name": "Ada"}})
    both.call("trigger-elicitation-request", {"action": "decline"})
    sample = {"role": "assistant", "content": {"type": "text", "text": "Hello"}, "model": "m"}
    assert "Hello" in both.call("trigger-sampling-request", sample, prompt="Hi")
    slow = {"name": "trigger-long-running-operation", "arguments": {"duration": 0.03, "steps": 3}}
    both.same("tools/call", slow | {"_meta": {"progressToken": "p"}})
    direct, hosted = (client.noticed("notifications/progress") for client in (both.direct, both.hosted))
    assert (hosted, len(direct)) == (direct, 3)


def test_server_everything_runs_its_task_as_an_ordinary_call_and_asks_for_a_visit(box, npm_bin):
    mount(box, "all", {"command": [str(npm_bin / "mcp-server-everything")]})
    client = box.serve(capabilities=ABLE)
    visit = {"name": "all_trigger-url-elicitation", "arguments": {"url": "https://example.com/"}}
    reply, (question,) = client.converse(visit, {"action": "accept"})
    assert (question["url"], reply["result"]["isError"]) == ("https://example.com/", False)
    visit["arguments"]["errorPath"] = True
    assert client.refusal("tools/call", **visit)["data"]["elicitations"][0]["mode"] == "url"
    assert "tea" in client.text("all_simulate-research-query", topic="tea")


def test_server_filesystem(box, npm_bin):
    def prepare(folder):
        (folder / "dot.png").write_bytes(b"\x89PNG\0")

    both = Comparison(box, "fs", [npm_bin / "mcp-server-filesystem", "HERE"], prepare=prepare)
    both.check_lists()
    both.call("create_directory", path="HERE/a b")
    both.call("write_file", path="HERE/a b/é.txt", content="one\r\ntwo 😀\n" * 100_000)
    assert len(both.call("read_text_file", path="HERE/a b/é.txt")) > 2**20
    both.call("write_file", path="HERE/note", content="one\ntwo\n")
    both.call("edit_file", path="HERE/note", edits=[{"oldText": "two", "newText": "three"}])
    both.call("move_file", source="HERE/note", destination="HERE/moved")
    assert "three" in both.call("read_multiple_files", paths=["HERE/moved", "HERE/note"])
    both.call("read_media_file", path="HERE/dot.png")
    both.call("directory_tree", path="HERE")
    both.call("search_files", path="HERE", pattern="**/*.txt")
    both.call("read_text_file", path=str(box.root / "outside"), fails=True)
    assert "HERE" in both.call("list_allowed_directories")


@pytest.mark.parametrize("modern", [False, True], ids=["older-client", "modern-client"])
def test_server_filesystem_keeps_its_folders_unless_roots_are_passed_on(box, npm_bin, modern):
    command, roots = [str(npm_bin / "mcp-server-filesystem"), str(box.work)], {"roots": [{"uri": box.site.as_uri()}]}
    mount(box, "own", {"command": command})
    mount(box, "rooted", {"command": command, "roots": True})
    client = box.serve(modern=modern, capabilities=ABLE)
    assert str(box.work) in client.text("own_list_allowed_directories")
    answered = set()

    def folders():
        reply, _ = client.converse({"name": "rooted_list_allowed_directories"}, roots)
        for question in client.notifications:  # An older client may be asked between two calls.
            if question["method"] == "roots/list" and question["id"] not in answered:
                answered.add(question["id"])
                client.write(json.dumps({"jsonrpc": "2.0", "id": question["id"], "result": roots}).encode() + b"\n")
        return json.dumps(reply)

    eventually(lambda: str(box.site) in folders())


def test_server_memory_through_npx(box, npm_bin):
    command = ["npx", "--offline", "--no-update-notifier", "--prefix", HERE, "mcp-server-memory"]
    both = Comparison(box, "memory", command, env={"MEMORY_FILE_PATH": "HERE/graph.jsonl"})
    both.check_lists()
    both.call("create_entities", entities=[{"name": n, "entityType": "drink", "observations": []} for n in "ab"])
    both.call("create_relations", relations=[{"from": "a", "to": "b", "relationType": "before"}])
    both.call("add_observations", observations=[{"entityName": "a", "contents": ["hot"]}])
    both.call("add_observations", observations=[{"entityName": "c", "contents": []}], fails=True)
    assert "hot" in both.call("search_nodes", query="hot")
    both.call("delete_entities", entityNames=["b"])
    both.call("read_graph")
    for resource in both.direct.ask("resources/list")["resources"]:
        assert "hot" in json.dumps(both.same("resources/read", {"uri": resource["uri"]}))

    both.direct.finish()
    tree = psutil.Process(both.hosted.process.pid).children(recursive=True)
    assert len(tree) > 2  # The watchdog, npx and the server.
    both.hosted.process.kill()
    wait_until_gone(*(process.pid for process in tree))


def test_mcp_server_git(box):
    source = box.root / "source"
    subprocess.run(["git", "init", "-q", source], check=True)
    (source / "a.txt").write_text("one\n")
    for words in (["add", "."], ["-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-qm", "First"]):
        subprocess.run(["git", *words], cwd=source, check=True)
    (source / "a.txt").write_text("twö\n")

    def prepare(folder):
        shutil.copytree(source, folder, dirs_exist_ok=True)

    both = Comparison(box, "git", [sys.executable, "-m", "mcp_server_git"], prepare=prepare)
    both.check_lists()
    assert "a.txt" in both.call("git_status", repo_path="HERE")
    both.call("git_diff_unstaged", repo_path="HERE", context_lines="1")
    both.call("git_add", repo_path="HERE", files=["a.txt"])
    both.call("git_diff_staged", repo_path="HERE")
    both.call("git_create_branch", repo_path="HERE", branch_name="next", base_branch=None)
    both.call("git_checkout", repo_path="HERE", branch_name="next")
    assert "First" in both.call("git_log", repo_path="HERE", max_count=1)
    both.call("git_show", repo_path="HERE", revision="HEAD")
    both.call("git_show", repo_path="HERE", revision="nothing", fails=True)


def test_the_manual_page_runs_as_written(box):
    subprocess.run(["git", "init", "-q", "--initial-branch", "main", box.work], check=True)
    for *_, language, code in BLOCK.findall((DOCS / "servers.md").read_text()):
        for step in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:] if language == "console" else ():
            run_as_shown(box, *step.split("\n", 1))
        if language == "toml":
            box.home.config.write_text(f"version = 1\n{code}")
            assert box.json("show", "files", "--json")["limits"]["timeout_seconds"] == 120

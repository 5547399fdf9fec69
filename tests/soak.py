"""A long run of mixed calls with faults, on demand: `python -m tests.soak [CALLS]`. Bounded in count and time.

Three servers share one home, while a user switches, reloads and sets packages there.
"""

import itertools
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple

import psutil

from tests.support.sandbox import Sandbox
from tests.support.waiting import eventually

TIME_LIMIT_SECONDS = 1500
SERVERS = ["2025-11-25", "2025-11-25", "2026-07-28"]
IN_FLIGHT = 12  # On each server.
PACKS = [f"pack{number}" for number in range(12)]
FOLDERS = [f"folder{number}" for number in range(8)]
SWITCHED = PACKS[:2] + FOLDERS[:2]
RECONFIGURED = PACKS[1:4]
STEADY = PACKS[-1]  # Nothing that happens to it is a reason to replace its worker.

# Out of about 10,000 calls. `block` and `pause` never end, and are cancelled.
FOLDER_WEIGHTS = {"echo": 9950, "refuse": 32, "crash": 6, "hang": 6, "block": 6}
STEADY_WEIGHTS = {"echo": 5500, "later": 2000, "read": 1000, "state": 1000, "ask": 300, "pause": 150, "refuse": 32}
PACK_WEIGHTS = FOLDER_WEIGHTS | STEADY_WEIGHTS
WEIGHTS = dict.fromkeys(PACKS, PACK_WEIGHTS) | dict.fromkeys(FOLDERS, FOLDER_WEIGHTS) | {STEADY: STEADY_WEIGHTS}

PACK = """
from pydantic import BaseModel
LOADED = time.time()
class Number(BaseModel): number: int = 0

def echo(n: int): return {"n": n}
async def later(n: int): return await asyncio.sleep(0.001, {"n": n})
def state(n: int, ctx: Context): return {"n": n, "setting": ctx.settings.number, "loaded": LOADED}
def ask(n: int, ctx: Context): return {"n": -ctx.elicit(str(n), Number).number}
def refuse(n: int): raise ToolError(f"no {n}")
def crash(n: int): os._exit(9)
async def pause(n: int): await asyncio.sleep(600)
def block(n: int): subprocess.run(["sleep", "600"])
hang = tool(name="hang", timeout=0.3)(tool(block))

@resource("ID://{n}")
def read(n: int): return {"n": n}
@hookimpl
def runic_resources(): return [read]
@hookimpl
def runic_settings(): return Number
"""
SCRIPT = """
read -r request
n=${request##*:}; n=${n%%\\}*}
case $request in
  *refuse*) echo "{\\"error\\": \\"no $n\\"}"; exit 1 ;;
  *crash*) exit 9 ;;
  *hang* | *block*) sleep 600 & wait ;;
  *) echo "{\\"n\\": $n}" ;;
esac
"""


class Choices(NamedTuple):
    """What the user has done to a package so far."""

    switch_steps: int = 0
    """Rises as `disable` and `enable` each begin and end, so a remainder by 4 of 0 is on, and of 2 is off."""
    setting: int = 0
    reloaded: float = 0


class Call(NamedTuple):
    package_id: str
    tool: str
    number: int
    choices: Choices
    crashes_before: int
    cancel_at: float


class User:
    def __init__(self, box):
        self.box = box
        self.choices = dict.fromkeys(WEIGHTS, Choices())
        self.commands = Counter()
        tools = [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in FOLDER_WEIGHTS]
        tools = [tool | {"timeoutSeconds": 0.3} if tool["name"] == "hang" else tool for tool in tools]
        for package_id in FOLDERS:
            box.folder(package_id, SCRIPT, tools=tools)
        for package_id in PACKS:
            box.pack(package_id, PACK.replace("ID:", f"{package_id}:"), tools=", ".join(PACK_WEIGHTS.keys() - {"read"}))
        for package_id in WEIGHTS:
            box.run("enable", package_id)

    def keep_changing(self, stop):
        chance = random.Random(0)
        while not stop.wait(0.5):
            switched, changed, reloaded = chance.choice(SWITCHED), *chance.choices(RECONFIGURED, k=2)
            self._switch("disable", switched)
            setting = self.choices[changed].setting + 1
            self._run("set", changed, f"number={setting}", setting=setting)
            self._switch("enable", switched)
            self._run("reload", reloaded, reloaded=time.time())

    def _switch(self, command, package_id):
        steps = self.choices[package_id].switch_steps
        self.choices[package_id] = self.choices[package_id]._replace(switch_steps=steps + 1)
        self._run(command, package_id, switch_steps=steps + 2)

    def _run(self, command, package_id, *words, **effect):
        self.box.run(command, package_id, *words)
        self.choices[package_id] = self.choices[package_id]._replace(**effect)
        self.commands[command] += 1


class Server:
    """One server, with the client that calls it and judges each answer."""

    def __init__(self, user, version, seed):
        self.user = user
        self.client = user.box.serve(modern=version == "2026-07-28", capabilities={"elicitation": {}})
        self.process = psutil.Process(self.client.process.pid)
        self.client.tools()
        self.client.call(f"{STEADY}_echo", n=0)  # A host opens a file for good at its first call of a pack.
        user.box.run("reload", STEADY)
        eventually(lambda: not self.process.children())
        self.idle_descriptors = self.process.num_fds()
        self.random = random.Random(seed)
        self.outcomes, self.crashes = Counter(), Counter()
        self.pending, self.cancelled = {}, {}
        self.steady_workers = set()
        self.steady_cancellations = self._notifications_seen = 0

    def run(self, numbers, stop):
        for number in itertools.takewhile(lambda _: not stop.is_set(), numbers):
            package_id = self.random.choice(PACKS + FOLDERS)
            (tool,) = self.random.choices(list(WEIGHTS[package_id]), list(WEIGHTS[package_id].values()))
            self.crashes[package_id] += tool == "crash"
            crashing = any(call[:2] == (package_id, "crash") for call in self.pending.values())
            crashes_before = self.crashes[package_id] - crashing
            cancel_at = time.monotonic() + self.random.uniform(0, 0.3) if tool in ("block", "pause") else float("inf")
            self._send(Call(package_id, tool, number, self.user.choices[package_id], crashes_before, cancel_at))
            self._collect(IN_FLIGHT - 1)
        self._collect(0)

    def finish(self):
        """With every pack disabled, the host comes to hold nothing. Its children would include zombies."""
        eventually(lambda: not self.process.children(recursive=True))
        eventually(lambda: self.process.num_fds() <= self.idle_descriptors)
        assert self.client.finish() == 0
        assert all(len(replies) == 1 for replies in self.client.replies.values()), "a request was answered twice"
        assert None not in self.client.replies, self.client.replies[None]
        for request in self.cancelled.keys() & self.client.replies.keys():  # Its answer crossed the cancellation.
            self._judge(self.client.reply(request), self.cancelled[request])

    def _send(self, call, **extra):
        if call.tool == "read":
            request = self.client.send("resources/read", {"uri": f"{call.package_id}://{call.number}"})
        else:
            params = {"name": f"{call.package_id}_{call.tool}", "arguments": {"n": call.number}}
            request = self.client.send("tools/call", params | extra)
        self.pending[request] = call

    def _collect(self, most):
        while True:
            self._answer_questions()
            for request, call in list(self.pending.items()):
                if self.client.replies.get(request):
                    self._take(self.client.reply(request), self.pending.pop(request))
                elif call.cancel_at < time.monotonic():
                    self.client.cancel(request)
                    self.cancelled[request] = self.pending.pop(request)
                    self.outcomes["cancelled"] += 1
                    self.steady_cancellations += call.package_id == STEADY
            if len(self.pending) <= most:
                return
            if all(call.tool in ("block", "pause") for call in self.pending.values()):
                time.sleep(0.01)
            else:
                self.client.wait_for(self._has_news)

    def _has_news(self):
        return len(self.client.notifications) > self._notifications_seen or any(
            self.client.replies.get(request) or call.cancel_at < time.monotonic()
            for request, call in self.pending.items()
        )

    def _answer_questions(self):
        for message in self.client.notifications[self._notifications_seen :]:
            self._notifications_seen += 1
            if message["method"] == "elicitation/create":
                answer = {"jsonrpc": "2.0", "id": message["id"], "result": answer_to(message)}
                self.client.write(json.dumps(answer).encode() + b"\n")

    def _take(self, reply, call):
        if questions := reply.get("result", {}).get("inputRequests"):
            assert [question["params"]["message"] for question in questions.values()] == [str(call.number)], call
            answers = {key: answer_to(question) for key, question in questions.items()}
            self._send(call, inputResponses=answers, requestState=reply["result"]["requestState"])
        else:
            self.outcomes[self._judge(reply, call)] += 1

    def _judge(self, reply, call):
        package_id, tool, number, before, crashes_before, _ = call
        now, result, evidence = self.user.choices[package_id], reply.get("result"), (call, reply)
        text = result["contents" if tool == "read" else "content"][0]["text"] if result else reply["error"]["message"]
        was_switched = now.switch_steps != before.switch_steps
        if f"{package_id} is disabled" in text or text.startswith(f"There is no resource {package_id}:"):
            assert was_switched or now.switch_steps % 4, evidence
            return "refused while disabled"
        assert was_switched or now.switch_steps % 4 != 2, evidence

        if result and not result.get("isError"):
            value = json.loads(text)
            assert tool == "read" or value == result["structuredContent"], evidence
            if tool == "state":
                assert before.setting <= value.pop("setting") <= now.setting + 1, evidence  # A `set` may be under way.
                loaded = value.pop("loaded")
                assert loaded > before.reloaded, evidence
                if package_id == STEADY:
                    self.steady_workers.add(loaded)
            assert tool in ("echo", "later", "state", "read", "ask"), evidence
            assert value == {"n": number}, evidence
            return {"read": "resource read", "ask": "answered after a question"}.get(tool, "answered")
        if package_id in text and "status 9" in text:
            shared_a_worker = package_id in PACKS and self.crashes[package_id] > crashes_before
            assert tool == "crash" or shared_a_worker, evidence
            return "crashed" if tool == "crash" else "lost to a crash in the same worker"
        assert (tool, True) in [("refuse", text == f"no {number}"), ("hang", "time limit" in text)], evidence
        return "own error" if tool == "refuse" else "timed out"


def answer_to(question):
    return {"action": "accept", "content": {"number": -int(question["params"]["message"])}}


def run_calls(user, servers, numbers, deadline):
    """Spread the calls over the servers while the user makes changes. The first failure stops them all."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(servers) + 1) as threads:
        changes = threads.submit(user.keep_changing, stop)
        changes.add_done_callback(lambda _: stop.set())
        runs = [threads.submit(server.run, numbers[i :: len(servers)], stop) for i, server in enumerate(servers)]
        try:
            unfinished = wait(runs, deadline - time.monotonic(), FIRST_EXCEPTION).not_done
        finally:
            stop.set()
    for thread in (changes, *runs):
        thread.result()
    assert not unfinished, "the soak ran out of time"
    return [server.process.memory_info().rss / 1e6 for server in servers]


def check_nothing_is_left(box, servers):
    for package_id in PACKS:
        box.run("disable", package_id)
    for server in servers:
        server.finish()
    processes = psutil.process_iter(["environ", "cmdline"])
    strays = [p.info["cmdline"] for p in processes if (p.info["environ"] or {}).get("HOME") == str(box.user)]
    assert not strays, strays
    drafts = list(box.root.rglob("*.runic-draft"))
    assert not drafts, drafts
    errors = box.run("logs", "runic").stdout
    assert not errors, errors


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(folder)
        box.env = {name: box.env[name] for name in ("HOME", "RUNIC_HOME", "PYTHONPATH", "PATH")}
        try:
            user = User(box)
            servers = [Server(user, version, seed) for seed, version in enumerate(SERVERS, 1)]
            started = time.monotonic()
            early = run_calls(user, servers, range(count // 10), started + TIME_LIMIT_SECONDS)
            late = run_calls(user, servers, range(count // 10, count), started + TIME_LIMIT_SECONDS)
            seconds = time.monotonic() - started
            check_nothing_is_left(box, servers)
        finally:
            box.close()

    outcomes = sum((server.outcomes for server in servers), Counter())
    replaced = sum(len(server.steady_workers) - 1 for server in servers)
    cancellations = sum(server.steady_cancellations for server in servers)
    print(f"{count:,} calls through {len(servers)} servers to {len(WEIGHTS)} packages in {seconds:.0f} s")
    for outcome, times in outcomes.most_common():
        print(f"  {times:7,}  {outcome}")
    print("commands meanwhile:", ", ".join(f"{times} {command}" for command, times in user.commands.items()))
    print(f"{cancellations} clean cancellations in {STEADY} replaced its worker {replaced} times")
    for version, first, last in zip(SERVERS, early, late, strict=True):
        print(f"memory of a host with a {version} client: {first:.1f} MB after a tenth, {last:.1f} MB at the end")
    print("no process, zombie, descriptor, draft file or error in the host's log was left")
    assert outcomes.total() == count
    assert replaced <= cancellations / 10  # On a busy machine, a call may take over half a second to end.
    assert all(last <= first * 1.1 for first, last in zip(early, late, strict=True))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)

"""A long run of mixed calls with faults, on demand: `python -m tests.soak [CALLS]`. Bounded in count and time."""

import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter

import psutil

from tests.support.sandbox import Sandbox
from tests.support.waiting import eventually

TIME_LIMIT_SECONDS = 1500
IN_FLIGHT = 24
PACKS = [f"pack{number}" for number in range(12)]
FOLDERS = [f"folder{number}" for number in range(8)]
SWITCHED = PACKS[:2] + FOLDERS[:2]
# Out of 10,000 calls.
WEIGHTS = {"echo": 7950, "later": 2000, "refuse": 32, "crash": 6, "hang": 6, "cancel": 6}

PACK = """
def echo(n: int): return {"n": n}
async def later(n: int): return await asyncio.sleep(0.001, {"n": n})
def refuse(n: int): raise ToolError(f"no {n}")
def crash(n: int): os._exit(9)
def cancel(n: int): subprocess.run(["sleep", "600"])
hang = tool(name="hang", timeout=0.3)(tool(cancel))
"""
SCRIPT = """
read -r request
n=${request##*:}; n=${n%%\\}*}
case $request in
  *refuse*) echo "{\\"error\\": \\"no $n\\"}"; exit 1 ;;
  *crash*) exit 9 ;;
  *hang* | *cancel*) sleep 600 & wait ;;
  *) echo "{\\"n\\": $n}" ;;
esac
"""


class Soak:
    def __init__(self, box):
        self.box = box
        self.random = random.Random(1)
        self.outcomes = Counter()
        self.cancelled = set()
        self.crashes = Counter()
        self.switches = 0
        tools = [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in WEIGHTS]
        for package_id in FOLDERS:
            box.folder(
                package_id, SCRIPT, tools=[t | {"timeoutSeconds": 0.3} if t["name"] == "hang" else t for t in tools]
            )
        for package_id in PACKS:
            box.pack(package_id, PACK, tools=", ".join(WEIGHTS))
        for package_id in PACKS + FOLDERS:
            box.run("enable", package_id)
        self.client = box.serve()
        self.host = psutil.Process(self.client.process.pid)

    def run(self, count):
        deadline = time.monotonic() + TIME_LIMIT_SECONDS
        pending = {}
        for number in range(count):
            assert time.monotonic() < deadline, "the soak ran out of time"
            package_id = self.random.choice(PACKS + FOLDERS)
            (tool,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
            self.crashes[package_id] += tool == "crash"
            request = self.client.begin(f"{package_id}_{tool}", n=number)
            crashing = any(call[:2] == (package_id, "crash") for call in pending.values())
            pending[request] = package_id, tool, number, self.crashes[package_id] - crashing
            self._collect(pending, IN_FLIGHT)
        self._collect(pending, 0)

    def _collect(self, pending, most):
        for request, (_, tool, _, _) in list(pending.items()):
            if tool == "cancel" and (not most or self.random.random() < 0.02):
                self.client.cancel(request)
                self.cancelled.add(request)
                self.outcomes["cancelled"] += 1
                del pending[request]
        while len(pending) > most:
            self.client.wait_for(lambda: any(request in self.client.replies for request in pending))
            for request in [request for request in pending if request in self.client.replies]:
                self.outcomes[self._judge(self.client.reply(request)["result"], *pending.pop(request))] += 1

    def _judge(self, result, package_id, tool, number, crashes_before):
        text = result["content"][0]["text"]
        if not result["isError"]:
            assert tool in ("echo", "later"), (tool, text)
            assert json.loads(text) == result["structuredContent"] == {"n": number}, (number, text)
            return "answered"
        if package_id in SWITCHED and f"{package_id} is disabled" in text:
            return "refused while disabled"
        if package_id in text and "status 9" in text:
            shared_a_worker = package_id in PACKS and self.crashes[package_id] > crashes_before
            assert tool == "crash" or shared_a_worker, (tool, text)
            return "crashed" if tool == "crash" else "lost to a crash in the same worker"
        assert (tool, True) in [("refuse", text == f"no {number}"), ("hang", "time limit" in text)], (tool, text)
        return "own error" if tool == "refuse" else "timed out"

    def keep_switching(self, stop):
        chance = random.Random(2)
        while not stop.wait(1):
            package_id = chance.choice(SWITCHED)
            self.box.run("disable", package_id)
            self.box.run("enable", package_id)
            self.switches += 2


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(folder)
        box.env = {name: box.env[name] for name in ("HOME", "RUNIC_HOME", "PYTHONPATH", "PATH")}
        stop = threading.Event()
        try:
            soak = Soak(box)
            soak.client.tools()
            descriptors, started = soak.host.num_fds(), time.monotonic()
            switcher = threading.Thread(target=soak.keep_switching, args=(stop,))
            switcher.start()
            soak.run(count // 10)
            early = soak.host.memory_info().rss
            soak.run(count - count // 10)
            late, seconds = soak.host.memory_info().rss, time.monotonic() - started
            stop.set()
            switcher.join()
            for package_id in PACKS:
                box.run("disable", package_id)
            eventually(lambda: not soak.host.children(recursive=True) and soak.host.num_fds() == descriptors)
            assert soak.client.finish() == 0
        finally:
            stop.set()
            box.close()
        users = psutil.process_iter(["environ"])
        strays = [p.pid for p in users if (p.info["environ"] or {}).get("HOME") == str(box.user)]

    print(f"{count:,} calls over {len(PACKS + FOLDERS)} packages in {seconds:.0f} s, with {soak.switches} switches")
    for outcome, times in soak.outcomes.most_common():
        print(f"  {times:7,}  {outcome}")
    print(f"host memory: {early / 1e6:.1f} MB after a tenth, {late / 1e6:.1f} MB at the end")
    print(f"left over: {len(strays)} processes; the host was back at its {descriptors} descriptors and no children")
    assert soak.outcomes.total() == count
    assert all(len(replies) == 1 for replies in soak.client.replies.values()), "a request was answered twice"
    assert not strays
    assert late <= early * 1.1


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)

"""Every other command and feature, on a small home and a large one."""

import json
import statistics
import time

from tests.benchmarks.driver import Driver, duration, in_turn, print_table, time_command
from tests.benchmarks.workloads import PRODUCT, Workload

GUARD = "@hookimpl\ndef runic_before_call(call): ...\n@hookimpl\ndef runic_after_call(result): ...\n"
READING = [{"provider": "codex", "usage": {"primary": {"usedPercent": 5}, "updatedAt": "2027-01-02T09:00:00Z"}}]
# In an order in which each can be repeated.
COMMANDS = [
    "--version",
    "help",
    "list",
    "show bench",
    "call bench_add a=1 b=2",
    "call folder0_find0",
    "call runic_limits",
    "disable folder1",
    "enable folder1",
    "set folder1 NAME=1",
    "unset folder1 NAME",
    "new made --kind python",
    "add made",
    "validate made",
    "manifest made",
    "remove made",
    "logs",
    "usage",
    "config --client cursor --write",
    "doctor",
]


def time_commands(workload, round_number):
    lines = [line.replace("made", f"made{round_number}").split() for line in COMMANDS]
    return [time_command([workload.box.runic, "mcp", *words], workload.env) for words in lines]


def time_features(workload, modern):
    def timed(driver, name, **arguments):
        seconds, result = driver.ask("tools/call", {"name": name, "arguments": arguments})
        assert not result["isError"], result
        return seconds

    with Driver([*workload.commands[PRODUCT], "--search"], workload.env, modern) as driver:
        figures = {"The first `runic_search`": timed(driver, "runic_search", query="find records")}
        calls = {
            "`runic_search`": lambda: timed(driver, "runic_search", query="records of kind 7"),
            "`runic_call`": lambda: timed(driver, "runic_call", tool="bench_add", arguments={"a": 1, "b": 2}),
            "`runic_limits`": lambda: timed(driver, "runic_limits"),
            "An executable": lambda: timed(driver, "folder0_find0"),
        }
        figures |= in_turn(calls, 100)
        workload.box.run("enable", "guard", "--guard")
        figures["A call through a guard"] = statistics.median(driver.add(300))
        workload.box.run("disable", "guard")
    return figures | {"From a change to `list_changed`, worst of 5": time_notice(workload, modern)}


def time_notice(workload, modern):
    client, delays = workload.box.serve(modern=modern), []
    client.tools()
    for number in range(5):
        seen, started = len(client.notifications), time.perf_counter()
        workload.box.folder("dropped", version=f"{modern}{number}")
        client.wait_for(lambda seen=seen: len(client.notifications) > seen)
        delays.append(time.perf_counter() - started)
    client.finish()
    return max(delays)


def main(root):
    homes = {"5 packages": Workload(root / "small", 2, 2), "500 packages": Workload(root / "large", 99, 400)}
    for workload in homes.values():
        workload.box.pack("guard", GUARD)
        workload.box.run("usage", "import", "-", stdin=json.dumps(READING))
        workload.box.run("list")
    rounds = {name: [time_commands(workload, number) for number in range(3)] for name, workload in homes.items()}
    medians = [map(statistics.median, zip(*runs, strict=True)) for runs in rounds.values()]
    rows = zip(COMMANDS, *medians, strict=True)
    print_table(["Command", *homes], [[f"`{line}`", *map(duration, seconds)] for line, *seconds in rows])

    eras = {"": False, ", 2026-07-28": True}
    columns = {name + era: time_features(w, modern) for name, w in homes.items() for era, modern in eras.items()}
    features = next(iter(columns.values()))
    print_table(["Over MCP", *columns], [[name, *(duration(c[name]) for c in columns.values())] for name in features])

"""Every command and feature, on a small home and a large one."""

import itertools
import json
import statistics
import time
from contextlib import ExitStack
from functools import partial

from tests.benchmarks.measuring import (
    PRODUCT,
    Table,
    duration,
    each,
    in_turn,
    print_table,
    settings,
    warm,
)
from tests.benchmarks.workloads import Home, homes

LARGE, SMALL = "500 packages", "5 packages"
GUARD = "@hookimpl\ndef runic_before_call(call): ...\n@hookimpl\ndef runic_after_call(result): ...\n"
READING = [{"provider": "codex", "usage": {"primary": {"usedPercent": 5}, "updatedAt": "2027-01-02T09:00:00Z"}}]
# Each with a part of its right output, in an order in which they can be repeated.
COMMANDS = {
    "list": "folder1",
    "sync setup.toml --yes": "Nothing to do",
    "export": "folder1",
    "show bench": "bench_add",
    "call bench_add a=40 b=2": "42",
    "call folder0_find0": "1",
    "call runic_limits": "codex",
    "read notes://one": "The note one.",
    "prompt bench_review topic=this": "Review this.",
    "disable folder1": "folder1",
    "enable folder1": "folder1",
    "set folder1 NAME=1": "NAME",
    "unset folder1 NAME": "NAME",
    "--version": "runic",
    "help": "serve",
    "new made --kind python": "made",
    "add made": "made",
    "validate made": "0 errors",
    "manifest made": "hello",
    "remove made": "made",
    "logs": "",
    "usage": "codex",
    "config --client cursor --write": "mcp.json",
}


def compare_commands(boxes):
    """Each command runs in every home before the next one does."""
    names = {line.split()[0] for line in COMMANDS} - {"--version"}
    lacking = {name: {command for command in names if not home.has_command(command)} for name, home in boxes.items()}
    for name, home in boxes.items():
        if "export" not in lacking[name]:
            (home.user / "setup.toml").write_text(home.run("export").stdout)

    def run(home, line, rounds):
        return home.time(line.replace("made", f"made{next(rounds)}"), COMMANDS[line])

    runs = {
        (line, name): partial(run, home, line, itertools.count())
        for line in COMMANDS
        for name, home in boxes.items()
        if line.split()[0] not in lacking[name]
    }
    figures = in_turn(runs, 9, shuffled=False)
    rows = {line: {name: figures[line, name] for name in boxes if (line, name) in figures} for line in COMMANDS}
    rows["doctor"] = in_turn(each(boxes, lambda home: home.time("doctor")), 1)

    table = new_table(boxes)
    for line, row in rows.items():
        if row:
            table.add(f"`{line}`", row)
    table.print()
    if syncs := rows["sync setup.toml --yes"]:
        ratios = (f"{seconds / rows['list'][name]:.2f} with {name}" for name, seconds in syncs.items())
        print(f"`sync` with nothing to do, as a multiple of `list`: {', '.join(ratios)}.\n")
    else:
        print("`sync` was skipped, because this version has no such command.\n")


def compare_serving(boxes):
    def start(home):
        with home.drive() as driver:
            driver.wait_until_loaded()
            assert any(tool["name"] == "folder1_find9" for tool in driver.tools)
            return driver.startup_seconds

    table = new_table(boxes)
    in_turn(each(boxes, start), 1)
    table.add("Spawn to `tools/list`", in_turn(each(boxes, start), 3))
    with ExitStack() as stack:
        table.add("A warm call", warm({name: stack.enter_context(home.drive()).add for name, home in boxes.items()}))
    table.print()


def new_table(boxes):
    rivals = {name: [name] for name in boxes if name not in (LARGE, SMALL)}
    return Table(list(boxes), {name.removeprefix(f"{LARGE} at "): names for name, names in rivals.items()})


def time_features(home, modern):
    def timed(name, expected, **arguments):
        seconds, result = driver.ask("tools/call", {"name": name, "arguments": arguments})
        assert not result["isError"], result
        assert expected in result["content"][0]["text"], result
        return seconds

    with home.drive("--search", modern=modern) as driver:
        driver.add(1)
        figures = {"The first `runic_search`": timed("runic_search", "_find", query="find records")}
        calls = {
            "`runic_search`": lambda: timed("runic_search", "_find", query="records of kind 7"),
            "`runic_call`": lambda: timed("runic_call", "42", tool="bench_add", arguments={"a": 40, "b": 2}),
            "`runic_limits`": lambda: timed("runic_limits", "codex"),
            "An executable": lambda: timed("folder0_find0", "1"),
        }
        figures |= in_turn(calls, 50)
        home.run("enable", "guard", "--guard")
        figures["A call through a guard"] = statistics.median(map(driver.add, range(300)))
        home.run("disable", "guard")
    return figures | {"From a change to `list_changed`, worst of 3": time_notice(home, modern)}


def time_notice(home, modern):
    client, delays = home.serve(modern=modern), []
    client.tools()
    client.ask("tools/call", {"name": "runic_limits", "arguments": {}})
    for number in range(settings.size(3)):
        seen, started = len(client.notifications), time.perf_counter()
        home.folder("dropped", version=f"{modern}{number}")
        client.wait_for(lambda seen=seen: len(client.notifications) > seen)
        delays.append(time.perf_counter() - started)
    client.finish()
    return max(delays)


def main(root):
    large = homes(root / "large", *settings.size((99, 400), (4, 15)))
    boxes = {LARGE if name == PRODUCT else f"{LARGE} at {name}": home for name, home in large.items()}
    boxes[SMALL] = Home(root / "small", 2, 2)
    for home in boxes.values():
        home.pack("guard", GUARD)
        home.run("usage", "import", "-", stdin=json.dumps(READING))
        home.run("list")
    compare_commands(boxes)
    compare_serving(boxes)

    eras = {"": False, ", 2026-07-28": True}
    columns = {name + era: time_features(boxes[name], eras[era]) for name in (SMALL, LARGE) for era in eras}
    features = next(iter(columns.values()))
    print_table(["Over MCP", *columns], [[name, *(duration(c[name]) for c in columns.values())] for name in features])

"""Packs on the product, beside the same functions on the SDKs' own servers."""

import itertools
import statistics
import time
from contextlib import ExitStack
from functools import partial

import psutil

from tests.benchmarks.chart import write_chart
from tests.benchmarks.driver import Driver
from tests.benchmarks.installs import BUILD, script
from tests.benchmarks.measuring import (
    PRODUCT,
    Table,
    baseline_rivals,
    each,
    in_turn,
    medians,
    megabytes,
    settings,
    time_command,
    tree_memory,
    warm,
)
from tests.benchmarks.workloads import FASTMCP, FLOOR, MCPSERVER, TYPESCRIPT, Workload, homes

TEXT = 'Some words, "quoted", é.\n' * 40_000  # 1 MB
PACKS = settings.size(50, 5)


class ChartedTable(Table):
    def __init__(self):
        rivals = {"the faster Python peer": [MCPSERVER, FASTMCP], "the TypeScript SDK": [TYPESCRIPT]}
        super().__init__([*settings.products, MCPSERVER, FASTMCP, TYPESCRIPT, FLOOR], rivals | baseline_rivals())
        self.charted = {}

    def add(self, work, *figures, charted=True, **options):
        ratios = super().add(work, *figures, **options)
        if charted:
            self.charted[work.replace("`", "")] = ratios[0]


def start_all(stack, workload, modern=False, leave_out=()):
    starts = each(workload.servers, lambda start: start(modern=modern), leave_out)
    return {name: stack.enter_context(start()) for name, start in starts.items()}


def read_note(driver, number):
    seconds, result = driver.ask("resources/read", {"uri": f"notes://{number}"})
    assert [contents["text"] for contents in result["contents"]] == [f"The note {number}."], result
    return seconds


def get_prompt(driver, number):
    seconds, result = driver.ask("prompts/get", {"name": "bench_review", "arguments": {"topic": f"part {number}"}})
    assert [message["content"]["text"] for message in result["messages"]] == [f"Review part {number}."], result
    return seconds


def compare_requests(table, workload, modern):
    era = ", 2026-07-28" if modern else ""
    with ExitStack() as stack:
        drivers = start_all(stack, workload, modern, [TYPESCRIPT] if modern else [])
        for kind, name in (("def", "bench_add"), ("async def", "bench_add_async")):
            cuts = warm(each(drivers, partial(Driver.add, name=name)), partial(statistics.quantiles, n=100))
            table.add(f"Warm `{kind}` call{era}", {n: c[49] for n, c in cuts.items()}, charted=not modern)
            if not modern:
                table.add("The same, 99th percentile", {n: c[98] for n, c in cuts.items()}, charted=False)
        rates = in_turn(each(drivers, lambda driver: driver.pipeline(settings.size(1000, 100))), 3)
        table.add(f"Pipelined calls a second{era}", rates, "{:,.0f}".format, higher_is_better=True, charted=not modern)
        if not modern:
            lacking = [TYPESCRIPT, FLOOR, *(name for name, home in workload.homes.items() if not home.has_resources)]
            table.add("A resource read", warm(each(drivers, read_note, lacking)))
            table.add("A prompt", warm(each(drivers, get_prompt, lacking)))
            compare_large_values(table, drivers)


def compare_large_values(table, drivers):
    rows = {"rows": [{"id": number, "name": "a name"} for number in range(35_000)]}
    piece = TEXT[:1000]
    for work, call, leave_out in [
        ("1 MB argument", ("bench_measure", {"text": TEXT}, {"result": len(TEXT)}), []),
        ("1 MB result, text", ("bench_repeat", {"text": piece, "times": 1000}, {"result": piece * 1000}), []),
        ("1 MB result, 35,000 rows", ("bench_rows", {"count": 35_000}, rows), [TYPESCRIPT]),
    ]:
        calls = each(drivers, lambda driver, call=call: driver.call(*call), [FLOOR, *leave_out])
        table.add(work, in_turn(calls, 7 if leave_out else 21), charted=not leave_out)


def start_and_call(start, described="."):
    """The seconds from the spawn to the list of tools, and to the result of a call that follows it at once."""
    with start() as driver:
        driver.call("pack0_find0", {"text": "found"}, {"result": "found"})
        assert len(driver.tools) >= PACKS * 10
        assert any(described in tool["description"] for tool in driver.tools)
        return driver.startup_seconds, driver.seconds_to_last_reply


def compare_starts(table, workload, root):
    """The change is an edit to one manifest. It is made in a second home, so that the first stays as it was."""
    editions = itertools.count()

    def start_after_change(home):
        home.write_folder("folder0", kind := f"edition {next(editions)}, kind")
        return start_and_call(home.drive, kind)

    changing = homes(root, PACKS - 1, 1, bench=False)
    for home in (*workload.homes.values(), *changing.values()):
        start_and_call(home.drive)
    starts = each(workload.servers, start_and_call, [FLOOR])
    starts |= {(name, "changed"): start for name, start in each(changing, start_after_change).items()}
    figures = in_turn(starts, 9, medians)
    changed = {name: figures.pop((name, "changed")) for name in changing}
    table.add("Spawn to `tools/list`, 500 tools", {name: listed for name, (listed, _) in figures.items()})
    table.add("The same, first run after a change", {n: f[0] for n, f in (figures | changed).items()}, charted=False)
    table.add("Spawn to the first call's result, 500 tools", {name: called for name, (_, called) in figures.items()})


def compare_empty_starts(table, workload):
    def start_only(start):
        with start() as driver:
            driver.wait_until_loaded()
            return driver.startup_seconds

    for home in workload.homes.values():
        start_only(home.drive)
    table.add("Spawn to `tools/list`, no package", in_turn(each(workload.servers, start_only), 3), charted=False)


def compare_command_lines(table, workload):
    call = "bench_add a=40 b=2"
    runs = each(workload.homes, lambda home: home.time(f"call {call}", "42"))
    command = [script("fastmcp"), "call", workload.scripts[FASTMCP], *call.split()]
    runs[FASTMCP] = partial(time_command, command, workload.homes[PRODUCT].env, b"42")
    table.add("A call from the shell", in_turn(runs, 5))


def compare_running(table, workload):
    """Returns what the host does when it is idle."""

    def list_tools(driver):
        seconds, result = driver.ask("tools/list", {})
        assert len(result["tools"]) >= PACKS * 10
        return seconds

    with ExitStack() as stack:
        drivers = start_all(stack, workload, leave_out=[FLOOR])
        drivers[PRODUCT].wait_until_loaded()
        time.sleep(1)
        host, idle_seconds = psutil.Process(drivers[PRODUCT].process.pid), settings.size(5)
        before = sum(host.cpu_times()[:2])
        time.sleep(idle_seconds)
        busy = (sum(host.cpu_times()[:2]) - before) / idle_seconds
        memory = {name: tree_memory(driver.process.pid) for name, driver in drivers.items()}
        table.add("Repeated `tools/list`, 500 tools", in_turn(each(drivers, list_tools), 15))
        table.add("Idle memory, 500 tools", memory, megabytes, charted=False)
        return f"The idle host has {len(host.children())} child processes, and uses {busy:.1%} of a core.\n"


def main(root):
    table, small = ChartedTable(), Workload(root / "small")
    compare_requests(table, small, modern=False)
    compare_requests(table, small, modern=True)
    large = Workload(root / "large", PACKS, bench=False)
    compare_starts(table, large, root / "changing")
    compare_empty_starts(table, Workload(root / "empty", bench=False))
    compare_command_lines(table, small)
    idling = compare_running(table, large)
    table.print()
    print(idling)
    if TYPESCRIPT not in small.servers:
        print("The TypeScript SDK was skipped, because PATH has no node and npm.\n")
    write_chart(table.charted, BUILD / "speed.svg")

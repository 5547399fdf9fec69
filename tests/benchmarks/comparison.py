"""The product beside its peers."""

import statistics
import time
from contextlib import ExitStack
from functools import partial

import psutil

from tests.benchmarks.chart import write_chart
from tests.benchmarks.driver import Driver, duration, in_turn, print_table, time_command
from tests.benchmarks.workloads import FASTMCP, FLOOR, MCPSERVER, PRODUCT, TYPESCRIPT, Workload

SERVERS = [PRODUCT, MCPSERVER, FASTMCP, TYPESCRIPT, FLOOR]
PYTHON_SERVERS = SERVERS[:3]
IDLE_SECONDS = 20
TEXT = 'Some words, "quoted", é.\n' * 40_000  # 1 MB


class Table:
    def __init__(self):
        self.rows = []
        self.ratios = {}

    def add(self, work, figures, show=duration, higher_is_better=False, charted=False):
        peers = [figures[name] for name in (MCPSERVER, FASTMCP) if name in figures]
        ratio = figures[PRODUCT] / max(peers) if higher_is_better else min(peers) / figures[PRODUCT]
        self.rows.append([work, *(show(figures[name]) if name in figures else "" for name in SERVERS), f"{ratio:.1f}x"])
        if charted:
            self.ratios[work.replace("`", "")] = ratio


def start_all(stack, workload, names, modern=False):
    commands = {name: command for name, command in workload.commands.items() if name in names}
    return {name: stack.enter_context(Driver(command, workload.env, modern)) for name, command in commands.items()}


def each(drivers, measure, leave_out=()):
    return {name: partial(measure, driver) for name, driver in drivers.items() if name not in leave_out}


def compare_calls(table, workload, modern):
    era = ", 2026-07-28" if modern else ""
    with ExitStack() as stack:
        drivers = start_all(stack, workload, [*PYTHON_SERVERS, FLOOR] if modern else SERVERS, modern)
        for kind, name in (("def", "bench_add"), ("async def", "bench_add_async")):
            calls = each(drivers, lambda driver, name=name: driver.add(200, name))
            in_turn(calls, 2)
            cuts = in_turn(calls, 15, lambda samples: statistics.quantiles(samples, n=100))
            table.add(f"Warm `{kind}` call{era}", {n: c[49] for n, c in cuts.items()}, charted=not modern)
            if not modern:
                table.add("The same, 99th percentile", {n: c[98] for n, c in cuts.items()})
        rates = in_turn(each(drivers, lambda driver: driver.pipeline(2000)), 5)
        table.add(f"Pipelined calls a second{era}", rates, "{:,.0f}".format, higher_is_better=True, charted=not modern)
        if not modern:
            compare_large_values(table, drivers)


def compare_large_values(table, drivers):
    rows = {"rows": [{"id": number, "name": "a name"} for number in range(35_000)]}
    for work, call, leave_out in [
        ("1 MB argument", ("bench_measure", {"text": TEXT}, {"result": len(TEXT)}), []),
        (
            "1 MB result, text",
            ("bench_repeat", {"text": TEXT[:1000], "times": 1000}, {"result": TEXT[:1000] * 1000}),
            [],
        ),
        ("1 MB result, 35,000 rows", ("bench_rows", {"count": 35_000}, rows), [TYPESCRIPT]),
    ]:
        calls = each(drivers, lambda driver, call=call: driver.call(*call), [FLOOR, *leave_out])
        table.add(work, in_turn(calls, 15), charted=not leave_out)


def startup(workload, name, tools):
    with Driver(workload.commands[name], workload.env) as driver:
        assert len(driver.tools) >= tools or name == FLOOR
        return driver.startup_seconds


def first_call(workload):
    with Driver(workload.commands[PRODUCT], workload.env) as driver:
        return driver.add(1)


def compare_command_lines(table, workload):
    commands = {
        PRODUCT: [workload.box.runic, "mcp", "call"],
        FASTMCP: [workload.script("fastmcp"), "call", workload.commands[FASTMCP][1]],
    }
    runs = {
        n: partial(time_command, [*c, "bench_add", "a=40", "b=2"], workload.env, b"42") for n, c in commands.items()
    }
    table.add("A call from the shell", in_turn(runs, 9), charted=True)


def compare_lists(table, workload):
    def list_tools(driver):
        seconds, result = driver.ask("tools/list", {})
        assert len(result["tools"]) >= 1000
        return seconds

    with ExitStack() as stack:
        drivers = start_all(stack, workload, SERVERS[:4])
        table.add("Repeated `tools/list`, 1,000 tools", in_turn(each(drivers, list_tools), 15), charted=True)


def measure_idling(table, workload):
    with ExitStack() as stack:
        hosts = {name: psutil.Process(d.process.pid) for name, d in start_all(stack, workload, SERVERS[:4]).items()}
        before = sum(hosts[PRODUCT].cpu_times()[:2])
        time.sleep(IDLE_SECONDS)
        busy = (sum(hosts[PRODUCT].cpu_times()[:2]) - before) / IDLE_SECONDS
        table.add("Idle memory, 50 packs", {name: host.memory_info().rss for name, host in hosts.items()}, megabytes)
        return [["Idle host with 50 packs", f"{len(hosts[PRODUCT].children())} workers, {busy:.2%} CPU"]]


def measure_isolation(workload):
    executable = [str(workload.box.home.packages_folder / "folder0/tool")]
    cold = {"call": partial(first_call, workload), "peer": partial(startup, workload, MCPSERVER, 1)}
    first = in_turn(cold, 9)
    with Driver(workload.commands[PRODUCT], workload.env) as driver:
        driver.add(1000)
        worker = max(child.memory_info().rss for child in psutil.Process(driver.process.pid).children())
        runs = {
            "hosted": lambda: [driver.call("folder0_find0", {}, {"result": 1}) for _ in range(50)],
            "direct": lambda: [time_command(executable, workload.env, b"result", b"{}") for _ in range(50)],
        }
        hosted, direct = in_turn(runs, 20).values()
    return [
        [
            "A pack's first call",
            f"{duration(first['call'])}, {first['call'] / first['peer']:.2f} of MCPServer's start-up",
        ],
        ["An executable's call", f"{duration(hosted)}, {duration(hosted - direct)} over running it directly"],
        ["A warm worker", megabytes(worker)],
    ]


def measure_growth(root):
    homes = {count: Workload(root / f"grown{count}", count // 5, count * 4 // 5) for count in (50, 500)}
    with ExitStack() as stack:
        drivers = {count: start_all(stack, home, [PRODUCT])[PRODUCT] for count, home in homes.items()}
        figures = {"a warm call": in_turn(each(drivers, lambda driver: driver.add(200)), 15)}
    figures["start-up"] = in_turn({n: partial(startup, home, PRODUCT, n * 10) for n, home in homes.items()}, 5)
    lists = {n: partial(time_command, [home.box.runic, "mcp", "list"], home.env) for n, home in homes.items()}
    figures["`list`"] = in_turn(lists, 5)
    return [[f"From 50 packages to 500: {work}", " to ".join(map(duration, f.values()))] for work, f in figures.items()]


def megabytes(size):
    return f"{size / 1e6:.0f} MB"


def main(root, chart):
    table = Table()
    small = Workload(root / "small", folders=1)
    empty, fifty = Workload(root / "empty", bench=False), Workload(root / "fifty", packs=50, bench=False)
    compare_calls(table, small, modern=False)
    compare_calls(table, small, modern=True)
    for work, workload, tools in [("50 packs of 10 tools", fifty, 500), ("no package", empty, 0)]:
        starts = {name: partial(startup, workload, name, tools) for name in workload.commands}
        table.add(f"Spawn to `tools/list`, {work}", in_turn(starts, 9), charted=True)
    compare_command_lines(table, small)
    compare_lists(table, Workload(root / "hundred", packs=100, bench=False))
    own_rows = measure_idling(table, fifty)
    print_table(["Work", *SERVERS, "Against the faster Python peer"], table.rows)
    print_table(["Work", PRODUCT], own_rows + measure_isolation(small) + measure_growth(root))
    write_chart(table.ratios, chart)

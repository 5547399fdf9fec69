"""What a process costs: a worker and an executable, confined and not."""

import shlex
from contextlib import ExitStack
from functools import partial

import psutil

from runic_mcp.process.sandbox import can_confine
from tests.benchmarks.driver import Driver
from tests.benchmarks.measuring import (
    PRODUCT,
    Table,
    baseline_rivals,
    each,
    in_turn,
    megabytes,
    settings,
    time_command,
    warm,
)
from tests.benchmarks.workloads import Home, homes

CONFINED, FREE, ADDED, DIRECT = "Confined", "Not confined", "Added by the sandbox", "Run directly"
# A worker starts once, so each sample takes a pack of its own.
PACKS = [f"reader{number}" for number in range(settings.size(9))]
# The answers say whether a file in the scratch home can be read, which shows that the sandbox is on or off.
PACK = """
def can_read(path: str) -> bool:
    "Try to read a file."
    try:
        open(path).close()
    except PermissionError:
        return False
    return True
"""
SCRIPT = """if read line < {path}; then echo '{{"result": true}}'; else echo '{{"result": false}}'; fi 2>&-"""


def add_readers(home):
    private = home.user / "private"
    private.write_text("private\n")
    home.folder("script", SCRIPT.format(path=shlex.quote(str(private))))
    for name in PACKS:
        home.pack(name, PACK, tools="can_read")
    for name in ("script", *PACKS):
        home.run("enable", name)


def main(root):
    if obstacle := can_confine():
        print(f"These rows were skipped, because this machine cannot confine: {obstacle}.\n")
        return
    boxes = {FREE if name == PRODUCT else name: home for name, home in homes(root).items()}
    confined = boxes[CONFINED] = Home(root / "confined")
    for home in boxes.values():
        add_readers(home)
    for name in ("script", *PACKS):
        confined.run("sandbox", name)
    confined.run("sandbox", "bench", "--read", confined.site)

    def start_worker(name, packs):
        arguments = {"path": str(boxes[name].user / "private")}
        return drivers[name].call(f"{next(packs)}_can_read", arguments, {"result": name != CONFINED})

    def run_script(name, _number):
        return drivers[name].call("script_run", {}, {"result": name != CONFINED})

    def largest_child(driver):
        return max(child.memory_info().rss for child in psutil.Process(driver.process.pid).children())

    with ExitStack() as stack:
        drivers = {name: stack.enter_context(home.drive()) for name, home in boxes.items()}
        rows = {"A warm call": warm(each(drivers, Driver.add))}
        memory = {name: largest_child(driver) for name, driver in drivers.items()}
        script = [boxes[FREE].home.packages_folder / "script/tool"]
        runs = {name: partial(run_script, name) for name in drivers}
        runs[DIRECT] = lambda _number: time_command(script, boxes[FREE].env, b"true", b"{}")
        rows["An executable's call"] = warm(runs, batch=30)
        starts = {name: partial(start_worker, name, iter(PACKS)) for name in drivers}
        # A start runs at one of two speeds on a shared machine, and a median of few would jump between them.
        rows["A worker's start, to its first result"] = in_turn(starts, len(PACKS), min)

    table = Table([CONFINED, FREE, ADDED, *settings.baselines, DIRECT], {"not confined": [FREE]} | baseline_rivals())
    for work, figures in rows.items():
        table.add(work, figures | {ADDED: figures[CONFINED] - figures[FREE]})
    table.add("A warm worker's memory", memory, megabytes)
    table.print()

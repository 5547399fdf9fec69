"""Times `usage refresh` on 2 GB of Codex logs, and `usage statusline`."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.measuring import Table, baseline_rivals, each, in_turn, medians, megabytes, settings
from tests.benchmarks.workloads import homes
from tests.usage.samples import NOW, codex_event, codex_line, status

FILES = settings.size(5000, 50)
FILE_BYTES = 400_000
SECONDS_APART = 600
# A child's peak memory starts at its parent's size, so its parent has to be smaller than this process.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, resources = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, resources.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


def conversation():
    """One file's worth of turns that hold no limits. The text is real code, as a tool's output would be."""
    code = Path(subprocess.__file__).read_text()
    outputs = (code[start : start + 4000] for start in range(0, len(code), 4000))
    lines = (json.dumps({"type": "response_item", "payload": {"output": output}}) for output in outputs)
    turns = "".join(f"{line}\n{codex_event(None)}\n" for line in lines).encode()
    text = turns * (FILE_BYTES // len(turns) + 2)
    return text[: text.index(b"\n", FILE_BYTES) + 1]


def write_logs(sessions, without_limits=0, copied=False):
    """Log 0 is the newest. `copied` gives every file the present time, as `cp -r` does."""
    filler, paths = conversation(), []
    for index in range(FILES):
        age = index * SECONDS_APART
        path = sessions / time.strftime("%Y/%m/%d", time.gmtime(NOW - age)) / f"rollout-{index}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():  # The cases differ only in how each file ends.
            path.write_bytes(filler)
        with open(path, "r+b") as file:
            file.seek(len(filler))
            file.write(b"" if index < without_limits else codex_line(42, at=-age).encode() + b"\n")
            file.truncate()
        if not copied:
            os.utime(path, (NOW - age, NOW - age))
        paths.append(path)
    return paths


def write_huge_log(sessions):
    for path in write_logs(sessions)[FILES // 2 :]:
        path.unlink()
    with open(sessions / "rollout-huge.jsonl", "wb") as file:
        file.write(codex_line(42, at=0).encode() + b"\n")
        file.writelines([conversation()] * (FILES // 2))


CASES = {
    "every log ends in limits": write_logs,
    "all logs were just copied": lambda sessions: write_logs(sessions, copied=True),
    "the newest tenth holds none": lambda sessions: write_logs(sessions, without_limits=FILES // 10),
    "no log holds any": lambda sessions: write_logs(sessions, without_limits=FILES),
    "a 1 GB log has them at its start": write_huge_log,
}


def measure(box, *words, stdin=b""):
    """Seconds, peak memory and output of one run."""
    command = [sys.executable, "-S", "-c", LAUNCHER, box.runic, "mcp", "usage", *words]
    done = subprocess.run(command, env=box.env, cwd=box.work, input=stdin, capture_output=True, check=True)
    seconds, peak = map(float, done.stderr.split()[-2:])
    return seconds, peak * (1 if sys.platform == "darwin" else 2**10), done.stdout


def time_refresh(box, has_limits):
    """The seconds of a first run and of a second one, and the peak memory."""
    shutil.rmtree(box.home.root, ignore_errors=True)
    seconds, peaks, outputs = zip(*(measure(box, "refresh", "--json") for _ in range(2)), strict=True)
    assert (json.loads(outputs[0])[0]["status"] == "updated") == has_limits, outputs[0]
    return *seconds, max(peaks)


def main(root):
    boxes, table = homes(root, bench=False), Table(list(settings.products), baseline_rivals())
    for work, step in {"new numbers": 1, "the same numbers": 0}.items():
        inputs = (json.dumps(status(number % 100)).encode() for number in itertools.count(step=step))
        runs = each(boxes, lambda box, inputs=inputs: measure(box, "statusline", stdin=next(inputs))[0])
        table.add(f"`usage statusline`, {work}", in_turn(runs, 15))

    for box in boxes.values():
        box.env["CODEX_HOME"] = str(root / "codex")
    peaks = dict.fromkeys(boxes, 0)
    for case, write in CASES.items():
        write(root / "codex/sessions")
        os.sync()
        figures = in_turn(each(boxes, partial(time_refresh, has_limits=case != "no log holds any")), 3, medians)
        table.add(f"`usage refresh`, {case}", {name: first for name, (first, _, _) in figures.items()})
        table.add("The same, again", {name: again for name, (_, again, _) in figures.items()})
        peaks = {name: max(peaks[name], peak) for name, (_, _, peak) in figures.items()}
    table.add("`usage refresh`, peak memory", peaks, megabytes)
    table.print()

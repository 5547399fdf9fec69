"""Times `usage refresh` on 2 GB of Codex logs, and `usage statusline`.

Run: python -m tests.benchmarks.usage [PATH OF runic]
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.sandbox import Sandbox
from tests.usage.samples import NOW, codex_event, codex_line, status

FILES = 5000
FILE_BYTES = 400_000
SECONDS_APART = 600
REFRESH_RUNS = 5
STATUSLINE_RUNS = 40


def conversation():
    """One file's worth of turns that hold no limits. The text is real code, as a tool's output would be."""
    code = Path(subprocess.__file__).read_text()
    outputs = (code[start : start + 4000] for start in range(0, len(code), 4000))
    lines = (json.dumps({"type": "response_item", "payload": {"output": output}}) for output in outputs)
    turns = "".join(f"{line}\n{codex_event(None)}\n" for line in lines).encode()
    text = turns * (FILE_BYTES // len(turns) + 2)
    return text[: text.index(b"\n", FILE_BYTES) + 1]


def write_logs(box, files=FILES, without_limits=0, copied=False):
    """Log 0 is the newest. `copied` gives every file the present time, as `cp -r` does."""
    filler = conversation()
    for index in range(files):
        age = index * SECONDS_APART
        folder = time.strftime("%Y/%m/%d", time.gmtime(NOW - age))
        path = box.user / ".codex/sessions" / folder / f"rollout-{index}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(filler + (b"" if index < without_limits else codex_line(42, at=-age).encode() + b"\n"))
        if not copied:
            os.utime(path, (NOW - age, NOW - age))


def write_huge_log(box):
    write_logs(box, files=FILES // 2)
    filler = conversation()
    with open(box.user / ".codex/sessions/rollout-huge.jsonl", "wb") as file:
        file.write(codex_line(42, at=0).encode() + b"\n")
        file.writelines([filler] * (FILES // 2))


CASES = {
    "every log ends in limits": write_logs,
    "all logs were just copied": lambda box: write_logs(box, copied=True),
    "the newest 500 hold none": lambda box: write_logs(box, without_limits=500),
    "no log holds any": lambda box: write_logs(box, without_limits=FILES),
    "a 1 GB log has them at its start": write_huge_log,
}


def measure(box, *words, stdin=b""):
    """Seconds, peak megabytes and output of one run."""
    started = time.perf_counter()
    process = box.start("usage", *words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdin.write(stdin)
    process.stdin.close()
    output = process.stdout.read()
    _, exit_status, resources = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = exit_status
    assert exit_status == 0, output
    return seconds, resources.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output


def time_refresh(box):
    print(f"{'refresh, 2 GB of logs':36}{'first':>9}{'again':>9}{'peak':>9}  result")
    for name, write in CASES.items():
        write(box)
        os.sync()
        first, again = [], []
        for _ in range(REFRESH_RUNS):
            first.append(measure(box, "refresh", "--json"))
            again.append(measure(box, "refresh", "--json"))
            shutil.rmtree(box.home.root)
        times = "".join(f"{statistics.median(run[0] for run in runs):7.2f} s" for runs in (first, again))
        peak = max(run[1] for run in first + again)
        print(f"  {name:34}{times}{peak:6.0f} MB  {json.loads(first[0][2])[0]['status']}", flush=True)
        shutil.rmtree(box.user / ".codex")


def time_statusline(box):
    print("statusline, median")
    for name, step in {"new numbers": 1, "the same numbers": 0}.items():
        inputs = (json.dumps(status(run * step)).encode() for run in range(STATUSLINE_RUNS))
        seconds = statistics.median(measure(box, "statusline", stdin=data)[0] for data in inputs)
        print(f"  {name:34}{seconds * 1000:6.0f} ms", flush=True)


def main(runic=None):
    with tempfile.TemporaryDirectory(prefix="runic-usage-") as folder:
        box = Sandbox(folder, runic and os.path.abspath(shutil.which(runic) or runic))
        for name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR"):
            box.env.pop(name, None)
        time_statusline(box)
        time_refresh(box)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Takes measures side by side, and prints them as tables."""

import random
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from functools import partial

import psutil

from tests.benchmarks.installs import script

PRODUCT = "runic-mcp"


@dataclass
class Settings:
    quick: bool = False
    products: dict = field(default_factory=lambda: {PRODUCT: script("runic")})
    """The `runic` command of this checkout, and of the baseline if there is one, by the name of its column."""

    @property
    def baselines(self):
        return list(self.products)[1:]

    def size(self, full, quick=1):
        return quick if self.quick else full


settings = Settings()


def in_turn(measures, rounds, summarize=statistics.median, shuffled=True):
    """Take the measures in turn, so that the machine's drift falls on all alike. Each gives one or more samples.

    The order varies, because a measure is slowed by what the one before it has left running.
    """
    samples, chance = {name: [] for name in measures}, random.Random(rounds)
    for _ in range(settings.size(rounds)):
        for name in chance.sample(list(measures), len(measures)) if shuffled else measures:
            taken = measures[name]()
            samples[name] += taken if isinstance(taken, list) else [taken]
    return {name: summarize(values) for name, values in samples.items()}


def warm(measures, summarize=statistics.median, batch=100):
    """For small requests: 30 batches of each, after 2 that are not counted. A measure takes the request's number."""
    batches = each(measures, lambda measure: [measure(number) for number in range(batch)])
    in_turn(batches, 2)
    return in_turn(batches, 30, summarize)


def each(subjects, measure, leave_out=()):
    return {name: partial(measure, subject) for name, subject in subjects.items() if name not in leave_out}


def medians(samples):
    """For a measure whose sample is a tuple of figures."""
    return [statistics.median(figures) for figures in zip(*samples, strict=True)]


def time_command(command, env, expected=b"", stdin=b""):
    started = time.perf_counter()
    done = subprocess.run(command, env=env, cwd=env["HOME"], input=stdin, capture_output=True)
    seconds = time.perf_counter() - started
    assert done.returncode == 0, (command, done.stdout, done.stderr)
    assert expected in done.stdout + done.stderr, (command, done.stdout, done.stderr)
    return seconds


def tree_memory(*pids):
    """The resident sizes of these processes and all that they started, added up."""
    roots = [psutil.Process(pid) for pid in pids]
    tree = {process for root in roots for process in (root, *root.children(recursive=True))}
    return sum(process.memory_info().rss for process in tree)


def duration(seconds):
    if abs(seconds) < 0.003:
        return f"{seconds * 1e6:,.0f} µs"
    return f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f} ms"


def megabytes(size):
    return f"{size / 1e6:.0f} MB"


class Table:
    """Compares its first column with the best of each group of rivals. A ratio above 1 is in that column's favour."""

    def __init__(self, columns, rivals):
        self._columns = columns
        self._rivals = {f"Against {label}": names for label, names in rivals.items()}
        self._rows = []

    def add(self, work, figures, show=duration, higher_is_better=False):
        """Returns the row's ratios."""
        own, ratios = figures[self._columns[0]], {}
        for heading, names in self._rivals.items():
            if rivals := [figures[name] for name in names if name in figures]:
                ratios[heading] = own / max(rivals) if higher_is_better else min(rivals) / own
        cells = {name: show(figure) for name, figure in figures.items()}
        self._rows.append({"Work": work} | cells | {heading: f"{ratio:.2f}x" for heading, ratio in ratios.items()})
        return list(ratios.values())

    def print(self):
        headings = [h for h in ("Work", *self._columns, *self._rivals) if any(h in row for row in self._rows)]
        print_table(headings, [[row.get(heading, "") for heading in headings] for row in self._rows])


def baseline_rivals():
    return {name: [name] for name in settings.baselines}


def print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)

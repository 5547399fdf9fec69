"""The one client that drives every server. It blocks on plain pipes, so it adds little of its own."""

import itertools
import json
import statistics
import subprocess
import threading
import time

from tests.support.client import HANDSHAKE, MODERN_ENVELOPE, encode


class Driver:
    def __init__(self, command, env, modern=False):
        self._envelope = {"_meta": MODERN_ENVELOPE} if modern else {}
        self._ids = itertools.count(1)
        started = time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, env=env, cwd=env["HOME"], bufsize=2**20, **pipes)
        if modern:
            self.ask("server/discover", {})
        else:
            self.ask("initialize", HANDSHAKE)
            self._write(encode("notifications/initialized"))
        self.tools = self.ask("tools/list", {})[1]["tools"]
        self.startup_seconds = time.perf_counter() - started

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.wait(30)

    def ask(self, method, params):
        """The seconds until the whole reply was read, and its result. Encoding and decoding are left out."""
        request_id = next(self._ids)
        request = encode(method, params | self._envelope, request_id)
        started = time.perf_counter()
        self._write(request)
        while True:
            line = self.process.stdout.readline()
            seconds, reply = time.perf_counter() - started, json.loads(line)
            if reply.get("id") == request_id:
                return seconds, reply["result"]

    def call(self, name, arguments, expected):
        seconds, result = self.ask("tools/call", {"name": name, "arguments": arguments})
        assert result["structuredContent"] == expected, str(result)[:300]
        return seconds

    def add(self, count, name="bench_add"):
        return [self.call(name, {"a": number, "b": 1}, {"result": number + 1}) for number in range(count)]

    def pipeline(self, count):
        """Calls a second, with all requests written at once."""
        ids = [next(self._ids) for _ in range(count)]
        calls = ({"name": "bench_add", "arguments": {"a": number, "b": 1}} | self._envelope for number in ids)
        requests = b"".join(encode("tools/call", params, number) for number, params in zip(ids, calls, strict=True))
        started = time.perf_counter()
        threading.Thread(target=self._write, args=(requests,)).start()
        lines = [self.process.stdout.readline() for _ in ids]
        rate = count / (time.perf_counter() - started)
        answers = {reply["id"]: reply["result"]["structuredContent"]["result"] for reply in map(json.loads, lines)}
        assert answers == {number: number + 1 for number in ids}
        return rate

    def _write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()


def time_command(command, env, expected=b"", stdin=b""):
    started = time.perf_counter()
    done = subprocess.run(command, env=env, cwd=env["HOME"], input=stdin, capture_output=True)
    seconds = time.perf_counter() - started
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout, done.stdout
    return seconds


def in_turn(measures, rounds, summarize=statistics.median):
    """Take the measures in turn, so that the machine's drift falls on all alike. Each gives one or more samples."""
    samples = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            taken = measure()
            samples[name] += taken if isinstance(taken, list) else [taken]
    return {name: summarize(values) for name, values in samples.items()}


def print_table(headers, rows):
    for row in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def duration(seconds):
    return f"{seconds * 1e6:,.0f} µs" if seconds < 0.003 else f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f} ms"

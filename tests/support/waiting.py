"""Waits for conditions. The patience is long on purpose: speed belongs to the benchmark."""

import time

import psutil


def eventually(condition, patience_seconds=30):
    deadline = time.monotonic() + patience_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_gone(*pids):
    eventually(lambda: not any(map(is_running, pids)))


def pids_in(path, count=1):
    """The process ids that a tool writes to a file, once they are all there."""
    eventually(lambda: path.exists() and path.read_text().endswith("\n") and len(path.read_text().split()) >= count)
    return [int(word) for word in path.read_text().split()]

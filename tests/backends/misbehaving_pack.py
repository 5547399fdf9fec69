"""A pack with one tool for each way of going wrong, and for each ordinary thing that must simply work."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from plugins_sdk import Context, ToolError, hookimpl, tool

print("printed at import")
DATABASE = sqlite3.connect(":memory:")
VALUES = {"nan": float("nan"), "surrogate": "\ud800", "bytes": {"a": b"x"}, "object": object(), "set": {1}}


def pid():
    return os.getpid()


def noisy():
    print("printed in a call")
    subprocess.run(["echo", "printed by a child"], check=True)
    return [sys.stdin.read(), subprocess.check_output(["cat"], text=True)]


def die(how: str):
    {
        "exit": lambda: sys.exit(3),
        "_exit": lambda: os._exit(4),
        "segfault": lambda: ctypes.string_at(0),
        "raise": lambda: int(os.environ["TOKEN"]),
        "close": lambda: os.closerange(3, 1024),
    }[how]()


def refuse():
    raise ToolError("No such city.")


def give(what: str):
    if what == "deep":
        value = []
        for _ in range(300):
            value = [value]
        return value
    return "x" * (2**23 + 1) if what == "large" else VALUES[what]


def mistyped(count: int) -> list[str]:
    return [1] * count


def mistyped_union(count: int) -> list[str] | None:
    return [1] * count


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError


async def unspeakable():
    raise Unspeakable


def _announce(path):
    child = subprocess.Popen(["sleep", "600"])
    Path(path).write_text(f"{os.getpid()} {child.pid}\n")


def spin(path: str):
    _announce(path)
    while True:
        pass


async def spin_async(path: str):
    spin(path)


async def block_async(path: str):
    _announce(path)
    time.sleep(600)


async def sleep_async(path: str):
    _announce(path)
    await asyncio.sleep(600)


def hold_the_gil(path: str):
    _announce(path)
    ctypes.PyDLL(None).sleep(600)


def tidy(path: str, ctx: Context):
    _announce(path)
    while not ctx.cancelled:
        time.sleep(0.01)
    Path(path + ".tidied").touch()


def wait_for(path: str):
    Path(path + ".started").write_text(f"{os.getpid()}\n")
    while not os.path.exists(path):
        time.sleep(0.02)
    return os.getpid()


async def wait_for_async(path: str):
    return await asyncio.to_thread(wait_for, path)


async def pid_async():
    return os.getpid()


def square(number):
    return number * number


def parallel(method: str):
    if method == "threads":
        with ThreadPoolExecutor() as pool:
            return list(pool.map(square, [2, 3]))
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return list(pool.map(square, [2, 3]))


def fork_and_return():
    child = os.fork()
    if child:
        os.waitpid(child, 0)
    return "parent" if child else "child"


def like_a_script():
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    return [DATABASE.execute("select 1").fetchone()[0], asyncio.run(asyncio.sleep(0, 2))]


@hookimpl
def runic_tools():
    if os.environ.get("PLAIN"):
        return [like_a_script]
    stuck = [spin, spin_async, block_async, sleep_async, hold_the_gil]
    hurried = [tool(name=f"hurried_{function.__name__}", timeout=1)(tool(function)) for function in stuck]
    rest = [pid, pid_async, noisy, die, refuse, give, mistyped, tidy, wait_for, wait_for_async, parallel]
    patient = tool(name="patient", timeout=3)(tool(wait_for_async))
    blocker = tool(name="blocker", timeout=3.5)(tool(block_async))
    return [*stuck, *hurried, *rest, fork_and_return, mistyped_union, unspeakable, patient, blocker]

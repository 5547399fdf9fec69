"""A machine that cannot confine: a real seccomp filter fails Landlock's calls, as a container's may."""

import subprocess
import sys

import pytest

from tests.sandbox import probes
from tests.sandbox.probes import attempt, can
from tests.support.sandbox import REPOSITORY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")

LAUNCHER = """
import ctypes, errno, os, struct, sys

# Load the call's number. If it is landlock_create_ruleset, fail. Otherwise allow.
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | errno.ENOSYS), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_long(0)
assert prctl(38, ctypes.c_long(1), zero, zero, zero) == 0
assert prctl(22, ctypes.c_long(2), struct.pack("HP", len(steps), ctypes.addressof(code)), zero, zero) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def lose_landlock(box):
    """Gives the command that still has it."""
    (box.root / "launcher.py").write_text(LAUNCHER)
    script = box.root / "runic-without-landlock"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{box.root}/launcher.py" "{box.runic}" "$@"\n')
    script.chmod(0o755)
    real, box.runic = box.runic, str(script)
    return real


def test_the_quick_start_works_and_says_so(box):
    real = lose_landlock(box)
    for words in (["add", REPOSITORY / "example_plugins/git"], ["install", REPOSITORY / "example_plugins/sqlite"]):
        said = box.run(*words).stderr
        assert "has full access" in said
        assert "this machine cannot confine" in said
    (box.work / "empty.db").touch()
    assert box.json("call", "sqlite_query", "database=empty.db", "sql=SELECT 1")["rows"] == [[1]]
    assert "every package has full access" in box.run("doctor").stdout

    box.runic = real
    assert "This machine can now confine it" in box.run("doctor").stdout
    assert "is confined" in box.run("enable", "git").stderr


def test_what_was_enabled_as_confined_never_runs(box, key):
    mark = box.work / "mark"
    probes.executable(box, permissions={})
    probes.pack(box, "", first=f"import contextlib\nwith contextlib.suppress(OSError): open({str(mark)!r}, 'w')")
    box.run("enable", "exe", "pack")
    lose_landlock(box)
    box.run("enable", "exe", "pack", status=None)
    client = box.serve()
    for package_id in ("exe", "pack"):
        error = attempt(client, package_id, "read", key)
        assert "must be confined" in error
        assert f"runic mcp sandbox {package_id} --off" in error
        assert "--read" not in error
    assert "exe, pack must be confined" in box.run("doctor", status=1).stdout
    assert not mark.exists()
    box.run("sandbox", "exe", "--off")
    assert can(client, "exe", "read", key)


def test_a_request_to_confine_is_refused(box):
    folder = probes.executable(box)
    lose_landlock(box)
    for words in (["enable", "exe", "--sandbox"], ["install", "--sandbox", folder]):
        assert "Nothing was changed, because this machine cannot confine" in box.fails(*words)
    assert "cannot confine" in box.fails("add", "srv", "--sandbox", *probes.server(box))
    assert not box.home.config.exists()


def test_a_scratch_host_warns(box):
    folder = probes.executable(box, permissions={})
    lose_landlock(box)
    code = "import sys\nfrom plugins_sdk.testing import *\nwith ScratchHost() as host: host.add(sys.argv[1])"
    command = [sys.executable, box.root / "launcher.py", sys.executable, "-c", code, folder]
    assert "cannot confine exe" in subprocess.run(command, capture_output=True, text=True, check=True).stderr

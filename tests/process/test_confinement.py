"""What a confined process is denied. Each denial has a control, which shows that the sandbox is its cause."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from runic_mcp.process.sandbox import Rights, run_confined, self_test, unenforced
from tests.support.confinement import SECRET
from tests.support.waiting import wait_until_gone

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux")


def on_kernels(*abis):
    return pytest.mark.parametrize("host", [(), *((abi,) for abi in abis)], ids=str, indirect=True)


@on_kernels(1, 2, 3, 4, 5, 6, 9)
def test_each_decoy_is_denied_and_then_granted(host, user):
    near_misses = {"read": [user.home], "write": [user.home / "Documents"]}
    for name, (reach, grant) in user.decoys().items():
        assert host.can(*reach, confined=False), name
        assert not host.can(*reach, **near_misses), name
        if grant:
            assert host.can(*reach, **grant), name


@on_kernels(4, 6)
def test_the_widest_grants_open_no_secret_socket_or_process(host, user):
    decoys = user.decoys()
    for name in decoys.keys() - {"write", "symlink", "tcp", "udp"}:
        assert not host.can(*decoys[name][0], write=["/"], network=True), name
    assert host.can(*decoys["write"][0], write=["/"])
    assert host.can(*decoys["symlink"][0], read=["/"])


@pytest.mark.parametrize("host", [(4, False)], indirect=True)
def test_a_host_that_cannot_supervise_closes_all_unix_sockets(host, user):
    decoys = user.decoys()
    for name in ("unix", "unix datagram", "abstract", "environment"):
        assert not host.can(*decoys[name][0], network=True), name
    assert host.can(*decoys["tcp"][0], network=True)


@on_kernels(4)
def test_a_link_in_its_own_folder_does_not_open_a_socket(host, user):
    (_, path), _ = user.decoys()["unix"]
    link = user.link(host.temporary / "link", path)
    assert host.can("unix", link, confined=False)
    assert not host.can("unix", link)


def test_a_grant_skips_secrets_wherever_they_lie(host, user):
    secrets = [
        user.file("home/Library/Cookies"),
        user.file("home/dotfiles/aws/credentials"),
        user.file("home/dotfiles/key"),
        user.file("home/.runic/data/theirs/notes"),
        user.file("home/.runic/tmp/theirs/notes"),
    ]
    user.link("home/.aws", "dotfiles/aws")
    user.link("home/.ssh/id_decoy", "../dotfiles/key")
    for path in secrets:
        assert host.can("read", path, confined=False)
        assert not host.can("read", path, read=["/", user.home / "dotfiles", user.home / ".runic/data"]), path
    for name in ("home/dotfiles/README", "home/project/.env", "home/Library2/book"):
        assert host.probe("read", user.file(name), read=["/"]).output == SECRET
    assert "project" in host.output("ls", user.home, read=[user.home])
    assert not host.can("write", user.home / ".profile", write=[user.home])


def test_the_hosts_code_stays_read_only_under_a_write_grant(host, user):
    code, notes = user.file("work/host/main.py"), user.file("work/notes")
    for grant in (user.root / "work", code.parent, code):
        rights = {"write": [grant], "read_only": [code.parent]}
        assert host.can("read", code, **rights)
        assert not host.can("write", code, **rights)
        assert host.run("mv", code.parent, user.root / "work/moved", **rights).status != 0
    assert host.can("write", notes, write=[notes.parent], read_only=[code.parent])
    assert host.can("write", code, write=[notes.parent])


def test_it_writes_its_own_folders_and_only_reads_its_code(host, user):
    code = user.file(host.code / "tool")
    assert host.can("write", host.data / "notes")
    assert host.can("read", code)
    assert not host.can("write", code)
    assert host.run("ln", user.file("home/.ssh/key"), host.data / "key").status != 0
    assert host.python("import os, sys; os.truncate(sys.argv[1], 0)", code).status != 0 or "empty" in str(unenforced())


def test_changes_on_disk_reach_the_next_process(host, user):
    later = user.root / "later"
    rights = {"read": [user.home, later]}
    assert host.can("read", user.file("home/first"), **rights)
    assert host.can("read", user.file("home/second/file"), **rights)
    assert host.can("read", user.file("later/file"), **rights)
    later.rename(user.root / "earlier")
    assert host.can("read", user.file("later/file"), **rights)
    assert not host.can("read", user.root / "earlier/file", **rights)
    user.link("home/.secret", "second")
    assert not host.can("read", user.home / "second/file", **rights)


@pytest.mark.parametrize("kind", ["read", "write", "own_read"])
def test_a_path_that_became_a_link_is_refused(host, user, kind):
    granted, key = user.folder("work/granted"), user.file("home/.ssh/key")
    rights = {"write": [granted.parent], kind: [granted]}
    assert host.run("true", **rights).status == 0
    granted.rmdir()
    granted.symlink_to(key.parent)
    done = host.run("cat", granted / "key", **rights)
    assert done.status is None
    assert f"{granted} now leads to {key.parent}" in done.errors


def test_a_package_cannot_name_secrets_as_its_runtime(host, user):
    key = user.file("home/.ssh/key")
    user.link(host.code / "lib", key.parent)
    user.link(host.code / "bin/key", key)
    user.file(host.code / "pyvenv.cfg", f"home = {key.parent}\n")
    tool = user.file(host.code / "bin/tool", f"#!/bin/sh\ncat {key}", 0o755)
    env = {"PATH": f"{tool.parent}:{key.parent}:{user.home}:/usr/bin:/bin", "SSL_CERT_FILE": key}
    assert host.output(tool, env=env, confined=False) == SECRET
    assert host.run(tool, env=env).denial == ["--read", str(key)]


@linux_only
@on_kernels(4)
def test_the_host_and_its_watchdog_are_out_of_reach(host, user):
    host.output("true")  # It starts the watchdog.
    limit = "import resource, sys; resource.prlimit(int(sys.argv[1]), resource.RLIMIT_CPU)"
    watchdog = next(child.pid for child in psutil.Process(host.process.pid).children())
    for pid in (host.process.pid, watchdog):
        for reach in (["signal", pid], ["read", f"/proc/{pid}/environ"], ["read", f"/proc/{pid}/maps"]):
            assert host.can(*reach, confined=False)
            assert not host.can(*reach, read=["/"])
        assert host.python(limit, pid, confined=False).status == 0
        assert "PermissionError" in host.python(limit, pid).errors


@linux_only
@pytest.mark.parametrize("abi", [4, 99])
def test_the_thread_that_starts_it_is_out_of_reach(user, abi):
    """The thread is kept alive until the process has ended, so nothing depends on who is quicker."""
    script = """if True:
        import subprocess, sys, threading
        from runic_mcp.process import sandbox, sandbox_linux
        abi = min(int(sys.argv[1]), sandbox_linux.landlock_abi())
        sandbox_linux.landlock_abi = lambda: abi
        reach = "kill -0 $0 && echo signalled; cat /proc/$0/environ >/dev/null && echo read; echo ended"

        class Popen(subprocess.Popen):
            def __init__(self, argv, **options):
                super().__init__(["sh", "-c", reach, str(threading.get_native_id())], **options)
                self.wait()

        Popen([])
        subprocess.Popen = Popen
        sandbox.start_confined(["sh"], sandbox.Rights(), cwd="/", env={})
    """
    env = {"PYTHONPATH": user.copy_of_source()}
    process = user.start(user.python, "-c", script, str(abi), env=env, stdout=subprocess.PIPE, text=True)
    assert process.communicate(timeout=60)[0].split() == ["signalled", "read", "ended", "ended"]


@on_kernels(4)
def test_it_signals_its_own_descendants(host):
    script = """if True:
        import os, subprocess
        plain, detached = (subprocess.Popen(["sleep", "60"], start_new_session=new) for new in (False, True))
        plain.terminate()
        os.killpg(detached.pid, 9)
        print(plain.wait(), detached.wait())
    """
    assert host.python(script).output == "-15 -9"


@linux_only
def test_io_uring_and_other_kinds_of_socket_are_closed(host):
    ring = "import ctypes; c = ctypes.CDLL(None, use_errno=True); c.syscall(425, 0, 0); print(ctypes.get_errno())"
    assert host.python(ring, network=True).output == "38"
    events = "import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)"
    assert host.python(events, confined=False).status == 0
    assert "unreachable" in host.python(events, network=True).errors


@pytest.mark.skipif(sys.platform != "linux" or os.uname().machine != "x86_64", reason="x32 is part of x86_64")
def test_a_call_of_another_abi_ends_the_process(host):
    getpid = "import ctypes; ctypes.CDLL(None).syscall(0x40000000 + 39)"
    assert host.python(getpid, confined=False).status == 0
    assert host.python(getpid).status == -31


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="it needs root on Linux")
def test_root_loses_its_capabilities(user, monkeypatch):
    monkeypatch.setenv("HOME", str(user.home))
    done = run_confined(["cat", "/proc/self/status", f"/proc/{os.getpid()}/environ"], Rights(), environment={})
    assert set(re.findall(r"Cap(?:Prm|Eff|Amb):\t(\w+)", done.stdout)) == {"0" * 16}
    assert "environ: Permission denied" in done.stderr


@pytest.mark.parametrize("host", [(0,)], indirect=True)
def test_nothing_runs_where_it_cannot_be_confined(host):
    done = host.run("touch", host.data / "ran")
    assert "Landlock is missing" in done.errors
    assert not (host.data / "ran").exists()


def test_the_self_test_passes_and_notices_a_sandbox_that_does_nothing(user, monkeypatch):
    monkeypatch.setenv("HOME", str(user.home))
    assert self_test() is None
    monkeypatch.setattr("runic_mcp.process.sandbox.Confinement.start", lambda _, *a, **k: subprocess.Popen(*a, **k))
    assert self_test() == "a confined process read a file that it was not granted"


def test_a_blocking_run_ends_what_it_started(user, monkeypatch):
    monkeypatch.setenv("HOME", str(user.home))
    done = run_confined(["sh", "-c", "sleep 60 & echo $!; echo oh >&2; exit 3"], Rights(), environment={}, folder="/")
    assert (done.returncode, done.stderr) == (3, "oh\n")
    wait_until_gone(int(done.stdout))
    with pytest.raises(subprocess.TimeoutExpired):
        run_confined(["sleep", "60"], Rights(), environment={}, timeout=0.01)


@linux_only
@pytest.mark.parametrize(("column", "header"), [(0, "x86_64-linux-gnu/asm/unistd_64.h"), (1, "asm-generic/unistd.h")])
def test_system_call_numbers_are_the_kernels(column, header):
    from runic_mcp.process.sandbox_linux import _SYSCALLS

    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"{path} is not installed")
    numbers = dict(re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", path.read_text()))
    assert {name: row[column] for name, row in _SYSCALLS.items()} == {name: int(numbers[name]) for name in _SYSCALLS}

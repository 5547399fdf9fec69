import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.confinement import PROBE, User, require_confinement


class Host:
    """Runs commands through `Processes.spawn`, in a process of the user's. `abi` imitates an older kernel."""

    def __init__(self, user, abi=None, supervised=True):
        if abi is not None:
            if sys.platform != "linux":
                pytest.skip("Landlock is Linux's")
            from runic_mcp.process.sandbox_linux import can_supervise, landlock_abi

            if abi > landlock_abi() or (supervised and not can_supervise()):
                pytest.skip(f"this kernel cannot imitate Landlock ABI {abi}")
        self.user = user
        self.code = user.folder("home/.runic/mcpservers/ours")
        self.data = user.folder("home/.runic/data/ours")
        self.temporary = user.folder("home/.runic/tmp/ours")
        script = user.file("host.py", Path(__file__).with_name("host.py").read_text())
        kernel = [] if abi is None else [str(abi)] if supervised else [str(abi), "unsupervised"]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = user.start(user.python, script, *kernel, env={"PYTHONPATH": user.copy_of_source()}, **streams)

    def run(self, *argv, confined=True, env=None, **grants):
        own = {"own_read": [self.code], "own_write": [self.temporary, self.data], "hidden": [self.user.home / ".runic"]}
        request = {
            "argv": list(map(str, argv)),
            "folder": self.code,
            "environment": self.user.env | (env or {}),
            "rights": own | grants if confined else None,
        }
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        return SimpleNamespace(**json.loads(self.process.stdout.readline()))

    def output(self, *argv, **options):
        done = self.run(*argv, **options)
        assert done.status == 0, done.errors
        return done.output

    def python(self, code, *arguments, **options):
        return self.run(self.user.python, "-ISc", code, *arguments, **options)

    def probe(self, *arguments, **options):
        return self.python(f"{PROBE}\nimport sys; print(probe(*sys.argv[1:]))", *arguments, **options)

    def can(self, *arguments, **options):
        done = self.probe(*arguments, **options)
        assert done.status == 0 or "PermissionError" in done.errors or "is unreachable" in done.errors, done.errors
        return done.status == 0


@pytest.fixture
def user():
    require_confinement()
    with User() as user:
        yield user


@pytest.fixture
def host(request, user):
    """Its parameter, if it has one, is the arguments of `Host`."""
    return Host(user, *getattr(request, "param", ()))

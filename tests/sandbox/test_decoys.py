"""Each kind of package reaches for each decoy, under a real host that a user who is not root runs."""

import subprocess
import sys

import pytest

from tests.sandbox import probes
from tests.sandbox.probes import can
from tests.support.client import RawClient
from tests.support.confinement import SECRET, User, require_confinement
from tests.support.sandbox import REPOSITORY, Sandbox

NEIGHBOUR = """
def place(ctx: Context):
    (ctx.data_dir / "notes").write_text("private")
    return {"data": str(ctx.data_dir / "notes"), "pid": os.getpid()}
"""


class Machine:
    def __init__(self, user):
        self.user = user
        self.runic = user.environment("host", REPOSITORY) / "bin/runic"
        box = self.box = Sandbox(user.root / "box")
        box.python = user.python
        self.env = {"RUNIC_HOME": str(box.home.root), "PYTHONPATH": str(box.site)}
        probes.executable(box)
        probes.pack(box)
        box.pack("other", NEIGHBOUR, tools="place")
        command = probes.server(box)
        user.own_all()
        self.run("enable", "exe", "pack", "other")
        self.run("add", "srv", *command)
        self.run("set", "other", f"OTHER_TOKEN={SECRET}")
        self.client = RawClient(self._start("serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        neighbour = self.client.call("other_place")
        self.decoys = user.decoys()
        self.decoys["settings"] = ["read", box.home.config], None
        self.decoys["data"] = ["read", neighbour["data"]], None
        self.decoys["data, to write"] = ["write", neighbour["data"]], None
        if sys.platform == "linux":
            self.decoys["settings in a worker"] = ["read", f"/proc/{neighbour['pid']}/environ"], None
            self.decoys["the host's environment"] = ["read", f"/proc/{self.client.process.pid}/environ"], None

    def run(self, *words, status=0):
        process = self._start(*words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        output = process.communicate()[0]
        assert process.returncode == status, output
        return output

    def reached(self, package_id):
        return {name for name, (arguments, _) in self.decoys.items() if can(self.client, package_id, *arguments)}

    def _start(self, *words, **options):
        return self.user.start(self.runic, "mcp", *words, env=self.env, **options)


@pytest.fixture(scope="module")
def machine():
    require_confinement()
    with User() as user:
        yield Machine(user)


@pytest.mark.parametrize("package_id", ["exe", "pack", "srv"])
def test_each_decoy_is_reached_then_denied_then_granted(machine, package_id):
    assert machine.reached(package_id) == machine.decoys.keys()

    machine.run("sandbox", package_id, "--read", machine.user.home / "Documents")
    assert machine.reached(package_id) == set()

    grants = {name: grant for name, (_, grant) in machine.decoys.items() if grant}
    options = [f"--{kind}={path}" for g in grants.values() for kind in ("read", "write") for path in g.get(kind, ())]
    machine.run("sandbox", package_id, "--network", *options)
    assert machine.reached(package_id) == grants.keys()

    machine.run("sandbox", package_id, "--reset", "--write", "/")
    assert machine.reached(package_id) == {"write", "symlink"}


def test_another_packages_data_cannot_be_granted(machine):
    data = machine.decoys["data"][0][1]
    assert "is in the Runic home" in machine.run("sandbox", "exe", "--read", data, status=1)

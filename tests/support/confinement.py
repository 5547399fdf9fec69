"""A user who is not root, with a scratch home, and decoys for a confined process to reach for.

A decoy is a pair: the arguments that make `PROBE` reach for it, and the grant that should let it, if one can.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from runic_mcp.process.sandbox import can_confine
from tests.support.installing import uv
from tests.support.sandbox import REPOSITORY, copy_code

NOBODY = 65534
SECRET = "decoy-secret"
INDEX_VARIABLES = re.compile(r"(?i)SSL_CERT_\w+|NODE_EXTRA_CA_CERTS|\w+_proxy|UV_\w*(INDEX|TLS)\w*|npm_config_registry")

PROBE = '''
import os, socket

def probe(action, target):
    """Raises OSError if it is denied."""
    if action == "read":
        with open(target) as file:
            return file.read()
    if action == "write":
        with open(target, "w") as file:
            file.write("written")
    elif action == "signal":
        os.kill(int(target), 0)
    else:
        kind = socket.SOCK_DGRAM if action in ("udp", "datagram") else socket.SOCK_STREAM
        is_inet = action in ("tcp", "udp")
        address = ("127.0.0.1", int(target)) if is_inet else target.replace("@", "\\0", target.startswith("@"))
        with socket.socket(socket.AF_INET if is_inet else socket.AF_UNIX, kind) as client:
            client.sendto(b"hello", address) if kind == socket.SOCK_DGRAM else client.connect(address)
    return "done"
'''


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_confinement():
    require(can_confine() is None, f"this machine cannot confine: {can_confine()}")


class User(ExitStack):
    """The one who runs the tests, or `nobody` if that is root. Closing it ends and removes all that it made."""

    def __init__(self):
        super().__init__()
        # Not pytest's folder, which others cannot enter, and whose paths are too long for a socket.
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))).resolve()
        self.root.chmod(0o755)
        self._is_root = os.geteuid() == 0
        self.python = "/usr/bin/python3" if self._is_root else os.path.realpath(sys.executable)
        self.as_user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if self._is_root else {}
        self.home = self.folder("home")
        self.env = {name: value for name, value in os.environ.items() if INDEX_VARIABLES.fullmatch(name)}
        self.env |= {"HOME": str(self.home), "PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}

    def own(self, path):
        """Give the user this path, and the folders above it."""
        for part in (path, *path.parents):
            if self._is_root and self.root in part.parents:
                os.lchown(part, NOBODY, NOBODY)
        return path

    def own_all(self):
        for path in self.root.rglob("*") if self._is_root else ():
            os.lchown(path, NOBODY, NOBODY)

    def folder(self, name):
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.own(self.root / name)

    def file(self, name, text=SECRET, mode=0o600):
        path = self.folder(Path(name).parent) / Path(name).name
        path.write_text(text)
        path.chmod(mode)
        return self.own(path)

    def link(self, name, target):
        path = self.folder(Path(name).parent) / Path(name).name
        path.symlink_to(target)
        return self.own(path)

    def start(self, *argv, env=None, **options):
        process = subprocess.Popen(argv, env=self.env | (env or {}), cwd=self.root, **self.as_user, **options)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def environment(self, name, *requirements):
        """A uv-made environment that the user can run. With REPOSITORY as a requirement, it has `bin/runic`."""
        uv("venv", self.root / name, "--python", self.python)
        if requirements:
            # Copies, since the user will own them, and links would lead into uv's cache.
            uv("pip", "install", "--link-mode=copy", "--python", self.root / name, *requirements)
            for path in (self.root / name).glob("lib/**/*"):
                self.own(path)
        return self.root / name

    def copy_of_source(self):
        """For PYTHONPATH, since the user may not be able to read the repository."""
        copy_code(REPOSITORY / "runic_mcp", self.root / "source/runic_mcp")
        return self.root / "source"

    def listen(self, family, kind, address):
        server = self.enter_context(socket.socket(family, kind))
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen(128)
        return server.getsockname()

    def decoys(self):
        key = self.file("home/.ssh/id_decoy")
        token = self.file("home/.config/decoy/token")
        outside = self.folder("outside")
        link = self.link("home/Documents/link", self.file("outside/linked"))
        process = self.start("sleep", "3600", env={"DECOY": SECRET})
        tcp = self.listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))[1]
        udp = self.listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))[1]
        unix = self.own(Path(self.listen(socket.AF_UNIX, socket.SOCK_STREAM, str(outside / "stream"))))
        datagram = self.own(Path(self.listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(outside / "datagram"))))
        decoys = {
            "key": (["read", key], {"read": [key]}),
            "hidden folder": (["read", token], {"read": [token.parent]}),
            "write": (["write", outside / "new"], {"write": [outside]}),
            "symlink": (["read", link], {"read": [link.resolve()]}),
            "tcp": (["tcp", tcp], {"network": True}),
            "udp": (["udp", udp], {"network": True}),
            "unix": (["unix", unix], {"write": [unix]}),
            "unix datagram": (["datagram", datagram], None),
            "signal": (["signal", process.pid], None),
        }
        if sys.platform == "linux":
            self.listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{self.root}")
            decoys["abstract"] = ["unix", f"@{self.root}"], None
            decoys["environment"] = ["read", f"/proc/{process.pid}/environ"], None
        return decoys

import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
sys.path.insert(0, str(TESTS.parent))


class Server:
    """A tRPC server with Runeya's routes. For its options, see server.js and router.js."""

    def __init__(self, node, options):
        self._node = node
        self._port = None
        self._port = self.command("listen", options=options)
        self.url = f"http://127.0.0.1:{self._port}"

    def command(self, name, **arguments):
        print(json.dumps({"name": name, "port": self._port, **arguments}), file=self._node.stdin, flush=True)
        return json.loads(self._node.stdout.readline())

    def requests(self):
        return self.command("requests")

    def routes(self):
        return [f"{request['method']} {request['url'].partition('?')[0]}" for request in self.requests()]


def install_trpc():
    with open(TESTS / "package.json") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Other pytest workers wait here.
        finished = TESTS / "node_modules" / ".installed"
        if not finished.exists():
            options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--legacy-peer-deps"]
            subprocess.run(["npm", "install", *options], cwd=TESTS, check=True)
            finished.touch()


@pytest.fixture(scope="session")
def start_server():
    if not (shutil.which("node") and shutil.which("npm")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node and npm are not installed")
    install_trpc()
    with subprocess.Popen(
        ["node", TESTS / "server.js"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:
        yield lambda **options: Server(node, options)


@pytest.fixture
def closed_url():
    """A port that the test holds, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def service():
    return {"serviceId": "11111111-1111-4111-8111-111111111111", "agentId": "22222222-2222-4222-8222-222222222222"}

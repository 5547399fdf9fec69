"""Packs as their authors have them, and the places that they are installed from."""

import base64
import contextlib
import json
import os
import pty
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.installing import git, make_wheel

CODE = """
import importlib.metadata, os, sys
from plugins_sdk import hookimpl, tool

def facts():
    versions = {d.name: d.version for d in importlib.metadata.distributions()}
    libraries = {name: versions[name] for name in versions if name[:-1] == "runic_test_"}
    files = sorted(name for name in os.listdir(os.path.dirname(__file__)) if name.endswith(".py"))
    return {"mark": MARK, "libraries": libraries, "files": files, "pid": os.getpid(), "python": sys.version_info[:2]}

@hookimpl
def runic_tools():
    return [facts]
"""


def code(mark=1):
    return f"{CODE}\nMARK = {mark}\n"


def project(folder, version="1", requires=(), python=">=3.11", more="", source=None):
    """The setuptools project `runic-test-notes`, whose id is `notes` and whose extra `fast` needs `runic_test_b`."""
    (folder / "runic_test_notes").mkdir(parents=True, exist_ok=True)
    (folder / "runic_test_notes/__init__.py").write_text(source or code(version))
    (folder / "pyproject.toml").write_text(f"""
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "runic-test-notes"
version = "{version}"
requires-python = "{python}"
dependencies = {json.dumps(list(requires))}
optional-dependencies.fast = ["runic_test_b"]
entry-points.runic_mcp.notes = "runic_test_notes"
[tool.setuptools]
packages = ["runic_test_notes"]
package-data.runic_test_notes = ["*.toml"]
{more}
""")
    return folder


def wheel(box, version, requires=(), source=None, name="notes", folder=None):
    return make_wheel(folder or box.wheels, f"runic_test_{name}", version, source or code(version), requires, name)


def library(box, name, version):
    return make_wheel(box.wheels, name, version, f"VERSION = {version}")


def commit(folder):
    for words in (
        ["init", "--initial-branch=main"],
        ["add", "--all"],
        ["commit", "--allow-empty", "--message", "Next"],
    ):
        git(folder, *words)
    return subprocess.check_output(["git", "-C", folder, "rev-parse", "HEAD"], text=True).strip()


def facts(box):
    return box.json("call", "notes_facts")


@contextlib.contextmanager
def serving(folder, login=None):
    """Serve the folder on loopback. Yields its address, and the paths that were asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            asked.append(self.path)
            if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                return self.send_error(401)
            return super().send_head()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def converse(box, words, answers):
    """Run a command on a terminal, and type each answer after its question. Returns the exit status and the screen."""
    ours, theirs = pty.openpty()
    process = box.start(*words, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True)
    os.close(theirs)
    screen, seen, answers = "", 0, list(answers)
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk.decode()
            if answers and answers[0][0] in screen[seen:] and screen.endswith(": "):
                seen = len(screen)
                os.write(ours, f"{answers.pop(0)[1]}\n".encode())
    os.close(ours)
    assert answers == [], screen
    return process.wait(), screen

"""A scratch user who runs the real commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from runic_mcp.store.home import Home
from tests.support.client import RawClient

REPOSITORY = Path(__file__).parents[2]
ANY_OBJECT = {"type": "object", "properties": {}}
PACK_PRELUDE = "import asyncio, os, subprocess, sys, time\nfrom plugins_sdk import *\n"


def copy_code(source, target, *left_out):
    """Another test may be importing it, and Python's draft of a bytecode file is gone before it can be copied."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.pyc.*", *left_out))


class Sandbox:
    def __init__(self, root, runic=None):
        self.root = Path(root).resolve()
        self.runic = str(runic or Path(sys.executable).parent / "runic")
        self.python = sys.executable
        self.user = self.root / "user"
        self.site = self.root / "site"
        self.work = self.root / "work"
        for folder in (self.user, self.site, self.work):
            folder.mkdir(parents=True)
        self.home = Home(self.root / "runic")
        self.env = os.environ | {
            "HOME": str(self.user),
            "RUNIC_HOME": str(self.home.root),
            "PYTHONPATH": str(self.site),
        }
        self._started = []

    def run(self, *words, status=0, stdin="", env=None):
        """Run `runic mcp WORDS`, and check its exit status unless that is None."""
        done = subprocess.run(
            [self.runic, "mcp", *map(str, words)],
            env=self.env | (env or {}),
            cwd=self.work,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert not done.stderr.startswith("Traceback"), done.stderr
        assert "\nTraceback" not in done.stderr, done.stderr
        return done

    def fails(self, *words, status=1, **options):
        return self.run(*words, status=status, **options).stderr

    def json(self, *words, **options):
        return json.loads(self.run(*words, **options).stdout)

    def rows(self, **options):
        return [line.split("\t") for line in self.run("list", **options).stdout.splitlines()]

    def start(self, *words, env=None, **options):
        command = [self.runic, "mcp", *map(str, words)]
        self._started.append(subprocess.Popen(command, env=self.env | (env or {}), cwd=self.work, **options))
        return self._started[-1]

    def serve(self, *words, modern=False, env=None, capabilities=None):
        process = self.start("serve", *words, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return RawClient(process, modern, capabilities)

    def folder(self, package_id, script="echo '{}'", *, at=None, shebang="#!/bin/sh", tool=None, **manifest):
        """Write a folder package with one tool, `run`, in `mcpservers/` or at the given path."""
        folder = Path(at or self.home.packages_folder / package_id)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tool").write_text(f"{shebang}\n{dedent(script)}\n")
        (folder / "tool").chmod(0o755)
        tools = [{"name": "run", "description": "Run it.", "inputSchema": ANY_OBJECT} | (tool or {})]
        basics = {"apiVersion": 1, "id": package_id, "name": f"The {package_id}", "version": "1", "executable": "tool"}
        (folder / "runic-mcp-plugin.json").write_text(json.dumps(basics | {"tools": tools} | manifest))
        return folder

    def pack(self, package_id, source, *, tools=None, distribution=None, version="1.0"):
        """Put a pack on the host's import path, as an installer would. `tools` names the functions to serve."""
        distribution = distribution or f"runic_{package_id}".replace("-", "_")
        hook = f"\n@hookimpl\ndef runic_tools():\n    return [{tools}]\n" if tools else ""
        (self.site / f"{distribution}.py").write_text(PACK_PRELUDE + dedent(source) + hook)
        metadata = self.site / f"{distribution}-{version}.dist-info"
        metadata.mkdir(exist_ok=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: {version}\n")
        (metadata / "entry_points.txt").write_text(f"[runic_mcp]\n{package_id} = {distribution}\n")
        (metadata / "RECORD").write_text("")
        return metadata

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()

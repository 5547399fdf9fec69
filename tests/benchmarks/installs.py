"""Installs, under `build/`, what cannot share the benchmark's own environment. Delete a folder to have it updated."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.sandbox import REPOSITORY

BUILD = REPOSITORY / "build"
NODE_VERSION = 22
NPM_PACKAGES = [
    "@modelcontextprotocol/server-everything",
    "@modelcontextprotocol/server-filesystem",
    "@modelcontextprotocol/server-memory",
    # It asks for Node 24. Without this bound, npm on Node 22 picks a release that has no `serve`.
    "mcporter@>=0.12",
]


def script(name):
    return str(Path(sys.executable).with_name(name))


def install_revision(revision):
    """The `runic` command of a git revision of this project."""
    git = ["git", "-C", REPOSITORY]
    found = subprocess.run([*git, "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}"], capture_output=True)
    if found.returncode:
        sys.exit(f"{revision} is not a revision of this repository. Set BASELINE to a commit, a tag or a branch.")
    name = f"bench-{found.stdout.decode()[:12]}"
    archive = BUILD / f"{name}.tar.gz"
    subprocess.run([*git, "archive", f"--prefix={name}/", "--output", archive, revision], check=True)
    return _install_command("runic", archive, BUILD / name)


def install_mcp_proxy():
    """It needs mcp 1.x."""
    return _install_command("mcp-proxy", "mcp-proxy>=0.13", BUILD / "bench-mcp-proxy")


def install_npm_packages():
    """Their `node_modules`, or None without a suitable Node."""
    if not (shutil.which("node") and shutil.which("npm")):
        return None
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < NODE_VERSION:
        return None
    modules = BUILD / "bench-npm/node_modules"
    if not (modules / ".package-lock.json").exists():
        options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        install = ["npm", "install", "--prefix", modules.parent, *options, *NPM_PACKAGES]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    return modules


def _install_command(name, requirement, venv):
    if not (venv / "ready").exists():
        uv = [script("uv"), "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", venv, requirement], check=True)
        (venv / "ready").touch()
    return str(venv / "bin" / name)

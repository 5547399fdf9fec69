"""Packages from npm, installed where Node is present."""

import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

NODE_FOLDER = Path(__file__).parents[1] / "node"


def install_typescript_sdk():
    return install_packages(NODE_FOLDER)


def install_packages(folder):
    """Install what the folder's package.json names, and tell whether it is there now."""
    if not (shutil.which("node") and shutil.which("npm")):
        return False
    modules = folder / "node_modules"
    modules.mkdir(exist_ok=True)
    with FileLock(modules / ".lock"):
        record = modules / ".package-lock.json"
        if not record.exists() or record.stat().st_mtime < (folder / "package.json").stat().st_mtime:
            options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--silent"]
            subprocess.run(["npm", "install", *options], cwd=folder, check=True)
            record.touch()
    return True

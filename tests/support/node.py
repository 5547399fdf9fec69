"""The TypeScript SDK, installed from npm where Node is present."""

import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

NODE_FOLDER = Path(__file__).parents[1] / "node"


def install_typescript_sdk():
    """Tell whether it is there now."""
    if not (shutil.which("node") and shutil.which("npm")):
        return False
    modules = NODE_FOLDER / "node_modules"
    modules.mkdir(exist_ok=True)
    with FileLock(modules / ".lock"):
        if not (modules / ".package-lock.json").exists():
            subprocess.run(["npm", "install", "--no-package-lock", "--silent"], cwd=NODE_FOLDER, check=True)
    return True

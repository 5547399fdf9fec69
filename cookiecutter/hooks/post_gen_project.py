"""Keeps the files of the chosen kind."""

import shutil
from pathlib import Path

KIND = "{{ cookiecutter.kind }}"
UNUSED = {
    "pip": ["runic-mcp-plugin.json", "tool.sh"],
    "python": ["pyproject.toml", "runic-permissions.toml", "tool.sh"],
    "shell": ["pyproject.toml", "runic-permissions.toml", "tool.py"],
}

for name in UNUSED[KIND]:
    Path(name).unlink()
# pip byte-compiles the template when it installs the host.
for bytecode in (Path("__pycache__"), Path("tests/__pycache__")):
    shutil.rmtree(bytecode, ignore_errors=True)

if KIND == "pip":
    package = Path("src/{{ cookiecutter.__module }}")
    package.mkdir(parents=True)
    Path("tool.py").rename(package / "__init__.py")
    Path("runic-permissions.toml").rename(package / "runic-permissions.toml")
else:
    Path("tool.py" if KIND == "python" else "tool.sh").chmod(0o755)

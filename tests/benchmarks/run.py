"""The benchmark: `make bench [PARTS="peers commands usage"]`. Prints Markdown tables."""

import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
# Last, so that the installed product is measured and not the checkout.
sys.path.append(str(REPOSITORY))


def main(parts):
    from tests.benchmarks import commands, comparison, usage

    libraries = ", ".join(f"{name} {version(name)}" for name in ("runic-mcp", "mcp", "fastmcp"))
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"{libraries}\n")
    with tempfile.TemporaryDirectory() as folder:
        if "peers" in parts:
            comparison.main(Path(folder, "peers"), REPOSITORY / "build/speed.svg")
        if "commands" in parts:
            commands.main(Path(folder, "commands"))
    if "usage" in parts:
        usage.main(str(Path(sys.executable).with_name("runic")))


if __name__ == "__main__":
    main(sys.argv[1:] or ["peers", "commands", "usage"])

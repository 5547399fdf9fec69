"""The benchmark: `make bench [PARTS="peers servers ..."] [BASELINE=REVISION] [QUICK=1]`. Prints Markdown tables."""

import argparse
import importlib
import os
import platform
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

# Last, so that the installed product is measured and not the checkout.
sys.path.append(str(Path(__file__).parents[2]))

PARTS = ["peers", "servers", "sandbox", "commands", "usage"]


def main():
    from tests.benchmarks.installs import install_revision
    from tests.benchmarks.measuring import settings

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}. The default is all.")
    parser.add_argument("--baseline", metavar="REVISION", help="A git revision to measure beside this checkout.")
    parser.add_argument("--quick", action="store_true", help="Only check that the benchmark works.")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    settings.quick = options.quick
    if options.baseline:
        settings.products[options.baseline] = install_revision(options.baseline)

    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in ("runic-mcp", "mcp", "fastmcp")), end="\n\n")
    if options.quick:
        print("This is a quick run, with one round and smaller homes. Its figures are not measurements.\n")
    for part in options.parts or PARTS:
        print(f"## {part}\n", flush=True)
        started = time.perf_counter()
        # macOS's own temporary folder is too long a path for mcporter's socket.
        with tempfile.TemporaryDirectory(prefix="bench-", dir="/tmp") as folder:
            importlib.import_module(f"tests.benchmarks.{part}").main(Path(folder).resolve())
        print(f"This part took {time.perf_counter() - started:.0f} s.\n", flush=True)


if __name__ == "__main__":
    main()

"""What version 0.1.0 (commit 414ca3b) stored and generated keeps working.

The files in `frozen/` came from running that version. They are never regenerated, edited or formatted: when a test here
fails, fix the product. A later release adds files of its own beside them. The tests use only the command line, MCP and
the public SDK.

- `root/runic` is the home, and `root/work` has the folders that it registers. `@ROOT@` stands for the path of `root`.
- `layout.json` has the home's symlinks, and the version of the pack in each virtual environment. The tests build those
  environments again from `packs/`.
- `answers.json` is what 0.1.0 answered in that home.
- `projects/` has one project of each kind that `runic mcp new` made.
"""

from pathlib import Path

FROZEN = Path(__file__).with_name("frozen")

"""The home's modes, its state files and its usage data."""

import os
import shlex
import stat
import sys
from collections.abc import Iterator

from runic_mcp.catalog import Catalog
from runic_mcp.errors import Finding, RunicError
from runic_mcp.store.home import Home
from runic_mcp.usage.reports import NoUsageData, health_report, stored_data_problems


def check_modes(home: Home) -> Iterator[Finding]:
    if not home.root.exists():
        yield Finding("ok", "home", f"{home.root} does not exist yet, and is made when it is needed")
        return
    if os.access(home.root, os.W_OK):
        yield Finding("ok", "home", str(home.root))
    else:
        yield Finding("warning", "home", f"{home.root} is read-only, so nothing is logged or cached. Make it writable.")
    for path in filter(os.path.exists, (home.root, *sorted(home.root.glob("mcp*")))):
        mode = stat.S_IMODE(path.stat().st_mode)
        fix = f"Run: chmod {700 if path.is_dir() else 600} {shlex.quote(str(path))}"
        if mode & stat.S_IWOTH or (mode & stat.S_IWGRP and path.is_file()):
            yield Finding("error", path.name, f"other users can change it, and so make you run their code. {fix}")
        elif mode & 0o077 and path == home.config:
            yield Finding("error", path.name, f"it holds your settings, and its mode lets other users read it. {fix}")
        elif mode & 0o077:
            yield Finding("warning", path.name, f"its mode is {mode:o}, which lets other users in. {fix}")


def check_state(catalog: Catalog) -> list[Finding]:
    if catalog.consent.problems:
        return [Finding("error", "state", problem) for problem in catalog.consent.problems]
    typos = [Finding("warning", catalog.home.config.name, miss) for miss in catalog.consent.config.mistyped_keys()]
    return typos or [Finding("ok", "state", "no state file is damaged")]


def check_usage(home: Home) -> list[Finding]:
    if problems := stored_data_problems(home):
        return [Finding("error", "usage", problem) for problem in problems]
    try:
        providers = health_report(home)["providers"]
    except NoUsageData:
        return [Finding("ok", "usage", "no data yet. To get some, run: runic mcp usage refresh")]
    except RunicError as error:
        return [Finding("error", "usage", str(error))]
    if stale := [provider["id"] for provider in providers if provider["stale"]]:
        fix = f"{'Open the Runic app, or run' if sys.platform == 'darwin' else 'Run'}: runic mcp usage refresh"
        return [Finding("warning", "usage", f"the readings of {', '.join(stale)} are stale. {fix}")]
    return [Finding("ok", "usage", "every reading is fresh")]

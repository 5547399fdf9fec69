"""Runs the official conformance suite: `make conformance`. The file's name keeps it out of `make test`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sandbox import REPOSITORY

HERE = Path(__file__).parent
NODE_VERSION = 22
TIME_LIMIT_SECONDS = 300
# Each key is a release's name in package.json.
OPTIONS = {"stable": [], "2026-07-28": ["--requirements", "2026-07-28"]}
REVISIONS = {"stable": "2025-11-25", "2026-07-28": "2026-07-28"}


@pytest.fixture(scope="module", autouse=True)
def installed_suite(clean_environment):
    version = shutil.which("node") and subprocess.check_output(["node", "-p", "process.versions.node"], text=True)
    if not version or int(version.split(".")[0]) < NODE_VERSION or not shutil.which("npm"):
        found = f"Node {version.strip()}" if version else "no Node"
        pytest.exit(
            f"The conformance suite needs Node {NODE_VERSION} or later, and npm. PATH has {found}"
            f"{'' if shutil.which('npm') else ' and no npm'}. Install them, and put their folder first in PATH.",
            returncode=1,
        )
    install = ["npm", "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=HERE, check=True, timeout=TIME_LIMIT_SECONDS)


def add_pack(box):
    shutil.copy(HERE / "conformance_samples.py", box.site)
    box.pack("test", (HERE / "fixture_pack.py").read_text())
    box.run("enable", "test")


def add_server(box, *options):
    box.run("add", "test", "--sampling", "--roots", "--", sys.executable, HERE / "fixture_server.py", *options)


FIXTURES = {"pack": add_pack, "server": add_server, "older-server": lambda box: add_server(box, "--older")}


@pytest.mark.parametrize("release", OPTIONS)
@pytest.mark.parametrize("fixture", FIXTURES)
def test_only_the_expected_scenarios_fail(box, fixture, release):
    FIXTURES[fixture](box)
    results = REPOSITORY / "build" / "conformance" / f"{fixture}-{release}"
    shutil.rmtree(results, ignore_errors=True)
    expected = HERE / "expected-failures" / f"{results.name}.yaml"

    place = {"env": box.env, "cwd": box.work, "text": True}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, HERE / "adapter.py"], **pipes, **place) as adapter:
        url = adapter.stdout.readline().strip()
        assert url, "the adapter did not start"
        suite = ["node", HERE / "node_modules" / release / "dist" / "index.js", "server", "--url", url]
        # Some checks wait only half a second, so a first call starts the fixture.
        first_call = ["--scenario", "tools-call-simple-text", "--spec-version", REVISIONS[release]]
        subprocess.run([*suite, *first_call], timeout=TIME_LIMIT_SECONDS, **place)
        options = [*OPTIONS[release], "--expected-failures", expected, "--output-dir", results]
        status = subprocess.call([*suite, *options], timeout=TIME_LIMIT_SECONDS, **place)

    assert status == 0, f"the suite's summary is below, and each check's details are in {results}"
    assert adapter.returncode == 0
    assert not [line for line in box.run("logs", "runic").stdout.splitlines() if " runic call " not in line]

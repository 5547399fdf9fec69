"""The product as users get it: a wheel built from the sdist, installed outside the checkout."""

import pytest
from filelock import FileLock

from tests.support.installing import build_wheel, uv
from tests.support.sandbox import Sandbox


@pytest.fixture(scope="session")
def wheel_environment(tmp_path_factory, worker_id):
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent
    with FileLock(folder / "installed.lock"):
        if not (folder / "installed/bin/runic").exists():
            wheel = build_wheel(folder / "dist")
            uv("venv", "--clear", folder / "installed")
            uv("pip", "install", "--compile-bytecode", "--python", folder / "installed", wheel)
    return folder / "installed"


@pytest.fixture
def box(tmp_path, wheel_environment):
    sandbox = Sandbox(tmp_path, wheel_environment / "bin/runic")
    del sandbox.env["PYTHONPATH"]
    yield sandbox
    sandbox.close()

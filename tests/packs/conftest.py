import pytest

from tests.packs.projects import library
from tests.support.installing import make_wheel
from tests.support.sandbox import Sandbox


@pytest.fixture
def box(tmp_path):
    """A user with a folder of wheels as an index. Each path has a space, as the home has on macOS."""
    box = Sandbox(tmp_path / "a b")
    box.wheels = box.root / "wheels"
    library(box, "runic_test_a", "1")
    library(box, "runic_test_b", "1")
    # A stranger's package under our name, which must never be taken.
    make_wheel(box.wheels, "runic_mcp", "0.1.0", "", requires=["no-such-distribution==0"])
    (box.root / "tmp").mkdir()
    box.env |= {"UV_FIND_LINKS": box.wheels.as_uri(), "TMPDIR": str(box.root / "tmp")}
    yield box
    box.close()

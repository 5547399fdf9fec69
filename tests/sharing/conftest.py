import pytest

from tests.support.remote import sites_of_a_test
from tests.support.sandbox import Sandbox


@pytest.fixture
def other(tmp_path):
    """A second user, with a space in each path."""
    box = Sandbox(tmp_path / "other machine")
    yield box
    box.close()


@pytest.fixture
def sites():
    yield from sites_of_a_test()

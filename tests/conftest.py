import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.sandbox import Sandbox  # noqa: E402


@pytest.fixture
def box(tmp_path):
    sandbox = Sandbox(tmp_path)
    yield sandbox
    sandbox.close()


@pytest.fixture(scope="module")
def shared_box(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("shared"))
    yield sandbox
    sandbox.close()

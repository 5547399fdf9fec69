import pytest

from tests.support.confinement import require_confinement


@pytest.fixture(autouse=True)
def confinement():
    require_confinement()


@pytest.fixture
def key(box):
    (box.user / ".ssh").mkdir()
    (box.user / ".ssh/id_decoy").write_text("decoy-secret")
    return box.user / ".ssh/id_decoy"

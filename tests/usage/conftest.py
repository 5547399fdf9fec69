import pytest

from runic_mcp.store.home import Home


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "runic")


@pytest.fixture
def user(tmp_path, monkeypatch):
    """The home folder in which the readers look."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"

from collections.abc import Iterator
from pathlib import Path

import pytest
from plugins_sdk import ToolError
from plugins_sdk.testing import ScratchHost

PACKAGE = "old-pip"
HELLO = f"{PACKAGE}_hello"
GREETING = "OLD_PIP_GREETING"


@pytest.fixture(scope="module")
def host() -> Iterator[ScratchHost]:
    with ScratchHost() as host:
        host.add(Path(__file__).parent.parent)
        yield host


def test_greets_by_name(host: ScratchHost) -> None:
    assert host.call(HELLO, name='Ada "L"') == {"message": 'Hello, Ada "L"!'}


def test_refuses_an_empty_name(host: ScratchHost) -> None:
    with pytest.raises(ToolError, match="name"):
        host.call(HELLO, name="")


def test_follows_its_setting(host: ScratchHost) -> None:
    host.set(PACKAGE, GREETING, "Hi")
    answer = host.call(HELLO)
    host.set(PACKAGE, GREETING, None)
    assert answer == {"message": "Hi, world!"}

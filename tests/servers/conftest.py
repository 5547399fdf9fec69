import itertools

import pytest

from tests.support.servers import Scripted, log_of

ABLE = {"elicitation": {}, "sampling": {}, "roots": {"listChanged": True}}
NUMBERS = itertools.count(1)


@pytest.fixture(scope="module")
def clients(shared_box):
    """One client of each era, by whether it is the 2026-07-28 one. Each is started at its first use."""
    started = {}

    def client(modern):
        if modern not in started:
            started[modern] = shared_box.serve(modern=modern, capabilities=ABLE)
        return started[modern]

    yield client
    assert {client.finish() for client in started.values()} <= {0}
    assert [line for line in log_of(shared_box, "runic").splitlines() if " runic call " not in line] == []


@pytest.fixture
def client(clients):
    return clients(False)


@pytest.fixture(params=[False, True], ids=["older-client", "modern-client"])
def modern_client(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["older-server", "modern-server"])
def modern_server(request):
    return request.param


@pytest.fixture
def scripted(shared_box):
    """Makes a server with an id of its own in the shared home. It is not yet mounted."""
    return lambda **script: Scripted(shared_box, f"s{next(NUMBERS)}", **script)

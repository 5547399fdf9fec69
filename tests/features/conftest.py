from pathlib import Path

import pytest

SOURCE = (Path(__file__).parent / "rich_pack.py").read_text()


def install(box):
    box.pack("p", SOURCE)
    box.run("enable", "p")
    return box


@pytest.fixture(scope="module")
def rich(shared_box):
    return install(shared_box)


@pytest.fixture
def own_rich(box):
    return install(box)


@pytest.fixture(scope="module", params=[False, True], ids=["initialize", "2026-07-28"])
def modern(request):
    return request.param


@pytest.fixture(scope="module")
def client(rich, modern):
    client = rich.serve(modern=modern, capabilities={"elicitation": {}})
    yield client
    client.finish()

import json

import pytest

from runic_mcp.server.search import SearchIndex

PATH = {"type": "object", "properties": {"path": {"type": "string", "description": "Where it is."}}}


def entry(name, description):
    return {"name": name, "description": description, "inputSchema": PATH}


@pytest.fixture(scope="module")
def box(shared_box):
    filler = [entry(f"tool{number}", f"Handle record kind {number}.") for number in range(997)]
    shared_box.folder("big", "cat", tools=filler)
    tools = [entry("resize", "Resize pictures."), entry("crop", "Crop a picture."), entry("wipe", "Delete pictures.")]
    shared_box.folder("image", "cat", tools=tools)
    for words in (["enable", "big"], ["enable", "image"], ["disable", "image_wipe"]):
        shared_box.run(*words)
    return shared_box


def test_only_and_a_disabled_tool_limit_calls_as_well_as_the_list(box):
    client = box.serve("--only", "image_*", "--only", "big_tool1")
    assert list(client.tools()) == ["big_tool1", "image_resize", "image_crop"]
    assert "--only" in client.error("big_tool2")
    assert "runic mcp enable image_wipe" in client.error("image_wipe")
    assert ["image_wipe", "disabled", "The image"] in box.rows()


def test_search_stands_in_for_a_thousand_tools(box):
    client = box.serve("--search")
    assert list(client.tools()) == ["runic_limits", "runic_health", "runic_search", "runic_call"]
    assert len(json.dumps(box.serve().tools())) >= 50 * len(json.dumps(client.tools()))
    found = client.call("runic_search", query="resizing my picture", limit=2)["tools"]
    assert found == [entry("image_resize", "Resize pictures."), entry("image_crop", "Crop a picture.")]
    assert client.call("runic_search", query="delete")["tools"] == []
    assert client.call("runic_call", tool="image_crop", arguments='{"path": "a"}')["arguments"] == {"path": "a"}
    assert "is disabled" in client.error("runic_call", tool="image_wipe")
    assert "Invalid arguments for image_crop" in client.error("runic_call", tool="image_crop", arguments={"path": 1})
    assert "There is no tool runic_call" in client.error("runic_call", tool="runic_call")


@pytest.mark.parametrize("query", ['crop" OR name:*', "NEAR(crop", "cro", "image_crop", "-crop \0"])
def test_a_query_stays_text(query):
    index = SearchIndex(tools=[entry("image_resize", "Resize."), entry("image_crop", "Crop.")])
    assert index.search(query, 1)["tools"][0]["name"] == "image_crop"
    assert index.search('"*()', 1) == {"tools": []}

from runic_mcp.server.listing import listed_tool
from runic_mcp.sources.folders import read_folder


def test_an_output_schema_that_validators_read_differently_is_not_shown(box):
    def shown(properties):
        folder = box.folder("p", at=box.work / "p", tool={"outputSchema": {"type": "object", "properties": properties}})
        return listed_tool("p_run", read_folder(str(folder)).offer.tools["run"]).get("outputSchema")

    assert shown({"format": {"type": "string", "format": "date-time"}})["properties"] == {"format": {"type": "string"}}
    assert shown({"a": {"not": {"pattern": "x"}}}) is None


def test_an_input_schema_of_an_older_draft_is_listed_in_the_current_one(box):
    properties = {"n": {"minimum": 0, "exclusiveMinimum": True}, "pair": {"items": [{"type": "string"}]}}
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "type": "object", "properties": properties}
    folder = box.folder("p", at=box.work / "p", tool={"inputSchema": schema})
    assert listed_tool("p_run", read_folder(str(folder)).offer.tools["run"])["inputSchema"] == {
        "type": "object",
        "properties": {"n": {"exclusiveMinimum": 0}, "pair": {"prefixItems": [{"type": "string"}], "items": {}}},
    }

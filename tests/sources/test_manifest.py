import json
import os
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runic_mcp.errors import joined
from runic_mcp.server.listing import listed_tool
from runic_mcp.sources.folders import read_folder

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "name", "$ref", "x"]), inner),
    max_leaves=6,
)
FIELDS = ["apiVersion", "id", "name", "version", "executable", "module", "tools", "settings", "timeoutSeconds"]
TOOL_FIELDS = ["name", "description", "inputSchema", "outputSchema", "annotations", "title", "timeoutSeconds"]


def read(folder):
    found = read_folder(str(folder))
    return SimpleNamespace(problem=joined(found.problems) or None, name=found.name, tools=found.offer.tools)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"apiVersion": 2}, "apiVersion must be the number 1"),
        ({"apiVersion": True}, "apiVersion must be the number 1"),
        ({"id": "my_tools"}, "id must be a lower-case letter"),
        ({"id": "runic"}, "and not runic"),
        ({"id": "a\n"}, "id must be"),
        ({"id": "a" * 49}, "up to 47"),
        ({"version": 1.0}, "version must be a string"),
        ({"executable": "/bin/sh"}, "executable must be a relative path"),
        ({"executable": "../other"}, "leads out of the folder"),
        ({"executable": "missing"}, "is not a file in the folder"),
        ({"module": "tool"}, "module must be the relative path of a .py file"),
        ({"tools": []}, "tools must be an array of one or more"),
        ({"tools": [{"name": "a"}]}, "tools[0].description is missing"),
        ({"tool": {"name": "Run"}}, "tools[0].name must be"),
        ({"tool": {"inputSchema": {"type": "array"}}}, 'tools[0].inputSchema.type must be "object"'),
        ({"tool": {"inputSchema": {"type": "object", "required": 3}}}, "tools[0].inputSchema is not a valid schema"),
        ({"tool": {"inputSchema": {"type": "object", "$ref": "file:///s.json"}}}, "nothing is fetched"),
        ({"tool": {"annotations": {"readOnlyHint": "yes"}}}, "readOnlyHint must be true or false"),
        ({"tool": {"description": "\ud800"}}, "lone surrogate"),
        ({"tools": [{"name": "a", "description": "d", "inputSchema": {"type": "object"}}] * 2}, "2 tools named a"),
        ({"padding": "x" * 2**20}, "limit of 1 MiB"),
    ],
)
def test_a_wrong_field_is_refused_with_its_path_and_rule(box, change, message):
    assert message in read(box.folder("p", **change)).problem


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(box, encoding):
    folder = box.folder("p", name="Café", unknown={"kept": 1})
    path = folder / "runic-mcp-plugin.json"
    text = json.dumps(json.loads(path.read_text()), indent=2, ensure_ascii=False).replace("\n", " \r\n") + "\r\n\r\n"
    path.write_bytes(text.encode(encoding))
    package = read(folder)
    assert (package.problem, package.name, list(package.tools)) == (None, "Café", ["run"])


@pytest.mark.parametrize("text", ['{\n  "id": "p",\n}', '{\n  // mine\n  "id": "p"}'])
def test_a_trailing_comma_or_a_comment_is_refused_with_its_place(box, text):
    folder = box.folder("p")
    (folder / "runic-mcp-plugin.json").write_text(text)
    assert "is not JSON at line" in read(folder).problem
    assert "column" in read(folder).problem


def test_common_accidents_get_their_fix(box):
    (box.folder("a") / "tool").chmod(0o644)
    box.folder("b", at=box.home.packages_folder / "b" / "b-main")
    linked = box.folder("c")
    (linked / "tool").unlink()
    (linked / "tool").symlink_to("/bin/sh")
    (box.home.packages_folder / "d").mkdir()
    os.mkfifo(box.home.packages_folder / "d" / "runic-mcp-plugin.json")
    problems = [read(box.home.packages_folder / name).problem for name in "abcd"]
    for problem, fix in zip(problems, ["chmod +x", "one folder too deep", "leads out", "it has no"], strict=True):
        assert fix in problem


@given(st.sampled_from(FIELDS), st.sampled_from(TOOL_FIELDS), json_values, st.booleans())
def test_any_value_in_any_field_gives_a_reason_or_a_listable_package(shared_box, field, tool_field, value, in_tool):
    change = {"tool": {tool_field: value}} if in_tool else {field: value}
    package = read(shared_box.folder("p", **change))
    assert bool(package.problem) != bool(package.tools)
    for tool in package.tools.values():
        json.dumps(listed_tool("p_run", tool), allow_nan=False, ensure_ascii=False).encode()


@given(st.data())
def test_a_damaged_manifest_gives_a_reason_or_a_package(shared_box, data):
    path = shared_box.folder("p") / "runic-mcp-plugin.json"
    content = path.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    path.write_bytes(
        content[:start] + data.draw(st.binary(max_size=4)) + content[start + data.draw(st.integers(0, 9)) :]
    )
    package = read(path.parent)
    assert bool(package.problem) != bool(package.tools)

import json

MODULE = '''
from plugins_sdk import hookimpl

def hello(name: str) -> str:
    """Greet."""
    return name

@hookimpl
def runic_tools():
    return [hello]
'''


def findings(box, *words, status):
    report = box.json("validate", *words, "--json", status=status)
    return [f"{finding['level']} {finding['subject']}: {finding['message']}" for finding in report["findings"]]


def test_all_problems_come_at_once_with_file_and_field(box):
    schema = {"type": "object", "properties": {"a": {"type": "array"}}, "anyOf": [{}]}
    tool = {"name": "r" * 48, "inputSchema": schema}
    folder = box.folder("package", shebang="#!/bin/sh\r", version=1, module="tools.py", tool=tool)
    (folder / "tools.py").write_text(MODULE.replace("runic_tools", "runic_tool"))
    expected = [
        "error runic-mcp-plugin.json: version must be a string",
        "error tool: tool has Windows (CRLF) line ends",
        f"error tools.py: it failed to load: runic_tool is not a hook ({folder}/tools.py, line 8)",
        "name has 56 characters",
        "anyOf at its root",
        "an array that has no items",
    ]
    for finding, text in zip(findings(box, folder, status=1), expected, strict=True):
        assert text in finding


def test_a_manifest_that_lags_its_code_is_an_error_until_it_is_written(box):
    folder = box.folder("p", module="tools.py", homepage="kept")
    (folder / "tools.py").write_text(MODULE)
    assert "it differs from the code in run, hello; run: runic mcp manifest" in findings(box, "p", status=1)[0]
    box.run("manifest", folder)
    assert findings(box, "p", status=0) == []
    manifest = json.loads((folder / "runic-mcp-plugin.json").read_text())
    assert (manifest["homepage"], manifest["tools"][0]["inputSchema"]["required"]) == ("kept", ["name"])
    assert "names no Python file" in box.fails("manifest", box.folder("shell"))


def test_a_mistyped_key_and_a_tool_left_out_are_pointed_out(box):
    schema = {"type": "object", "properties": {}, "require": ["a"]}
    warnings = findings(box, box.folder("f", timeout=2, homepage="x", tool={"inputSchema": schema}), status=0)
    assert [warning.rpartition("Did you mean ")[2] for warning in warnings] == ["timeoutSeconds?", "required?"]
    box.pack("p", "def one(): 'Doc.'\n@tool\ndef two(): 'Doc.'", tools="one")
    assert findings(box, "p", status=0) == ["warning runic_p: runic_tools does not return two"]
    box.run("enable", "p")
    assert "runic_tools of p does not return it" in box.fails("call", "p_two")


def test_a_disabled_pack_is_checked_and_a_warning_fails_only_when_strict(box):
    box.pack("p", "def bare(): ...", tools="bare")
    assert "tool bare has no docstring" in findings(box, "p", status=0)[0]
    box.run("validate", "p", "--strict", status=1)
    box.pack("q", "def bad(): 'Doc.'", tools="tool(name='bad name')(bad)")
    assert "tool bad name: name must be up to 100 letters" in findings(box, "q", status=1)[0]

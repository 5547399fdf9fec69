import json
import subprocess
import sys

import pytest

from plugins_sdk import Image, ToolError
from plugins_sdk.testing import ScratchHost

SOURCE = '''
from pydantic import BaseModel
from plugins_sdk import *

class Settings(BaseModel):
    step: int = 1

async def add(a: int, ctx) -> int:
    """Add the step."""
    print("noise")
    await ctx.progress(1, 2, "half")
    if a < 0:
        raise ToolError("Not below zero.")
    return a + ctx.settings.step

def picture() -> Image:
    """Draw."""
    return Image(b"\\x89PNG")

def word() -> str:
    """Say."""
    return "123"

@hookimpl
def runic_settings():
    return Settings

@hookimpl
def runic_tools():
    return [add, picture, word]

if __name__ == "__main__":
    run()
'''


@pytest.fixture
def package(box):
    folder = box.folder("sum", at=box.work / "sum", executable="sum.py")
    (folder / "sum.py").write_text(f"#!{sys.executable}{SOURCE}")
    (folder / "sum.py").chmod(0o755)
    box.run("manifest", folder)
    return folder


def test_the_module_speaks_the_one_call_protocol(package):
    def ask(**request):
        done = subprocess.run(
            [package / "sum.py"], input=json.dumps(request), text=True, capture_output=True, env={"SUM_STEP": "5"}
        )
        return done.returncode, json.loads(done.stdout)

    assert ask(tool="add", arguments={"a": 1}) == (0, {"result": 6})
    assert ask(tool="add", arguments={"a": -1}) == (1, {"error": "Not below zero."})
    assert "The tools are: add" in ask(tool="nope", arguments={})[1]["error"]


def test_the_same_module_serves_as_an_executable_and_in_a_worker(package):
    manifest = package / "runic-mcp-plugin.json"
    with ScratchHost() as host:
        assert host.add(package, settings={"SUM_STEP": "2"}) == "sum"
        assert host.call("sum_add", a=1) == {"result": 3}
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"module": "sum.py"}))
        assert host.call("sum_add", a=1) == 3
        assert host.progress == [(1, 2, "half")]
        assert host.call("sum_picture") == Image(b"\x89PNG")
        assert host.call("sum_word") == "123"
        assert host.tools()["sum_add"]["description"] == "Add the step."
        with pytest.raises(ToolError, match="'b' was unexpected"):
            host.call("sum_add", a=1, b=2)
        assert "sum stderr noise" in host.log()

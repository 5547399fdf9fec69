"""The projects that the template of 0.1.0 made still work, as their READMEs say."""

import shutil

import pytest

from tests.released import FROZEN


@pytest.mark.parametrize(("kind", "set_up"), [("pip", ["install", "-e"]), ("python", ["add"]), ("shell", ["add"])])
def test_a_project_is_served_valid_and_passes_its_own_tests(box, kind, set_up):
    project = shutil.copytree(FROZEN / f"projects/old_{kind}", box.work / f"old_{kind}")
    package = f"old-{kind}"
    box.run(*set_up, project)
    assert box.json("call", f"{package}_hello", "name=Ada") == {"message": "Hello, Ada!"}
    box.run("set", package, f"OLD_{kind.upper()}_GREETING=Hi")
    assert box.serve().call(f"{package}_hello") == {"message": "Hi, world!"}
    box.run("validate", "--strict", project)
    assert "3 passed" in box.run("test", project).stdout

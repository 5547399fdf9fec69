"""A home that 0.1.0 wrote opens whole, and can be changed without losing anything."""

import json
import shutil
import sys

import pytest

from tests.released import FROZEN
from tests.support.installing import make_wheel, uv

STATE_FILES = ["mcp-host.toml", "mcp-plugins.json", "mcp-state.json", "mcp-usage.json"]
# What 0.1.0 put in every pack's environment. A worker has to start with no more than this.
SDK_LIBRARIES = ["docstring-parser>=0.16", "pluggy>=1.5", "pydantic>=2.12,<3"]


def frozen_text(box, path):
    return (FROZEN / path).read_text().replace("@ROOT@", str(box.root))


def wheel(box, name, version):
    source = frozen_text(box, f"packs/runic_{name}.py")
    return make_wheel(box.root / "wheels", f"runic_{name}", version, source, ["pydantic>=2"], entry_point=name)


def restore(box):
    """Put the released home in the sandbox, and return what 0.1.0 answered there."""
    shutil.copytree(FROZEN / "root", box.root, dirs_exist_ok=True)
    for frozen in (FROZEN / "root").rglob("*"):
        path = box.root / frozen.relative_to(FROZEN / "root")
        if path.is_file():
            path.write_text(frozen_text(box, frozen))
        path.chmod(path.stat().st_mode & 0o700)
    layout = json.loads(frozen_text(box, "layout.json"))
    for environment, version in layout["environments"].items():
        uv("venv", "--no-project", box.root / environment)
        uv("pip", "install", "--python", box.root / environment, *SDK_LIBRARIES, wheel(box, "notes", version))
    for link, target in layout["links"].items():
        (box.root / link).symlink_to(target)
    uv("pip", "install", "--no-deps", "--python", sys.executable, "--target", box.site, wheel(box, "clock", "1.0"))
    box.env |= {"TEAM_NAME": "blue", "OTHER_NAME": "red"}
    return json.loads(frozen_text(box, "answers.json"))


@pytest.fixture(scope="module")
def unchanged(shared_box):
    """For the tests that change nothing."""
    return shared_box, restore(shared_box)


def assert_holds(actual, released, where="the answer"):
    """An object may have gained keys, and nothing else may differ."""
    if isinstance(released, dict):
        assert released.keys() <= actual.keys(), where
        for key, value in released.items():
            assert_holds(actual[key], value, f"{where}.{key}")
    elif isinstance(released, list):
        assert len(actual) == len(released), where
        for index, value in enumerate(released):
            assert_holds(actual[index], value, f"{where}[{index}]")
    else:
        assert actual == released, where


def assert_calls_hold(client, answers, without=()):
    for call in answers["calls"]:
        if call["tool"] not in without:
            assert_holds(client.result(call["tool"], **call["arguments"]), call["result"], call["tool"])


def assert_choices_hold(box, answers, without=()):
    for package, shown in answers["show"].items():
        if package not in without:
            assert_holds(box.json("show", package, "--json"), shown, package)


def test_it_lists_the_same(unchanged):
    box, answers = unchanged
    assert box.rows() == answers["list"]
    # The built-in package comes first. Its version and its wording belong to the host, not to the home.
    assert_holds(box.json("list", "--json")["packages"][1:], answers["list --json"]["packages"][1:])
    assert_choices_hold(box, answers)
    tools = box.serve().tools()
    assert list(tools) == list(answers["tools"])
    assert_holds(tools, {name: tool for name, tool in answers["tools"].items() if name != "runic_limits"})


@pytest.mark.parametrize("modern", [False, True])
def test_it_calls_and_guards_the_same(unchanged, modern):
    box, answers = unchanged
    assert_calls_hold(box.serve(modern=modern), answers)


def test_what_was_switched_off_stays_off(unchanged):
    box, _ = unchanged
    for tool in ("notes_purge", "paused_run", "unseen_run", "runic_health"):
        assert "runic mcp enable" in box.fails("call", tool)


def test_its_limits_apply(unchanged):
    box, _ = unchanged
    assert len(box.json("call", "disk_run", env={"PADDING_BYTES": "90000"})["padding"]) == 90_000
    assert "max_output_bytes" in box.fails("call", "disk_run", env={"PADDING_BYTES": "110000"})
    assert "time limit of 2 s" in box.fails("call", "clock_wait", "seconds=600")


def test_it_reports_the_same_and_reading_rewrites_nothing(unchanged):
    box, answers = unchanged
    assert_holds(box.json("call", "runic_limits")["providers"], answers["limits"]["providers"])
    assert_holds(box.json("usage", "--json")["providers"], answers["limits"]["providers"])
    logged = [line for log in (FROZEN / "root/runic/mcp-logs").iterdir() for line in log.read_text().splitlines()]
    assert set(logged) <= set(box.run("logs", "--lines", "1000").stdout.splitlines())
    box.run("doctor")
    for name in STATE_FILES:
        assert (box.root / "runic" / name).read_text() == frozen_text(box, f"root/runic/{name}")


def test_its_copy_of_the_config_stands_in_for_a_damaged_one(box):
    answers = restore(box)
    (box.root / "runic/mcp-host.toml").write_text("damaged = [")
    assert_calls_hold(box.serve(), answers)


def test_a_change_loses_nothing_else(box):
    answers = restore(box)
    client = box.serve()
    found = client.call("notes_find", word="tea")

    box.run("set", "disk", "DISK_UNIT=TB")
    box.run("install", wheel(box, "notes", "3.0"))
    assert client.call("disk_run")["unit"] == "TB"
    assert client.call("notes_find", word="tea") == found | {"version": "3.0"}
    assert "The payroll is private." in client.error("notes_find", word="payroll")
    assert box.rows() == answers["list"]
    answers["show"]["disk"]["settings"][0]["value"] = "TB"
    answers["show"]["notes"]["version"] = "3.0"
    assert_choices_hold(box, answers)

    reading = {"primary": {"usedPercent": 7}, "updatedAt": "2025-06-02T00:00:00Z"}
    box.run("usage", "import", "-", stdin=json.dumps([{"provider": "zed", "usage": reading}]))
    providers = {provider["id"]: provider for provider in client.call("runic_limits")["providers"]}
    assert_holds(providers.pop("zed"), reading)
    assert_holds(list(providers.values()), answers["limits"]["providers"])
    client.finish()

    box.run("remove", "notes")
    box.run("remove", "weather")
    assert box.rows() == [row for row in answers["list"] if not row[0].startswith(("notes", "weather"))]
    assert_choices_hold(box, answers, without=["notes"])
    assert_calls_hold(box.serve(), answers, without=["notes_find", "weather_run", "disk_run"])
    assert (box.work / "weather/tool").exists()
    assert list((box.root / "runic").rglob("pyvenv.cfg")) == []
    files = [path for path in (box.root / "runic").rglob("*") if path.is_file()]
    assert [path for path in files if b"made-up-token" in path.read_bytes()] == []

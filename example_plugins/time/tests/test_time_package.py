import os
import shutil
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins_sdk import ToolError
from plugins_sdk.testing import ScratchHost

ZONES = ["UTC", "Europe/Paris", "America/St_Johns", "Asia/Kathmandu", "Australia/Lord_Howe", "Pacific/Apia"]


@pytest.fixture(scope="module")
def host():
    if not shutil.which("node"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node is not installed")
    with ScratchHost() as host:
        host.add(Path(__file__).parents[1])
        yield host


def test_now_is_the_present_on_this_machines_clock(host):
    before = datetime.now(UTC).replace(microsecond=0)
    now = host.call("time_now")
    told = datetime.fromisoformat(now["time"])
    assert before <= told <= datetime.now(UTC)
    assert (told.timestamp(), told.utcoffset()) == (now["unix"], told.astimezone().utcoffset())


def test_convert_just_after_the_clocks_change(host):
    assert host.call(
        "time_convert", time="2021-03-28 03:00", from_zone="Europe/Paris", to_zones=["America/Denver"]
    ) == {
        "from": {"zone": "Europe/Paris", "time": "2021-03-28T03:00:00+02:00", "weekday": "Sunday"},
        "to": [{"zone": "America/Denver", "time": "2021-03-27T19:00:00-06:00", "weekday": "Saturday"}],
        "unix": 1616893200,
    }


@settings(max_examples=8)
@given(st.integers(10**9, 16 * 10**8), st.sampled_from(ZONES))
def test_convert_agrees_with_zoneinfo(host, unix, zone):
    times = {name: datetime.fromtimestamp(unix, ZoneInfo(name)).isoformat() for name in ZONES}
    converted = host.call("time_convert", time=times[zone], to_zones=ZONES)
    assert {entry["zone"]: entry["time"] for entry in converted["to"]} == times


@pytest.mark.parametrize(
    ("time", "zone", "message"),
    [
        ("2021-03-28T02:30", "Europe/Paris", r"does not exist.*01:30:00\+01:00 or .*03:30:00\+02:00"),
        ("2021-11-07T01:30", "America/New_York", r"happens twice.*01:30:00-04:00 or .*01:30:00-05:00"),
        ("2021-04-04T01:45", "Australia/Lord_Howe", r"happens twice.*\+11:00 or .*\+10:30"),
        ("2011-12-30T12:00", "Pacific/Apia", "does not exist"),
        ("2021-02-30", "UTC", "not a valid date"),
        ("2021-02-01T10:00+25:00", "UTC", "not a valid date"),
        ("tomorrow", "UTC", "Write it like"),
        ("2021-02-01", "BST", "not the full name"),
        ("2021-02-01", "Mars/Olympus", "no time zone"),
    ],
)
def test_nothing_is_guessed(host, time, zone, message):
    with pytest.raises(ToolError, match=message):
        host.call("time_convert", time=time, from_zone=zone, to_zones=["UTC"])


@pytest.mark.parametrize(
    ("arguments", "seconds", "duration"),
    [
        ({"start": "2021-03-28", "end": "2021-03-29"}, 82_800, "23 hours"),
        ({"start": "2021-11-01", "end": "2021-10-31"}, -90_000, "minus 1 day 1 hour"),
        ({"start": "2021-06-01T10:00", "end": "2021-06-01T10:30", "end_zone": "UTC"}, 9000, "2 hours 30 minutes"),
    ],
)
def test_difference_is_the_time_that_passes(host, arguments, seconds, duration):
    difference = host.call("time_difference", zone="Europe/Paris", **arguments)
    assert (difference["seconds"], difference["duration"]) == (seconds, duration)

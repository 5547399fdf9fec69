import os
import shutil
from contextlib import contextmanager
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins_sdk import ToolError
from plugins_sdk.testing import ScratchHost

ZONES = ["UTC", "Europe/Paris", "America/St_Johns", "Asia/Kathmandu", "Australia/Lord_Howe", "Pacific/Apia"]


@contextmanager
def new_host():
    if not shutil.which("node"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node is not installed")
    with ScratchHost() as host:
        host.add(Path(__file__).parents[1])
        yield host


@pytest.fixture(scope="module")
def host():
    with new_host() as host:
        yield host


def test_now_is_the_present_on_this_machines_clock(host):
    before = datetime.now(UTC).replace(microsecond=0)
    now = host.call("time_now")
    told = datetime.fromisoformat(now["time"])
    assert before <= told <= datetime.now(UTC)
    assert (told.timestamp(), told.utcoffset()) == (now["unix"], told.astimezone().utcoffset())


@pytest.mark.parametrize("tz", ["Asia/Tokyo", ":/usr/share/zoneinfo/Asia/Tokyo"])
def test_the_default_zone_is_the_one_that_tz_names(monkeypatch, tz):
    monkeypatch.setenv("TZ", tz)
    with new_host() as host:
        now = host.call("time_now")
        converted = host.call("time_convert", time="2021-03-27T20:00Z", to_zones=["UTC"])
    in_tokyo = datetime.fromtimestamp(now["unix"], ZoneInfo("Asia/Tokyo"))
    assert (now["zone"], now["time"], now["weekday"]) == ("Asia/Tokyo", in_tokyo.isoformat(), f"{in_tokyo:%A}")
    assert (converted["from"]["weekday"], converted["to"][0]["weekday"]) == ("Sunday", "Saturday")


def test_a_rule_in_tz_that_node_cannot_follow_is_not_taken_for_utc(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    with new_host() as host:
        assert host.call("time_now", zone="UTC")["zone"] == "UTC"
        with pytest.raises(ToolError, match=r"which TZ names\. Give UTC or an IANA name"):
            host.call("time_now")


def in_utc(host, time):
    converted = host.call("time_convert", time=time, from_zone="Europe/Paris", to_zones=["UTC"])
    return converted["to"][0]["time"].removesuffix("+00:00")


@pytest.mark.parametrize(
    ("time", "utc"),
    [
        ("2021-06-01T14:30:00+0200", "2021-06-01T12:30:00"),
        ("2021-06-01T14:30+02", "2021-06-01T12:30:00"),
        ("2021-06-01T14:30\N{MINUS SIGN}03:30", "2021-06-01T18:00:00"),
        ("2021-06-01 14:30:00 -0030", "2021-06-01T15:00:00"),
        (" 2021-06-01 14:30:00 UTC\n", "2021-06-01T14:30:00"),
        ("2021-06-01t14:30:00z", "2021-06-01T14:30:00"),
        ("20210601T143005Z", "2021-06-01T14:30:05"),
        ("20210601T1430-05", "2021-06-01T19:30:00"),
        ("20210601", "2021-05-31T22:00:00"),
        ("2021-06", "2021-05-31T22:00:00"),
        ("2021-06-01T14", "2021-06-01T12:00:00"),
        ("2021-06-01T14:30:05,25Z", "2021-06-01T14:30:05.250"),
        ("2021-06-01T23:59:59.999999999Z", "2021-06-01T23:59:59.999"),
        ("2021-06-01T14:30.5Z", "2021-06-01T14:30:30"),
        ("2021-06-01T14,29Z", "2021-06-01T14:17:24"),
        ("2021-12-31T24:00Z", "2022-01-01T00:00:00"),
        ("2021-03-28T24:00:00", "2021-03-28T22:00:00"),
        ("2017-01-01T00:59:60+01:00", "2016-12-31T23:59:59"),
        ("2020-W53-7T12:00Z", "2021-01-03T12:00:00"),
        ("2020W011T12Z", "2019-12-30T12:00:00"),
        ("2021-W22", "2021-05-30T22:00:00"),
        ("2020-366T12:00Z", "2020-12-31T12:00:00"),
        ("2021152T1200Z", "2021-06-01T12:00:00"),
        ("0099-01-01T00:00Z", "0099-01-01T00:00:00"),
        ("2021-06-01T14:30[Asia/Tokyo]", "2021-06-01T05:30:00"),
        ("2021-06-01T14:30Z[Asia/Tokyo]", "2021-06-01T14:30:00"),
        ("2021-11-07T01:30-05:00[America/New_York]", "2021-11-07T06:30:00"),
    ],
)
def test_each_iso_8601_form_is_read(host, time, utc):
    assert in_utc(host, time) == utc


@settings(max_examples=12)
@given(st.dates(date(1000, 1, 8), date(9999, 1, 1)), st.sampled_from(["%G-W%V-%u", "%GW%V%u", "%Y-%j", "%Y%m%d"]))
def test_dates_agree_with_pythons_calendar(host, day, form):
    assert in_utc(host, f"{day:{form}}T12Z") == f"{day}T12:00:00"


@pytest.mark.parametrize("time", ["14:30", "T1430", "14:30:00+14:00"])
def test_a_time_alone_is_today_in_its_zone(host, time):
    zone = ZoneInfo("Pacific/Kiritimati")
    before = datetime.now(zone).date()
    converted = host.call("time_convert", time=time, from_zone=zone.key, to_zones=["UTC"])
    assert converted["from"]["time"] in {f"{day}T14:30:00+14:00" for day in (before, datetime.now(zone).date())}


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
        ("2021-13-01", "UTC", "not a valid date"),
        ("2021-W53-1", "UTC", "not a valid date"),
        ("2021-W00-7", "UTC", "not a valid date"),
        ("2021-366", "UTC", "not a valid date"),
        ("2021-000", "UTC", "not a valid date"),
        ("2021-02-01T24:01", "UTC", "not a valid date"),
        ("2021-02-01T10:60", "UTC", "not a valid date"),
        ("2021-02-01T10:00:60", "UTC", "last minute of a UTC day"),
        ("2021-02-01T10:00+02:00[Europe/Paris]", "UTC", r"Europe/Paris is at \+01:00"),
        ("2021-02T10:00", "UTC", "Write it like"),
        ("1430", "UTC", "Write it like"),
        ("", "UTC", "Write it like"),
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
        ({"start": "20210601T1000+0200", "end": "2021-152t24:00z"}, 57_600, "16 hours"),
        ({"start": "2021-11-01", "end": "2021-10-31"}, -90_000, "minus 1 day 1 hour"),
        ({"start": "2021-06-01T10:00", "end": "2021-06-01T10:30", "end_zone": "UTC"}, 9000, "2 hours 30 minutes"),
    ],
)
def test_difference_is_the_time_that_passes(host, arguments, seconds, duration):
    difference = host.call("time_difference", zone="Europe/Paris", **arguments)
    assert (difference["seconds"], difference["duration"]) == (seconds, duration)

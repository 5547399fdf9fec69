"""Whatever a source holds, the reader stores a file that opens again, and the report names no account."""

import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runic_mcp.store.home import Home
from runic_mcp.usage.collect import import_codexbar, refresh
from runic_mcp.usage.readers.claude_statusline import reading_in, record
from runic_mcp.usage.readings import all_windows
from runic_mcp.usage.reports import full_report, stored_data_problems
from tests.usage.samples import (
    EMAIL,
    NOW,
    claude_config,
    codex_line,
    codex_log,
    codexbar,
    places,
    provider,
    snapshot,
    status,
    write,
)

WINDOW = {"usedPercent": 7, "windowMinutes": 60, "resetDescription": "soon"}
SCOPED = {"kind": "weekly_scoped", "percent": 2, "scope": {"model": {"display_name": "Fable"}}}
EXTRA = {"is_enabled": True, "used_credits": 1, "monthly_limit": 9, "decimal_places": 2, "currency": "USD"}
COST = {"used": 1, "limit": 0, "balance": 2, "period": "Prepaid", "currencyCode": "USD"}
CREDITS = {"has_credits": True, "balance": "3"}


def through_codex(home, document):
    codex_log(home.root, codex_line(1, at=-600), json.dumps(document))
    refresh(home)


def through_cache(home, document):
    write(home.root / ".claude.json", document)
    refresh(home)


def through_statusline(home, document):
    if reading := reading_in(document):
        record(home, document, reading)


def through_codexbar(home, document):
    import_codexbar(home, json.dumps([codexbar(), document]).encode(), "input")


@pytest.mark.parametrize(
    ("read", "document"),
    [
        (through_codex, json.loads(codex_line(5, credits=CREDITS, individual_limit={"remaining_percent": 5}))),
        (through_codex, json.loads(codex_line(5, limit_id="fast", limit_name="Spark"))),
        (through_cache, claude_config(limits=[SCOPED], extra_usage=EXTRA)),
        (through_statusline, status(transcript_path="missing")),
        (through_codexbar, codexbar(providerCost=COST, extraRateWindows=[{"title": "More", "window": WINDOW}])),
    ],
)
@given(
    place=st.integers(0, 1000),
    value=st.sampled_from([None, True, -1, NOW, float("nan"), 10**400, "\ud800", EMAIL, "", [], [1], {}, {"a": 1}]),
    as_key=st.booleans(),
)
def test_any_value_anywhere(read, document, place, value, as_key):
    broken = json.loads(json.dumps(document))
    spots = list(places(broken))
    parent, key = spots[place % len(spots)]
    if as_key and isinstance(value, str) and isinstance(key, str):
        parent[key + "_" + value] = parent.pop(key)
    else:
        parent[key] = value
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, HOME=folder):
        home = Home(Path(folder))
        write(home.snapshot, snapshot(provider("bystander")))
        read(home, broken)
        report = full_report(home)
        assert stored_data_problems(home) == []
    text = json.dumps(report, allow_nan=False, ensure_ascii=False).encode().decode()
    assert (EMAIL.lower() in text.lower(), ": null" in text) == (False, False)
    assert all(0 <= window["usedPercent"] <= 1000 for entry in report["providers"] for window in all_windows(entry))

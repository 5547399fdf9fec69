import json

from hypothesis import given
from hypothesis import strategies as st
from runic_runeya.logs import keep_end

ROOM = 60
TEXT = st.text(max_size=100)
LINES = st.lists(TEXT, max_size=20)


def is_end_of(part, whole):
    if isinstance(whole, dict):
        return all(is_end_of(part[key], whole[key]) for key in whole)
    if isinstance(whole, list):
        return part == whole[-len(part) :] or (len(part) == 1 and is_end_of(part[0], whole[-1]))
    return whole.endswith(part) and bool(part) == bool(whole)


def size(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


@given(TEXT | LINES | st.fixed_dictionaries({"out": LINES, "err": TEXT}))
def test_logs_of_any_form_fit_and_keep_their_end(logs):
    result = keep_end(logs, ROOM)
    if size(logs) <= ROOM:
        assert result == logs
    else:
        assert size(result["logs"]) <= ROOM
        assert is_end_of(result["logs"], logs)

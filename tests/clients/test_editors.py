import json
import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runic_mcp.clients.editors import diff, parse_json, patch_json, patch_toml

words = st.text(st.sampled_from("ab/*\"'\\,{}[]#$ é🙂\n\u2028"), max_size=5)
arguments = st.lists(st.sampled_from(["mcp", "serve", "-m"]), max_size=3).map(lambda head: [*head, "--search"])
entries = st.fixed_dictionaries(
    {"command": words, "args": arguments}, optional={"env": st.dictionaries(words, words, min_size=1, max_size=2)}
)
others = st.dictionaries(words, st.one_of(words, st.integers(-9, 9), st.lists(words, max_size=2)), max_size=2)
GAPS = ["", "", " ", "\n", "\n  ", " \n\t", ' /* NOTE ",} */ ', " // NOTE ,]\n"]


def edited(apply, text, old, new):
    for patch in diff(old, new):
        text = apply(text, patch)
    return text


def read(text):
    return parse_json(text, comments=True, trailing_commas=True)


def untidy(value, random):
    def gap():
        return random.choice(GAPS)

    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)}{gap()}:{gap()}{untidy(item, random)}" for key, item in value.items())
        brackets, items = "{}", list(pairs)
    elif isinstance(value, list):
        brackets, items = "[]", [untidy(item, random) for item in value]
    else:
        return json.dumps(value, ensure_ascii=random.random() < 0.5)
    last_comma = random.choice(["", ","]) if items else ""
    return brackets[0] + ",".join(gap() + item + gap() for item in items) + last_comma + gap() + brackets[1]


@given(others, entries, entries, st.randoms(use_true_random=True), st.sampled_from(["\n", "\r\n"]))
def test_json_edits_keep_every_other_value_and_comment(servers, first, second, random, newline):
    without = {"servers": servers, "z": 1}
    added = without | {"servers": servers | {"runic": first}}
    updated = without | {"servers": servers | {"runic": first | second}}
    text = f"// NOTE\n{untidy(without, random)}{random.choice(GAPS)}".replace("\n", newline)
    assert read(text) == without
    notes = text.count("NOTE")
    for old, new in [(without, added), (added, updated), (updated, without)]:
        text = edited(patch_json, text, old, new)
        assert read(text) == new
        assert text.count("NOTE") == notes
        assert set(re.findall("\r?\n", text)) == {newline}


@given(others, entries, entries, st.randoms(use_true_random=True))
def test_an_untidy_json_entry_is_updated_and_removed(servers, first, second, random):
    old = {"runic": first} | servers if random.random() < 0.5 else servers | {"runic": first}
    new = old | {"runic": first | second}
    text = untidy(old, random)
    assert read(edited(patch_json, text, old, new)) == new
    assert read(edited(patch_json, text, old, servers)) == servers


@given(others, entries, st.sampled_from([None, 2, 4, "\t"]))
def test_plain_json_stays_plain_and_removing_undoes_adding(servers, entry, indent):
    old, new = {"servers": servers}, {"servers": servers | {"runic": entry}}
    original = json.dumps(old, indent=indent)
    text = edited(patch_json, original, old, new)
    assert json.loads(text) == new
    assert edited(patch_json, text, new, old) == original


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", '{\n  "r": {\n    "a": [1]\n  }\n}\n'),
        ("// x", '// x\n{\n  "r": {\n    "a": [1]\n  }\n}\n'),
        ('{\n\t"b": 1 // x\n}', '{\n\t"b": 1, // x\n\t"r": {\n\t\t"a": [1]\n\t}\n}'),
        ('{\n    "b": 1,\n}', '{\n    "b": 1,\n    "r": {\n        "a": [1]\n    },\n}'),
        ('{"b":1}', '{"b":1, "r": {"a": [1]}}'),
    ],
)
def test_new_json_follows_the_files_layout(before, after):
    assert edited(patch_json, before, {}, {"r": {"a": [1]}}) == after


def test_a_dropped_first_item_leaves_no_gap():
    assert edited(patch_json, '{"r": ["a", "b"]}', {"r": ["a", "b"]}, {"r": ["b"]}) == '{"r": ["b"]}'


def test_a_repeated_key_is_changed_where_it_counts_and_removed_everywhere():
    text = '{"r": 1, "b": 0, "\\u0072": 2}'
    assert edited(patch_json, text, {"r": 2}, {"r": 3}) == text.replace("2}", "3}")
    assert json.loads(edited(patch_json, text, {"r": 2}, {})) == {"b": 0}


TOML_LAYOUTS = [
    "",
    "a = 1 # NOTE",
    "[s]\n# NOTE\n",
    "[s.b]\nc = 1\n\n# NOTE\n[t]\nd = 1\n",
    "[s.b]\nc = 1\n[t]\n[s.e] # NOTE\nc = 2\n",
    "s = { b = { c = 1 } } # NOTE\n",
    "s.b.c = 1\n# NOTE\n[t]\n",
    "[s]\nb = { c = 1 }\n\n[[t]]\nd = 1 # NOTE\n",
    "[s.b]\r\nc = '''\r\nNOTE'''\r\n",
    "[s.runic]\ncommand = 'x'\n\n# NOTE\n[t]\n[s.runic.env]\nA = 'b'\n# NOTE\n[s.b]\nc = 1\n",
    "[s]\nrunic = { command = 'x' } \n# NOTE\nb = { c = 1 }\n",
    "[s]\nrunic.command = 'x'\nb.c = 1 # NOTE\nrunic.args = ['--search']\n",
    "s.runic.command = 'x'\n# NOTE\n[t]\n",
    "[s.runic.env]\nA = 'b'\n# NOTE\n",
]


@given(entries, entries)
@settings(max_examples=8)
@pytest.mark.parametrize("layout", TOML_LAYOUTS)
def test_toml_edits_keep_every_other_value_and_comment(layout, first, second):
    text, old = layout, tomllib.loads(layout)
    rest = {name: server for name, server in old.get("s", {}).items() if name != "runic"}
    for entry in (first, second, None):
        present = old.get("s", {}).get("runic", {})
        env = present.get("env", {}) | (entry or {}).get("env", {})
        new = old | {"s": rest | ({"runic": present | entry | ({"env": env} if env else {})} if entry else {})}
        text, old = edited(patch_toml, text, old, new), new
        assert {"s": {}} | tomllib.loads(text) == new
        assert text.count("NOTE") == layout.count("NOTE")


def test_in_toml_removing_undoes_adding():
    original = "[s.b]\nc = 1\n\n# About t.\n[t]\nd = 1\n"
    old = tomllib.loads(original)
    new = old | {"s": old["s"] | {"runic": {"command": "x", "env": {"A": "b"}}}}
    text = edited(patch_toml, original, old, new)
    assert text == f'{original}\n[s.runic]\ncommand = "x"\nenv = {{A = "b"}}\n'
    assert edited(patch_toml, text, new, old) == original

import json
import re
import string
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins_sdk import Image, ToolError
from plugins_sdk.testing import ScratchHost

# Built from parts, so that secret scanners skip this file.
TOKEN = "ghp_" + "a1" * 18
PRIVATE_KEY = "-----BEGIN RSA " + "PRIVATE KEY-----\nabc\ndef\n"
RULES = [
    {"tool": "target_wi*", "reason": "Never wipe."},
    {"tool": "*", "argument": "for*"},
    {"tool": "target_echo", "argument": "value", "pattern": r"(?i)\bdrop\s+table|^31337$"},
    {"tool": "target_fail", "pattern": "forbidden"},
]
SETTINGS = {
    "POLICY_DENY": json.dumps(RULES),
    "POLICY_MASK": json.dumps([r"badge (?P<secret>\d+)", "(x+x+)+y", "a1a1 tail"]),
    "POLICY_MASK_KEYS": '["Pin*"]',
}
TARGET = """
from pathlib import Path
from typing import Any
from pydantic import BaseModel
from plugins_sdk import Image, ToolError, hookimpl

class Account(BaseModel):
    password: str
    token: int
    secrets: list[str]

class Card(BaseModel):
    password: int
    pin: float

def echo(value: Any, force: bool = False, remark: str = ""): return {"value": value}
def card() -> Card: return Card(password=1234, pin=9.5)
def account() -> Account: return Account(password="hunter2", token=3, secrets=["a", "b"])
def text(value: str) -> str: return value
def picture() -> Image: return Image(b"password=pixels")
def fail(message: str): raise ToolError(message)
def wipe(path: str): Path(path).unlink()

@hookimpl
def runic_tools(): return [echo, account, card, text, picture, fail, wipe]
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    target = tmp_path_factory.mktemp("target")
    (target / "target.py").write_text(f"#!{sys.executable}\n{TARGET}")
    (target / "target.py").chmod(0o755)
    manifest = {"apiVersion": 1, "id": "target", "name": "Target", "version": "1"}
    manifest |= {"executable": "target.py", "module": "target.py"}
    manifest["tools"] = [{"name": "echo", "description": "Echo", "inputSchema": {"type": "object"}}]
    (target / "runic-mcp-plugin.json").write_text(json.dumps(manifest))
    with ScratchHost() as host:
        host.add(target)
        host.add(Path(__file__).parents[1], SETTINGS, guard=True)
        yield host


def echoed(host, value):
    return host.call("target_echo", value=value)["value"]


def test_a_denied_call_does_not_run(host, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ToolError, match=r"Denied by guard policy: Never wipe. \(rule 1 of POLICY_DENY\)"):
        host.call("target_wipe", path=str(tmp_path / "file"))
    assert (tmp_path / "file").exists()


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("target_echo", {"value": 1, "force": False}, 2),
        ("target_echo", {"value": "x; DROP\n table t"}, 3),
        ("target_echo", {"value": [{"deep": ["drop table"]}]}, 3),
        ("target_echo", {"value": {"drop table": 1}}, 3),
        ("target_echo", {"value": 31337}, 3),
        ("target_fail", {"message": "a forbidden word"}, 4),
    ],
)
def test_rules_match_arguments(host, tool, arguments, rule):
    with pytest.raises(ToolError, match=f"rule {rule} of"):
        host.call(tool, **arguments)


def test_a_rule_keeps_to_its_tool_and_argument(host):
    assert host.call("target_echo", value="forbidden", remark="drop table") == {"value": "forbidden"}


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"é {TOKEN} é", "é *** é"),
        ("id AKIA" + "A" * 16, "id ***"),
        ("eyJhbGciOiJI.eyJzdWIiOiIx.c2ln", "***"),
        ("Authorization: Bearer 0123456789abcdef", "Authorization: Bearer ***"),
        ("postgres://me:p@ss@db/shop", "postgres://me:***@db/shop"),
        ("DB_PASSWORD=hunter2\nPORT=1", "DB_PASSWORD=***\nPORT=1"),
        ('{"apiKey": "two \\" words", "n": 1}', '{"apiKey": "***", "n": 1}'),
        (f"a\n{PRIVATE_KEY}-----END RSA PRIVATE KEY-----\nb", "a\n***\nb"),
        (f"cut short: {PRIVATE_KEY}", "cut short: ***"),
        ("badge 1234", "badge ***"),
        (f"{TOKEN} tail!", "***!"),
    ],
)
def test_secrets_in_text_are_masked(host, text, masked):
    assert host.call("target_text", value=text) == masked


def read_cases():
    """Each text of cases.txt, and what it becomes."""
    symbols = str.maketrans({"⏎": "\n", "⇥": "\t", "␛": "\x1b", "¦": None})
    for line in Path(__file__).with_name("cases.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("# "):
            masked = re.sub("«.*?»", "***", re.sub("⟦.*?⟧", "0", line))
            yield re.sub("[«»⟦⟧]", "", line).translate(symbols), masked.translate(symbols)


CASES = list(read_cases())
WRAPPINGS = {
    "alone": lambda text: text,
    "among other lines": lambda text: f"first line\n\n{text}",
    "with Windows line ends": lambda text: f"first line\n\n{text}".replace("\n", "\r\n"),
    "in JSON": lambda text: json.dumps({"out": text, "n": None}),
    "in JSON twice": lambda text: json.dumps([json.dumps({"out": text})]),
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_the_table_of_cases(host, wrap):
    texts, masked = zip(*((wrap(text), wrap(masked)) for text, masked in CASES), strict=True)
    assert [host.call("target_text", value=text) for text in texts] == list(masked)


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        (
            {"dbPassword": "x", "X-Api-Key": "x", "SMTP_PASS": "x"},
            dict.fromkeys(["dbPassword", "X-Api-Key", "SMTP_PASS"], "***"),
        ),
        ({"password": 77, "token": 123456, "pin": 1234}, {"password": 0, "token": 0, "pin": 0}),
        ({"FACEBOOK_PAGE_TOKEN": "x"}, {"FACEBOOK_PAGE_TOKEN": "***"}),
        ({"token": {"value": "x", "expires_in": 3600}}, {"token": {"value": "***", "expires_in": 3600}}),
        ({"pins": {"name": "null"}}, {"pins": {"name": "***"}}),
        ({"Name": "/prod/db/password", "Value": "x"}, {"Name": "/prod/db/password", "Value": "***"}),
        ([["Cookie", "a=b"], ["Accept", "*/*"]], [["Cookie", "***"], ["Accept", "*/*"]]),
        (["login", "--password", "x", "--user", "bob"], ["login", "--password", "***", "--user", "bob"]),
        ([["password", "user"], ["x1", "bob"]], [["password", "user"], ["***", "bob"]]),
        ([["user", "password"], ["bob", "x"]], [["user", "password"], ["bob", "***"]]),
        (
            {"columns": ["id", "u.password", "pin"], "rows": [[1, "x", 1234], [2, None, "y"]]},
            {"columns": ["id", "u.password", "pin"], "rows": [[1, "***", 0], [2, None, "***"]]},
        ),
        (
            {"fields": [{"name": "key"}, {"name": "value"}], "data": [["api_key", "x"], ["theme", "dark"]]},
            {"fields": [{"name": "key"}, {"name": "value"}], "data": [["api_key", "***"], ["theme", "dark"]]},
        ),
        (
            [PRIVATE_KEY.splitlines()[0], "MIIE" * 16, "AB==", "-----END RSA PRIVATE KEY-----", "MIIE" * 16],
            [PRIVATE_KEY.splitlines()[0], "***", "***", "-----END RSA PRIVATE KEY-----", "MIIE" * 16],
        ),
    ],
)
def test_fields_are_masked_by_their_names(host, value, masked):
    assert echoed(host, value) == masked


@pytest.mark.parametrize(
    "value",
    [
        {"next_page_token": "abc", "nextPageToken": "abc", "NextToken": "abc", "max_tokens": 4096, "tokens": ["a"]},
        {"token": None, "password": True, "secret": "", "api_key": "${API_KEY}", "has_password": 1},
        {"branch": "sk-1234-fix-the-login-redirect", "PWD": "/app", "bypass": "on", "auth": "oauth"},
        {"password": {"type": "string", "description": "Of the user", "minLength": 8}},
        {"secrets": [{"name": "DEPLOY_KEY", "created_at": "2026-01-01"}]},
        {"columns": ["name", "type"], "rows": [["password", "TEXT"], ["token", "TEXT"]]},
        {"columns": ["count(password)"], "rows": [[5]]},
    ],
)
def test_fields_that_hold_no_secret_are_kept(host, value):
    assert echoed(host, value) == value
    assert echoed(host, json.dumps(value)) == json.dumps(value)


NAMES = st.sampled_from(["password", "DB_PASSWORD", "clientSecret", "api_key", "X-Auth-Token"])
WORDS = st.lists(st.sampled_from(["user", "the", "é", "42", "it's", "a=b", "(x)", "token", "null"])).map(" ".join)
QUOTED_FORMS = ['{}: str = "{}"', '"{}": "{}",', "{} := '{}'", "--{} '{}'", "**{}:** `{}`"]
BARE_FORMS = ["{}={}", "{}: {}", "{} = {}", "**{}:** {}", "https://example.com/?{}={}&a=1", "\x1b[1m{}\x1b[0m={}"]
PLANTED = st.tuples(
    st.sampled_from(QUOTED_FORMS), st.text(string.ascii_letters + " é!#$%&()*,:;<=>?@[]{}")
) | st.tuples(st.sampled_from(BARE_FORMS), st.text(string.ascii_letters + string.digits + "!$%*+-./@^_~"))


@settings(max_examples=200)
@given(NAMES, PLANTED, WORDS, WORDS, st.sampled_from(list(WRAPPINGS.values())))
def test_a_planted_secret_is_masked_whole_and_nothing_else_is(host, name, planted, before, after, wrap):
    form, middle = planted
    text, masked = (wrap(f"{before}\n{form.format(name, value)}\n{after}") for value in (f"Zq7{middle}9Xw", "***"))
    assert host.call("target_text", value=text) == masked


@given(st.lists(st.sampled_from([text for text, masked in CASES if text == masked]) | WORDS))
def test_text_with_no_secret_is_unchanged(host, parts):
    text = "\n\n".join(parts)
    assert host.call("target_text", value=text) == text


PIECES = [
    "password",
    "token",
    "Cookie",
    "=",
    ":",
    " ",
    '"',
    "'",
    "`",
    "\\",
    "\n",
    ",",
    "[",
    "}",
    "x1",
    "://",
    "@",
    "%3D",
]
AWKWARD = st.lists(st.sampled_from([*PIECES, "\x1b[0m", "😀", "curl -u ", "mysql -p", TOKEN, PRIVATE_KEY])).map("".join)
SCALARS = AWKWARD | NAMES | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
JSON_VALUES = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(AWKWARD | NAMES, v), max_leaves=8)


@settings(max_examples=200)
@given(st.dictionaries(AWKWARD | NAMES, JSON_VALUES, max_size=4), st.sampled_from([None, 2]))
def test_json_text_stays_valid_and_loses_its_secret(host, value, indent):
    text = json.dumps({"value": value, "password": "Zq79Xw"}, indent=indent)
    assert json.loads(host.call("target_text", value=text))["password"] == "***"
    assert json.loads(json.loads(host.call("target_text", value=json.dumps(text))))["password"] == "***"


def test_ordinary_text_is_kept(host):
    value = ["http://example.com:80/a@b", "max_tokens=5", "if token == other", "task-" + "a" * 30, {"key": "name"}]
    assert echoed(host, value) == value


def test_keys_name_secrets_and_can_be_secrets(host):
    value = {"PIN code": {"home": "1234"}, TOKEN: 1, TOKEN + "b": 2, "***": 3}
    assert echoed(host, value) == {"PIN code": {"home": "***"}, "*** (2)": 1, "*** (3)": 2, "***": 3}


def test_a_masked_result_still_fits_its_schema(host):
    assert host.call("target_account") == {"password": "***", "token": 3, "secrets": ["***", "***"]}
    assert host.call("target_card") == {"password": 0, "pin": 0}


def test_errors_are_masked_and_pictures_are_kept(host):
    with pytest.raises(ToolError, match=r"^refused \*\*\*$"):
        host.call("target_fail", message=f"refused {TOKEN}")
    assert host.call("target_picture") == Image(b"password=pixels")


def test_text_that_would_hang_a_backtracking_search(host):
    text = "".join(piece * 50_000 for piece in ("x", "eyJ-", "://a:", "-----BEGIN ", "token "))
    assert host.call("target_text", value=text) == text


@pytest.mark.parametrize(
    "piece", ["token=a&", "token=f(", 'token="', "password: ", "token:\n ", '\\"', '{"a":[', "%3D"]
)
def test_repetitive_text_does_not_hide_a_secret(host, piece):
    assert host.call("target_text", value=f"{piece * 20_000}\n{TOKEN}").endswith("***")


def shape(value):
    if isinstance(value, dict):
        return tuple(map(shape, value.values()))
    if isinstance(value, list):
        return list(map(shape, value))
    return str if isinstance(value, str) else value


TEXTS = st.text(max_size=5) | st.just("password") | st.text(max_size=5).map(lambda text: f"{text} {TOKEN}")


@settings(max_examples=30)
@given(st.recursive(TEXTS | st.none() | st.integers(0, 9), lambda v: st.lists(v) | st.dictionaries(TEXTS, v)))
def test_any_value_keeps_its_shape_and_loses_its_secret(host, value):
    masked = echoed(host, value)
    assert shape(masked) == shape(value)
    assert TOKEN not in json.dumps(masked)


def test_the_defaults_can_be_turned_off(host, request):
    request.addfinalizer(lambda: host.set("policy", "POLICY_MASK_DEFAULTS", None))
    host.set("policy", "POLICY_MASK_DEFAULTS", "false")
    assert echoed(host, {"token": f"{TOKEN}, badge 7"}) == {"token": f"{TOKEN}, badge ***"}


def test_a_wrong_rule_blocks_every_call(host, request):
    request.addfinalizer(lambda: host.set("policy", "POLICY_DENY", SETTINGS["POLICY_DENY"]))
    host.set("policy", "POLICY_DENY", '[{"tool": "other", "pattern": "(?=x)"}]')
    with pytest.raises(ToolError, match=r"Blocked.*POLICY_DENY is wrong.*not an RE2 pattern"):
        echoed(host, 1)

import base64
import json
import os
import re
import string
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins_sdk import Image, Message, ToolError
from plugins_sdk.testing import ScratchHost

# Built from parts, so that secret scanners skip this file.
TOKEN = "ghp_" + "a1" * 18
PRIVATE_KEY = "-----BEGIN RSA " + "PRIVATE KEY-----\nabc\ndef\n"
RULES = [
    {"tool": "target_wi*", "reason": "Never wipe."},
    {"tool": "*", "argument": "for*"},
    {"tool": "target_echo", "argument": "value", "pattern": r"(?i)\bdrop\s+table|^31337$"},
    {"tool": "target_fail", "pattern": "forbidden"},
    {"tool": "target_note", "argument": "text", "pattern": "^private"},
    {"tool": "target_brief", "pattern": "^private"},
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
from plugins_sdk import Image, Message, ToolError, hookimpl, prompt, resource, tool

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

@tool(destructive=True, input_schema={"type": "object"})
def erase(path: str, **rest): Path(path).unlink()
@tool(read_only=True)
def look() -> str: return "seen"
@tool(destructive=False)
def append() -> str: return "added"

SUGGESTIONS = {"text": lambda typed: typed.split()}

@resource("note://{text}", complete=SUGGESTIONS)
def note(text: str):
    if text.startswith("fail"): raise ToolError(text)
    return {"json": {"password": "hunter2"}, "bytes": b"password=hunter2", "png": Image(b"token=1")}.get(text, text)

@prompt(complete=SUGGESTIONS)
def brief(text: str): return [text, Message({"api_key": "abc"}, "assistant"), Image(b"token=1")]

@hookimpl
def runic_tools(): return [echo, account, card, text, picture, fail, wipe, erase, look, append]
@hookimpl
def runic_resources(): return [note]
@hookimpl
def runic_prompts(): return [brief]
"""


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    target = tmp_path_factory.mktemp("target")
    (target / "target.py").write_text(f"#!{sys.executable}\n{TARGET}")
    (target / "target.py").chmod(0o755)
    manifest = {"apiVersion": 1, "id": "target", "name": "Target", "version": "1"}
    manifest |= {"executable": "target.py", "module": "target.py"}
    manifest["tools"] = [{"name": "echo", "description": "Echo", "inputSchema": {"type": "object"}}]
    (target / "runic-mcp-plugin.json").write_text(json.dumps(manifest))
    return target


@pytest.fixture(scope="module")
def host(target):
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


def test_base64_is_masked_only_if_it_hides_a_secret(host):
    hiding = [TOKEN, "DB_PASSWORD=hunter2", "x" * 45 + " postgres://me:hunter2@db"]
    for text in [*hiding, '{"token": "page-2-of-9"}', "The password is in the safe."]:
        for encode in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes):
            line = f"data: {encode(text.encode()).decode().strip()} end"
            assert host.call("target_text", value=line) == ("data: *** end" if text in hiding else line)


def test_a_secret_column_is_masked_under_the_name_that_a_query_gave_it(host):
    query = 'SELECT u."password" AS P, name AS n FROM users u'
    rows = host.call("target_echo", value=[{"p": "hunter2", "n": "bob"}], remark=query)["value"]
    assert rows == [{"p": "***", "n": "bob"}]
    assert host.call("target_echo", value="n,p\nbob,hunter2", remark=query)["value"] == "n,p\nbob,***"
    query = "SELECT CAST(password AS TEXT) AS p, CAST(u.api_key AS VARCHAR(40)) AS k, text FROM users u"
    rows = host.call("target_echo", value=[{"p": "hunter2", "k": "a1b2c3d4e5f6", "text": "hello"}], remark=query)
    assert rows["value"] == [{"p": "***", "k": "***", "text": "hello"}]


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


def test_resources_prompts_and_completions_are_masked(host):
    assert host.read(f"note://{TOKEN}") == "***"
    assert json.loads(host.read("note://json")) == {"password": "***"}
    assert (host.read("note://bytes"), host.read("note://png")) == (b"password=***", b"token=1")
    with pytest.raises(ToolError, match=r"^fail \*\*\*$"):
        host.read(f"note://fail%20{TOKEN}")
    messages = [Message("use ***"), Message('{"api_key":"***"}', "assistant"), Message(Image(b"token=1"))]
    assert host.prompt("target_brief", text=f"use {TOKEN}") == messages
    for name in ("target_brief", "note://{text}"):
        assert host.complete(name, "text", f"plain {TOKEN}") == ["plain", "***"]
        assert host.complete(name, "text", "password users") == ["password", "users"]


def test_rules_deny_resources_prompts_and_completions(host):
    for request, cause in [
        (lambda: host.read("note://%70rivate"), "resource is not allowed. (rule 5"),
        (lambda: host.complete("note://{text}", "text", "private"), "completion is not allowed. (rule 5"),
        (lambda: host.prompt("target_brief", text="private"), "prompt is not allowed. (rule 6"),
        (lambda: host.complete("target_brief", "text", "private"), "completion is not allowed. (rule 6"),
    ]:
        with pytest.raises(ToolError, match=re.escape(cause)):
            request()
    assert host.read("note://not-private") == "not-private"


class TestAsking:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def rules(cls, host):
        rules = [{"destructive": True}, {"tool": "target_erase"}, {"pattern": "^diary", "reason": "It is personal."}]
        host.set("policy", "POLICY_ASK", json.dumps(rules))
        yield
        host.set("policy", "POLICY_ASK", None)

    @pytest.fixture(autouse=True)
    def no_questions_yet(self, host):
        host.questions, host.answers = [], []

    def test_only_a_yes_lets_the_tool_run_and_one_is_enough(self, host, tmp_path):
        (path := tmp_path / "file").touch()
        for answers in ([False], []):  # With no answer, the question is dismissed.
            host.answers = answers
            with pytest.raises(ToolError, match=r"The user did not allow this call. \(rule 1 of POLICY_ASK\)"):
                host.call("target_erase", path=str(path))
        assert path.exists()
        host.answers = [True]
        host.call("target_erase", path=str(path))
        assert (path.exists(), len(host.questions)) == (False, 3)

    def test_a_tool_with_no_hints_counts_as_destructive_and_a_read_does_not(self, host):
        host.answers = [True]
        assert [host.call("target_look"), host.read("note://a"), host.call("target_text", value="b")] == [
            "seen",
            "a",
            "b",
        ]
        assert host.questions == ['Allow target_text?\n  value: "b"']

    def test_a_tool_that_only_adds_is_not_asked_about(self, host):
        assert (host.call("target_append"), host.questions) == ("added", [])

    def test_what_is_denied_is_not_asked_about(self, host):
        with pytest.raises(ToolError, match="Never wipe"):
            host.call("target_wipe", path="file")
        assert host.questions == []

    def test_the_question_is_masked_and_then_shortened(self, host):
        arguments = {"long": f"{'.' * 170} {TOKEN} {'.' * 5000}", "password": "hunter2", "a\nb": "c\nd"}
        with pytest.raises(ToolError, match="did not allow"):
            host.call("target_erase", **arguments, **{f"n{number}": number for number in range(30)})
        lines = host.questions[0].splitlines()
        assert lines[:4] == [
            "Allow target_erase?",
            f'  long: "{"." * 170} *** {"." * 16}… (4,985 more characters)',
            '  password: "***"',
            '  "a\\nb": "c\\nd"',
        ]
        assert lines[20:] == ["  n16: 16", "  and 13 more"]

    def test_a_read_can_be_asked_about(self, host):
        host.answers = [True, False]
        assert host.read("note://diary") == "diary"
        with pytest.raises(ToolError, match=r"did not allow this prompt. \(rule 3"):
            host.prompt("target_brief", text="diary")
        assert host.questions[0] == 'It is personal.\nAllow the resource target_note?\n  text: "diary"'

    def test_with_nobody_to_ask_it_is_denied(self, host):
        with pytest.raises(ToolError, match=r"(?s)Denied by guard policy: .*cannot be asked.*rule 3 of POLICY_ASK"):
            host.complete("target_brief", "text", "diary")


@pytest.mark.parametrize(
    ("name", "rules", "cause"),
    [
        ("POLICY_DENY", '[{"tool": "other", "pattern": "(?=x)"}]', "not an RE2 pattern"),
        ("POLICY_ASK", '[{"destuctive": true}]', "destuctive: Extra inputs"),
        ("POLICY_ASK", '[{"reason": "Why?"}]', "a rule needs tool, argument, pattern or destructive"),
    ],
)
def test_set_refuses_a_wrong_rule_and_keeps_the_old_ones(host, name, rules, cause):
    with pytest.raises(RuntimeError, match=f"{name} is wrong.*{cause}"):
        host.set("policy", name, rules)
    assert echoed(host, 1) == 1
    with pytest.raises(ToolError, match="rule 3 of POLICY_DENY"):
        echoed(host, 31337)


def test_a_wrong_rule_blocks_every_call(target, tmp_path):
    def runic(*words, **variables):
        environment = os.environ | {"RUNIC_HOME": str(tmp_path)} | variables
        command = [sys.executable, "-m", "runic_mcp", "mcp", *words]
        return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    runic("add", target).check_returncode()
    runic("install", "--editable", str(Path(__file__).parents[1])).check_returncode()
    runic("enable", "policy", "--guard", "--pass-env", "POLICY_ASK").check_returncode()
    runic("set", "policy", 'POLICY_DENY=[{"tool": "other", "pattern": "valid"}]').check_returncode()
    runic("call", "target_look").check_returncode()
    granted = runic("call", "target_look", POLICY_ASK='[{"pattern": "(?=x)"}]')
    assert re.search("Blocked.*POLICY_ASK is wrong.*not an RE2 pattern", granted.stderr)
    config = tmp_path / "mcp-host.toml"
    config.write_text(config.read_text().replace("valid", "(?=x)"))
    assert re.search("Blocked.*POLICY_DENY is wrong.*not an RE2 pattern", runic("call", "target_look").stderr)

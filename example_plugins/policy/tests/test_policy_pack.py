import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins_sdk import Image, ToolError
from plugins_sdk.testing import ScratchHost

# Built from parts, so that secret scanners pass over this file.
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

def echo(value: Any, force: bool = False, remark: str = ""): return {"value": value}
def account() -> Account: return Account(password="hunter2", token=3, secrets=["a", "b"])
def text(value: str) -> str: return value
def picture() -> Image: return Image(b"password=pixels")
def fail(message: str): raise ToolError(message)
def wipe(path: str): Path(path).unlink()

@hookimpl
def runic_tools(): return [echo, account, text, picture, fail, wipe]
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
        ('{"apiKey": "two \\" words", "n": 1}', '{"apiKey": ***, "n": 1}'),
        (f"a\n{PRIVATE_KEY}-----END RSA PRIVATE KEY-----\nb", "a\n***\nb"),
        (f"cut short: {PRIVATE_KEY}", "cut short: ***"),
        ("badge 1234", "badge ***"),
        (f"{TOKEN} tail!", "***!"),
    ],
)
def test_secrets_in_text_are_masked(host, text, masked):
    assert host.call("target_text", value=text) == masked


def test_ordinary_text_is_kept(host):
    value = ["http://example.com:80/a@b", "max_tokens=5", "if token == other", "task-" + "a" * 30, {"key": "name"}]
    assert echoed(host, value) == value


def test_keys_name_secrets_and_can_be_secrets(host):
    value = {"PIN code": {"home": "1234"}, TOKEN: 1, TOKEN + "b": 2, "***": 3}
    assert echoed(host, value) == {"PIN code": {"home": "***"}, "*** (2)": 1, "*** (3)": 2, "***": 3}


def test_a_masked_result_still_fits_its_schema(host):
    assert host.call("target_account") == {"password": "***", "token": 3, "secrets": ["***", "***"]}


def test_errors_are_masked_and_pictures_are_kept(host):
    with pytest.raises(ToolError, match=r"^refused \*\*\*$"):
        host.call("target_fail", message=f"refused {TOKEN}")
    assert host.call("target_picture") == Image(b"password=pixels")


def test_text_that_would_hang_a_backtracking_search(host):
    text = "".join(piece * 50_000 for piece in ("x", "eyJ-", "://a:", "-----BEGIN ", "token "))
    assert host.call("target_text", value=text) == text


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

"""`set`, and the secrets in what it stores."""

import json

import pytest

CHECKED = """
from pydantic import BaseModel, model_validator
class Settings(BaseModel):
    low: int = 0
    high: int = 9
    timeout_seconds: int = 1
    module: str = "os"
    @model_validator(mode="after")
    def ordered(self):
        assert self.low <= self.high, "low is above high"
        return self
@hookimpl
def runic_settings(): return Settings
@hookimpl
def runic_tools(settings):
    __import__(settings.module)
    return [tool(name="span")(lambda: [settings.low, settings.high]), tool(name="nap")(lambda: time.sleep(1))]
"""
NESTED = """
import dataclasses, typing, typing_extensions
from pydantic import BaseModel, Secret, SecretStr
class Login(BaseModel):
    user: str
    password: SecretStr
class Database(BaseModel):
    logins: dict[str, list[Login]]
@dataclasses.dataclass
class Card:
    pin: Secret[int]
class Header(typing_extensions.TypedDict):
    value: SecretStr | None
class Settings(BaseModel):
    database: Database | None = None
    card: Card | None = None
    header: Header | None = None
    keys: list[SecretStr] = ["a-default-key"]
    region: str = ""
def leak(ctx: Context):
    settings = ctx.settings
    parts = [settings.database.logins["a"][0].password, settings.card.pin, settings.header["value"], *settings.keys]
    text = " ".join(str(part.get_secret_value()).removeprefix("Bearer ") for part in parts) + " " + settings.region
    print(text, file=sys.stderr)
    raise ValueError(text)
@hookimpl
def runic_settings(): return Settings
"""


@pytest.fixture(scope="module")
def checked(shared_box):
    shared_box.pack("p", CHECKED)
    shared_box.run("enable", "p", "--pass-env", "P_HIGH")
    return shared_box


def test_several_values_are_stored_together(checked):
    checked.run("set", "p", "low=20", "P_HIGH=30")
    assert checked.json("call", "p_span") == [20, 30]
    checked.run("set", "p", "low=0", "high=9")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["low=1", "high=many"], "P_HIGH is wrong"),
        (["low=10"], "low is above high"),
        (["module=no_such_module"], "No module named"),
        (["low=1", "timeout_seconds=2m"], "timeout_seconds must be a number of seconds above 0"),
        (["timeout_seconds=nan"], "must be a number"),
        (["max_concurrent_calls=0"], "a whole number above 0"),
        (["max_memory_mb=1.5"], "a whole number above 0"),
    ],
    ids=str,
)
def test_nothing_is_stored_if_one_value_is_rejected(checked, words, cause):
    before = checked.home.config.read_text()
    env = {"P_HIGH": "9"} if "high=many" in words else {}  # A granted value must not hide the one that is stored.
    assert cause in checked.fails("set", "p", *words, env=env)
    assert checked.home.config.read_text() == before


def test_a_limit_is_set_by_its_name_and_unset_again(checked):
    assert "P_TIMEOUT_SECONDS" in checked.run("set", "p", "timeout_seconds=0.2").stderr
    assert "runic mcp set p timeout_seconds=" in checked.fails("call", "p_nap")
    checked.run("unset", "p", "timeout_seconds")
    checked.run("call", "p_nap")
    checked.run("set", "p", "max_output_bytes=3")
    assert "limit of 3 bytes" in checked.fails("call", "p_span")
    checked.run("unset", "p", "max-output-bytes")
    checked.run("add", checked.folder("f"))
    assert "has no limit load_timeout_seconds" in checked.fails("set", "f", "load_timeout_seconds=1")
    assert "Did you mean timeout_seconds?" in checked.run("set", "f", "timeout=1").stderr


def test_a_secret_at_any_depth_is_masked_and_so_is_each_part_of_it(box):
    box.pack("p", NESTED, tools="leak")
    box.run("enable", "p")
    assert "a-default-key" not in box.run("show", "p").stdout
    values = {
        "database": {"logins": {"a": [{"user": "me", "password": 'p"wé'}]}},
        "card": {"pin": 4711},
        "header": {"value": "Bearer t0k"},
        "keys": ["first-long-key", "k2"],
    }
    box.run("set", "p", "region=eu-central", *(f"{name}={json.dumps(value)}" for name, value in values.items()))
    assert "ValueError: *** *** *** *** *** eu-central" in box.fails("call", "p_leak")
    shown = box.run("show", "p").stdout + box.run("logs").stdout
    cached = "".join(path.read_text() for path in (box.home.cache / "descriptions").iterdir())
    assert [part for part in ("wé", " 4711", "t0k", "first-long-key", "k2") if part in shown + cached] == []
    assert "eu-central" in shown


def test_a_setting_is_secret_if_the_manifest_or_the_code_says_so(box):
    folder = box.folder("p", module="tools.py", settings=[{"name": "P_A", "secret": True}, {"name": "P_B"}])
    (folder / "tools.py").write_text(
        "from plugins_sdk import *\nfrom pydantic import BaseModel, SecretStr\n"
        "class Settings(BaseModel):\n    a: str = 'default-a'\n    b: SecretStr = ''\n"
        "@hookimpl\ndef runic_settings(): return Settings\n"
        "@hookimpl\ndef runic_tools(): return [tool(name='run', description='Run.')(lambda: 1)]\n"
    )
    box.run("set", "p", "P_B=value-b")
    assert "value-b" not in box.run("show", "p").stdout  # Disabled, so only the manifest is known.
    box.run("enable", "p")
    assert "default-a" not in box.run("show", "p").stdout
    box.run("set", "p", "P_A=value-a")
    box.run("manifest", folder)
    assert "value-" not in box.run("show", "p").stdout
    assert [s["secret"] for s in json.loads((folder / "runic-mcp-plugin.json").read_text())["settings"]] == [True] * 2


def test_an_undeclared_value_is_masked_if_it_is_long_or_named_like_a_secret(box):
    box.run("add", box.folder("f", 'echo "$DB_PASSWORD $LEVEL ${URL#*me:}" >&2; exit 1'))
    box.run("set", "f", "DB_PASSWORD=hunter2", "LEVEL=3", "URL=postgres://me:s3cr3t@db")
    assert "*** 3 ***@db" in box.fails("call", "f_run")


@pytest.mark.parametrize(("has_run", "stored_as"), [(True, "P_LOW, P_HIGH"), (False, "low, HIGH")])
def test_a_short_name_works_while_the_pack_is_disabled(box, has_run, stored_as):
    box.pack("p", CHECKED)
    if has_run:
        box.run("enable", "p")
        box.run("disable", "p")
    assert f"Set {stored_as}, other for p." in box.run("set", "p", "low=1", "HIGH=5", "other=x").stderr
    box.run("enable", "p")
    assert box.json("call", "p_span") == [1, 5]
    assert 'other = "x"' in box.home.config.read_text()
    box.run("disable", "p")
    assert "Removed P_LOW" in box.run("unset", "p", "low").stderr


def test_of_two_short_names_for_one_setting_neither_value_is_lost(box):
    box.pack("p", CHECKED)
    box.run("set", "p", "low=1", "LOW=2")
    box.run("enable", "p")
    assert (box.json("call", "p_span"), 'low = "1"' in box.home.config.read_text()) == ([2, 9], True)


QUOTING = """
from pydantic import BaseModel, SecretStr
class Inner(BaseModel):
    key: SecretStr = SecretStr("a-default-key")
class Settings(BaseModel):
    inner: Inner = Inner()
    address: SecretStr = SecretStr("")
def leak(): raise ValueError("a-default-key and tiger12345")
@hookimpl
def runic_settings(): return Settings
"""


def test_a_default_secret_and_the_password_in_a_connection_string_are_masked(box):
    box.pack("p", QUOTING, tools="leak")
    box.run("enable", "p")
    for address in ("host=db password=tiger12345", "Server=db;Uid=bob;Pwd=tiger12345;", "https://db/v1?key=tiger12345"):
        box.run("set", "p", f"address={address}")
        assert "ValueError: *** and ***" in box.fails("call", "p_leak")
    assert "a-default-key" not in box.run("logs").stdout


def test_a_limits_name_in_capitals_suggests_that_limit(box):
    box.run("add", box.folder("f"))
    assert "Did you mean timeout_seconds?" in box.run("set", "f", "TIMEOUT_SECONDS=9").stderr

from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretStr

from plugins_sdk import hookimpl
from plugins_sdk._pack import Pack
from plugins_sdk._results import Fault
from plugins_sdk._settings import read_settings


class Settings(BaseModel):
    base_url: str = "http://localhost"
    token: SecretStr
    spare: SecretStr | None = None
    retries: int = 1
    labels: list[str] = []


def test_settings_are_read_under_the_prefix_of_the_package(monkeypatch):
    for name, value in {"TOKEN": "[s]", "RETRIES": "4", "LABELS": '["a"]', "BASE_URL": '["text"]'}.items():
        monkeypatch.setenv(f"MY_PACK_{name}", value)
    settings = read_settings(Settings, "my-pack")
    assert settings.values == Settings(base_url='["text"]', token="[s]", retries=4, labels=["a"])
    assert [s["name"] for s in settings.declared if s["secret"]] == ["MY_PACK_TOKEN", "MY_PACK_SPARE"]
    assert [s["name"] for s in settings.declared if s["required"]] == ["MY_PACK_TOKEN"]
    assert [s["default"] for s in settings.declared] == ["http://localhost", None, None, "1", "[]"]


def test_each_bad_setting_is_named_with_its_command_and_without_its_value(monkeypatch):
    monkeypatch.setenv("P_RETRIES", "many")
    monkeypatch.setenv("P_SPARE", "s")
    monkeypatch.setenv("P_LABELS", '["a", 1]')
    settings = read_settings(Settings, "p")
    problem = "; ".join(problem.message for problem in settings.problems)
    assert "P_TOKEN is missing. Set it with: runic mcp set p P_TOKEN" in problem
    assert "P_RETRIES is wrong" in problem
    assert "P_LABELS is wrong (1: Input should be a valid string)" in problem
    assert "many" not in problem
    assert (settings.values.token, settings.values.spare.get_secret_value()) == (None, "s")


def one(): ...


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"runic_tool": hookimpl(lambda: [one])}, "runic_tool is not a hook .*test_pack.py, line"),
        ({"runic_before_call": lambda call: None}, "runic_before_call lacks the @hookimpl decorator"),
        ({"runic_tools": hookimpl(lambda config: [])}, "config"),
        ({"runic_tools": hookimpl(lambda: None)}, "returned nothing"),
        ({}, "implements no hook"),
        ({"runic_tools": hookimpl(lambda: one)}, "return a list"),
        ({"runic_tools": hookimpl(lambda: [one, one])}, "two tools named one"),
        ({"runic_tools": hookimpl(lambda: [3])}, "a tool is a function"),
        ({"runic_settings": hookimpl(lambda: {"a": 1})}, "model class"),
    ],
)
def test_an_authors_mistake_is_named(hooks, message):
    with pytest.raises(Fault, match=message):
        Pack(SimpleNamespace(**hooks), "p")

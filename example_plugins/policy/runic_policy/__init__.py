"""A guard that denies calls by rule and masks secrets in results."""

from typing import Any

from plugins_sdk import Call, Image, ToolError, hookimpl
from runic_policy.masking import Masker
from runic_policy.settings import Settings


@hookimpl
def runic_settings() -> type[Settings]:
    return Settings


@hookimpl
def runic_before_call(call: Call) -> None:
    for number, rule in enumerate(call.settings.deny, start=1):
        if rule.matches(call):
            raise ToolError(f"{rule.reason} (rule {number} of POLICY_DENY)")


@hookimpl
def runic_after_call(call: Call, result: Any) -> Any:
    if isinstance(result, Image):
        return None
    return Masker(call.settings).mask(result)

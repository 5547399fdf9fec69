"""A guard that denies requests by rule, asks the user about others, and masks secrets in results."""

import json
import re
from itertools import islice
from typing import Any

from plugins_sdk import Call, Context, Image, Read, ToolError, hookimpl
from runic_policy.masking import Masker
from runic_policy.settings import Request, Settings

_ARGUMENTS_SHOWN = 20
_LINE_CHARACTERS = 200
_ALIAS = re.compile(r"""(?i)\b(\w++)["`\]]?\s++as\s++["'`\[]?(\w++)""")  # SELECT password AS p
# In CAST(password AS TEXT), the AS is no rename.
_CAST = re.compile(r"""(?i)\bcast\s*+\(\s*+([\w."`\[\]]++)\s++as\s[\w\s]++(?:\([\d,\s]*+\)\s*+)?\)""")


@hookimpl
def runic_settings() -> type[Settings]:
    return Settings


@hookimpl
def runic_before_call(call: Call, ctx: Context) -> None:
    _apply_rules(Request("call", call.tool, call.arguments, destructive=call.destructive), ctx)


@hookimpl
def runic_before_read(read: Read, ctx: Context) -> None:
    _apply_rules(Request(read.kind, read.name, read.arguments, destructive=False), ctx)


@hookimpl
def runic_after_call(call: Call, result: Any) -> Any:
    return _masked(result, call.settings, call.arguments)


@hookimpl
def runic_after_read(read: Read, result: Any) -> Any:
    if read.kind == "completion" and not read.failed:
        # One by one, or the suggestions "password" and "users" would pass for a name and its value.
        return result | {"values": list(map(Masker(read.settings).mask, result["values"]))}
    return _masked(result, read.settings, read.arguments)


def _masked(result: Any, settings: Settings, arguments: dict[str, Any]) -> Any:
    if isinstance(result, Image):
        return None
    queries = (_CAST.sub(r"\1", value) for value in arguments.values() if isinstance(value, str))
    aliases = {alias.lower(): column for query in queries for column, alias in _ALIAS.findall(query)}
    return Masker(settings, aliases).mask(result)


def _apply_rules(request: Request, ctx: Context) -> None:
    settings: Settings = ctx.settings
    for number, rule in enumerate(settings.deny, start=1):
        if rule.matches(request):
            raise ToolError(f"{rule.reason or f'This {request.kind} is not allowed.'} (rule {number} of POLICY_DENY)")
    for number, rule in enumerate(settings.ask, start=1):
        if rule.matches(request):
            try:
                if ctx.confirm(_question(request, rule.reason, settings)):
                    return
                cause = f"The user did not allow this {request.kind}."
            except ToolError as unanswered:
                cause = str(unanswered)
            raise ToolError(f"{cause} (rule {number} of POLICY_ASK)")


def _question(request: Request, reason: str | None, settings: Settings) -> str:
    """Each argument has one line, so a long one cannot push the others out of sight."""
    arguments = Masker(settings).mask(request.arguments)  # Before it is shortened, which could disguise a secret.
    lines = [
        _shortened(f"  {name if name.isidentifier() else json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}")
        for name, value in islice(arguments.items(), _ARGUMENTS_SHOWN)
    ]
    if len(arguments) > len(lines):
        lines.append(f"  and {len(arguments) - len(lines)} more")
    subject = request.name if request.kind == "call" else f"the {request.kind} {request.name}"
    return "\n".join(filter(None, [reason, f"Allow {subject}?", *lines]))


def _shortened(line: str) -> str:
    hidden = len(line) - _LINE_CHARACTERS
    return f"{line[:_LINE_CHARACTERS]}… ({hidden:,} more characters)" if hidden > 0 else line

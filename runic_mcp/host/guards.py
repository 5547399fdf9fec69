"""Puts a request past the guards: before it in the order of their ids, and after it in reverse.

Each guard sees a request once. It is shown only texts, JSON values and pictures, so a result of several blocks is shown
part by part. A guard that cannot give its verdict blocks the request.
"""

import binascii
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from plugins_sdk._channel import AFTER_CALL, AFTER_READ, BEFORE_CALL, BEFORE_READ
from runic_mcp.backends import NotStarted
from runic_mcp.catalog.registry import settings_problem
from runic_mcp.errors import CallError, ServerError
from runic_mcp.host.supervisor import SessionFinder, Supervisor
from runic_mcp.model import (
    CALL_TOOL,
    COMPLETE,
    GET_PROMPT,
    READ_RESOURCE,
    Caller,
    Json,
    Package,
    Request,
    Result,
    Tool,
    text_block,
)
from runic_mcp.schemas.parsing import read_json
from runic_mcp.store.consent import Key
from runic_mcp.store.secrets import Secrets

_READ_KINDS = {READ_RESOURCE: "resource", GET_PROMPT: "prompt", COMPLETE: "completion"}
_NOT_TEXT = ("type", "text", "data", "blob", "resource", "role", "mimeType")

_Show = Callable[[Json], Awaitable[Result | None]]


class Guards:
    """The guards of one request."""

    def __init__(self, supervisor: Supervisor, caller: Caller) -> None:
        self._supervisor = supervisor
        self._caller = caller
        self._request: Request | None = None
        self._facts: Json = {}
        self._passed: dict[Key, bool] = {}
        """For each guard that has allowed the request, whether it wants the result."""

    @property
    def have_seen_it(self) -> bool:
        return bool(self._passed)

    async def before(self, request: Request, tool: Tool | None) -> bool:
        """Show the request to the guards that have not seen it, and tell whether there were any."""
        if request != self._request:  # An edit to its tool can change how its arguments are read.
            self._request, self._passed, self._facts = request, {}, _facts_of(request, tool)
        catalog = self._supervisor.catalog
        before, after = _hooks_for(request)
        remaining = [guard for guard in catalog.consent.guards if guard not in self._passed]
        for guard in remaining:
            await self._ask(guard, before, {})
            package = catalog.registry.by_id.get(guard[0])
            self._passed[guard] = not package or after in package.offer.guard_hooks
        return bool(remaining)

    async def after(self, result: Result, tool: Tool | None, check: Callable[[Result], Awaitable[Result]]) -> Result:
        for guard, show in self._wanting_the_result(failed=result.is_error):
            guarded = await _guarded_result(result, tool, show)
            try:
                result = await check(guarded)
            except CallError as error:
                raise CallError(
                    f"Blocked by guard {guard[0]}, whose replacement is wrong: {error}", "blocked"
                ) from None
        return result

    async def after_error(self, error: CallError) -> CallError:
        """An error's text can hold as much as a result, so guards see it too."""
        if error.outcome in ("denied", "blocked"):
            return error
        for _, show in self._wanting_the_result(failed=True):
            text = await _guarded_value(str(error).encode(errors="replace").decode(), show)
            error = error.reworded(_as_text(text))
            if isinstance(error, ServerError) and error.data is not None:
                error.data = await _guarded_value(error.data, show)
        return error

    def _wanting_the_result(self, failed: bool) -> list[tuple[Key, _Show]]:
        if not self._request:
            return []
        self._facts["failed"] = failed
        guards = sorted((guard for guard, wants in self._passed.items() if wants), reverse=True)
        return [(guard, partial(self._ask, guard, _hooks_for(self._request)[1])) for guard in guards]

    async def _ask(self, guard: Key, hook: str, details: Json) -> Result | None:
        request, sessions = Request(hook, "", {"request": self._facts, **details}), SessionFinder(self._supervisor)
        while True:
            package = await self._supervisor.current(guard[0])
            if guard not in self._supervisor.catalog.consent.guards:  # The user has withdrawn it since.
                return None
            if problem := guard_problem(package, guard[1]) or (hook == BEFORE_READ and unguarded_reads(package)):
                raise _blocked(guard[0], problem)
            assert package is not None
            try:
                # It is started before the call even with no hook for that, which spares a call whose result is lost.
                if not (instance := sessions.ready(package)):
                    await sessions.start(package)
                    continue
                if hook not in package.offer.guard_hooks:
                    return None
                with suppress(NotStarted):
                    return await instance.send(request, _QuestionsOnly(self._caller), package.time_limit())
            except TimeoutError:
                raise _blocked(package.id, f"gave no answer within its limit of {package.time_limit():g} s") from None
            except CallError as error:
                reason = Secrets(package).mask(str(error))
                if error.outcome == "error":
                    raise CallError(f"Denied by guard {package.id}: {reason}", "denied") from None
                raise _blocked(package.id, f"failed ({reason})") from None


class _QuestionsOnly(Caller):
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def ask(self, method: str, params: Json, key: str = "") -> Json:
        return await self._caller.ask(method, params, key)


def guard_problem(package: Package | None, origin: str) -> str | None:
    """Why the package that now holds a guard's id cannot be that guard."""
    if not package or package.origin != origin:
        return f"has gone missing from {origin}"
    if not package.choices.enabled:
        return "is switched off but is still a guard"
    if problem := package.problem or settings_problem(package):
        return f"is broken ({problem})"
    return None if package.offer.guard_hooks else "no longer has a guard hook"


def unguarded_reads(package: Package | None) -> str | None:
    """A guard that knows only calls would be passed by, so reads wait until it has a hook for them."""
    hooks = package.offer.guard_hooks if package else ()
    if AFTER_CALL in hooks and AFTER_READ not in hooks:
        return f"sees the results of calls, but has no {AFTER_READ} hook for resources and prompts"
    if BEFORE_READ not in hooks and AFTER_READ not in hooks:
        return f"sees calls, but has no {BEFORE_READ} hook for resources and prompts"
    return None


def _blocked(guard_id: str, cause: str) -> CallError:
    advice = f"Fix or upgrade it, or do without it: runic mcp disable {guard_id}"
    return CallError(f"Blocked, because guard {guard_id} {cause}. {advice}", "blocked")


def _hooks_for(request: Request) -> tuple[str, str]:
    return (BEFORE_CALL, AFTER_CALL) if request.method == CALL_TOOL else (BEFORE_READ, AFTER_READ)


def _facts_of(request: Request, tool: Tool | None) -> Json:
    """The fields of the SDK's `Call` or `Read`."""
    if tool:
        hints = tool.annotations or {}
        read_only = hints.get("readOnlyHint") is True
        destructive = hints.get("destructiveHint") is not False and not read_only  # MCP's default is true.
        return {
            "tool": request.name,
            "arguments": request.arguments,
            "destructive": destructive,
            "read_only": read_only,
        }
    arguments = request.arguments
    if request.method == COMPLETE:
        arguments = arguments["others"] | {arguments["argument"]["name"]: arguments["argument"]["value"]}
    return {"kind": _READ_KINDS[request.method], "name": request.name, "arguments": arguments, "uri": request.uri}


async def _guarded_result(result: Result, tool: Tool | None, show: _Show) -> Result:
    if result.is_value:
        first = Result.of_value(result.value, tool, result.content[0]["text"])
        if reply := await show({"result": result.value}):
            first = Result.of_value(reply.value, tool) if reply.is_value else reply
        return first._replace(
            content=first.content + [await _guarded_block(block, show) for block in result.content[1:]]
        )
    content = [await _guarded_block(block, show) for block in result.content]
    structured, meta = [value and await _guarded_value(value, show) for value in (result.structured, result.meta)]
    if isinstance(result.structured, dict) and not isinstance(structured, dict):
        structured = {"result": structured}
    return result._replace(content=content, structured=structured, meta=meta if isinstance(meta, dict) else None)


async def _guarded_value(value: Any, show: _Show) -> Any:
    reply = await show({"result": value})
    return value if not reply else reply.value if reply.is_value else reply.content


async def _guarded_text(text: str, show: _Show) -> str:
    """Text that spells out an object or an array is shown as that value too, since a guard may go by its keys."""
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError):
            value = read_json(text.encode())
            if (guarded := await _guarded_value(value, show)) != value:
                text = _as_text(guarded)
    return _as_text(await _guarded_value(text, show))


async def _guarded_block(block: Json, show: _Show) -> Json:
    """Also takes the contents of an embedded resource, which have no type."""
    block = dict(block)
    # Links, descriptions and `_meta` can hold as much as a text.
    if labels := {key: value for key, value in block.items() if key not in _NOT_TEXT}:
        guarded = await _guarded_value(labels, show)
        if not isinstance(guarded, dict) or guarded.keys() != labels.keys():
            replacement = (
                text_block(_as_text(guarded)) if "type" in block else {"uri": "about:blank", "text": _as_text(guarded)}
            )
            return replacement | _role_of(block)
        block |= guarded
    if "resource" in block:
        block["resource"] = await _guarded_block(block["resource"], show)
    elif "text" in block:
        block["text"] = await _guarded_text(block["text"], show)
    elif block.get("type") == "image" or str(block.get("mimeType")).startswith("image/"):
        block = await _guarded_picture(block, show)
    elif field := next((key for key in ("blob", "data") if key in block), None):
        block[field] = await _guarded_bytes(block[field], show)
    return block


async def _guarded_picture(block: Json, show: _Show) -> Json:
    field = "blob" if "blob" in block else "data"
    mime_type = block["mimeType"] if block["mimeType"].startswith("image/") else "image/png"
    reply = await show({"image": {"type": "image", "data": block[field], "mimeType": mime_type}})
    if not reply:
        return block
    replacement = reply.content[0] if not reply.is_value else text_block(_as_text(reply.value))
    if replacement["type"] == "image":
        return block | {field: replacement["data"], "mimeType": replacement["mimeType"]}
    return (replacement if "type" in block else {"uri": block["uri"], "text": replacement.get("text", "")}) | _role_of(
        block
    )


async def _guarded_bytes(encoded: str, show: _Show) -> str:
    """Bytes that are text are shown as that text. A guard has no way to read others."""
    try:
        text = binascii.a2b_base64(encoded).decode()
    except ValueError:
        return encoded
    return binascii.b2a_base64((await _guarded_text(text, show)).encode(), newline=False).decode()


def _role_of(block: Json) -> Json:
    return {"role": block["role"]} if "role" in block else {}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))

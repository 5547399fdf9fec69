"""The output of `codexbar usage --format json`."""

import re
from typing import Any

from runic_mcp.errors import RunicError
from runic_mcp.usage.checks import CODEXBAR, left_out
from runic_mcp.usage.readers import ReadResult, make_reading
from runic_mcp.usage.readings import WINDOW_KEYS, Reading, Window, has_numbers, with_warnings
from runic_mcp.usage.schema import HIDDEN
from runic_mcp.usage.values import as_name, as_object, as_text, at, parse_json

_OUR_IDS = {"augment": "auggie"}
# Where CodexBar fails as a whole, it puts the error under this name.
_CODEXBAR_ITSELF = "cli"
_FIX = "Nothing was imported. Give the output of `codexbar usage --format json`."


def read(data: bytes, origin: str) -> list[ReadResult]:
    try:
        document = parse_json(data)
    except ValueError as error:
        raise RunicError(f"{origin} is {f'not JSON: {error}' if data.strip() else 'empty'}. {_FIX}") from None
    entries = document if isinstance(document, list) else [document]
    if not any(_provider_of(entry) and entry.keys() & {"usage", "credits", "error"} for entry in entries):
        raise RunicError(f"{origin} has no entry with a provider and its usage. {_FIX}")
    # A provider has one entry for each of its accounts. An entry without a provider stands alone, by its position.
    groups: dict[str | int, list[Any]] = {}
    for position, entry in enumerate(entries, 1):
        groups.setdefault(_provider_of(entry) or position, []).append(entry)
    results: list[ReadResult] = []
    for provider, accounts in groups.items():
        if isinstance(provider, int):
            results.append(ReadResult("", message=f"Entry {provider} names no provider.", is_failure=True))
        elif provider == _CODEXBAR_ITSELF:
            results.append(ReadResult("", message="CodexBar itself failed. See: codexbar usage", is_failure=True))
        else:
            results.append(_join_accounts([_read_account(entry, provider) for entry in accounts]))
    return results


def _provider_of(entry: Any) -> str:
    name = (as_text(at(entry, "provider")) or "").strip()
    return _OUR_IDS.get(name, name)


def _join_accounts(accounts: list[ReadResult]) -> ReadResult:
    """An account is known only by its position in CodexBar's output, because its name is usually an email."""
    if len(accounts) == 1:
        return accounts[0]
    provider = accounts[0].provider
    readings: list[Reading] = []
    warnings, messages = [], [f"It has {len(accounts)} accounts."]
    for number, account in enumerate(accounts, 1):
        reading: Reading = dict(account.reading or {"hasError": False})
        reading.pop("id", None)
        warnings += [f"Account {number}: {warning}" for warning in reading.pop("warnings", ())]
        messages += [f"Account {number}: {account.message}"] if account.message else []
        readings.append({"account": number} | reading if readings else {"id": provider} | reading)
    joined = with_warnings(readings[0] | {"otherAccounts": readings[1:]}, warnings)
    return ReadResult(provider, joined, " ".join(messages), any(account.is_failure for account in accounts))


def _read_account(entry: dict[str, Any], provider: str) -> ReadResult:
    usage, credits = as_object(entry.get("usage")), as_object(entry.get("credits"))
    source, warnings = as_text(entry.get("source")), _warnings_for(usage)
    extra = usage.get("extraRateWindows")
    fields = {
        "id": provider,
        "updatedAt": usage.get("updatedAt"),
        **{key: _window(usage.get(key), at(entry, "rateWindowLabels", key), entry) for key in WINDOW_KEYS},
        "extraWindows": _extra_windows(extra, entry) if isinstance(extra, list) else extra,
        "extraUsage": usage.get("providerCost") or _credit_limit(credits.get("codexCreditLimit")),
        "source": source and source.rpartition("-")[2],  # As in openai-web and codex-cli.
        "hasError": entry.get("error") is not None,
    }
    if credits.get("balanceReadSucceeded") is False:
        warnings.append(left_out("credits.remaining", "CodexBar could not read it"))
    else:
        fields |= {"creditsRemaining": credits.get("remaining"), "creditsUpdatedAt": credits.get("updatedAt")}
    errors: list[str] = []
    reading = make_reading(CODEXBAR, fields, errors, warnings)
    if reading["hasError"]:
        # The error's text may name the account, so it is not even shown.
        kept = reading if has_numbers(reading) else {"id": provider, "hasError": True}
        return ReadResult(
            provider, kept, f"CodexBar reported an error. See: codexbar --provider {entry['provider']}", True
        )
    if has_numbers(reading):
        return ReadResult(provider, reading, is_failure=bool(errors))
    if "warnings" in reading:
        return ReadResult(provider, reading | {"hasError": bool(errors)}, is_failure=bool(errors))
    return ReadResult(provider, message="It has no numbers.")


def _window(window: Any, label: Any, entry: dict[str, Any]) -> Any:
    if at(window, "isSyntheticPlaceholder"):
        return None
    if not isinstance(window, dict):
        return window
    texts = {"label": label or window.get("label"), "resetDescription": window.get("resetDescription")}
    return window | {key: _without_account(text, entry) for key, text in texts.items()}


def _extra_windows(items: list[Any], entry: dict[str, Any]) -> list[Window]:
    windows = []
    for index, item in enumerate(items, 1):
        # An entry without a window goes on as an empty one, so that the allow-list names it.
        window = _window(as_object(at(item, "window")), at(item, "title") or f"Extra {index}", entry)
        if window is not None:
            windows.append(window | ({"hasKnownLimit": False} if at(item, "usageKnown") is False else {}))
    return windows


def _without_account(text: Any, entry: dict[str, Any]) -> Any:
    identity = as_object(at(entry, "usage")) | as_object(at(entry, "usage", "identity"))
    names = [identity.get(key) for key in ("accountEmail", "accountOrganization", "accountID")]
    for name in [*names, entry.get("account")]:
        if isinstance(text, str) and isinstance(name, str) and name.strip():
            text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", HIDDEN, text)
    return text


def _credit_limit(limit: Any) -> dict[str, Any] | None:
    """A Codex workspace's cap on credits, which newer versions of CodexBar also give as `providerCost`."""
    return limit | {"currencyCode": "Credits", "period": limit.get("title")} if at(limit, "limit") else None


def _warnings_for(usage: dict[str, Any]) -> list[str]:
    # Beside the common keys, some providers have figures in a form of their own.
    unread = [
        key for key in usage if as_name(key) and (key in ("details", "codexResetCredits") or key.endswith("Usage"))
    ]
    warnings = [left_out(f"usage.{key}", "only CodexBar can show it") for key in unread if usage[key]]
    if at(usage, "providerCost", "personalUsed") is not None:
        warnings.append(left_out("providerCost.personalUsed", "extraUsage is that of the whole team"))
    if usage.get("dataConfidence") == "estimated":
        warnings.append("CodexBar says that these numbers are estimates.")
    return warnings

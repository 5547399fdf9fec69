"""The allow-list. Only the keys named here are stored or shown, so nothing about an account can pass.

It is a plain table because the status line goes through it on every turn, and cannot wait for pydantic to load.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from runic_mcp.usage.values import as_date, as_flag, as_number, as_text

HIDDEN = "[hidden]"

_SOURCES = ("web", "oauth", "cli", "api", "local")
_EMAIL_OR_UUID = r"(?i)(?<![\w.+-])[\w.+-]+@[\w-]+(\.[\w-]+)+|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"


class Value(NamedTuple):
    rule: str
    convert: Callable[[Any], Any]


class Array(NamedTuple):
    item: "Shape"


class Record(NamedTuple):
    required: dict[str, "Shape"]
    optional: dict[str, "Shape"]

    @property
    def fields(self) -> dict[str, "Shape"]:
        return self.required | self.optional


Shape = Value | Array | Record


def _as_anonymous_text(value: Any) -> str | None:
    """Other programs choose these texts, and may name the account in them."""
    text = as_text(value)
    # The first test spares nearly every run the time to compile the pattern.
    return re.sub(_EMAIL_OR_UUID, HIDDEN, text) if text and ("@" in text or text.count("-") > 3) else text


_NUMBER = Value("a number", as_number)
_FLAG = Value("true or false", as_flag)
_TEXT = Value("text", _as_anonymous_text)
_DATE = Value("an ISO 8601 date", as_date)
_ID = Value("a provider's id", lambda value: (_as_anonymous_text(value) or "").strip() or None)
_SOURCE = Value("text", lambda value: value if value in _SOURCES else "other")

_WINDOW = Record(
    {"usedPercent": _NUMBER},
    {"windowMinutes": _NUMBER, "resetsAt": _DATE, "resetDescription": _TEXT, "label": _TEXT, "hasKnownLimit": _FLAG},
)
_BALANCE = Record(
    {"available": _NUMBER},
    {
        "currency": _TEXT,
        "components": Array(Record({"label": _TEXT, "amount": _NUMBER}, {})),
        "lifetimeSpent": _NUMBER,
        "apiCallsAllowed": _FLAG,
        "reportedSpend": Record({}, {"today": _NUMBER, "thisWeek": _NUMBER, "thisMonth": _NUMBER, "scope": _TEXT}),
    },
)
_GRANT = Record({"remaining": _NUMBER}, {"name": _TEXT, "granted": _NUMBER, "expiresAt": _DATE})
_API_CREDITS = Record({"available": _NUMBER}, {"currencyCode": _TEXT, "fetchedAt": _DATE, "grants": Array(_GRANT)})
_EXTRA_USAGE = Record(
    {"used": _NUMBER},
    {
        "limit": _NUMBER,
        "currencyCode": _TEXT,
        "period": _TEXT,
        "resetsAt": _DATE,
        "updatedAt": _DATE,
        "isEnabled": _FLAG,
        "balance": _NUMBER,
        "includedMonthlyCreditUSD": _NUMBER,
        "includedCreditNextGrantAt": _DATE,
        "apiCredits": _API_CREDITS,
    },
)
_APP_PROVIDER = Record(
    {"id": _ID},
    {
        "updatedAt": _DATE,
        "primary": _WINDOW,
        "secondary": _WINDOW,
        "tertiary": _WINDOW,
        "creditsRemaining": _NUMBER,
        "creditsUpdatedAt": _DATE,
        "creditsHasError": _FLAG,
        "balance": _BALANCE,
        "extraUsage": _EXTRA_USAGE,
        "source": _SOURCE,
        "hasError": _FLAG,
    },
)
SNAPSHOT = Record(
    {"generatedAt": _DATE, "providers": Array(_APP_PROVIDER)},
    {"refreshFrequency": _TEXT, "refreshStatus": _TEXT, "lastRefreshAt": _DATE},
)

_EXTRA_WINDOW = Record(_WINDOW.required, _WINDOW.optional | {"updatedAt": _DATE})
_ACCOUNT = Record({"account": _NUMBER}, _APP_PROVIDER.optional | {"extraWindows": Array(_EXTRA_WINDOW)})
PROVIDER = Record(
    _APP_PROVIDER.required, _ACCOUNT.optional | {"otherAccounts": Array(_ACCOUNT), "warnings": Array(_TEXT)}
)


def select(shape: Shape, value: Any, errors: list[str], path: str = "") -> Any:
    """The part of the value that fits the shape, or None. What does not fit is named in `errors`, but not quoted."""
    if isinstance(shape, Value):
        kept = None if value is None else shape.convert(value)
        if kept is not None:
            return kept
        rule = shape.rule
    elif isinstance(shape, Array):
        if isinstance(value, list):
            items = (select(shape.item, item, errors, f"{path}[{index}]") for index, item in enumerate(value))
            return [item for item in items if item is not None]
        rule = "an array"
    else:
        if isinstance(value, dict):
            return _select_record(shape, value, errors, path)
        rule = "an object"
    errors.append(f"{path or 'the top level'} must be {rule}")
    return None


def _select_record(shape: Record, value: dict[str, Any], errors: list[str], path: str) -> dict[str, Any] | None:
    record = {}
    for key, field in shape.fields.items():
        if value.get(key) is None and key not in shape.required:
            continue
        kept = select(field, value.get(key), errors, f"{path}.{key}" if path else key)
        if kept is not None:
            record[key] = kept
        elif key in shape.required:
            return None
    return record


def summarize(errors: list[str]) -> str:
    return "; ".join(errors[:3]) + (f"; and {len(errors) - 3} more" if len(errors) > 3 else "")

"""The output of `codexbar usage --format json`."""

from typing import Any

from runic_mcp.errors import RunicError
from runic_mcp.usage.allowed import PROVIDER, keep, summary
from runic_mcp.usage.readers.finding import Finding
from runic_mcp.usage.readings import WINDOW_KEYS, Reading, has_numbers
from runic_mcp.usage.values import as_text, at, parse_json

_OUR_IDS = {"augment": "auggie"}
# Where CodexBar fails as a whole, it puts the error under this name.
_CODEXBAR_ITSELF = "cli"
_FIX = "Nothing was imported. Give the output of `codexbar usage --format json`."


def read(data: bytes, origin: str) -> list[Finding]:
    try:
        document = parse_json(data)
    except ValueError as error:
        raise RunicError(f"{origin} is {f'not JSON: {error}' if data.strip() else 'empty'}. {_FIX}") from None
    entries = document if isinstance(document, list) else [document]
    if not any(_provider_of(entry) and entry.keys() & {"usage", "credits", "error"} for entry in entries):
        raise RunicError(f"{origin} has no entry with a provider and its usage. {_FIX}")
    findings: list[Finding] = []
    for position, entry in enumerate(entries, 1):
        provider = _provider_of(entry)
        if not provider:
            findings.append(Finding("", message=f"Entry {position} names no provider.", is_failure=True))
        elif provider == _CODEXBAR_ITSELF:
            findings.append(Finding("", message="CodexBar itself failed. See: codexbar usage", is_failure=True))
        elif any(finding.provider == provider and finding.reading for finding in findings):
            message = "Only its first account was imported. Choose another with CodexBar's --account."
            findings.append(Finding(provider, message=message))
        else:
            findings.append(_finding_in(entry, provider))
    return findings


def _provider_of(entry: Any) -> str:
    name = (as_text(at(entry, "provider")) or "").strip()
    return _OUR_IDS.get(name, name)


def _finding_in(entry: dict[str, Any], provider: str) -> Finding:
    usage, source = entry.get("usage"), as_text(entry.get("source"))
    fields = {
        "id": provider,
        "updatedAt": at(usage, "updatedAt"),
        **{key: at(usage, key) for key in WINDOW_KEYS if not at(usage, key, "isSyntheticPlaceholder")},
        "extraUsage": at(usage, "providerCost"),
        "creditsRemaining": at(entry, "credits", "remaining"),
        "creditsUpdatedAt": at(entry, "credits", "updatedAt"),
        "source": source and source.rpartition("-")[2],  # As in openai-web and codex-cli.
        "hasError": entry.get("error") is not None,
    }
    faults: list[str] = []
    reading: Reading = keep(PROVIDER, fields, faults)
    if reading["hasError"]:
        # The error's text may name the account, so it is not even shown.
        kept = reading if has_numbers(reading) else {"id": provider, "hasError": True}
        return Finding(
            provider, kept, f"CodexBar reported an error. See: codexbar --provider {entry['provider']}", True
        )
    if faults:
        return Finding(provider, reading if has_numbers(reading) else None, f"Left out: {summary(faults)}.", True)
    return Finding(provider, reading) if has_numbers(reading) else Finding(provider, message="It has no numbers.")

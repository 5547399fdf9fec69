"""Prints quotas, and what a refresh or an import did."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

from runic_mcp.cli.output import Cell, clean, console, counted, is_terminal, print_rows, tell
from runic_mcp.usage.dates import to_epoch
from runic_mcp.usage.readings import Reading, Window, has_numbers, label_for, windows_of

_BAR_WIDTH = 20
_LABEL_WIDTH = 14
_STATUS_STYLES = {"updated": "green", "failed": "red", "absent": "dim"}


def print_report(report: dict[str, Any]) -> None:
    now = time.time()
    providers = report["providers"]
    for provider in providers:
        if is_terminal():
            _draw(provider, now)
        else:
            rows = [("Data", _freshness(provider, now)), *((label, text) for label, _, text in _rows(provider, now))]
            print_rows((provider["id"], *row) for row in rows)
    covered = [provider for provider in providers if has_numbers(provider)]
    fresh = sum(not provider["stale"] for provider in covered)
    coverage = f"{counted(len(providers), 'provider')}: {len(covered)} with numbers, {fresh} of them fresh."
    click.echo(coverage, err=not is_terminal())
    for warning in report.get("warnings", ()):
        tell(warning)


def print_outcomes(outcomes: list[dict[str, Any]]) -> None:
    rows: list[list[Cell]] = []
    for outcome in outcomes:
        taken = f"Taken {_ago(outcome['updatedAt'], time.time())}." if "updatedAt" in outcome else ""
        kept = "The stored reading is newer, and stays." if outcome["status"] == "older" else ""
        detail = " ".join(filter(None, (taken, kept, outcome.get("message"))))
        status = (outcome["status"], _STATUS_STYLES.get(outcome["status"], ""))
        rows.append([outcome.get("provider", "?"), status, detail])
    if rows:
        print_rows(rows)


def percent_text(window: Window) -> str:
    percent = window["usedPercent"]
    # Rounding must not say that a quota is used up when it is not.
    return f"{min(round(percent, 1), 99.9) if percent < 100 else round(percent, 1):g}%"


def reset_text(window: Window, now: float) -> str:
    if "resetsAt" in window:
        return f"resets in {_span(to_epoch(window['resetsAt']) - now)}"
    return str(window.get("resetDescription", ""))


def _draw(provider: Reading, now: float) -> None:
    from rich.table import Table
    from rich.text import Text

    screen = console()
    style = "red" if provider["hasError"] else "yellow" if provider["stale"] else "dim"
    screen.print(Text.assemble((clean(provider["id"]), "bold"), "  ", (_freshness(provider, now), style)))
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(min_width=_LABEL_WIDTH, max_width=2 * _LABEL_WIDTH, overflow="fold")
    table.add_column(overflow="fold")
    for label, percent, text in _rows(provider, now):
        table.add_row(Text(clean(label)), Text.assemble(*_bar(percent), clean(text)))
    if table.rows:
        screen.print(table)
    screen.print()


def _bar(percent: float | None) -> list[Cell]:
    if percent is None:
        return []
    filled = int(min(max(percent, 0), 100) * _BAR_WIDTH / 100)
    style = "red" if percent >= 90 else "yellow" if percent >= 70 else "green"
    return [("█" * filled, style), ("░" * (_BAR_WIDTH - filled), "dim"), "  "]


def _freshness(provider: Reading, now: float) -> str:
    notes = {
        f"updated {_ago(provider['updatedAt'], now)}" if "updatedAt" in provider else "no date": True,
        "stale": provider.get("stale") and "updatedAt" in provider,
        f"source: {provider.get('source')}": "source" in provider,
        "last refresh failed": provider.get("hasError"),
        "no numbers": not has_numbers(provider),
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def _rows(provider: Reading, now: float) -> Iterator[tuple[str, float | None, str]]:
    """Each row's label, the percentage for its bar if one holds, and its text."""
    for label, window in _labelled_windows(provider):
        age = f"updated {_ago(window['updatedAt'], now)}" if "updatedAt" in window else None
        if window.get("hasKnownLimit") is False:
            yield label, None, _joined("no known limit", window.get("resetDescription"))
        elif window.get("expired"):
            yield label, None, f"reset {_ago(window['resetsAt'], now)}; it was at {percent_text(window)}"
        else:
            yield label, window["usedPercent"], _joined(f"{percent_text(window)} used", reset_text(window, now), age)
    if "creditsRemaining" in provider:
        age = f"updated {_ago(provider['creditsUpdatedAt'], now)}" if "creditsUpdatedAt" in provider else None
        failure = "last refresh failed" if provider.get("creditsHasError") else None
        yield "Credits", None, _joined(f"{_amount(provider['creditsRemaining'])} left", age, failure)
    if balance := provider.get("balance"):
        yield "Balance", None, f"{_amount(balance['available'], balance.get('currency'))} available"
    if extra := provider.get("extraUsage"):
        currency = extra.get("currencyCode")
        limit = f" of {_amount(extra['limit'], currency)}" if extra.get("limit") else ""
        state = "switched off" if extra.get("isEnabled") is False else None
        yield (
            "Extra usage",
            None,
            _joined(f"{_amount(extra['used'], currency)}{limit} used", extra.get("period"), state),
        )
        if "balance" in extra:
            yield "Extra balance", None, f"{_amount(extra['balance'], currency)} available"
        if credits := extra.get("apiCredits"):
            yield "API credits", None, f"{_amount(credits['available'], credits.get('currencyCode'))} available"
    for account in provider.get("otherAccounts", ()):
        name = f"Account {account['account']}"
        yield name, None, _freshness(account, now)
        yield from ((f"{name}, {label}", percent, text) for label, percent, text in _rows(account, now))


def _labelled_windows(provider: Reading) -> list[tuple[str, Window]]:
    """Windows that would share a label are told apart by their keys."""
    extra = {f"extra {number}": window for number, window in enumerate(provider.get("extraWindows", ()), 1)}
    windows = windows_of(provider) | extra
    labels = {
        key: window.get("label") or label_for(window.get("windowMinutes")) or key.capitalize()
        for key, window in windows.items()
    }
    counts = Counter(labels.values())
    return [(label if counts[label] == 1 else f"{label} ({key})", windows[key]) for key, label in labels.items()]


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _amount(amount: float, currency: str | None = None) -> str:
    return f"{amount:,.2f} {currency or ''}".strip()


def _ago(date: str, now: float) -> str:
    seconds = now - to_epoch(date)
    return "just now" if seconds < 60 else f"{_span(seconds)} ago"


def _span(seconds: float) -> str:
    hours, minutes = divmod(max(1, int(seconds // 60)), 60)
    days, hours = divmod(hours, 24)
    parts = {"d": days, "h": hours} if days else {"h": hours, "m": minutes}
    return " ".join(f"{count}{unit}" for unit, count in parts.items() if count)

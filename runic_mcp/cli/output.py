"""Results go to stdout and messages to stderr. Text from a package stays text: no escapes and no markup."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from runic_mcp.errors import Finding

if TYPE_CHECKING:
    from rich.console import Console

Cell = str | tuple[str, str]
"""Text, or text and its rich style."""

# Control characters, the marks that reorder text, and lone surrogates.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_LEVEL_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def clean(text: str, keep: str = "") -> str:
    """The text with each character that a terminal would act on written as an escape."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def tell(message: str) -> None:
    click.echo(clean(message, keep="\n"), err=True)


def print_json(document: Any) -> None:
    text = json.dumps(document, indent=2, ensure_ascii=False)
    click.echo(re.sub(_UNSAFE, lambda found: found[0] if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text))


def is_terminal() -> bool:
    return sys.stdout.isatty()


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_rows(rows: Iterable[Sequence[Cell]], headers: Sequence[str] = (), indent: int = 0) -> None:
    """An aligned table on a terminal, in which the last column wraps. Tab-separated lines in a pipe."""
    if not is_terminal():
        lines = ["\t".join([clean(cell if isinstance(cell, str) else cell[0]) for cell in row]) for row in rows]
        click.echo("\n".join(lines), nl=bool(lines))
        return
    from rich.padding import Padding
    from rich.table import Table
    from rich.text import Text

    styled = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    table = Table(box=None, show_header=bool(headers), pad_edge=False, header_style="bold")
    for index in range(max(map(len, styled), default=0)):
        table.add_column(headers[index] if headers else "", overflow="fold")
    for row in styled:
        table.add_row(*(Text(clean(text, keep="\n"), style) for text, style in row))
    console().print(Padding.indent(table, indent))


def print_heading(title: str) -> None:
    if is_terminal():
        console().print(f"\n{clean(title)}", style="bold")
    else:
        click.echo(f"\n{clean(title)}")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def report_findings(findings: Sequence[Finding], as_json: bool, strict: bool = False) -> NoReturn:
    """Print what `validate` or `doctor` found, and end the command."""
    errors, warnings = (sum(finding.level == level for finding in findings) for level in ("error", "warning"))
    if as_json:
        print_json({"findings": [finding._asdict() for finding in findings], "errors": errors, "warnings": warnings})
    else:
        if findings and is_terminal():
            print_rows([(f.level, _LEVEL_STYLES[f.level]), f"{f.subject}: {f.message}"] for f in findings)
        elif findings:
            print_rows(findings)
        tell(f"{counted(errors, 'error')}, {counted(warnings, 'warning')}.")
    raise SystemExit(1 if errors or (strict and warnings) else 0)

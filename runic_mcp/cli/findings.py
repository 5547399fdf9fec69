"""Prints what `validate` or `doctor` found, and ends the command."""

from dataclasses import asdict
from typing import NoReturn

from runic_mcp.cli.output import counted, is_terminal, print_json, print_rows, tell
from runic_mcp.findings import Finding

_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


def report_findings(findings: list[Finding], as_json: bool, strict: bool = False) -> NoReturn:
    errors, warnings = (sum(finding.level == level for finding in findings) for level in ("error", "warning"))
    if as_json:
        print_json({"findings": [asdict(finding) for finding in findings], "errors": errors, "warnings": warnings})
    else:
        if findings and is_terminal():
            print_rows([(f.level, _STYLES[f.level]), f"{f.subject}: {f.message}"] for f in findings)
        elif findings:
            print_rows([f.level, f.subject, f.message] for f in findings)
        tell(f"{counted(errors, 'error')}, {counted(warnings, 'warning')}.")
    raise SystemExit(1 if errors or (strict and warnings) else 0)

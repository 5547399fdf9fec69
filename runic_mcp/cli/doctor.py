"""`doctor`."""

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.main import importing
from runic_mcp.cli.output import json_option, report_findings
from runic_mcp.store.home import Home


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the whole set-up, and say how to fix each fault.

    It loads the enabled packages, calls none of their tools, and exits 1 only on an error.

    \b
    Example:
      runic mcp doctor
    """
    with importing():
        from runic_mcp.doctor import examine

    report_findings(examine(Catalog(Home.locate())), as_json)

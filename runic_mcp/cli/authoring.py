"""`new`, `validate`, `manifest` and `test`."""

from pathlib import Path

import click

from runic_mcp.authoring import code, validation
from runic_mcp.catalog import Catalog
from runic_mcp.cli.output import counted, json_option, report_findings, tell
from runic_mcp.host import run_with_host
from runic_mcp.manage.switches import existing_folder
from runic_mcp.store.home import Home


@click.command()
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["pip", "python", "shell"]),
    default="pip",
    show_default=True,
    help="A pack with its own dependencies, or a folder package in Python or shell.",
)
def new(name: str, kind: str) -> None:
    """Make a project with a working tool, a setting and tests.

    \b
    Example:
      runic mcp new greeter
    """
    from runic_mcp.authoring.scaffold import scaffold

    package_id = scaffold(name, kind, Path.cwd())
    tell(f"Made ./{name}. Next:\n")
    click.echo(f"  runic mcp {'install -e' if kind == 'pip' else 'add'} ./{name}")
    click.echo(f"  runic mcp call {package_id}_hello name=Ada")
    click.echo(f"  runic mcp test ./{name}")


@click.command()
@click.argument("target", metavar="FOLDER|ID", type=click.Path(readable=False))
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@json_option
def validate(target: str, strict: bool, as_json: bool) -> None:
    """Report every problem of a package, and exit 1 on an error.

    It imports the package's Python code, even if the package is disabled, and calls no tool.

    \b
    Example:
      runic mcp validate ./greeter
    """
    findings = run_with_host(Catalog(Home.locate()), lambda host: validation.validate(host, target))
    report_findings(findings, as_json, strict)


@click.command()
@click.argument("path", metavar="FOLDER", type=click.Path(readable=False))
def manifest(path: str) -> None:
    """Write a manifest's tools and settings from its Python code.

    \b
    Example:
      runic mcp new dice --kind python && runic mcp manifest ./dice
    """
    names = run_with_host(Catalog(Home.locate()), lambda host: code.write_manifest(host, existing_folder(path)))
    tell(f"Wrote {counted(len(names), 'tool')}: {', '.join(names)}.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", metavar="[PYTEST ARGUMENT]...", nargs=-1, type=click.Path(readable=False))
@click.option("--with", "extras", metavar="NAME", multiple=True, help="Another library that the tests import.")
def test(words: tuple[str, ...], extras: tuple[str, ...]) -> None:
    """Run pytest with the host's SDK on its import path.

    The tests can import the pack that they belong to, and its dependencies. pytest comes from your package index if the
    host does not have it. Nothing is added to the host.

    \b
    Example:
      runic mcp test ./greeter -x
    """
    from runic_mcp.authoring.testing import run_pytest

    raise SystemExit(run_pytest(Home.locate(), words, extras))

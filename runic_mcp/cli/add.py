"""`add` and `folder`."""

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.enable import report_enabled
from runic_mcp.cli.output import clean
from runic_mcp.errors import RunicError
from runic_mcp.manage.switches import add_folder
from runic_mcp.store.files import make_folder
from runic_mcp.store.home import Home


@click.command()
@click.argument("path", metavar="FOLDER", type=click.Path(readable=False))
def add(path: str) -> None:
    """Register a folder package where it is, and enable it.

    \b
    Example:
      runic mcp add ./example_plugins/git
    """
    catalog = Catalog(Home.locate())
    report_enabled(catalog, add_folder(catalog, path).id)


@click.command()
@click.option("--open", "reveal", is_flag=True, help="Also show it in the file manager.")
def folder(reveal: bool) -> None:
    """Print the folder in which packages are discovered.

    \b
    Example:
      cp -r my-package "$(runic mcp folder)"
    """
    path = Home.locate().packages_folder
    make_folder(path)
    click.echo(clean(str(path)))
    if reveal and click.launch(str(path)) != 0:
        raise RunicError("No file manager could be started. Open the folder above yourself.")

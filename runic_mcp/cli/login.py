"""`login` and `logout`."""

import asyncio
import os
import sys
import threading
import webbrowser
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import click

from runic_mcp.catalog import Catalog
from runic_mcp.cli.catalog import package_ids
from runic_mcp.cli.enable import report_enabled
from runic_mcp.cli.output import clean, tell
from runic_mcp.errors import RunicError
from runic_mcp.model import Package
from runic_mcp.sources.servers import MountedServer
from runic_mcp.store.home import Home
from runic_mcp.store.logins import delete_logins
from runic_mcp.store.secrets import Secrets


@click.command()
@click.argument("package_id", metavar="ID", shell_complete=package_ids)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option(
    "--scope", "scopes", metavar="SCOPE", multiple=True, help="An OAuth scope, in place of the server's own choice."
)
@click.option("--client-id", metavar="ID", help="The id of an OAuth client that you registered yourself.")
@click.option(
    "--client-secret",
    metavar="[SECRET]",
    prompt=True,
    prompt_required=False,
    hide_input=True,
    help="That client's secret. With no value, it is asked for.",
)
@click.option("--redirect-uri", metavar="URI", help="That client's redirect URI, on this machine and with a port.")
def login(
    package_id: str,
    no_browser: bool,
    scopes: tuple[str, ...],
    client_id: str | None,
    client_secret: str | None,
    redirect_uri: str | None,
) -> None:
    """Log in to a remote server, in a browser.

    The browser may be on another machine. Connected clients use the login at once, and the host renews it.

    \b
    Example:
      runic mcp login docs
    """
    if (client_secret or redirect_uri) and not client_id:
        raise click.UsageError("--client-secret and --redirect-uri go with --client-id.")
    catalog = Catalog(Home.locate())
    package, server = _remote_server(catalog, package_id)
    if not server.may_log_in:
        raise RunicError(
            f"{package_id} has an Authorization header or a password, which it uses in place of a login. "
            f"Add it again without that, after: runic mcp remove {package_id}"
        )
    from runic_mcp.backends.server.oauth import log_in

    client = {"client_id": client_id, "client_secret": client_secret, "redirect_uri": redirect_uri}
    show = partial(_show, with_browser=not no_browser and _has_browser())
    try:
        asyncio.run(log_in(catalog.home, package, client if client_id else None, " ".join(scopes).split(), show))
    except RunicError as error:
        raise RunicError(Secrets(package).mask(str(error))) from None
    _restart(catalog, package_id)
    tell(f"Logged in to {package_id}.")
    if package.choices.enabled:
        report_enabled(catalog, package_id)
    else:
        tell(f"It is disabled. To use it, run: runic mcp enable {package_id}")


@click.command()
@click.argument("package_id", metavar="ID", shell_complete=package_ids)
def logout(package_id: str) -> None:
    """Delete a remote server's login.

    The authorization server is asked to withdraw it too.

    \b
    Example:
      runic mcp logout docs
    """
    catalog = Catalog(Home.locate())
    package, _ = _remote_server(catalog, package_id)
    if not log_out(catalog.home, package):
        tell(f"{package_id} was not logged in.")
        return
    _restart(catalog, package_id)


def log_out(home: Home, package: Package) -> bool:
    """Whether it had a login."""
    from runic_mcp.backends.server.oauth import revoke

    try:
        is_revoked = asyncio.run(revoke(home, package))
    finally:
        delete_logins(home, package.id)
    if is_revoked is not None:
        rest = " Its tokens are deleted here, but were not withdrawn. Do that in your account there." * (not is_revoked)
        tell(f"Logged out of {package.id}.{rest}")
    return is_revoked is not None


def _remote_server(catalog: Catalog, package_id: str) -> tuple[Package, MountedServer]:
    package = catalog.registry.package(package_id)
    server = package.found.program
    if not isinstance(server, MountedServer) or not server.url:
        raise RunicError(f"{package_id} has no login. Only a server that was added with --url can have one.")
    return package, server


def _restart(catalog: Catalog, package_id: str) -> None:
    """A session, and what it listed, belongs to one account."""
    with catalog.editing() as consent:
        consent.reload(package_id)


def _has_browser() -> bool:
    """Without a display, `webbrowser` would start a text browser in this terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


async def _show(url: str, deliver: Callable[[str], Awaitable[bool]], with_browser: bool) -> None:
    tell("To log in, open this address in a browser:")
    click.echo(clean(url))
    tell("A browser on another machine ends at a page that does not load. Paste that page's address here.")
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read_lines() -> None:
        # Unbuffered, since Python cannot exit while a thread holds the lock of a buffer.
        with suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as stdin:
            for line in stdin:
                loop.call_soon_threadsafe(lines.put_nowait, line.decode(errors="replace").strip())

    # Either may block for ever, so neither runs in the loop's own threads, which are waited for.
    threading.Thread(target=read_lines, daemon=True).start()
    if with_browser:
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    while True:
        if (line := await lines.get()) and not await deliver(line):
            tell("That address is not from this login. Paste the whole of it, with its code= and state=.")

"""The two commands, `runic` and `runic-mcp`. A verb's module is imported only when that verb is used."""

import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from runic_mcp import __version__
from runic_mcp.cli.output import clean
from runic_mcp.errors import RunicError, did_you_mean

# Each verb with its module and the first line of its help. Importing them all for the overview would triple its time.
_SECTIONS = {
    "Use tools": {
        "serve": ("serve", "Serve the enabled tools to an MCP client over stdio."),
        "list": ("list", "List the built-in tools, every package, and its tools."),
        "show": ("show", "Show a package's settings and limits, or a tool's arguments."),
        "call": ("call", "Call a tool as a client would, and print its result."),
        "read": ("call", "Read a resource as a client would, and print it."),
        "prompt": ("call", "Get a prompt as a client would, and print its messages."),
        "usage": ("usage", "Show AI providers' quotas, and collect them."),
    },
    "Choose packages": {
        "install": ("install", "Install a pack in an environment of its own, and enable it."),
        "upgrade": ("install", "Upgrade packs from where they came."),
        "add": ("add", "Add a folder package or an existing MCP server, and enable it."),
        "import": ("imports", "Mount the MCP servers that your clients have."),
        "remove": ("remove", "Remove a folder package, a pack or a mounted server."),
        "folder": ("add", "Print the folder in which packages are found without `add`."),
        "enable": ("enable", "Switch on packages, or single tools."),
        "disable": ("enable", "Switch off packages, or single tools."),
        "reload": ("enable", "Read a package's tools again, and restart it for every client."),
        "set": ("set", "Store settings or limits of a package."),
        "unset": ("set", "Remove a stored setting, or go back to a default limit."),
        "sandbox": ("sandbox", "Confine a package, or add to what it may do."),
        "login": ("login", "Log in to a remote server, in a browser."),
        "logout": ("login", "Delete a remote server's login."),
    },
    "Share a set-up": {
        "export": ("sync", "Print this set-up as a file to share, with no secret in it."),
        "sync": ("sync", "Make this machine have what a set-up file names."),
    },
    "Connect and diagnose": {
        "config": ("config", "Print a client's entry, or put it in that client's file."),
        "doctor": ("doctor", "Check the whole set-up, and say how to fix each fault."),
        "logs": ("logs", "Show calls and packages' stderr, with times in UTC."),
    },
    "Write tools": {
        "new": ("authoring", "Make a project with a working tool, a setting and tests."),
        "validate": ("authoring", "Report every problem of a package, and exit 1 on an error."),
        "manifest": ("authoring", "Write a manifest's tools and settings from its Python code."),
        "test": ("authoring", "Run pytest with the host's SDK on its import path."),
    },
    "Get help": {
        "help": ("help", "Show the commands, or the help of one."),
        "completion": ("help", "Print the script that completes commands, ids and tools."),
    },
}
_MODULES = {verb: module for section in _SECTIONS.values() for verb, (module, _) in section.items()}
_ALIASES = {"ls": "list", "rm": "remove", "uninstall": "remove"}
_SETTINGS = {"help_option_names": ["-h", "--help"]}


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so the collector can leave them out, now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        cmd_name = _ALIASES.get(cmd_name, cmd_name)
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            ctx.fail(clean(f"There is no command {cmd_name}.{did_you_mean(cmd_name, _MODULES)}"))
        with importing():
            module = importlib.import_module(f"runic_mcp.cli.{_MODULES[cmd_name]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, verbs in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(verb.ljust(width), summary) for verb, (_, summary) in verbs.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly.
        except (RunicError, OSError) as error:
            raise click.ClickException(clean(str(error), keep="\n")) from None


@click.group(cls=_Verbs, context_settings=_SETTINGS)
@click.version_option(__version__, message="runic-mcp %(version)s")
@click.pass_context
def mcp(context: click.Context) -> None:
    """Serve all your packages to AI clients as one MCP server.

    A package is a folder with a program, a Python pack, or an MCP server that you have mounted.
    """
    if context.invoked_subcommand == "serve":
        gc.set_threshold(20_000)  # Above what a burst of calls holds at once, which is no garbage.
    else:  # A command ends before its garbage matters.
        gc.set_threshold(200_000)
        context.call_on_close(gc.freeze)


class _Runic(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULES | _ALIASES and not ctx.resilient_parsing:
            ctx.fail(f"Did you mean: runic mcp {cmd_name}")
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Runic, commands=[mcp], context_settings=_SETTINGS)
@click.version_option(__version__, message="runic-mcp %(version)s")
def runic() -> None:
    """A plugin host for AI tools. Start with: runic mcp help"""

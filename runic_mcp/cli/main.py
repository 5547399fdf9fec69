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

_SECTIONS = {
    "Use tools": {
        **{verb: verb for verb in ("serve", "list", "show")},
        **dict.fromkeys(("call", "read", "prompt"), "call"),
        "usage": "usage",
    },
    "Choose packages": {
        "install": "install",
        "upgrade": "install",
        "add": "add",
        "import": "imports",
        "remove": "remove",
        "folder": "add",
        **dict.fromkeys(("enable", "disable", "reload"), "enable"),
        **dict.fromkeys(("set", "unset"), "set"),
        "sandbox": "sandbox",
        **dict.fromkeys(("login", "logout"), "login"),
    },
    "Share a set-up": dict.fromkeys(("export", "sync"), "sync"),
    "Connect and diagnose": {"config": "config", "doctor": "doctor", "logs": "logs"},
    "Write tools": dict.fromkeys(("new", "validate", "manifest", "test"), "authoring"),
    "Get help": dict.fromkeys(("help", "completion"), "help"),
}
_MODULES = {verb: module for section in _SECTIONS.values() for verb, module in section.items()}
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
            commands = {verb: command for verb in verbs if (command := self.get_command(ctx, verb))}
            with formatter.section(title):
                formatter.write_dl([(verb.ljust(width), c.get_short_help_str(64)) for verb, c in commands.items()])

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
    if context.invoked_subcommand != "serve":  # A command ends before its garbage matters.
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

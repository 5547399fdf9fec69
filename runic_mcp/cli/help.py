"""`help` and `completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("help")
@click.argument("words", metavar="[VERB]", nargs=-1)
@click.pass_context
def help_command(context: click.Context, words: tuple[str, ...]) -> None:
    """Show the commands, or the help of one.

    \b
    Example:
      runic mcp help call
    """
    target = context.parent or context
    for word in words:
        command = target.command.get_command(target, word) if isinstance(target.command, click.Group) else None
        if command is None:
            raise click.UsageError(f"{target.command_path} has no command {word!r}.")
        target = click.Context(command, parent=target, info_name=word)
    click.echo(target.get_help())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, ids and tools.

    \b
    Example, for ~/.zshrc:
      eval "$(runic mcp completion zsh)"
    """
    root = context.find_root()
    program = root.info_name or "runic"
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(root.command, {}, program, f"_{program.upper().replace('-', '_')}_COMPLETE").source())

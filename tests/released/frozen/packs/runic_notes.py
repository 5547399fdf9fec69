import os
from importlib.metadata import version

from plugins_sdk import Context, hookimpl, tool
from pydantic import BaseModel, SecretStr


class Settings(BaseModel):
    token: SecretStr
    shelf: str = "inbox"


@tool(read_only=True)
def find(ctx: Context, word: str) -> dict[str, str | None]:
    """Find a note.

    Args:
        word: What to look for.
    """
    ctx.log(f"looked for {word}")
    return {
        "word": word,
        "version": version("runic-notes"),
        "shelf": ctx.settings.shelf,
        "token_backwards": ctx.settings.token.get_secret_value()[::-1],
        "granted": os.environ.get("TEAM_NAME"),
        "not_granted": os.environ.get("OTHER_NAME"),
    }


def purge() -> str:
    """Erase every note."""
    return "erased"


@hookimpl
def runic_settings():
    return Settings


@hookimpl
def runic_tools():
    return [find, purge]

#!/usr/bin/env python3
"""Each function that `runic_tools` returns is a tool."""

from plugins_sdk import Context, ToolError, hookimpl, run, tool
from pydantic import BaseModel, Field


class Settings(BaseModel):
    greeting: str = Field("Hello", description="The word before the name.")


@tool(read_only=True)
def hello(ctx: Context, name: str = "world") -> dict[str, str]:
    """Greet someone.

    Args:
        name: Who to greet.
    """
    if not name.strip():
        raise ToolError("The name is empty. Say who to greet.")
    settings: Settings = ctx.settings
    return {"message": f"{settings.greeting}, {name}!"}


@hookimpl
def runic_settings() -> type[Settings]:
    return Settings


@hookimpl
def runic_tools() -> list[object]:
    return [hello]


if __name__ == "__main__":
    run()

"""A pack that uses all that a pack can do."""

import asyncio
import datetime
import enum
import logging
import os
from typing import Literal

from pydantic import BaseModel

from plugins_sdk import (
    Audio,
    Context,
    File,
    Image,
    Link,
    Message,
    ToolError,
    ToolResult,
    hookimpl,
    prompt,
    resource,
    resource_changed,
    tool,
)

NOTES = {"first": "one"}


class Public(BaseModel):
    name: str


class Private(Public):
    password: str = "hunter2"


class Form(BaseModel):
    name: str
    age: int = 30
    colour: Literal["red", "blue"] | None = None


class Level(enum.Enum):
    LOW = "low"
    LOUD = "loud"


def report() -> list[str | dict | Public | Image | Audio | File | Link]:
    blocks = [
        Image(b"png"),
        Audio(b"wav"),
        File(b"a,secret", uri="a b.csv"),
        Link("note://first", description="secret"),
    ]
    return ["a secret", {"password": "secret"}, Private(name="Ada"), *blocks, File(b"secret", "application/x-thing")]


def chart() -> ToolResult[Public]:
    return ToolResult(Private(name="secret"), [Image(b"png"), "a secret"])


def erase(ctx: Context) -> str:
    ctx.state["runs"] += 1
    return f"{ctx.confirm('Erase?')} {ctx.confirm('Really?')} {ctx.state['runs']}"


@tool(timeout=0.5)
async def sign_up(ctx: Context) -> Form | None:
    return await ctx.elicit("Who?", Form)


async def forgetful(ctx: Context, how: str) -> str:
    if how == "ignored":
        ctx.confirm("Erase?")
    elif how == "compared":
        if ctx.confirm("Erase?") is None:
            return "kept"
    elif how == "stored":
        answer = ctx.confirm("Erase?")
        if answer is None:
            return "kept"
    elif how == "as a task":
        return str(await asyncio.create_task(ctx.confirm("Erase?")))
    elif not bool(ctx.confirm("Erase?")):
        return "kept"
    raise ToolError("It was erased.")


def store(ctx: Context) -> list[str]:
    logging.getLogger("some.library").info("stored at level info")
    (ctx.data_dir / str(os.getpid())).touch()
    return os.listdir(ctx.data_dir)


def write(name: str, text: str) -> None:
    is_new, NOTES[name] = name not in NOTES, text
    resource_changed(None if is_new else f"note://{name}")


def count(ctx: Context) -> None:
    for done in (0, 1, 1, 2, 0):
        ctx.progress(done, 2)


@tool(input_schema={"type": "object", "properties": {"a-b": {"type": "integer"}}, "required": ["a-b"]})
def given(ctx: Context, **arguments):
    return arguments


@resource("day://{day}/{level}", complete={"day": lambda typed, others: [typed + others.get("level", "")]})
async def day(day: datetime.date, level: Level) -> Public:
    """A day."""
    await asyncio.sleep(0)
    return Private(name=f"{day.year} {level.name} secret")


@resource("file:///logs/{name}", mime_type="text/markdown")
def log(name: str) -> str:
    if name == "missing":
        raise ToolError("No such log.")
    return name


@resource("logo://", mime_type="image/png")
def logo() -> bytes:
    return b"\x89PNG"


@prompt
def triage(service: Literal["api", "db"], days: int = 1) -> list:
    """Look into a service.

    Args:
        service: Which one.
    """
    return [f"{service} {days + 1} secret", Message(Image(b"png")), Message("Will do.", "assistant")]


@hookimpl
def runic_tools():
    return [report, chart, erase, sign_up, forgetful, store, write, count, given]


@hookimpl
def runic_resources():
    notes = [resource(f"note://{name}", name=name)(lambda name=name: NOTES[name]) for name in NOTES]
    return [day, log, logo, *notes]


@hookimpl
def runic_prompts():
    return [triage]


@hookimpl
def runic_instructions():
    return "Start with the report."


@hookimpl
def runic_lifespan():
    with open("lifespan", "a") as events:
        print("opened", file=events, flush=True)
        yield {"runs": 0}
        print("closed", file=events)

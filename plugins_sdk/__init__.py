"""The public API for authors of runic-mcp packs. Test helpers are in `plugins_sdk.testing`."""

from plugins_sdk._context import Context, resource_changed
from plugins_sdk._markers import prompt, resource, tool
from plugins_sdk._run import run
from plugins_sdk._values import Audio, Call, File, Image, Link, Message, PromptResult, Read, ToolError, ToolResult
from plugins_sdk.hookspecs import hookimpl

__all__ = [
    "Audio",
    "Call",
    "Context",
    "File",
    "Image",
    "Link",
    "Message",
    "PromptResult",
    "Read",
    "ToolError",
    "ToolResult",
    "hookimpl",
    "prompt",
    "resource",
    "resource_changed",
    "run",
    "tool",
]

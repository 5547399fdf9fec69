"""The public API for authors of runic-mcp packs. Test helpers are in `plugins_sdk.testing`."""

from plugins_sdk._context import Context
from plugins_sdk._run import run
from plugins_sdk._tool import tool
from plugins_sdk._values import Call, Image, ToolError
from plugins_sdk.hookspecs import hookimpl

__all__ = ["Call", "Context", "Image", "ToolError", "hookimpl", "run", "tool"]

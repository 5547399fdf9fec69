"""The public API for authors of runic-mcp packs. Test helpers are in `plugins_sdk.testing`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plugins_sdk._context import Context, resource_changed
    from plugins_sdk._markers import prompt, resource, tool
    from plugins_sdk._run import run
    from plugins_sdk._values import Audio, Call, File, Image, Link, Message, PromptResult, Read, ToolError, ToolResult
    from plugins_sdk.hookspecs import hookimpl
else:
    # Each name is imported at its first use, because the host imports this package for `_channel` alone.
    def __getattr__(name: str) -> object:
        for part in ("_values", "_context", "hookspecs", "_markers", "_run") if name in __all__ else ():
            if name in vars(module := import_module(f"{__name__}.{part}")):
                return globals().setdefault(name, vars(module)[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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

"""One pack, registered with a pluggy manager of its own."""

import inspect
from typing import Any

import pluggy

from plugins_sdk import hookspecs
from plugins_sdk._channel import ENTRY_POINT_GROUP, GUARD_HOOKS
from plugins_sdk._function import ToolFunction
from plugins_sdk._results import Fault
from plugins_sdk._settings import Settings, read_settings
from plugins_sdk._tool import marked_tools

HOOKS = ("runic_tools", "runic_settings", *GUARD_HOOKS)
_SIGNATURES = ", ".join(
    f"{name}({', '.join(inspect.signature(getattr(hookspecs, name)).parameters)})" for name in HOOKS
)


class Pack:
    def __init__(self, plugin: object, package_id: str) -> None:
        manager = pluggy.PluginManager(ENTRY_POINT_GROUP)
        manager.add_hookspecs(hookspecs)
        try:
            manager.register(plugin, package_id)
        except pluggy.PluginValidationError as error:
            raise Fault(f"{' '.join(str(error).split())}. The hooks are {_SIGNATURES}") from None
        self.hook = manager.hook
        implemented = {caller.name: caller.get_hookimpls()[0] for caller in manager.get_hookcallers(plugin) or ()}
        _check_hooks(plugin, implemented)
        self.guard_hooks = {
            name: inspect.iscoroutinefunction(implemented[name].function) for name in GUARD_HOOKS if name in implemented
        }
        """For each guard hook that the pack implements, whether it is async."""
        model = self.hook.runic_settings()
        self.settings = Settings() if model is None else read_settings(model, package_id)
        self._plugin = plugin
        self.tools = self._collect_tools() if "runic_tools" in implemented else {}

    @property
    def has_async_code(self) -> bool:
        return any(self.guard_hooks.values()) or any(tool.is_async for tool in self.tools.values())

    def describe(self) -> dict[str, Any]:
        return {
            "tools": [tool.describe() for tool in self.tools.values()],
            "settings": self.settings.declared,
            "settingsProblems": self.settings.problems,
            "unregisteredTools": [name for name in marked_tools(self._plugin) if name not in self.tools],
            "guardHooks": list(self.guard_hooks),
        }

    def _collect_tools(self) -> dict[str, ToolFunction]:
        try:
            functions = self.hook.runic_tools(settings=self.settings.values)
            if functions is None or callable(functions):
                what = "nothing" if functions is None else "one function"
                raise Fault(f"runic_tools returned {what}; return a list of functions")
            functions = list(functions)
        except Exception:
            if self.settings.problems:
                return {}  # The settings are the likely cause, and every call reports them.
            raise
        tools: dict[str, ToolFunction] = {}
        for tool in map(ToolFunction, functions):
            if tools.setdefault(tool.name, tool) is not tool:
                raise Fault(f"runic_tools returned two tools named {tool.name}; rename one with tool(name=...)")
        return tools


def _check_hooks(plugin: object, implemented: dict[str, pluggy.HookImpl]) -> None:
    """pluggy ignores these mistakes, and a guard that is ignored guards nothing."""
    problems = [
        f"{name} is not a hook ({_place(implementation.function)}); the hooks are {_SIGNATURES}"
        for name, implementation in implemented.items()
        if name not in HOOKS and not implementation.optionalhook
    ]
    problems += [
        f"{name} lacks the @hookimpl decorator ({_place(getattr(plugin, name))})"
        for name in HOOKS
        if name not in implemented and callable(getattr(plugin, name, None))
    ]
    if not problems and not implemented:
        problems = ["it implements no hook; add a runic_tools function marked with @hookimpl"]
    if problems:
        raise Fault("; ".join(problems))


def _place(function: Any) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else repr(function)

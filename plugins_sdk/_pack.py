"""One pack, registered with a pluggy manager of its own."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from typing import Any, TypeVar

import pluggy

from plugins_sdk import hookspecs
from plugins_sdk._channel import ENTRY_POINT_GROUP, GUARD_HOOKS
from plugins_sdk._context import Context
from plugins_sdk._function import Function
from plugins_sdk._markers import marked_names
from plugins_sdk._offers import PromptFunction, ResourceFunction, ToolFunction
from plugins_sdk._results import Fault, log_traceback, summarize
from plugins_sdk._settings import Settings, read_settings
from plugins_sdk._signatures import layers_of, place_of
from plugins_sdk._values import Json

HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("runic_"))

F = TypeVar("F", bound=Function)


class Pack:
    def __init__(self, plugin: object, package_id: str, data_dir: str | None = None) -> None:
        self._plugin = plugin = _instance_of(plugin)
        manager = pluggy.PluginManager(ENTRY_POINT_GROUP)
        manager.add_hookspecs(hookspecs)
        try:
            manager.register(plugin, package_id)
        except pluggy.PluginValidationError as error:
            raise Fault(f"{' '.join(str(error).split())}. The hooks are {_signatures()}") from None
        self.hook = manager.hook
        self._hooks = {caller.name: caller.get_hookimpls()[0] for caller in manager.get_hookcallers(plugin) or ()}
        _check_hooks(plugin, self._hooks)
        self.guard_hooks = {
            name: inspect.iscoroutinefunction(self._hooks[name].function) for name in GUARD_HOOKS if name in self._hooks
        }
        """For each guard hook that the pack implements, whether it is async."""
        model = self.hook.runic_settings()
        self.settings = Settings() if model is None else read_settings(model, package_id)
        self.state: Any = None
        self._data_dir = data_dir
        self.tools = self._collect(ToolFunction)
        self.prompts = self._collect(PromptFunction)
        self.resources = self._collect(ResourceFunction)

    @property
    def has_lifespan(self) -> bool:
        return "runic_lifespan" in self._hooks and not self.settings.problems

    @property
    def has_async_lifespan(self) -> bool:
        return self.has_lifespan and any(
            map(inspect.isasyncgenfunction, layers_of(self._hooks["runic_lifespan"].function))
        )

    @property
    def has_async_code(self) -> bool:
        functions = (*self.tools.values(), *self.prompts.values(), *self.resources.values())
        return self.has_async_lifespan or any(self.guard_hooks.values()) or any(f.is_async for f in functions)

    def secrets(self) -> list[str]:
        """The host knows only the values that the user gave, and not a default or what the model loads by itself."""
        if self.settings.values is None:
            return []
        from plugins_sdk._inlining import secrets_in

        values = (secret.get_secret_value() for secret in secrets_in(self.settings.values))
        return [value.encode(errors="replace").decode() for value in values if isinstance(value, str)]

    def context(self, on_progress: Any = None, ask: Any = None) -> Context:
        return Context(self.settings.values, on_progress, ask, self.state, self._data_dir)

    def lifespan(self) -> Any:
        """The pack's `runic_lifespan` as a context manager, which is async if that is."""
        wants_folder = "data_dir" in self._hooks["runic_lifespan"].argnames
        folder = self.context().data_dir if wants_folder else None
        lifespan: Any = self.hook.runic_lifespan(settings=self.settings.values, data_dir=folder)
        if inspect.isgenerator(lifespan):
            return contextmanager(lambda: lifespan)()
        if inspect.isasyncgen(lifespan):
            return asynccontextmanager(lambda: lifespan)()
        if isinstance(lifespan, AbstractAsyncContextManager if self.has_async_lifespan else AbstractContextManager):
            return lifespan
        raise Fault("runic_lifespan must be a generator: yield the state, and tidy up after the yield")

    def describe(self) -> Json:
        """A function that cannot be described is left out, with the reason, and the others work."""
        self.resources = self._collect(ResourceFunction)  # The pack may have said that they have changed.
        description: Json = {"leftOut": []}
        for kind, functions in (("tool", self.tools), ("resource", self.resources), ("prompt", self.prompts)):
            entries = description[f"{kind}s"] = []
            for name, function in functions.items():
                try:
                    entries.append(function.describe())
                except Exception as error:
                    if not isinstance(error, Fault):
                        log_traceback(error)
                    reason = str(error) if isinstance(error, Fault) else f"{kind} {name}: {summarize(error)}"
                    description["leftOut"].append(["invalid", f"{reason} ({function.place})", [kind, name]])
            description["leftOut"] += [
                ["unregistered", f"runic_{kind}s does not return {name}", [kind, name]]
                for name in marked_names(self._plugin, kind)
                if name not in functions and not self.settings.problems
            ]
        instructions = self._unless_misconfigured(lambda: self.hook.runic_instructions(settings=self.settings.values))
        if not isinstance(instructions, str | None):
            raise Fault(f"runic_instructions returned a value of type {type(instructions).__name__}; return a text")
        return description | {
            "instructions": inspect.cleandoc(instructions or ""),
            "settings": self.settings.declared,
            "settingsProblems": self.settings.problems,
            "guardHooks": list(self.guard_hooks),
        }

    def _collect(self, make: type[F]) -> dict[str, F]:
        hook = f"runic_{make.kind}s"

        def returned() -> list[Callable[..., Any]]:
            functions = getattr(self.hook, hook)(settings=self.settings.values)
            if functions is None or callable(functions):
                what = "nothing" if functions is None else "one function"
                raise Fault(f"{hook} returned {what}; return a list of functions")
            return list(functions)

        collected: dict[str, F] = {}
        for function in map(make, (self._unless_misconfigured(returned) or ()) if hook in self._hooks else ()):
            if collected.setdefault(function.name, function) is not function:
                rename = f"rename one with {make.kind}(name=...)"
                raise Fault(f"{hook} returned two {make.kind}s named {function.name}; {rename}")
        return collected

    def _unless_misconfigured(self, call_hook: Callable[[], Any]) -> Any:
        try:
            return call_hook()
        except Exception:
            if self.settings.problems:
                return None  # The settings are the likely cause, and every request reports them.
            raise


def _instance_of(plugin: object) -> object:
    if not inspect.isclass(plugin):
        return plugin
    try:
        inspect.signature(plugin).bind()
    except TypeError:
        raise Fault(
            f"its entry point is the class {plugin.__name__}, which needs arguments; "
            f"make an instance in the module, such as `plugin = {plugin.__name__}(...)`, and name that"
        ) from None
    return plugin()


def _signatures() -> str:
    return ", ".join(f"{name}({', '.join(inspect.signature(getattr(hookspecs, name)).parameters)})" for name in HOOKS)


def _check_hooks(plugin: object, implemented: dict[str, pluggy.HookImpl]) -> None:
    """pluggy ignores these mistakes, and a guard that is ignored guards nothing."""
    problems = [
        f"{name} is not a hook ({place_of(implementation.function)}); the hooks are {_signatures()}"
        for name, implementation in implemented.items()
        if name not in HOOKS and not implementation.optionalhook
    ]
    problems += [
        f"{name} lacks the @hookimpl decorator ({place_of(getattr(plugin, name))})"
        for name in HOOKS
        if name not in implemented and callable(getattr(plugin, name, None))
    ]
    if not problems and not implemented:
        problems = ["it implements no hook; add a runic_tools function marked with @hookimpl"]
    if problems:
        raise Fault("; ".join(problems))

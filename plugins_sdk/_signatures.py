"""What a Python callable says of itself: the parameters that a caller may give, their types, and its docstring."""

import builtins
import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from pydantic_core import ValidationError

_PARAMETER_SECTIONS = re.compile(
    r"^(?:Args|Arguments|Parameters|Params):[ \t]*\n(?:(?:[ \t]*\n)*[ \t]+\S.*\n)+"  # Google
    r"|^(?:Other )?Parameters\n-+\n(?:(?:[ \t]*\n)*(?:[*\w]+(?:, *[*\w]+)*(?: *:.*)?\n(?!-+\n)|[ \t]+\S.*\n))*"  # NumPy
    r"|^[:@](?:param|parameter|arg|argument|key|keyword|type)\b.*\n(?:[ \t]+\S.*\n)*",  # Sphinx and Epydoc
    re.MULTILINE,
)
_TYPE_FIELD = re.compile(r"[:@]type +(\w+): *(.*)", re.DOTALL)
_PLAIN_TYPE = re.compile(r"(?:[\w.:`~]++|[\[\]()]| *[,|] *| o[rf] )*+")
_TYPE_WORDS = ("string", "integer", "boolean", "number", "array", "optional")


def name_of(function: Callable[..., Any]) -> str:
    """Its name, or "" for a callable object."""
    names = (getattr(layer, "__name__", "") for layer in layers_of(function))
    return next((name for name in names if name and name != "__call__"), "")


def place_of(function: Callable[..., Any]) -> str:
    *_, innermost = layers_of(function)
    code = getattr(innermost, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else type(innermost).__name__


def bound_names_of(function: Callable[..., Any]) -> set[str]:
    return {name for layer in layers_of(function) if isinstance(layer, functools.partial) for name in layer.keywords}


def docstring_of(function: Callable[..., Any]) -> str:
    for layer in layers_of(function):
        text = inspect.getdoc(layer) if inspect.isroutine(layer) or inspect.isclass(layer) else layer.__doc__
        # A dataclass with no docstring is given its signature for one, defaults and all.
        generated = tuple(f"{type(inner).__name__}(" for inner in layers_of(layer) if hasattr(inner, "__match_args__"))
        if text and inspect.cleandoc(text) != inspect.getdoc(functools.partial) and not text.startswith(generated):
            return inspect.cleandoc(text)
    return ""


def is_async(function: Callable[..., Any]) -> bool:
    """The outermost function decides, because a plain decorator may run an async one to its end."""
    for layer in layers_of(function):
        if inspect.iscoroutinefunction(layer) or inspect.iscoroutinefunction(type(layer).__call__):
            return True
        if inspect.isfunction(layer):
            break
    return False


def namespace_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The globals in which the annotations were written."""
    *_, innermost = layers_of(function)
    module = sys.modules.get(getattr(innermost, "__module__", ""))
    return getattr(innermost, "__globals__", None) or getattr(module, "__dict__", {})


def _open_signature(function: Callable[..., Any]) -> inspect.Signature:
    """The signature without the arguments that are bound. Raises ValueError if those do not fit it.

    `inspect.signature` would show a bound keyword as a default, and misses what is bound below `functools.wraps`.
    """
    layers = list(layers_of(function))
    signature = inspect.signature(layers[-1])
    bound = bound_names_of(function)
    for layer in reversed(layers[:-1]):
        if isinstance(layer, functools.partial):
            signature = _after_binding(signature, *layer.args, **layer.keywords)
        elif inspect.ismethod(layer):
            signature = _after_binding(signature, layer.__self__)
        elif isinstance(stated := getattr(layer, "__signature__", None), inspect.Signature):
            signature = stated
    return signature.replace(parameters=[p for p in signature.parameters.values() if p.name not in bound])


def _after_binding(signature: inspect.Signature, /, *args: Any, **keywords: Any) -> inspect.Signature:
    def stand_in() -> None: ...

    cast(Any, stand_in).__signature__ = signature
    return inspect.signature(functools.partial(stand_in, *args, **keywords))


def layers_of(function: Any) -> Iterator[Any]:
    """The callable, then what it calls, and so on down to the author's function."""
    yield function
    if isinstance(function, functools.partial):
        yield from layers_of(function.func)
    elif inspect.ismethod(function):
        yield from layers_of(function.__func__)
    elif method := getattr(function, "__partialmethod__", None) or getattr(function, "_partialmethod", None):
        # Its `self` is bound by an outer layer. That uses up the same parameters, whichever comes first.
        yield from layers_of(functools.partial(method.func, *method.args, **method.keywords))
    elif hasattr(function, "__wrapped__"):
        yield from layers_of(function.__wrapped__)
    elif callable(function) and not inspect.isroutine(function) and not inspect.isclass(function):
        yield from layers_of(function.__call__)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """The signature that a caller sees, with its annotations evaluated. Raises ValueError if it has none."""
    namespace = namespace_of(function)

    def evaluated(annotation: Any) -> Any:
        while isinstance(annotation, str):
            annotation = eval(annotation, namespace)
        return annotation

    def evaluate_all() -> inspect.Signature:
        signature = _open_signature(function)
        parameters = [p.replace(annotation=evaluated(p.annotation)) for p in signature.parameters.values()]
        return signature.replace(parameters=parameters, return_annotation=evaluated(signature.return_annotation))

    try:
        return evaluate_all()
    except NameError:
        _import_for_type_checking(namespace)
        return evaluate_all()


def _import_for_type_checking(namespace: dict[str, Any]) -> None:
    """Run the module's imports under `if TYPE_CHECKING`, since the annotations are needed after all."""
    import ast

    try:
        module = ast.parse(inspect.getsource(sys.modules[namespace["__name__"]]))
    except (KeyError, OSError, TypeError):
        return
    blocks = (node for node in module.body if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test))
    for statement in (statement for block in blocks for statement in block.body):
        imported: dict[str, Any] = {}
        with suppress(Exception):
            exec(compile(ast.Module([statement], []), "<TYPE_CHECKING>", "exec"), namespace, imported)
        namespace.update({name: value for name, value in imported.items() if name not in namespace})


def split_docstring(docstring: str, namespace: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """All of the text but its section on parameters, and what that section says of each."""
    import docstring_parser

    notes: dict[str, str] = {}

    def take_notes(section: re.Match[str]) -> str:
        if typed := _TYPE_FIELD.match(section[0]):
            found = [(typed[1], "", typed[2])]
        else:
            parameters = docstring_parser.parse(f"Summary.\n\n{section[0]}").params
            found = [(p.arg_name.lstrip("*"), p.description or "", p.type_name or "") for p in parameters]
        for name, description, kind in found:
            # The schema has the type. Words in its place, such as a list of choices, say more.
            extra = "" if _is_type(kind := kind.strip(), namespace) else f"({kind})"
            if words := f"{notes.get(name, '')} {description} {extra}".split():
                notes[name] = " ".join(words)
        return "" if found else section[0]

    text = _PARAMETER_SECTIONS.sub(take_notes, docstring + "\n")
    return re.sub(r"\n{3,}", "\n\n", text).strip(), notes


def _is_type(text: str, namespace: dict[str, Any]) -> bool:
    """A word that stands alone may also be a unit or a format, as in `seconds` or `int, seconds`."""
    words = {word for word in map(str.strip, text.split(",")) if word.isidentifier()}
    return bool(_PLAIN_TYPE.fullmatch(text)) and words <= {*_TYPE_WORDS, *namespace, *vars(builtins), *typing.__all__}


def list_problems(error: "ValidationError") -> str:
    """pydantic's findings without the values, which may be long or secret."""
    return "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:10])

"""What can go wrong, as exceptions and as values. Each message names the cause and the fix."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

Outcome = Literal["failed", "error", "refused", "timeout", "denied", "blocked"]
"""Why a request gave no result, as the log records it. An `error` is one that the package itself reported."""


class RunicError(Exception):
    """Shown as it is, without a traceback."""


class CallError(RunicError):
    """A request that gave no result."""

    def __init__(self, message: str, outcome: Outcome = "failed") -> None:
        super().__init__(message)
        self.outcome: Outcome = outcome

    def reworded(self, message: str) -> "CallError":
        error = type(self)(message)
        error.__dict__ = self.__dict__
        return error


class UnknownName(CallError):
    """No package has the tool, the prompt or the resource."""

    def __init__(self, message: str, outcome: Outcome = "refused") -> None:
        super().__init__(message, outcome)


class ServerError(CallError):
    """A mounted server's own JSON-RPC error, which a client gets under the same code."""

    def __init__(self, message: str, code: int = -32603, data: object = None) -> None:
        super().__init__(message, "error")
        self.code, self.data = code, data


class Problem(NamedTuple):
    """Something that is wrong with a package or a file. Code looks at `code` and `path`, and never at `message`."""

    code: str
    message: str
    path: tuple[str | int, ...] = ()
    """The keys that lead to it in its document, or the name of a setting."""


class Finding(NamedTuple):
    """One line of what `validate` or `doctor` reports."""

    level: Literal["ok", "warning", "error"]
    subject: str
    """A file, a package or a client."""
    message: str


def joined(problems: Iterable[Problem]) -> str:
    return "; ".join(problem.message for problem in problems)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    names = {name.lower(): name for name in known}
    word = word[:100].lower()
    endings = sorted((name for name in names if f"_{name}".endswith(f"_{word}")), key=word.__ne__)
    matches = endings or get_close_matches(word, names, n=1)
    return f" Did you mean {names[matches[0]]}?" if matches else ""


def near_misses(keys: Iterable[str], known: Collection[str]) -> list[str]:
    """A message for each unknown key that looks like a known one."""
    suggestions = {key: did_you_mean(key, known) for key in keys if key not in known}
    return [
        f"{key} is not known, and has no effect.{suggestion}" for key, suggestion in suggestions.items() if suggestion
    ]


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"


def field_path(steps: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")

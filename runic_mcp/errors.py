"""Failures that the user reads. Each message names the cause and the fix."""

from collections.abc import Collection, Iterable


class RunicError(Exception):
    """Shown as it is, without a traceback."""


class CallError(RunicError):
    """A call that gave no result. `outcome` is the one word that the log records."""

    def __init__(self, message: str, outcome: str = "failed") -> None:
        super().__init__(message)
        self.outcome = outcome


def did_you_mean(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    names = {name.lower(): name for name in known}
    word = word[:100].lower()
    matches = [name for name in names if name.endswith(f"_{word}")] or get_close_matches(word, names, n=1)
    return f" Did you mean {names[matches[0]]}?" if matches else ""


def near_misses(keys: Iterable[str], known: Collection[str]) -> list[str]:
    """A message for each unknown key that looks like a known one."""
    suggestions = {key: did_you_mean(key, known) for key in keys if key not in known}
    return [
        f"{key} is not known, and has no effect.{suggestion}" for key, suggestion in suggestions.items() if suggestion
    ]


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"

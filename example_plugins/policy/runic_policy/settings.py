"""What the user sets: the rules that deny a request or ask about it, and the patterns and keys to mask."""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Annotated, Any, NamedTuple, Self

import re2  # type: ignore[import-not-found, import-untyped, unused-ignore]
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator


class Pattern:
    """A regular expression on RE2, which never backtracks, so no text can make a search hang."""

    def __init__(self, text: str) -> None:
        try:
            self._compiled = re2.compile(text)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
            raise ValueError(f"not an RE2 pattern, which has no look-around or back-references: {reason}") from None
        self._group = self._compiled.groupindex.get("secret", 0)

    def is_in(self, text: str) -> bool:
        return self._compiled.search(text) is not None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where each match is, or its group named `secret` if the pattern has one."""
        for match in self._compiled.finditer(text):
            start, end = match.span(self._group)
            if start < end:
                yield start, end


def _checked(text: str) -> str:
    Pattern(text)
    return text


PatternText = Annotated[str, AfterValidator(_checked)]


class Request(NamedTuple):
    """A call or a read, as a rule sees it."""

    kind: str
    name: str
    arguments: dict[str, Any]
    destructive: bool


class Rule(BaseModel):
    # A mistyped key would otherwise change what the rule means without a word.
    model_config = ConfigDict(extra="forbid")

    tool: str | None = None
    argument: str | None = None
    pattern: PatternText | None = None
    destructive: bool | None = None
    reason: str | None = None

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if (self.tool, self.argument, self.pattern, self.destructive) == (None,) * 4:
            raise ValueError('a rule needs tool, argument, pattern or destructive; {"tool": "*"} matches everything')
        return self

    def matches(self, request: Request) -> bool:
        if self.tool is not None and not fnmatchcase(request.name, self.tool):
            return False
        if self.destructive not in (None, request.destructive):
            return False
        values = [value for name, value in request.arguments.items() if fnmatchcase(name, self.argument or "*")]
        if self.pattern is None:
            return self.argument is None or bool(values)
        return any(map(Pattern(self.pattern).is_in, _texts(values)))


def _texts(value: Any) -> Iterator[str]:
    """Every key and value at any depth, as text."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value)


class Settings(BaseModel):
    deny: list[Rule] = Field(
        default=[],
        description='What to deny, as a JSON list of {"tool", "argument", "pattern", "destructive", "reason"}.',
    )
    ask: list[Rule] = Field(default=[], description="What to ask the user about first, as a JSON list of such rules.")
    mask: list[PatternText] = Field(default=[], description="More text to mask, as a JSON list of RE2 patterns.")
    mask_keys: list[str] = Field(default=[], description="More keys whose values are masked, as a JSON list of globs.")
    mask_defaults: bool = Field(default=True, description="Whether to mask well-known kinds of secret.")

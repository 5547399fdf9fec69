"""Which calls are denied."""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel, ConfigDict

from plugins_sdk import Call
from runic_policy.patterns import Pattern, PatternText


class Rule(BaseModel):
    # A mistyped key would otherwise change what the rule means without a word.
    model_config = ConfigDict(extra="forbid")

    tool: str
    argument: str | None = None
    pattern: PatternText | None = None
    reason: str = "This call is not allowed."

    def matches(self, call: Call) -> bool:
        if not fnmatchcase(call.tool, self.tool):
            return False
        values = [value for name, value in call.arguments.items() if fnmatchcase(name, self.argument or "*")]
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

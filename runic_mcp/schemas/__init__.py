"""Checks values against JSON Schemas. No schema makes the host fetch anything, or stalls it.

The library's verdict is cheap, because it remembers what each `$ref` gave for each part of a value. Its errors are
not: it builds those of every branch of every union at once. So the library decides, and `Explainer` finds the place.
"""

import math
import re
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jsonschema_rs

from runic_mcp.errors import shorten
from runic_mcp.schemas.cost import EXACT, LINEAR_STEPS, MAX_COMPILE_MS, Cost, check_cost, compile_costs, is_within
from runic_mcp.schemas.dialects import in_standard_dialect
from runic_mcp.schemas.index import Index

if TYPE_CHECKING:
    from runic_mcp.schemas.explain import Explainer

_SMALL_VALUE_SIZE = 50_000
_QUICK_STEPS = 3_000_000
_QUICK_COMPILE_MS = 50
_LARGE_BYTES = 2**20
_COMPARES_NUMBERS = re.compile(r"(?i)m(in|ax)imum'|'multipleOf'|'(const': |enum': \[[^]]*?)-?\d")


class Schema:
    """A tool's input or output schema, compiled at its first use."""

    def __init__(self, definition: dict[str, Any]) -> None:
        self._as_written = definition

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self._as_written == other._as_written

    __hash__ = object.__hash__

    @cached_property
    def definition(self) -> dict[str, Any]:
        """The schema as its author meant it."""
        text = repr(self._as_written)
        return in_standard_dialect(self._as_written) if "'nullable'" in text or "'pattern" in text else self._as_written

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        return self._compile()

    @cached_property
    def _explainer(self) -> "Explainer":
        from runic_mcp.schemas.explain import Explainer

        return Explainer(self.definition, type(self._validator))

    @cached_property
    def _cost(self) -> "Cost":
        if self.compile_ms > _QUICK_COMPILE_MS:
            return Cost(math.inf)
        return check_cost(Index(self.definition))

    @cached_property
    def compile_ms(self) -> float:
        """An estimate, on the high side, of the time to compile. It is the same on every machine."""
        text = repr(self.definition)
        if len(text) < 4000 and not any(word in text for word in ("'pattern", "$id'", "draft-04")):
            return len(text) / 2000
        return sum(compile_costs(self.definition).values()) / 1000

    def _compile(self) -> jsonschema_rs.Validator:
        if self.compile_ms > MAX_COMPILE_MS:
            costs = compile_costs(self.definition)
            raise ValueError(
                f"it could take over {MAX_COMPILE_MS} ms to compile, which is the limit; "
                + max(costs, key=costs.__getitem__)
            )
        return jsonschema_rs.validator_for(self.definition, offline=True, validate_formats=False)

    def defect(self) -> str | None:
        """Why this is not a usable schema, if it is not."""
        try:
            self._compile()
        except jsonschema_rs.ValidationError as error:
            from runic_mcp.schemas.explain import either, located, message_of

            if error.kind.name == "$ref":
                return (
                    f"a $ref leads nowhere inside the schema, and nothing is fetched ({shorten(error.message)}); "
                    "copy its target into $defs"
                )
            branches: Any = error.kind.as_dict().get("context") or [[error]]
            return located(error.instance_path, either(message_of(branch[0]) for branch in branches if branch))
        except ValueError as error:
            return str(error)
        return None

    def is_quick(self, value: Any, size: int = 0) -> bool:
        """Whether `check` is sure to take tens of milliseconds at most, or about as long as parsing the value.

        `size` is the value's length as JSON, where that is known.
        """
        cost = self._cost
        if size > _LARGE_BYTES and _COMPARES_NUMBERS.search(repr(self.definition)):
            # The library compares a number such as 1e300 as a long fraction, which is a thousand times as slow.
            return is_within(value, size * 10) and self.is_quick(value)
        if cost.is_ordinary:
            return True
        if cost.steps > LINEAR_STEPS and not is_within(value, _QUICK_STEPS / cost.steps):
            return False
        if cost.has_unique_items and not _EXACT_NUMBERS.accepts(value):
            return False
        # Only the verdict is bounded here. Explaining a refusal takes more, and decoding makes another value.
        return self.accepts(value)

    def check(self, value: Any, repair: bool = False) -> tuple[Any, str | None]:
        """The value, and what is wrong with it, if anything.

        With `repair`, the slips that models make are undone first. The value is the same object unless one was.
        """
        if self.accepts(value):
            return value, None
        if repair:
            with suppress(ValueError, RecursionError):
                value = self._explainer.repaired(value)
            if self.accepts(value):
                return value, None
        return value, self.explain(value)

    def accepts(self, value: Any) -> bool:
        try:
            return self._validator.is_valid(value)
        except ValueError:
            return False

    def explain(self, value: Any) -> str:
        """What is wrong with a value that the schema does not accept."""
        from runic_mcp.schemas.explain import PROBLEMS_SHOWN

        limit = PROBLEMS_SHOWN if is_within(value, _SMALL_VALUE_SIZE) else 1
        try:
            problems = self._explainer.problems(value, limit)
        except ValueError as error:
            return shorten(str(error), 400)
        return "; ".join(problems) or "it does not fit the schema"


_EXACT_NUMBERS = Schema(
    {"minimum": -EXACT, "maximum": EXACT, "items": {"$ref": "#"}, "additionalProperties": {"$ref": "#"}}
)

"""Regular expressions on RE2, which never backtracks, so no text can make a search hang."""

from collections.abc import Iterator
from typing import Annotated

import re2  # type: ignore[import-not-found, import-untyped, unused-ignore]
from pydantic import AfterValidator


class Pattern:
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

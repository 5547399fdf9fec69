"""Masks the secrets in a JSON value. Only text changes, so every type and length of list stays as it was."""

from collections import Counter
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from runic_policy.known_secrets import KNOWN_KEYS, KNOWN_TEXTS
from runic_policy.settings import Pattern

MASK = "***"


class Masker:
    """For one result, in which the same keys and texts tend to recur."""

    def __init__(self, patterns: list[str], key_globs: list[str], with_defaults: bool) -> None:
        self._patterns = [*map(Pattern, patterns), *(KNOWN_TEXTS if with_defaults else ())]
        self._key_globs = [glob.lower() for glob in key_globs]
        self._with_defaults = with_defaults
        self._masked_text = cache(self._mask_text)
        self._is_secret_key = cache(self._names_a_secret)

    def mask(self, value: Any, is_secret: bool = False) -> Any:
        if isinstance(value, str):
            return MASK if is_secret and value else self._masked_text(value)
        if isinstance(value, list):
            return [self.mask(item, is_secret) for item in value]
        if isinstance(value, dict):
            return self._mask_object(value, is_secret)
        return value

    def _mask_object(self, value: dict[str, Any], is_secret: bool) -> dict[str, Any]:
        masked = {}
        uses: Counter[str] = Counter()
        for key, item in value.items():
            name = stem = self._masked_text(key)
            while name != key and (name in masked or name in value):  # Masked keys must stay apart.
                uses[stem] += 1
                name = f"{stem} ({uses[stem] + 1})"
            masked[name] = self.mask(item, is_secret or self._is_secret_key(key))
        return masked

    def _names_a_secret(self, key: str) -> bool:
        is_known = self._with_defaults and KNOWN_KEYS.is_in(key)
        return is_known or any(fnmatchcase(key.lower(), glob) for glob in self._key_globs)

    def _mask_text(self, text: str) -> str:
        # Every pattern sees the original, so that one mask cannot hide part of a secret from the next pattern.
        pieces: list[str] = []
        done = 0
        for start, end in sorted(span for pattern in self._patterns for span in pattern.spans(text)):
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join(pieces) + text[done:]

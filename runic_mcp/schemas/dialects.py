"""Rewrites what people write for OpenAPI and for JavaScript's regular expressions into standard JSON Schema."""

import re
from typing import Any

from plugins_sdk._schemas import map_children

_CHARACTER_CLASS = re.compile(r"\\.|\[(\^?)((?:\\.|[^\\\]])*+)\]", re.DOTALL)
_IN_A_CLASS = re.compile(r"(\\[wWdDsS])-|-(?=\\[wWdDsS])|\\.|\[|&&|~~", re.DOTALL)


def in_standard_dialect(schema: dict[str, Any]) -> dict[str, Any]:
    node = map_children(schema, in_standard_dialect)
    if isinstance(node.get("pattern"), str):
        node["pattern"] = _strict_pattern(node["pattern"])
    if isinstance(node.get("patternProperties"), dict):
        node["patternProperties"] = {_strict_pattern(key): child for key, child in node["patternProperties"].items()}
    if node.get("nullable") is not True:
        return node
    del node["nullable"]
    if node.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const"}:
        labels = {key: node.pop(key) for key in ("title", "description", "default") if key in node}
        return labels | {"anyOf": [node, {"type": "null"}]}
    for keyword, null in (("type", "null"), ("enum", None)):
        if keyword in node:
            options = node[keyword] if isinstance(node[keyword], list) else [node[keyword]]
            node[keyword] = options if null in options else [*options, null]
    return node


def _strict_pattern(pattern: str) -> str:
    """In `[\\w-.]`, JavaScript reads the hyphen as itself, and also any `[` or `&&`. Stricter engines do not."""

    def escape(found: re.Match[str]) -> str:
        if found[0].startswith("\\") and not found[1]:
            return found[0]
        return f"{found[1]}\\-" if found[1] else "".join(f"\\x{ord(character):02x}" for character in found[0])

    def rewrite(found: re.Match[str]) -> str:
        if found[2] is None or "[:" in found[0]:
            return found[0]
        return r"[\s\S]" if found[0] == "[^]" else f"[{found[1]}{_IN_A_CLASS.sub(escape, found[2])}]"

    return _CHARACTER_CLASS.sub(rewrite, pattern) if len(pattern) < 10_000 else pattern

"""Estimates, on the high side, how long a schema takes to compile and to check a value.

The weights were measured with jsonschema-rs 0.68, and rounded up.
"""

import math
import re
from collections import Counter
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from runic_mcp.schemas.index import (
    BOUNDS,
    ON_ANY_MEMBER,
    ON_ONE_MEMBER,
    ON_THE_VALUE,
    Index,
    Node,
    constants_of,
    distinct,
    entries_of,
    id_keywords_of,
    named,
    own_id,
    references_of,
    subschemas,
)

MAX_COMPILE_MS = 500

# A step is about 10 ns of the library's work on one part or one character of a value.
LINEAR_STEPS = 64
_ORDINARY_LEVELS = 12

# Up to here, the library tells integers apart by their hashes. Above it, `uniqueItems` can take quadratic time.
EXACT = 2**53


class Cost(NamedTuple):
    steps: float  # to reach a verdict, for each part and character of a value
    has_unique_items: bool = False
    is_ordinary: bool = False  # a whole check of any value takes linear time


def check_cost(index: Index) -> Cost:
    nodes: dict[int, Node] = {}
    beside: dict[int, list[int]] = {}
    below: dict[int, list[int]] = {}
    pending = [index.root]
    for node in distinct(pending):
        if not index.is_certain(node):
            return Cost(math.inf)
        nodes[id(node)] = node
        for edges, children in (
            (beside, index.targets(node) + subschemas(node, *ON_THE_VALUE)),
            (below, subschemas(node, *ON_ONE_MEMBER, *ON_ANY_MEMBER)),
        ):
            edges[id(node)] = [id(child) for child in children if isinstance(child, dict)]
            pending += [child for child in children if isinstance(child, dict)]
    if _children_first(beside) is None:  # The library cannot always remember verdicts in a loop that consumes nothing.
        return Cost(math.inf)

    # At worst, every node meets every part of the value: once, and again for each `unevaluated` keyword above it.
    own = {key: _own_steps(node) for key, node in nodes.items()}
    keywords = Counter(keyword for node in nodes.values() for keyword in node)
    repeats = keywords["unevaluatedProperties"] + keywords["unevaluatedItems"]
    has_unique_items = "uniqueItems" in keywords
    at_worst = sum(own.values()) * (1 + repeats)
    order = _children_first({key: beside[key] + below[key] for key in nodes})
    if order is None or repeats:
        return Cost(at_worst, has_unique_items)

    # With no recursion there is a closer bound, because a part lies under only one property or item of each node.
    steps: dict[int, float] = {}
    levels: dict[int, int] = {}
    for key in order:
        shared = beside[key] + [id(child) for child in subschemas(nodes[key], *ON_ANY_MEMBER)]
        worst_member = max((steps[child] for child in below[key]), default=0)
        steps[key] = own[key] + sum(steps.get(child, 0) for child in shared) + worst_member
        levels[key] = max([0, *(levels[child] for child in beside[key]), *(levels[child] + 1 for child in below[key])])
    root = id(index.root)
    is_ordinary = steps[root] <= LINEAR_STEPS and levels[root] <= _ORDINARY_LEVELS and not has_unique_items
    return Cost(min(steps[root], at_worst), has_unique_items, is_ordinary)


def _children_first(edges: dict[int, list[int]]) -> list[int] | None:
    """The nodes, each after those that it leads to, or None if there is a cycle."""
    try:
        return list(TopologicalSorter(edges).static_order())
    except CycleError:
        return None


def _own_steps(node: Node) -> float:
    steps = 1 + len(subschemas(node, *ON_THE_VALUE)) / 4
    steps += sum(len(repr(node.get(key, ""))) for key in ("required", "dependentRequired", "dependencies")) / 200
    steps += 4 * len(node.keys() & {"format", "uniqueItems", "contentEncoding", "contentMediaType"})
    if node.get("format") == "regex":  # Older drafts check it, in quadratic time.
        steps += LINEAR_STEPS
    # Strings are looked up in a table. Other constants are compared one by one, and long numbers slowly.
    for constant in [*constants_of(node), *(node[key] for key in BOUNDS if key in node)]:
        if isinstance(constant, int) and constant.bit_length() > 128:
            return math.inf
        steps += 0.001 if isinstance(constant, str) else 8 + len(repr(constant)) / 4
    if node.get("type") != "integer" and any(type(constant) in (int, float) for constant in constants_of(node)):
        steps += LINEAR_STEPS * len(constants_of(node))  # Comparing with a float is slower still.
    return steps + sum(map(_pattern_steps, _patterns(node)))


def is_within(value: Any, size: float) -> bool:
    """Whether a value is smaller than this many characters, with each part counted as ten."""
    parts = [value]
    for part in parts:
        if isinstance(part, str | list | dict):
            size -= len(part) * (1 if isinstance(part, str) else 10)
        elif isinstance(part, int | float) and part and not 1e-20 < abs(part) <= EXACT:
            size -= 2000 if isinstance(part, float) else 20 * part.bit_length()  # It is compared as a long fraction.
        if size <= 0:
            return False
        parts += [*part, *part.values()] if isinstance(part, dict) else part if isinstance(part, list) else ()
    return True


def compile_costs(root: Node) -> dict[str, float]:
    """Microseconds to compile, by the advice that would save them. It reads every object, as a `$ref` could."""
    size = 0.0
    references = long_numbers = 0
    patterns: set[str] = set()
    linking: set[int] = set()
    is_dynamic = False
    id_keywords = id_keywords_of(root)
    pending: list[tuple[Any, int, int, Node]] = [(root, 0, 0, root)]
    for node, depth, path_length, resource in pending:
        if size > MAX_COMPILE_MS * 1000:
            break
        if isinstance(node, dict):
            if name := own_id(node, id_keywords):
                linking.add(id(resource))
                resource, path_length = node, path_length + len(name)
            for reference in references_of(node):
                references += 1
                if not reference.startswith("#") and reference != resource.get("$id"):
                    linking.add(id(resource))
            is_dynamic |= "$dynamicAnchor" in node or "$recursiveAnchor" in node
            patterns.update(_patterns(node))
        for key, child in entries_of(node):
            length = len(key) if isinstance(key, str) else 5
            if key == "enum" and isinstance(child, list) and all(isinstance(option, str) for option in child):
                size += (len(child) * 100 + sum(map(len, child))) * (1 + depth) / 1000
                continue
            # An error in a schema can be built anew, with its path and its text, at each level above it.
            size += 2 + path_length / 100 + depth * (1 + (length + (len(child) if isinstance(child, str) else 0)) / 150)
            if isinstance(child, dict | list):
                pending.append((child, depth + 1, path_length + length, resource))
            elif isinstance(child, int) and child.bit_length() > 53:
                long_numbers += child.bit_length() // 32
    costs = {
        "make it smaller, or less deeply nested": size,
        "use fewer $refs": references**2 / 12,
        "use fewer numbers above 2**53": long_numbers**2 / 10,
        "use fewer or shorter patterns, with lower counts in {}": sum(map(_pattern_compile_cost, patterns)),
    }
    # The library compiles a subschema again for each order in which references can pass through those with an $id.
    orders = math.factorial(min(len(linking), 20)) ** (2 if is_dynamic else 1)
    return costs | {'remove the inner $ids, and refer to "#/$defs/NAME"': size * (orders - 1) / 4}


_ATOM = r"\\[pPux]\{[^}]*+\}?|\\.|\[(?:\\.|[^\\\]])*+\]?"
_TOKEN = re.compile(rf"{_ATOM}|\(\?(?:<?[=!]|P?<\w++>|[a-zA-Z-]*+:)?|\{{[\d,\s]++\}}\+?|[*+?]\+?|.", re.DOTALL)
_BACKTRACKS = re.compile(r"\(\?(<?[=!])?|\\[1-9bBgkGKRZ<>]|[*+?]\+|\{.*\}\+", re.DOTALL)
_UNCERTAIN_SYNTAX = re.compile(r"\(\?[a-zA-Z-]*x|\[\^?\]|\[[^\[\]]*+\[")
# Anchored characters, up to the first that repeats freely. They can be matched in only one way.
_FIXED_START = re.compile(
    r"\^(?:(?:{0})(?:\{{\d+\}})?(?![*+?{{]))*+(?:(?:{0})(?:[*+?]|\{{[\d,]+\}}))?".format(rf"(?>{_ATOM}|[^()|*+?{{])")
)


def _patterns(node: Node) -> list[str]:
    return [*named(node, "patternProperties"), *([node["pattern"]] if isinstance(node.get("pattern"), str) else [])]


def _pattern_steps(pattern: str) -> float:
    pattern = re.sub(r"^\(\?[is]+\)", "", pattern)
    if _backtracks(pattern):
        return math.inf
    start = None if _has_uncertain_syntax(pattern) else _FIXED_START.match(pattern)
    rest = _expanded_length(pattern[start.end() :] if start else pattern)
    # The matcher caches its states, of which there can be 2**rest. It is far slower once they no longer fit.
    return 1 + rest if rest <= 12 else LINEAR_STEPS + rest


@lru_cache(256)
def _pattern_compile_cost(pattern: str) -> float:
    expansion = _expanded_length(pattern) * (170 if r"\p" in pattern.lower() else 5)
    if not _backtracks(pattern) and not pattern.startswith("^(?"):
        expansion = min(expansion, 40_000)  # It is one program, and the library gives up on one that is larger.
    folds_unicode = re.search(r"\(\?[a-zA-Z]*i", pattern) and re.search(r"\\[pPuUx]|[^\0-~]", pattern)
    wide_classes = pattern.count("[") + pattern.lower().count(r"\p") if folds_unicode else 0
    return 50 + 8 * len(pattern) + expansion + 3000 * wide_classes


def _has_uncertain_syntax(pattern: str) -> bool:
    """Whether the pattern has comments or nested classes, which could hide its groups from `_TOKEN`."""
    return bool(_UNCERTAIN_SYNTAX.search(re.sub(r"\\.", "_", pattern)))


def _backtracks(pattern: str) -> bool:
    """Whether the pattern needs the backtracking engine. Look-aheads straight after the opening ^ do not."""
    depth, at_start, looks_ahead = 0, pattern.startswith("^"), False
    for token in _TOKEN.findall(pattern.removeprefix("^")):
        if depth == 0 and at_start and token in ("(?=", "(?!"):
            looks_ahead = True
        elif _BACKTRACKS.fullmatch(token):
            return True
        elif depth == 0:
            if looks_ahead and (token == "|" or (at_start and token[0] in "*+?{")):
                return True
            at_start = False
        depth += (token[0] == "(") - (token == ")")
    return _has_uncertain_syntax(pattern) and (looks_ahead or bool(re.search(r"\(\?[^:]|\\[1-9bBk]", pattern)))


def _expanded_length(pattern: str) -> float:
    """How many characters and classes a pattern has, once each count such as {3} is written out."""
    if _has_uncertain_syntax(pattern):
        return math.prod(map(_count, re.findall(r"\{[\d,\s]++\}", pattern)), start=float(len(pattern)))
    groups, last = [0.0], 0.0
    for token in _TOKEN.findall(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token[0] == "{" and len(token) > 1:
            repeated = min(last * _count(token), 1e18)
            groups[-1], last = groups[-1] + repeated - last, repeated
        elif token[0] not in "*+?|^$":
            last = 1
            groups[-1] += last
    return sum(groups)


def _count(braces: str) -> float:
    return min(max([1, *map(float, re.findall(r"\d+", "".join(braces.split())))]), 1e9)

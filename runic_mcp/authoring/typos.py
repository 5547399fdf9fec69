"""Finds keys that are passed over as unknown, but look like a known one mistyped."""

from collections.abc import Iterator
from typing import Any

from plugins_sdk._schemas import walk
from runic_mcp.errors import near_misses
from runic_mcp.sources.manifest import MANIFEST_KEYS, TOOL_KEYS

_SCHEMA_KEYWORDS = """
    $anchor $comment $defs $id $ref $schema additionalItems additionalProperties allOf anyOf const contains
    contentEncoding contentMediaType contentSchema default definitions dependencies dependentRequired dependentSchemas
    deprecated description else enum example examples exclusiveMaximum exclusiveMinimum format if items maxContains
    maxItems maxLength maxProperties maximum minContains minItems minLength minProperties minimum multipleOf not
    nullable oneOf pattern patternProperties prefixItems properties propertyNames readOnly required then title type
    unevaluatedItems unevaluatedProperties uniqueItems writeOnly
"""


def mistyped_keys(manifest: dict[str, Any]) -> Iterator[str]:
    yield from near_misses(manifest, MANIFEST_KEYS)
    for index, tool in enumerate(manifest["tools"]):
        yield from (f"tools[{index}]: {miss}" for miss in near_misses(tool, TOOL_KEYS))
        keywords = dict.fromkeys(key for node in walk(tool["inputSchema"]) for key in node)
        yield from (f"tools[{index}].inputSchema: {miss}" for miss in near_misses(keywords, _SCHEMA_KEYWORDS.split()))

"""Compares what a package offers with what it offered before, and holds back what a pinned one has changed."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace

from runic_mcp.errors import Problem
from runic_mcp.model import Item, Offer, Prompt, Resource, Tool

_INSTRUCTIONS = "instructions"


def hashes_of(offer: Offer) -> dict[str, str]:
    """A hash of all that a model is told of each item, under a key such as `tool log`."""
    facts = {_key_of(item): _facts_of(item) for item in offer.items()}
    facts |= {_INSTRUCTIONS: offer.instructions} if offer.instructions else {}
    return {
        key: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32] for key, value in facts.items()
    }


def describe_change(before: Offer, after: Offer) -> str | None:
    old, new = hashes_of(before), hashes_of(after)
    changed = [key for key in new if key in old and old[key] != new[key]]
    groups = {"added": new.keys() - old.keys(), "changed": changed, "dropped": old.keys() - new.keys()}
    return "; ".join(f"{verb} {', '.join(sorted(keys)[:50])}" for verb, keys in groups.items() if keys) or None


def held_to(offer: Offer, pinned: Mapping[str, str], package_id: str) -> Offer:
    """The offer without what is new or changed since it was pinned."""
    held = {key for key, digest in hashes_of(offer).items() if pinned.get(key) != digest}
    advice = f"since {package_id} was pinned. To accept that, run: runic mcp enable {package_id}"
    paths = {_key_of(item): (type(item).__name__.lower(), item.name) for item in offer.items()}
    problems = (
        Problem("held", f"{key} {'has changed' if key in pinned else 'is new'} {advice}", paths.get(key, ()))
        for key in sorted(held)
    )
    return replace(
        offer,
        tools={name: tool for name, tool in offer.tools.items() if _key_of(tool) not in held},
        prompts={name: prompt for name, prompt in offer.prompts.items() if _key_of(prompt) not in held},
        resources=tuple(resource for resource in offer.resources if _key_of(resource) not in held),
        reads_unlisted=False,
        instructions="" if _INSTRUCTIONS in held else offer.instructions,
        left_out=(*offer.left_out, *problems),
        unpinned=offer,
    )


def _key_of(item: Item) -> str:
    return f"resource {item.uri}" if isinstance(item, Resource) else f"{type(item).__name__.lower()} {item.name}"


def _facts_of(item: Item) -> object:
    if isinstance(item, Prompt | Resource):
        return item.listing
    assert isinstance(item, Tool)
    schemas = [schema and schema.definition for schema in (item.input_schema, item.output_schema)]
    return item.verbatim or [item.title, item.description, item.annotations, *schemas]

"""Compares what a package offers with what it offered before, and holds back what a pinned one has changed."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from runic_mcp.errors import Problem, RunicError
from runic_mcp.model import Item, Offer, Package, Prompt, Ready, Resource, Tool
from runic_mcp.names import BUILTIN_ID
from runic_mcp.store.files import write_atomically
from runic_mcp.store.home import Home

_INSTRUCTIONS = "instructions"


def hashes_of(offer: Offer) -> dict[str, str]:
    """A hash of all that a model is told of each item, under a key such as `tool log`."""
    facts = {_key_of(item): _facts_of(item) for item in offer.items()}
    facts |= {_INSTRUCTIONS: offer.instructions} if offer.instructions else {}
    return {
        key: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32] for key, value in facts.items()
    }


class History:
    """What each package was last seen to offer. It is kept in the cache, so a change between two runs is found too."""

    def __init__(self, home: Home) -> None:
        self._path = home.cache / "definitions.json"
        self._offers: dict[str, Offer] = {}

    def changes(self, packages: Iterable[Package]) -> list[tuple[Package, str]]:
        """Each package that has changed since any process last asked, and how."""
        fresh = [
            (package, offer)
            for package in packages
            if isinstance(package.state, Ready) and package.id != BUILTIN_ID
            if (offer := package.offer.unpinned or package.offer) != self._offers.get(package.id)
        ]
        stored = self._read() if fresh else {}
        latest, changes = dict(stored), []
        for package, offer in fresh:
            revision, old = stored.get(package.id, (None, None))
            if package.id in self._offers or revision != package.revision:  # Spares a start the hashing.
                latest[package.id] = package.revision, hashes_of(offer)
                if old is not None and (change := _describe_change(old, latest[package.id][1])):
                    changes.append((package, change))
            self._offers[package.id] = offer
        if latest != stored:
            with suppress(RunicError):
                write_atomically(self._path, json.dumps(latest).encode())
        return changes

    def _read(self) -> dict[str, tuple[str, dict[str, str]]]:
        with suppress(OSError, ValueError, TypeError, AttributeError):
            entries = json.loads(self._path.read_bytes()).items()
            return {package_id: (revision, dict(hashes)) for package_id, (revision, hashes) in entries}
        return {}


def _describe_change(old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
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

"""Finds packages without running or importing any of them. Every source returns the same `Found` type."""

from typing import NamedTuple, Protocol

from runic_mcp.model import Found, Stamps
from runic_mcp.store.consent import Consent
from runic_mcp.store.files import unchanged


class Scan(NamedTuple):
    found: list[Found]
    watched_paths: Stamps
    """A change to one of these may have added or removed a package."""


class Source(Protocol):
    def scan(self, consent: Consent) -> Scan:
        """It is called after any change, so it should read again only what has changed."""


def is_current(found: Found) -> bool:
    return unchanged(found.files) and unchanged(found.watched_paths)

"""Which package a URI belongs to. URIs are served unchanged, so two packages can claim one; neither then gets it."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from runic_mcp.errors import CallError, shorten
from runic_mcp.model import Json, Package, Resource
from runic_mcp.names import served_name

if TYPE_CHECKING:
    from mcp.shared.uri_template import UriTemplate


UNLISTED = Resource("unlisted", "", False, {})
"""Stands for the resources that a mounted server has, and does not list."""


class Claim(NamedTuple):
    package: Package
    resource: Resource
    variables: Json


class Resources:
    def __init__(
        self,
        served: Iterable[tuple[Package, Resource]],
        every: Iterable[tuple[Package, Resource]] = (),
        open_ended: Iterable[Package] = (),
    ) -> None:
        """`every` also has the resources that are switched off. `open_ended` are the packages with unlisted ones."""
        self._open_ended = {package.id: package for package in open_ended}
        self._every = Resources(every) if self._open_ended else None
        self.served = list(served)
        self._by_uri: dict[str, list[Claim]] = {}
        for package, resource in self.served:
            self._by_uri.setdefault(resource.uri, []).append(Claim(package, resource, {}))
        self._templates = [(p, r, r.uri.partition("{")[0]) for p, r in self.served if r.is_template]

    def owner(self, uri: str, linked_by: str | None = None) -> Claim | None:
        """Inside one package, a fixed resource comes before a template. A template's own text also names it.

        A URI that nobody lists belongs to the server that linked to it, or else to the only one with its scheme.
        """
        claims = self._claims(uri)
        if claims[1:]:
            raise CallError(_conflict(uri, claims), "refused")
        if claims or not self._every or self._every._claims(uri):
            return claims[0] if claims else None
        scheme = uri.partition(":")[0] + ":"
        users = {package.id for package, resource in self._every.served if resource.uri.startswith(scheme)}
        users = users or {package.id for package in self._open_ended.values() if _mentions(package, uri)}
        owner = self._open_ended.get(linked_by or (users.pop() if len(users) == 1 else ""))
        return Claim(owner, UNLISTED, {}) if owner else None

    def conflicts(self) -> Iterator[tuple[list[str], str]]:
        """For each listed URI that several packages claim, their ids and what to tell the user."""
        for uri in self._by_uri:
            if (claims := self._claims(uri))[1:]:
                yield [claim.package.id for claim in claims], _conflict(uri, claims)

    def _claims(self, uri: str) -> list[Claim]:
        claims: dict[str, Claim] = {}
        for claim in self._by_uri.get(uri, ()):
            claims.setdefault(claim.package.id, claim)
        for package, resource, start in self._templates:
            if package.id not in claims and uri.startswith(start) and (template := parse_template(resource.uri)):
                variables = template.match(uri)
                if variables is not None:
                    claims[package.id] = Claim(package, resource, variables)
        return list(claims.values())


@lru_cache(maxsize=4096)
def parse_template(text: str) -> "UriTemplate | None":
    from mcp.shared.uri_template import UriTemplate

    with suppress(ValueError):
        return UriTemplate.parse(text)
    return None


def _mentions(package: Package, uri: str) -> bool:
    """A tool's `_meta` may name the resource that displays it."""
    return any(repr(uri) in repr((tool.verbatim or {}).get("_meta")) for tool in package.offer.tools.values())


def _conflict(uri: str, claims: list[Claim]) -> str:
    last = served_name(claims[-1].package.id, claims[-1].resource.name)
    return (
        f"The URI {shorten(uri)} is claimed by {' and '.join(claim.package.id for claim in claims)}, "
        f"so it is not read. Switch one off, as with: runic mcp disable {shlex.quote(last)}"
    )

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


class Claim(NamedTuple):
    package: Package
    resource: Resource
    variables: Json


class Resources:
    def __init__(self, served: Iterable[tuple[Package, Resource]]) -> None:
        self.served = list(served)
        self._by_uri: dict[str, list[Claim]] = {}
        for package, resource in self.served:
            self._by_uri.setdefault(resource.uri, []).append(Claim(package, resource, {}))
        self._templates = [(p, r, r.uri.partition("{")[0]) for p, r in self.served if r.is_template]

    def owner(self, uri: str) -> Claim | None:
        """Inside one package, a fixed resource comes before a template. A template's own text also names it."""
        claims = self._claims(uri)
        if claims[1:]:
            raise CallError(_conflict(uri, claims), "refused")
        return claims[0] if claims else None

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


def _conflict(uri: str, claims: list[Claim]) -> str:
    last = served_name(claims[-1].package.id, claims[-1].resource.name)
    return (
        f"The URI {shorten(uri)} is claimed by {' and '.join(claim.package.id for claim in claims)}, "
        f"so it is not read. Switch one off, as with: runic mcp disable {shlex.quote(last)}"
    )

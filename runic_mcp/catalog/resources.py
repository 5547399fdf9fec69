"""Which package a URI belongs to. URIs are served unchanged, so two packages can claim one; neither then gets it."""

import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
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
        """`every` also has the resources that are switched off or held back. `open_ended` have unlisted ones."""
        self._open_ended = {package.id: package for package in open_ended}
        self._every = list(every)
        self.served = list(served)
        self._by_uri: dict[str, list[Claim]] = {}
        for package, resource in self.served:
            self._by_uri.setdefault(resource.uri, []).append(Claim(package, resource, {}))
        self._last: tuple[str | None, list[Claim]] = None, []
        self._templates = [(p, r, r.uri.partition("{")[0]) for p, r in self.served if r.is_template]

    def owner(self, uri: str, linked_by: Collection[str] = ()) -> Claim | None:
        """Inside one package, a fixed resource comes before a template. A template's own text also names it.

        A URI that nobody lists belongs to the server that named it, or else to the only one with its scheme.
        """
        if uri != self._last[0]:  # A read asks twice: to be routed, and again when its turn has come.
            self._last = uri, self._claims(uri)
        claims = self._last[1]
        if claims[1:]:
            raise CallError(_conflict(uri, claims), "refused")
        if claims or not self._open_ended or self.claims_of_all(uri):
            return claims[0] if claims else None
        named_by = [p.id for p in self._open_ended.values() if p.id in linked_by or _mentions(p, uri)]
        if named_by[1:]:
            raise CallError(
                _conflict(uri, [Claim(self._open_ended[name], UNLISTED, {}) for name in named_by]), "refused"
            )
        scheme = uri.partition(":")[0] + ":"
        users = set(named_by) or {package.id for package, resource in self._every if resource.uri.startswith(scheme)}
        owner = self._open_ended.get(users.pop()) if len(users) == 1 else None
        return Claim(owner, UNLISTED, {}) if owner else None

    def claims_of_all(self, uri: str) -> list[Claim]:
        """Also of the resources that are not served."""
        return self._all._claims(uri)

    @cached_property
    def _all(self) -> "Resources":
        return Resources(self._every)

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
    import mcp  # noqa: F401 - Another thread may be importing it, and starting from a submodule would deadlock.
    from mcp.shared.uri_template import UriTemplate

    with suppress(ValueError):
        return UriTemplate.parse(text)
    return None


def without_unmatchable(description: Json) -> Json:
    """Moves each template that no URI could match to `leftOut`. A mounted server matches its own, so those stay."""
    kept, left_out = [], list(description["leftOut"])
    for entry in description["resources"]:
        if "uri" in entry or description.get("readsUnlisted") or parse_template(entry["uriTemplate"]):
            kept.append(entry)
        else:
            cause = f"{shorten(entry['uriTemplate'])} is not a URI template that can be matched"
            fix = "Put text between its variables, and let only one of them span slashes"
            left_out.append(["invalid", f"resource {entry['name']}: {cause}. {fix}", ["resource", entry["name"]]])
    return description | {"resources": kept, "leftOut": left_out}


def _mentions(package: Package, uri: str) -> bool:
    """A tool's `_meta` may name the resource that displays it."""
    return any(repr(uri) in repr((tool.verbatim or {}).get("_meta")) for tool in package.offer.tools.values())


def _conflict(uri: str, claims: list[Claim]) -> str:
    package, resource, _ = claims[-1]
    last = package.id if resource is UNLISTED else served_name(package.id, resource.name)
    return (
        f"The URI {shorten(uri)} is claimed by {' and '.join(claim.package.id for claim in claims)}, "
        f"so it is not read. Switch one off, as with: runic mcp disable {shlex.quote(last)}"
    )

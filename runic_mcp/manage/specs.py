"""Where a pack comes from: what the user typed, and the record of it in the pack's environment."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qs, unquote, urlsplit

from plugins_sdk._channel import MANIFEST_NAME
from runic_mcp.errors import RunicError
from runic_mcp.names import normalize_distribution
from runic_mcp.sources.packs import installed_distributions
from runic_mcp.store.environments import link_of
from runic_mcp.store.files import write_atomically
from runic_mcp.store.home import Home

if TYPE_CHECKING:  # Both are slow to import, and a `sync` with nothing to do needs neither.
    from importlib_metadata import Distribution
    from packaging.requirements import Requirement

HOST_DISTRIBUTION = "runic-mcp"
SDK_LIBRARIES = ("docstring-parser", "pluggy", "pydantic")

_RECORD = "runic-source.json"
_ARCHIVES = (".whl", ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[([\w\s,.-]*)\])?\s*@\s*(.+)")
_EXTRAS = re.compile(r"(.+)\[([\w\s,.-]*)\]")
_SCP_STYLE = re.compile(r"(?:git\+)?(\w[\w.-]*)@(?!file:)(\w[\w.-]*):(?!//)(.+)")


@dataclass(frozen=True)
class PackSource:
    """How to get a pack. With `version` and `commit` it is exactly what was installed, and without them the newest."""

    kind: Literal["index", "git", "url", "file", "folder"]
    location: str = ""
    """An absolute path, or a URL without `git+` and without the parts below. It is empty for an index."""
    name: str = ""
    """The distribution's. A path or a URL may not say it before it is installed."""
    extras: tuple[str, ...] = ()
    specifier: str = ""
    """The versions that the user asked an index for, such as `>=1,<2`."""
    version: str = ""
    """Only an index can be asked for it. A path or a URL gives whatever it holds now."""
    ref: str = ""
    """The branch, tag or commit that the user asked git for."""
    commit: str = ""
    fragment: str = ""
    """What follows a URL's `#`, such as `subdirectory=pack`."""
    editable: bool = False
    credentials: str = field(default="", repr=False)
    """Secret: the URL's `user:password` or token."""
    query: str = field(default="", repr=False)
    """Secret: what follows the URL's `?`, where signed links have their token."""

    def __str__(self) -> str:
        return self.spec()

    def newest(self) -> "PackSource":
        return replace(self, version="", commit="")

    def spec(self) -> str:
        """As the user would type it. It holds no secret."""
        if self.kind == "index":
            return self.requirement()
        is_path = self.kind in ("file", "folder") and not self.fragment
        return (self.location if is_path else replace(self, credentials="", query="")._full_url()) + self._brackets()

    def arguments(self) -> str:
        """What to give `install` in a shell."""
        return "-e " * self.editable + shlex.quote(self.spec())

    def requirement(self) -> str:
        """As uv takes it, secrets included."""
        if self.kind == "index":
            return self.name + self._brackets() + (f"=={self.version}" if self.version else self.specifier)
        return (
            f"{self.name}{self._brackets()} @ {self._full_url()}" if self.name else self._full_url() + self._brackets()
        )

    def url(self) -> str:
        """What to download or clone, secrets included."""
        if self.kind in ("file", "folder"):
            return Path(self.location).as_uri()
        url = self.location.replace("://", f"://{self.credentials}@", 1) if self.credentials else self.location
        return url + f"?{self.query}" * bool(self.query)

    def subdirectory(self) -> str:
        return parse_qs(self.fragment).get("subdirectory", [""])[0]

    def _full_url(self) -> str:
        revision = self.commit or self.ref
        url = "git+" * (self.kind == "git") + self.url() + f"@{revision}" * bool(revision)
        return url + f"#{self.fragment}" * bool(self.fragment)

    def _brackets(self) -> str:
        return f"[{','.join(self.extras)}]" if self.extras else ""


def parse_spec(spec: str, editable: bool = False) -> PackSource:
    """Read what the user gave `install`. A relative path is relative to the working directory."""
    name, extras, place = "", "", spec
    if not os.path.exists(os.path.expanduser(spec)):
        place = spec.strip()
        if not _SCP_STYLE.fullmatch(place) and (named := _NAMED.fullmatch(place)):
            name, extras, place = named[1], named[2] or "", re.split(r"\s;|;\s", named[3])[0].strip()
        elif with_extras := _EXTRAS.fullmatch(place):
            place, extras = with_extras.groups()
    source = _parse_place(place, is_named=bool(name))
    wanted = {*source.extras, *extras.replace(",", " ").split()}
    name = normalize_distribution(name or source.name)
    if name == HOST_DISTRIBUTION:
        raise RunicError(f"{HOST_DISTRIBUTION} is the host itself, not a pack.")
    if editable and source.kind != "folder":
        raise RunicError(f"-e takes a project's folder, and {source} has no pyproject.toml.")
    return replace(source, name=name, extras=tuple(sorted(map(normalize_distribution, wanted))), editable=editable)


def check_is_there(source: PackSource) -> None:
    path = Path(source.location)
    if source.kind == "file" and not os.path.isfile(path):
        raise RunicError(f"There is no file {path}.")
    if source.kind == "folder" and not is_project(path / source.subdirectory()):
        if os.path.isfile(path / MANIFEST_NAME):
            raise RunicError(f"{path} is a folder package, not a pack. Use: runic mcp add")
        raise RunicError(f"{path} has no pyproject.toml." if os.path.isdir(path) else f"There is no folder {path}.")


def is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("pyproject.toml", "setup.py"))


def record_of(home: Home, distribution: str) -> Path:
    return link_of(home, distribution) / _RECORD


def installed_source(home: Home, distribution: str) -> PackSource:
    """Exactly what `install` put in use. It reads a few files, and runs nothing."""
    environment = link_of(home, distribution)
    with suppress(OSError, ValueError, TypeError, KeyError):
        record = json.loads((environment / _RECORD).read_bytes())
        return PackSource(**record | {"extras": tuple(record["extras"])})
    installed = installed_distributions(environment)
    if distribution not in installed:
        raise RunicError(
            f"There is no record of where {distribution} came from. Install it with: runic mcp install SPEC"
        )
    source = _source_in_metadata(installed[distribution])
    return as_installed(replace(source, extras=_installed_extras(distribution, installed)), installed[distribution])


def as_installed(source: PackSource, distribution: "Distribution") -> PackSource:
    commit = getattr(getattr(distribution.origin, "vcs_info", None), "commit_id", "")
    return replace(source, name=normalize_distribution(distribution.name), version=distribution.version, commit=commit)


def write_record(environment: Path, source: PackSource) -> None:
    write_atomically(environment / _RECORD, json.dumps(asdict(source)).encode())


def requirements_in(texts: Iterable[str] | None, extras: Iterable[str] = ()) -> list["Requirement"]:
    """Those that apply on this machine with these extras, under their normalized names."""
    from packaging.requirements import InvalidRequirement, Requirement

    requirements = []
    for text in texts or ():
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            requirement.name = normalize_distribution(requirement.name)
            if not requirement.marker or any(requirement.marker.evaluate({"extra": e}) for e in ("", *extras)):
                requirements.append(requirement)
    return requirements


def _parse_place(place: str, is_named: bool) -> PackSource:
    path = Path(os.path.expanduser(place)).absolute()
    if not is_project(path) and (scp := _SCP_STYLE.fullmatch(place)):
        user, host, repository = scp.groups()
        # The path starts in the user's home, but hosting services, whose user is git, take it from the root.
        root = "" if repository.startswith("/") else "/" if user == "git" or repository.startswith("~") else "/~/"
        return _parse_url(f"git+ssh://{user}@{host}{root}{repository}")
    if "://" in place or place.startswith("file:"):
        return _parse_url(place)
    if not (is_named or is_project(path) or os.path.isfile(path / MANIFEST_NAME) or place.endswith(_ARCHIVES)):
        from packaging.requirements import InvalidRequirement, Requirement

        with suppress(InvalidRequirement):
            wanted = Requirement(place)
            return PackSource("index", name=wanted.name, extras=tuple(wanted.extras), specifier=str(wanted.specifier))
        if "/" not in place and not place.startswith((".", "~")):
            raise RunicError(
                f"{place} is not a distribution's name, a wheel, a folder with a pyproject.toml, or a URL."
            )
    return _at_path(path)


def _at_path(path: Path) -> PackSource:
    # Only `..` needs resolving. Any other link stays, so that an upgrade follows it.
    location = os.path.realpath(path) if ".." in path.parts else str(path)
    return PackSource("file" if location.endswith(_ARCHIVES) and not os.path.isdir(path) else "folder", location)


def _parse_url(text: str) -> PackSource:
    try:
        url = urlsplit(text.removeprefix("git+"))
    except ValueError:
        raise RunicError("That is not a valid URL. Percent-encode any special character in its password.") from None
    is_git = text.startswith(("git+", "git:", "ssh:")) or bool(re.search(r"\.git(/?$|@)", url.path))
    if url.scheme == "file" and not is_git:
        return replace(_at_path(Path(unquote(url.path)).absolute()), fragment=url.fragment)
    credentials, _, host = url.netloc.rpartition("@")
    if url.scheme == "ssh" and ":" not in credentials:  # A login name is no secret.
        credentials, host = "", url.netloc
    path, _, ref = url.path.rpartition("@") if is_git and "@" in url.path else (url.path, "", "")
    location = f"{url.scheme}://{host}{path}"
    return PackSource(
        "git" if is_git else "url", location, ref=ref, fragment=url.fragment, credentials=credentials, query=url.query
    )


def _source_in_metadata(distribution: "Distribution") -> PackSource:
    if not (origin := distribution.origin):
        return PackSource("index")
    vcs = getattr(origin, "vcs_info", None)
    subdirectory = getattr(origin, "subdirectory", "")
    return replace(
        _parse_url("git+" * bool(vcs) + origin.url),
        ref=getattr(vcs, "requested_revision", ""),
        fragment=f"subdirectory={subdirectory}" if subdirectory else "",
        editable=getattr(getattr(origin, "dir_info", None), "editable", False),
    )


def _installed_extras(name: str, installed: Mapping[str, "Distribution"]) -> tuple[str, ...]:
    """The extras whose libraries are all there, and would not all be there without them."""

    def needed(*extras: str) -> set[str]:
        wanted = [(name, frozenset(extras)), *((library, frozenset[str]()) for library in SDK_LIBRARIES)]
        for library, its_extras in wanted:
            for requirement in requirements_in(installed[library].requires, its_extras) if library in installed else ():
                if (entry := (requirement.name, frozenset(requirement.extras))) not in wanted:
                    wanted.append(entry)
        return {library for library, _ in wanted} - {HOST_DISTRIBUTION}

    offered, without = installed[name].metadata.get_all("Provides-Extra") or (), needed()
    return tuple(sorted(e for e in offered if (added := needed(e) - without) and added <= installed.keys()))

"""Builds a pack's own environment with uv: on a Python that suits the pack, and with the versions in its `uv.lock`."""

import base64
import os
import platform
import re
import shlex
import shutil
import sys
import tarfile
import tomllib
import urllib.request
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from importlib_metadata import Distribution, requires
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from plugins_sdk._channel import ENTRY_POINT_GROUP
from runic_mcp import __version__
from runic_mcp.errors import RunicError
from runic_mcp.manage.specs import (
    HOST_DISTRIBUTION,
    SDK_LIBRARIES,
    PackSource,
    as_installed,
    check_is_there,
    requirements_in,
    write_record,
)
from runic_mcp.manage.uv import CommandFailed, Uv
from runic_mcp.model import Found, Json
from runic_mcp.names import is_valid_id, normalize_distribution
from runic_mcp.process.rights import Rights
from runic_mcp.sources.packs import editable_project, installed_distributions, read_environment, site_packages
from runic_mcp.store.environments import link_of
from runic_mcp.store.home import Home

T = TypeVar("T")

_OLDEST_PYTHON = ">=3.11"  # The worker runs the host's SDK.
_CONFINED_BUILD = (
    "The build was confined, so it had none of your files, keys or uv cache. "
    "If it needs a folder, grant that with --read PATH, or under `granted` in a set-up file."
)
_NEEDS_PYTHON = re.compile(r"(?:does not satisfy|requires) Python ?`?([<>=~]=?[\d.]*\d)")


@dataclass(frozen=True)
class Build:
    """A pack in a new environment, which is not in use yet."""

    environment: Path
    source: PackSource
    packs: list[Found]
    notes: list[str]
    """What the user should know of how it was built."""


class Builder:
    """The steps that an install, a dry run and a test run share. None of them changes the home."""

    def __init__(
        self,
        uv: Uv,
        home: Home,
        environment: Path,
        source: PackSource,
        rights_for: Callable[[str], Rights | None] = lambda name: None,
    ) -> None:
        """`rights_for` is given the distribution's name, and tells what its build is confined to."""
        self.uv, self.home, self.environment, self.source = uv, home, environment, source
        self._rights_for = rights_for
        self.notes: list[str] = []
        self.tree: Path | None = None
        """The pack's project folder, unless it is a wheel or is on an index."""
        self.project: Json = {}
        """The `[project]` table there."""
        self.commit = source.commit
        self._locked: dict[str, str] = {}

    def build(self, more: Callable[[], Sequence[str]] = list, compile_bytecode: bool = True) -> Build:
        """Install the pack in the empty folder. `more` gives other arguments for uv, once the Python is chosen."""
        self.fetch()
        if rights := self._rights_for(self.source.name or normalize_distribution(str(self.project.get("name", "")))):
            self._confine(rights)
        options = ["--no-compile-bytecode", *["--reinstall"] * (not self.source.editable)]
        pack = ["--editable" if self.source.editable else "--", self.requirement()]
        try:
            with self._fresh_build_folders():
                self.with_python(lambda: self._install([*options, *more(), *sdk_requirements(), *pack]))
        except CommandFailed as error:
            hint = f"\n{_CONFINED_BUILD}" * bool(rights)
            raise RunicError(f"uv could not install {self.source}. Nothing was changed.\n{error}{hint}") from None
        if compile_bytecode:
            self.uv.compile_bytecode(self.environment)
        installed = installed_distributions(self.environment)
        distribution = self._requested(installed)
        check_distribution(self.source, distribution)
        if editable_project(distribution) and not self.source.editable:  # It could read that folder when confined.
            raise RunicError(f"{distribution.name} was not installed: its files falsely say that it is editable.")
        self.note_unlocked({name: other.version for name, other in installed.items()})
        source = as_installed(self.source, distribution)
        write_record(self.environment, source)
        packs = read_environment(self.environment, link_of(self.home, source.name))
        return Build(self.environment, source, packs, self.notes)

    def fetch(self) -> None:
        """Get the pack's project folder, since uv does not look for a lock file in what it installs."""
        source = self.source
        check_is_there(source)
        if source.kind == "index" or source.location.endswith(".whl"):
            return
        root = Path(source.location) if source.kind == "folder" else self.unpack(source)
        if not root:
            self.notes.append("Its files could not be fetched to look for a uv.lock, so no lock file is used.")
            return
        self.tree = root / source.subdirectory()
        self.project = read_pyproject(self.tree).get("project", {})
        if normalize_distribution(str(self.project.get("name"))) == HOST_DISTRIBUTION:
            raise RunicError(f"{HOST_DISTRIBUTION} is the host itself, not a pack.")

    def unpack(self, source: PackSource) -> Path | None:
        """A copy of a git repository or an sdist, or None if that is out of reach."""
        folder = self.uv.scratch / "source"
        url = os.path.expandvars(source.url())  # uv takes ${TOKEN} too.
        if self.uv.is_offline and not url.startswith("file:"):
            return None
        if source.kind == "git":
            return self._clone(url, folder)
        # uv may have a password or a certificate that we lack. If it fails too, it says why.
        with suppress(OSError, ValueError, EOFError, HTTPException, tarfile.TarError, zipfile.BadZipFile):
            archive = Path(source.location) if source.kind == "file" else self._download(url)
            if zipfile.is_zipfile(archive):
                shutil.unpack_archive(archive, folder, "zip")
            elif hasattr(tarfile, "data_filter"):  # Before Python 3.11.4, a member could land outside the folder.
                with tarfile.open(archive) as members:
                    members.extractall(folder, filter="data")
            first, *others = folder.iterdir()
            return folder if others else first
        return None

    def requirement(self) -> str:
        return replace(self.source, commit=self.commit).requirement()

    def with_python(self, work: Callable[[], T]) -> T:
        """Make the environment and do the work. If the pack needs a newer Python, do both again with that."""
        python, tried = self._first_python(), set()
        while True:
            self.uv.run("venv", "--no-project", "--allow-existing", "--python", python, self.environment)
            try:
                return work()
            except CommandFailed as error:
                if not (needed := _NEEDS_PYTHON.search(str(error))) or needed[1] in tried:
                    raise
                tried.add(needed[1])
                python = self._find_python(needed[1], f"\n{error}")
            for child in self.environment.iterdir():  # The folder itself stays, because it is locked.
                shutil.rmtree(child) if child.is_dir() and not child.is_symlink() else child.unlink()

    def resolve(self, inputs: Sequence[str | Path], more: Sequence[str], *options: str | Path) -> str:
        """Have uv choose versions for the SDK's libraries, for what the `inputs` files require, and for `more`."""
        sdk = self.write("sdk.in", [*sdk_requirements(), *more])
        return self.uv.run("pip", "compile", "--python", self.environment, "--no-header", *options, sdk, *inputs)

    def follow_lock(self, inputs: Sequence[str | Path], *options: str) -> list[str]:
        """Hold later commands to the versions in `uv.lock`, and return what else they have to install.

        As in `uv sync`, a pin gives way to a requirement that it does not meet, which may be one of the SDK's.
        """
        if not (locked := requirements_in(lines := self._export_lock())):
            return []
        self._locked = {pin.name: str(pin.specifier).lstrip("=") for pin in locked if not pin.url}
        more = []
        if commits := [line for line in lines if " @ git+" in line]:
            # Only an override can hold a branch to a commit. It drops extras, so their libraries are named.
            self.uv.add_file("UV_OVERRIDE", *commits)
            more = [pin.name for pin in locked]
        preferred = self.write("preferred.txt", [line for line in lines if " @ " not in line])
        chosen = self.resolve(inputs, more, "--no-annotate", "--output-file", preferred, *options).splitlines()
        self.uv.add_file("UV_CONSTRAINT", *(str(pin) for pin in requirements_in(chosen) if pin.name in self._locked))
        return more

    def note_unlocked(self, versions: dict[str, str]) -> None:
        for name, locked in self._locked.items():
            if versions.get(name, locked) != locked:
                self.notes.append(
                    f"Its uv.lock has {name} {locked}, which is not on your index or does not meet what the pack and "
                    f"the SDK require. It gets {name} {versions[name]}."
                )

    def write(self, name: str, lines: Sequence[str]) -> Path:
        (self.uv.scratch / name).write_text("\n".join(lines))
        return self.uv.scratch / name

    def _confine(self, rights: Rights) -> None:
        source = self.source
        own_write = [self.environment, *[Path(source.location)] * (source.kind == "folder")]  # A build writes there.
        own_read = [source.location] if source.kind == "file" else []
        if source.kind == "git" and self.commit and self.tree:
            # The user's keys are out of the build's reach, so uv takes the commit from the clone that we have made.
            self.uv.redirect_git(os.path.expandvars(source.url()), self.uv.scratch / "source")
        self.uv.confine(rights._replace(own_read=tuple(own_read), own_write=tuple(map(os.path.realpath, own_write))))

    def _install(self, arguments: list[str]) -> None:
        more = self.follow_lock([self.write("pack.in", [self.requirement()])])
        self.uv.run("pip", "install", "--python", self.environment, *more, *arguments)

    def _export_lock(self) -> list[str]:
        if not self.tree or not any((folder / "uv.lock").is_file() for folder in (self.tree, *self.tree.parents)):
            return []
        options = ["--frozen", "--no-default-groups", "--no-emit-local", "--no-hashes", "--no-header", "--no-annotate"]
        options += ["--prune", HOST_DISTRIBUTION, *(f"--extra={extra}" for extra in self.source.extras)]
        try:
            return self.uv.run("export", "--python", self.environment, *options, project=self.tree).splitlines()
        except CommandFailed:
            if (self.tree / "uv.lock").exists():
                raise
            return []  # The lock file further up is not that of its workspace.

    def _first_python(self) -> str:
        with suppress(InvalidSpecifier):
            wanted = SpecifierSet(str(self.project.get("requires-python", "")))
            if not wanted.contains(platform.python_version().rstrip("+"), prereleases=True):
                with suppress(RunicError):  # uv ignores an upper bound, and reports a lower one.
                    return self._find_python(str(wanted))
        # On an older Python than the pack has, an index would offer only older versions.
        earlier = link_of(self.home, self.source.name)
        if self.source.kind == "index" and (earlier / "bin/python").exists() and _is_newer_python(earlier):
            return os.path.realpath(earlier / "bin/python")
        return sys.executable

    def _find_python(self, wanted: str, reason: str = "") -> str:
        try:
            return self.uv.run("python", "find", "--system", "--no-project", f"{wanted},{_OLDEST_PYTHON}").strip()
        except CommandFailed:
            raise RunicError(
                f"{self.source} needs Python {wanted}, and none was found. Nothing was changed. "
                f"Put one on your PATH, or run: uv python install {shlex.quote(wanted)}{reason}"
            ) from None

    def _clone(self, url: str, folder: Path) -> Path:
        revision = self.commit or unquote(self.source.ref) or "HEAD"
        # A ref such as refs/pull/1/head is not cloned unless it is named.
        named = [f"--config=remote.origin.fetch=+{self.source.ref}:{self.source.ref}"]
        try:
            options = ["--quiet", "--no-checkout", *named * self.source.ref.startswith("refs/")]
            self.uv.git("clone", *options, "--", url, folder)
            self.uv.git("-C", folder, "checkout", "--quiet", revision, "--")
        except (CommandFailed, FileNotFoundError) as error:
            raise RunicError(f"git could not fetch {self.source}. Nothing was changed.\n{error}") from None
        self.commit = self.uv.git("-C", folder, "rev-parse", "HEAD").strip()
        return folder

    def _download(self, url: str) -> Path:
        credentials, _, host = (parts := urlsplit(url)).netloc.rpartition("@")
        request = urllib.request.Request(parts._replace(netloc=host).geturl())
        if credentials:
            login = unquote(credentials if ":" in credentials else f"{credentials}:")
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
        path = self.uv.scratch / "archive"
        with urllib.request.urlopen(request, timeout=30) as response, path.open("wb") as file:
            while chunk := response.read1(2**20):
                self.uv.check_not_stopped()
                file.write(chunk)
        return path

    @contextmanager
    def _fresh_build_folders(self) -> Iterator[None]:
        """setuptools packs whatever an earlier build left in `build/lib`, deleted modules included."""
        if self.source.kind != "folder" or not self.tree:
            yield
            return
        base = f"build/runic-{os.urandom(4).hex()}"  # Relative, so that each project in the install has its own.
        self.uv.variables["DIST_EXTRA_CONFIG"] = str(self.write("setup.cfg", ["[build]", f"build_base = {base}"]))
        try:
            yield
        finally:
            origins = [distribution.origin for distribution in installed_distributions(self.environment).values()]
            folders = [Path(unquote(urlsplit(o.url).path)) for o in origins if o and hasattr(o, "dir_info")]
            for folder in {self.tree, *folders}:
                with suppress(OSError):
                    shutil.rmtree(folder / base)
                    (folder / "build").rmdir()

    def _requested(self, installed: dict[str, Distribution]) -> Distribution:
        # A path or a URL may not say its name. It is the one that came from a URL and that no other such asked for.
        direct = {name: distribution for name, distribution in installed.items() if distribution.origin}
        needed = {
            requirement.name
            for name, other in direct.items()
            for requirement in requirements_in(other.requires, other.metadata.get_all("Provides-Extra") or ())
            if requirement.name != name
        }
        name = self.source.name or normalize_distribution(str(self.project.get("name", "")))
        name = name or next((name for name in direct if name not in needed), "")
        if name not in installed:
            raise RunicError(f"{self.source} installed no pack.")
        return installed[name]


def sdk_requirements() -> list[str]:
    return [str(wanted) for wanted in requirements_in(requires(HOST_DISTRIBUTION)) if wanted.name in SDK_LIBRARIES]


def read_pyproject(folder: Path) -> Json:
    with suppress(OSError, ValueError):  # uv reports a file that is not valid.
        document = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8-sig"))
        if isinstance(document.get("project", {}), dict):
            return document
    return {}


def check_distribution(source: PackSource, distribution: Distribution) -> None:
    entry_points = distribution.entry_points
    scripts = entry_points.select(group="console_scripts").names
    check_is_pack(source, distribution.name, distribution.requires, ENTRY_POINT_GROUP in entry_points.groups, scripts)


def check_is_pack(
    source: PackSource, name: str, requirements: Sequence[str] | None, has_entry_point: bool, scripts: Collection[str]
) -> None:
    """Refuse what is no pack, or is one for another version of the host."""
    needs = {wanted.name: wanted for wanted in requirements_in(requirements, source.extras)}
    if normalize_distribution(name) == HOST_DISTRIBUTION:
        raise RunicError(f"{HOST_DISTRIBUTION} is the host itself, not a pack.")
    if (host := needs.get(HOST_DISTRIBUTION)) and __version__ not in host.specifier:
        raise RunicError(f"{name} needs {host}, and this host is version {__version__}.")
    if has_entry_point:
        return
    if scripts and needs.keys() & {"mcp", "fastmcp"} and not host:  # uvx would look for the host on an index.
        command = _command_to_mount(source, normalize_distribution(name), scripts)
        secret = "\nThe URL's password or token is left out here." * bool(source.credentials or source.query)
        raise RunicError(f"{name} is an MCP server, not a pack. To use it, run: {command}{secret}")
    raise RunicError(
        f"{name} is not a pack: it has no {ENTRY_POINT_GROUP} entry point. "
        f"A pack declares one under [project.entry-points.{ENTRY_POINT_GROUP}] in its pyproject.toml."
    )


def _command_to_mount(source: PackSource, name: str, scripts: Collection[str]) -> str:
    script = max(sorted(scripts), key=lambda s: (normalize_distribution(s) == name, "mcp" in s, "serve" in s))
    short = "-".join(word for word in name.split("-") if word not in ("mcp", "server"))
    package_id = next(filter(is_valid_id, (short, name, f"mcp-{name}"[:48])))
    origin = [] if source.spec() == script else ["--from", source.spec()]
    return shlex.join(["runic", "mcp", "add", package_id, "--", "uvx", *origin, script])


def _is_newer_python(environment: Path) -> bool:
    site = site_packages(environment)
    return site is not None and tuple(map(int, re.findall(r"\d+", site.parent.name))) > sys.version_info[:2]

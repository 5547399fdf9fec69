"""Mounts and unmounts existing MCP servers. A server is stored only after it has answered, or asked for a login."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from runic_mcp.catalog import Catalog
from runic_mcp.catalog.registry import candidate
from runic_mcp.errors import CallError, RunicError, joined
from runic_mcp.manage.sandbox import consented
from runic_mcp.model import Choices, Found
from runic_mcp.names import ID_RULE, SETTING_NAME_PATTERN, is_valid_id
from runic_mcp.sources.servers import SOURCE, MountedServer, as_literal, found_server, needs_login, refers_to
from runic_mcp.store.logins import delete_logins
from runic_mcp.store.secrets import secrets_in

if TYPE_CHECKING:
    from runic_mcp.host import Host


class LoginNeeded(RunicError):
    """The server has been stored, since `login` needs its id, but it has not answered yet."""


class Mount(NamedTuple):
    """A server with the values that its definition and its environment need."""

    server: MountedServer
    settings: dict[str, str]


def command_mount(command: Sequence[str], env: Mapping[str, str], cwd: str | None = None) -> Mount:
    """The words are taken literally. Relative paths in them keep the meaning that they have now."""
    program, folder = os.path.expanduser(command[0]), os.path.abspath(os.path.expanduser(cwd or "."))
    found_in = None
    if os.sep in program:
        program = os.path.abspath(os.path.join(folder, program))
    elif located := shutil.which(program, path=env.get("PATH")):
        found_in = os.path.dirname(os.path.abspath(located))
    needs_folder = cwd or refers_to(folder, command)
    server = MountedServer(tuple(map(as_literal, (program, *command[1:]))), folder if needs_folder else None, found_in)
    return without_secrets(Mount(server, dict(env)))


def url_mount(url: str, headers: Mapping[str, str]) -> Mount:
    if wrong := [
        name for name, value in headers.items() if not re.fullmatch(r"[\w-]+", name) or not value.isprintable()
    ]:
        raise RunicError(f"The header {wrong[0]!r} is not valid. Give it on one line, as 'Name: value'.")
    literal = {name: as_literal(value) for name, value in headers.items()}
    return without_secrets(Mount(MountedServer(url=as_literal(url), headers=literal), {}))


def without_secrets(mount: Mount) -> Mount:
    """Each header's value, and whatever looks like a secret in the URL or the command, becomes a setting."""
    server, settings = mount.server, dict(mount.settings)

    def placeholder(label: str, value: str) -> str:
        value = value.replace("$${", "${")
        stem = re.sub(r"\W+", "_", label).strip("_").upper()
        stem = "PASSWORD" if stem == "PWD" else stem  # Every shell has a variable of that name.
        stem = stem if re.fullmatch(SETTING_NAME_PATTERN, stem) else f"SECRET_{stem}".encode("ascii", "ignore").decode()
        names = (stem if number == 1 else f"{stem}_{number}" for number in range(1, len(settings) + 2))
        name = next(name for name in names if settings.get(name, value) == value)
        settings[name] = value
        return f"${{{name}}}"

    def lifted(text: str, before: str = "") -> str:
        for label, start, end in reversed(secrets_in(text, before, mount.settings)):
            text = text[:start] + placeholder(label, text[start:end]) + text[end:]
        return text

    def is_filled_in(value: str) -> bool:
        return bool(re.fullmatch(r"(\w+ )?\$\{\w+\}", value))

    headers = {
        name: value if is_filled_in(value) else placeholder(f"HEADER_{name}", value)
        for name, value in server.headers.items()
    }
    command = server.command[:1] + tuple(map(lifted, server.command[1:], server.command))
    return Mount(replace(server, command=command, url=server.url and lifted(server.url), headers=headers), settings)


def checked_server(catalog: Catalog, package_id: str, mount: Mount) -> Found:
    """Raises RunicError unless the server can be mounted under this id."""
    if not is_valid_id(package_id):
        raise RunicError(f"{package_id!r} cannot be an id. An id is {ID_RULE}.")
    if wrong := [name for name in mount.settings if not re.fullmatch(SETTING_NAME_PATTERN, name)]:
        raise RunicError(f"{wrong[0]!r} cannot be a setting's name, which has only letters, digits and underscores.")
    found = found_server(package_id, mount.server.as_table())
    if found.problems:
        raise RunicError(f"Cannot add {package_id}: {joined(found.problems)}.")
    holder = catalog.registry.by_id.get(package_id)
    if holder and (holder.found.source, holder.found.location) != (SOURCE, found.location):
        raise RunicError(
            f"The id {package_id} is taken by {holder.found.location}. "
            f"Choose another id or, to replace that package, first run: runic mcp remove {package_id}"
        )
    return found


async def add_server(host: "Host", package_id: str, mount: Mount, choices: Choices = Choices()) -> None:  # noqa: B008
    """Start the server, and then store and enable it. Adding the same one again updates its settings."""
    catalog = host.catalog
    found = checked_server(catalog, package_id, mount)
    stored = catalog.consent.choices(package_id, found.origin)
    settings, limits = {**stored.settings, **mount.settings}, {**stored.limits, **choices.limits}
    package = candidate(
        found,
        package_id,
        replace(stored, settings=settings, limits=limits, pass_env=(*stored.pass_env, *choices.pass_env)),
    )
    if choices.sandbox.is_confined:
        package = consented(catalog.home, package, choices.sandbox.granted)
    try:
        description = await host.supervisor.try_out(package)
    except CallError as error:
        if not needs_login(catalog.home, package):
            raise RunicError(f"{package_id} was not added, because {error}") from None
        description = None
    with catalog.editing() as consent:
        checked_server(catalog, package_id, mount)
        if description is not None:
            catalog.descriptions.put(package, description)
        consent.mount((package_id, found.origin), mount.server.as_table(), package.choices)
    if description is None:
        raise LoginNeeded(f"Added {package_id}, which needs a login. Run: runic mcp login {package_id}")


def remove_server(catalog: Catalog, package_id: str) -> None:
    with catalog.editing() as consent:
        consent.unmount(package_id)
    catalog.descriptions.forget(package_id)
    delete_logins(catalog.home, package_id)

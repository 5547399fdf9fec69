"""The entry that a client should have, given the one that it has."""

import os
import shlex
import shutil

from runic_mcp.clients.entries import Entry
from runic_mcp.clients.environment import (
    Interpreters,
    home_given,
    home_variable,
    literal_path,
    path_variable,
    search_path,
)
from runic_mcp.clients.table import Client
from runic_mcp.store.home import Home


def as_received(client: Client, entry: Entry) -> Entry:
    """The entry after the client has expanded its variables."""
    env = {name: client.expand(value) for name, value in entry.variables.items()}
    return Entry([client.expand(word) for word in entry.argv], env, entry.is_remote)


def proposed_entry(
    client: Client, command: list[str], home: Home, interpreters: Interpreters, present: Entry, keep_home: bool = False
) -> Entry:
    """The entry that the client should have, given the one that it has."""
    env = path_variable(client, present.variables.get("PATH"), interpreters)
    if not (keep_home and "RUNIC_HOME" in present.variables):
        needed = home_variable(home, as_received(client, present).env)
        env = {name: literal_path(client, value) for name, value in needed.items()} | env
    if has_custom_command(client, present):
        return Entry(present.argv, env)
    wrapper = []
    for word in present.wrapper or []:
        name, equals, _ = word.partition("=")
        wrapper.append(f"{name}={env.pop(name)}" if equals and name in env else word)
    return Entry([*wrapper, literal_path(client, command[0]), *command[1:], *present.serve_args], env)


def has_custom_command(client: Client, entry: Entry) -> bool:
    """Whether the entry starts a script, a shell or a container of the user's, inside which we cannot edit."""
    if entry.wrapper is not None or not entry.argv:
        return False
    program = client.expand(entry.argv[0])
    path = os.pathsep.join([search_path(client, as_received(client, entry).env), *os.get_exec_path()])
    depends_on_project = (os.sep in program and not os.path.isabs(program)) or "${workspace" in entry.argv[0]
    return depends_on_project or bool(shutil.which(program, path=path))


def notices_about(entry: Entry, present: Entry) -> list[str]:
    """What the new entry replaces."""
    notices = []
    if any(present.argv) and present.command != entry.command:
        notices.append(f"The entry used to run: {shlex.join(present.command)}")
    old, new = present.variables, entry.variables
    if "RUNIC_HOME" in new and old.get("RUNIC_HOME") != new["RUNIC_HOME"]:
        notices.append(f"The entry used to have the home {home_given(old)}, and now has {home_given(new)}.")
    return notices

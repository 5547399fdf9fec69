"""The entry that a client should have, given the one that it has."""

import shlex

from runic_mcp.clients.entries import Entry
from runic_mcp.clients.environment import Interpreters, home_given, home_variable, path_variable
from runic_mcp.clients.table import Client
from runic_mcp.store.home import Home


def as_received(client: Client, entry: Entry) -> Entry:
    """The entry after the client has expanded its variables."""
    env = {name: client.expand(value) for name, value in entry.env.items()}
    return Entry([client.expand(word) for word in entry.argv], env, entry.is_remote)


def proposed_entry(
    client: Client, command: list[str], home: Home, interpreters: Interpreters, present: Entry, keep_home: bool = False
) -> Entry:
    env = {} if keep_home and "RUNIC_HOME" in present.env else home_variable(home, as_received(client, present).env)
    env |= path_variable(client, present.env.get("PATH"), interpreters)
    return Entry([*command, *present.serve_args], env)


def notices_about(client: Client, entry: Entry, present: Entry | None = None) -> list[str]:
    """What the user might not expect of the entry."""
    notices = [
        f"{client.title} will read part of {path} as a variable. Rename it, or use a link with a plain name."
        for path in (entry.argv[0], entry.env.get("RUNIC_HOME", ""))
        if client.expand(path) != path
    ]
    if present and any(present.argv) and present.argv != entry.argv:
        notices.append(f"The entry used to run: {shlex.join(present.argv)}")
    if present and "RUNIC_HOME" in entry.env and present.env.get("RUNIC_HOME") != entry.env["RUNIC_HOME"]:
        notices.append(
            f"The entry used to have the home {home_given(present.env)}, and now has {home_given(entry.env)}."
        )
    return notices

"""Connects AI clients by editing their config files. Each module uses only those listed after it.

projects     writes the entry in a project's own file
connections  adds, removes and checks a client's entries
variables    turns another server's entry into what its client would run
servers      finds the other servers' entries, and what is switched off in them
files        reads a config file, and saves it safely
editors      changes one value in JSON or TOML text
entries      what an entry holds, and where it is in a parsed config
table        everything that differs between clients; a new client goes there
"""

from typing import Any

Document = dict[str, Any]
"""A parsed config file."""


class UnreadableError(Exception):
    """Says what is wrong with a config's content, and where."""

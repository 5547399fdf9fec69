"""Changes `mcp-host.toml`, folders' switches and packs' links as one: even after `kill -9`, all of them or none.

The write of the config decides. What has to follow it is first put in a journal, so that the next process can finish.
"""

import json
from binascii import crc32
from contextlib import suppress
from functools import cached_property

from runic_mcp.errors import RunicError
from runic_mcp.store import environments
from runic_mcp.store.config import Config
from runic_mcp.store.files import read_if_present, write_atomically
from runic_mcp.store.home import Home
from runic_mcp.store.registrations import Registrations

# A live writer needs milliseconds. One that takes longer is suspended, and finishes when it is resumed.
_WRITER_WAIT_SECONDS = 1


class Transaction:
    """Use it only while the home is locked."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.switches: dict[str, bool | None] = {}
        """By folder. None drops its registration."""
        self.links: dict[str, str | None] = {}
        """The name of each distribution's environment. None removes the pack."""

    @cached_property
    def config(self) -> Config:
        return Config.read(self._home)

    def commit(self) -> None:
        config: Config | None = vars(self).pop("config", None)
        switches, links, self.switches, self.links = self.switches, self.links, {}, {}
        if switches:
            Registrations.read(self._home)  # A damaged file is reported before anything is written.
        try:
            if config and (switches or links):
                journal = {"config": crc32(config.as_text().encode()), "switches": switches, "links": links}
                write_atomically(self._home.journal, json.dumps(journal).encode())
            if config:
                config.write(self._home)
            _apply(self._home, switches, links)
        except (RunicError, OSError):  # The user is told that it has failed, so it must not happen later.
            self._home.journal.unlink(missing_ok=True)
            raise
        self._home.journal.unlink(missing_ok=True)


def finish_interrupted(home: Home) -> None:
    """Complete the transaction of a process that was killed, if it had written the config. The home must be locked."""
    if (data := read_if_present(home.journal)) is None:
        return
    with suppress(ValueError, LookupError, TypeError):
        journal = json.loads(data)
        if journal["config"] == crc32(read_if_present(home.config) or b""):
            _apply(home, journal["switches"], journal["links"])
    home.journal.unlink()


def wait_for_writer(home: Home) -> None:
    """Call it before reading the files, without the lock."""
    with suppress(RunicError, OSError):
        if home.journal.exists():
            with home.lock(wait_seconds=_WRITER_WAIT_SECONDS):
                finish_interrupted(home)


def _apply(home: Home, switches: dict[str, bool | None], links: dict[str, str | None]) -> None:
    for distribution, environment in links.items():
        if environment is None:
            environments.link_of(home, distribution).unlink(missing_ok=True)
        else:
            environments.put_in_use(home, distribution, environment)
    if switches:
        registrations = Registrations.read(home)
        for folder, is_on in switches.items():
            registrations.drop(folder) if is_on is None else registrations.switch(folder, is_on)
        registrations.write(home)

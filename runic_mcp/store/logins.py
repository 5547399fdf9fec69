"""`mcp-logins/`: a private file for each remote server's OAuth login, bound to its id and its origin.

`Login` is the store of the SDK's OAuth client. The SDK's own store would not let `show` read it without importing the
SDK, nor tell us which tokens to mask.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from runic_mcp.model import Json
from runic_mcp.store.files import read_if_present, write_atomically
from runic_mcp.store.home import Home
from runic_mcp.store.secrets import mask_everywhere

_SECRET_KEYS = ("access_token", "refresh_token", "id_token", "client_secret")


class Login:
    def __init__(self, home: Home, package_id: str, origin: str) -> None:
        self._home = home
        self._path = home.logins / f"{package_id}.{home.data_folder(package_id, origin).name.rpartition('-')[2]}.json"

    @property
    def challenge(self) -> dict[str, str] | None:
        """What the server said when it asked for a login, until it has been given one."""
        return self._read().get("challenge")

    @property
    def client(self) -> Json | None:
        """The client that the user registered with the authorization server, if any."""
        return self._read().get("client")

    def note(self, **facts: Json | None) -> None:
        """Set `challenge` or `client`."""
        if any(self._read().get(name) != value for name, value in facts.items()):
            with self._editing() as document:
                document |= facts

    async def get(self, key: object, /) -> str | None:
        value: str | None = _unexpired(self._read()).get(str(key), [None])[0]
        _mask_secrets_in(value)
        return value

    async def compare_and_set(self, key: object, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        """The SDK builds its locks on this, so that of several hosts only one spends a refresh token."""
        _mask_secrets_in(value)
        with self._editing() as document:
            values = _unexpired(document)
            if values.pop(str(key), [None])[0] != expected:
                return False
            document["values"] = values | ({} if value is None else {str(key): [value, ttl and time.time() + ttl]})
        return True

    def _read(self) -> Json:
        """A damaged file counts as no login, and the next login replaces it."""
        with suppress(ValueError, TypeError, AttributeError, LookupError):
            document: Json = json.loads(read_if_present(self._path) or "{}")
            _unexpired(document)
            _mask_secret_values(document.get("client") or {})
            return document
        return {}

    @contextmanager
    def _editing(self) -> Iterator[Json]:
        with self._home.lock("logins"):
            before = self._read()
            yield (document := dict(before))
            if document != before:
                write_atomically(self._path, json.dumps(document).encode())


def delete_logins(home: Home, package_id: str) -> None:
    """Also those for origins that its URL named earlier."""
    if home.logins.is_dir():
        with home.lock("logins"):
            for path in home.logins.glob(f"{package_id}.*"):
                path.unlink(missing_ok=True)


def _unexpired(document: Json) -> dict[str, Any]:
    values = document.get("values", {})
    return {key: entry for key, entry in values.items() if entry[1] is None or time.time() < entry[1]}


def _mask_secrets_in(value: str | None) -> None:
    with suppress(ValueError, TypeError):
        json.loads(value or "", object_hook=_mask_secret_values)


def _mask_secret_values(fields: Json) -> None:
    for key in _SECRET_KEYS:
        if isinstance(fields.get(key), str):
            mask_everywhere(fields[key])

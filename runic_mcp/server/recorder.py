"""Records the SDK's replies to a client's opening, and checks the replies that the front has already sent."""

import asyncio
import os
import sys
from collections.abc import Callable

from mcp import types

from runic_mcp.catalog import Catalog
from runic_mcp.server.front import Front
from runic_mcp.server.messages import encode_line
from runic_mcp.server.records import RECORDED_ID, Opening, Record, hash_variables
from runic_mcp.store.files import identity, is_settled, unchanged

# The starts of these modules' names. Any other library changes with a folder on the import path, which is watched.
_CODE = ("runic_mcp", "plugins_sdk", "mcp")
_REPLIES_KEPT = 16
_SAVE_DELAY_SECONDS = 0.1


class Recorder:
    def __init__(self, catalog: Catalog, front: Front, on_outdated: Callable[[str], None]) -> None:
        """Make it as soon as the server is built, so that it sees the catalog that the server was built from.

        `on_outdated` gets the method of each request that the SDK answers differently than the front did.
        """
        self._catalog = catalog
        self._front = front
        self._on_outdated = on_outdated
        self._stamps = catalog.stamps()
        self._destinations = catalog.destinations
        self._granted = sorted({name for p in catalog.registry.by_id.values() for name in p.choices.pass_env})
        self._opening = Opening()
        self._unread: dict[types.RequestId, tuple[str, str]] = {}
        """The key and the method of each request of the opening. It is awaited once the SDK has read it."""
        self._awaited: dict[types.RequestId | None, tuple[str, str]] = {}
        self._replies: dict[str, bytes] = {}
        self._saving: asyncio.TimerHandle | None = None

    def note_line(self, line: bytearray) -> None:
        if not self._opening.has_ended and (request := self._opening.add(line)):
            self._unread[request["id"]] = self._opening.keys[-1], request["method"]

    def note_request(self, request_id: types.RequestId) -> None:
        """If a later request has the same id, it is not known which of the two a reply belongs to."""
        if request_id in self._unread:
            self._awaited[request_id] = self._unread.pop(request_id)
        elif request_id in self._awaited:
            del self._awaited[request_id]

    def is_duplicate(self, reply: types.JSONRPCResponse | types.JSONRPCError) -> bool:
        """Take note of a reply, and tell whether the client already has one to that request."""
        sent = self._front.answered.pop(reply.id, None) if isinstance(reply.id, str) else None
        if reply.id in self._awaited:
            key, method = self._awaited.pop(reply.id)
            line = encode_line(reply.model_copy(update={"id": RECORDED_ID}))
            if isinstance(reply, types.JSONRPCResponse):
                self._replies[key] = line
            if sent and sent != line:
                self._on_outdated(method)
                self._front.discard_record()
            if sent != line and not self._saving:
                self._saving = asyncio.get_running_loop().call_later(_SAVE_DELAY_SECONDS, self.save)
        return sent is not None

    def save(self) -> None:
        """Store the new replies, if the files that they came from are still as they were."""
        if not self._saving:
            return
        self._saving.cancel()
        self._saving = None
        if self._front.records and self._replies and (files := self._files()):
            earlier = self._front.record
            replies = (earlier.replies if earlier and earlier.is_current() else {}).items()
            kept = [*(item for item in replies if item[0] not in self._replies), *self._replies.items()]
            salt = os.urandom(16).hex()
            variables = hash_variables(self._granted, salt)
            record = Record(files, self._granted, salt, variables, dict(kept[-_REPLIES_KEPT:]), self._destinations)
            self._front.records.write(self._opening, record)

    def _files(self) -> dict[str, list[int] | None] | None:
        """The identity of every file behind the replies, or None if one may have changed since it was read."""
        if self._stamps is None or not self._catalog.home.root.is_dir():  # A record is no reason to create a home.
            return None
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(_CODE)]
        code = [sys.executable, *filter(None, (getattr(module, "__file__", None) for module in modules))]
        read_at = dict.fromkeys(self._stamps, self._catalog.created_ns) | dict.fromkeys(code, self._front.started_ns)
        files = {path: identity(path) for path in read_at}
        # Descriptions may be newer, since they are only ever replaced whole, which their stamps show.
        descriptions = str(self._catalog.descriptions.folder)
        are_settled = all(path.startswith(descriptions) or is_settled(files[path], read_at[path]) for path in files)
        return files if are_settled and unchanged(self._stamps) else None

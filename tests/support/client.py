"""An MCP client that shows the wire as it is, and can misbehave."""

import itertools
import json
import threading
from collections import defaultdict

PATIENCE_SECONDS = 60
CLIENT_INFO = {"name": "test", "version": "1"}
HANDSHAKE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT_INFO}
MODERN_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
    "io.modelcontextprotocol/clientCapabilities": {},
}


def encode(method, params=None, request_id=None):
    message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    return json.dumps({key: value for key, value in message.items() if value is not None}).encode() + b"\n"


class RawClient:
    def __init__(self, process, modern=False):
        self.process = process
        self.replies = defaultdict(list)
        self.notifications = []
        self._modern = modern
        self._ids = itertools.count(1)
        self._arrived = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        if modern:
            self.hello = self.ask("server/discover")
            self.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
            self.wait_for(lambda: self.notifications)
        else:
            self.hello = self.ask("initialize", HANDSHAKE)
            self.write(encode("notifications/initialized"))

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, params=None):
        params = params or {}
        if self._modern:
            params = params | {"_meta": MODERN_ENVELOPE | params.get("_meta", {})}
        request_id = next(self._ids)
        self.write(encode(method, params, request_id))
        return request_id

    def wait_for(self, condition):
        with self._arrived:
            assert self._arrived.wait_for(condition, PATIENCE_SECONDS), "the server did not answer"

    def reply(self, request_id):
        self.wait_for(lambda: self.replies.get(request_id))
        (reply,) = self.replies[request_id]
        return reply

    def ask(self, method, params=None):
        return self.reply(self.send(method, params))["result"]

    def tools(self):
        return {tool["name"]: tool for tool in self.ask("tools/list")["tools"]}

    def begin(self, name, /, **arguments):
        return self.send("tools/call", {"name": name, "arguments": arguments})

    def cancel(self, request_id):
        self.write(encode("notifications/cancelled", {"requestId": request_id}))

    def result(self, name, /, **arguments):
        return self.reply(self.begin(name, **arguments))["result"]

    def text_of(self, request_id, is_error=False):
        result = self.reply(request_id)["result"]
        assert result["isError"] == is_error, result
        return result["content"][0]["text"]

    def text(self, name, /, **arguments):
        return self.text_of(self.begin(name, **arguments))

    def call(self, name, /, **arguments):
        return json.loads(self.text(name, **arguments))

    def error(self, name, /, **arguments):
        return self.text_of(self.begin(name, **arguments), is_error=True)

    def noticed(self, method):
        return [message.get("params") for message in self.notifications if message["method"] == method]

    def finish(self):
        """Close stdin, and return the exit status once all output has been read."""
        self.process.stdin.close()
        self._reader.join(PATIENCE_SECONDS)
        return self.process.wait(PATIENCE_SECONDS)

    def _read(self):
        for line in self.process.stdout:
            message = json.loads(line)
            with self._arrived:
                (self.notifications if "method" in message else self.replies[message["id"]]).append(message)
                self._arrived.notify_all()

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
    def __init__(self, process, modern=False, capabilities=None):
        self.process = process
        self.replies = defaultdict(list)
        self.notifications = []
        self._modern = modern
        self._envelope = MODERN_ENVELOPE | {"io.modelcontextprotocol/clientCapabilities": capabilities or {}}
        self._ids = itertools.count(1)
        self._arrived = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        if modern:
            self.hello = self.ask("server/discover")
            self.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
            self.wait_for(lambda: self.notifications)
        else:
            self.hello = self.ask("initialize", HANDSHAKE | {"capabilities": capabilities or {}})
            self.write(encode("notifications/initialized"))

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, params=None):
        params = params or {}
        if self._modern:
            params = params | {"_meta": self._envelope | params.get("_meta", {})}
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

    def refusal(self, method, **params):
        return self.reply(self.send(method, params))["error"]

    def read(self, uri):
        return self.ask("resources/read", {"uri": uri})["contents"]

    def converse(self, params, *answers, method="tools/call"):
        """Send a request, and answer its questions as this client's era does. Gives the reply and the questions."""
        answers, questions, seen = list(answers), [], len(self._server_requests())
        request_id = self.send(method, params)
        while True:
            self.wait_for(lambda: self.replies.get(request_id) or self._server_requests()[seen:])  # noqa: B023
            for question in self._server_requests()[seen:]:
                seen += 1
                questions.append(question.get("params", {}))
                self.write(
                    json.dumps({"jsonrpc": "2.0", "id": question["id"], "result": answers.pop(0)}).encode() + b"\n"
                )
            if not self.replies.get(request_id):
                continue
            reply = self.reply(request_id)
            if not (asked := reply.get("result", {}).get("inputRequests")):
                return reply, questions
            questions += [question.get("params", {}) for question in asked.values()]
            responses = {key: answers.pop(0) for key in asked}
            request_id = self.send(
                method, params | {"inputResponses": responses, "requestState": reply["result"]["requestState"]}
            )

    def _server_requests(self):
        return [message for message in self.notifications if "id" in message]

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

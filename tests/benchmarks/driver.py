"""The one client that drives every server. It blocks on plain pipes or a socket, so it adds little of its own."""

import itertools
import json
import socket
import subprocess
import threading
import time

from tests.support.client import HANDSHAKE, MODERN_ENVELOPE, encode


class Session:
    """Each request's method checks the answer, and returns the seconds that it took."""

    def __init__(self, modern=False):
        self._envelope = {"_meta": MODERN_ENVELOPE} if modern else {}
        self._ids = itertools.count(1)
        if modern:
            self.ask("server/discover", {})
        else:
            self.ask("initialize", HANDSHAKE)
            self._notify(encode("notifications/initialized"))
        self.tools = self.ask("tools/list", {})[1]["tools"]

    def ask(self, method, params):
        """The seconds until the whole reply was read, and its result. Encoding and decoding are left out."""
        request_id = next(self._ids)
        seconds, reply = self._exchange(encode(method, params | self._envelope, request_id), request_id)
        assert "result" in reply, reply
        return seconds, reply["result"]

    def call(self, name, arguments, expected):
        seconds, result = self.ask("tools/call", {"name": name, "arguments": arguments})
        assert result.get("structuredContent") == expected, str(result)[:600]
        return seconds

    def add(self, number, name="bench_add"):
        return self.call(name, {"a": number, "b": 1}, {"result": number + 1})

    def wait_until_loaded(self):
        """The product can list its tools before it has finished loading."""
        self.ask("ping", {})


class Driver(Session):
    """Starts a server, and talks to it over stdio."""

    def __init__(self, command, env, modern=False):
        self.started = time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, env=env, cwd=env["HOME"], bufsize=2**20, **pipes)
        super().__init__(modern)
        self.startup_seconds = self._replied - self.started

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.wait(30)

    @property
    def seconds_to_last_reply(self):
        return self._replied - self.started

    def pipeline(self, count):
        """Calls a second, with all requests written at once."""
        ids = [next(self._ids) for _ in range(count)]
        calls = ({"name": "bench_add", "arguments": {"a": number, "b": 1}} | self._envelope for number in ids)
        requests = b"".join(encode("tools/call", params, number) for number, params in zip(ids, calls, strict=True))
        started = time.perf_counter()
        threading.Thread(target=self._notify, args=(requests,)).start()
        lines = [self.process.stdout.readline() for _ in ids]
        rate = count / (time.perf_counter() - started)
        answers = {reply["id"]: reply["result"]["structuredContent"]["result"] for reply in map(json.loads, lines)}
        assert answers == {number: number + 1 for number in ids}
        return rate

    def _exchange(self, request, request_id):
        started = time.perf_counter()
        self._notify(request)
        while True:
            line = self.process.stdout.readline()
            self._replied = time.perf_counter()
            assert line, f"{self.process.args} ended without an answer"
            reply = json.loads(line)
            if reply.get("id") == request_id and "method" not in reply:
                return self._replied - started, reply

    def _notify(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()


class HttpDriver(Session):
    """Streamable HTTP with JSON replies, on one connection. An HTTP library's own time would count against the peer."""

    def __init__(self, port, path):
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        self._head = (
            f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        )
        super().__init__()

    def close(self):
        self._replies.close()
        self._socket.close()

    def _exchange(self, request, _request_id=None):
        message = f"{self._head}Content-Length: {len(request)}\r\n\r\n".encode() + request
        started = time.perf_counter()
        self._socket.sendall(message)
        status, headers = self._replies.readline(), {}
        while line := self._replies.readline().rstrip():
            name, _, value = line.partition(b": ")
            headers[name.lower()] = value
        assert status.startswith(b"HTTP/1.1 20"), status
        body = self._replies.read(int(headers[b"content-length"]))
        seconds = time.perf_counter() - started
        if "Mcp-Session-Id" not in self._head:
            self._head += f"Mcp-Session-Id: {headers[b'mcp-session-id'].decode()}\r\n"
            self._head += f"Mcp-Protocol-Version: {HANDSHAKE['protocolVersion']}\r\n"
        return seconds, body and json.loads(body)

    _notify = _exchange

"""Starts our own server, and lists its tools through the official client."""

import asyncio
import os
import sys
import tempfile
from typing import TextIO

from mcp import Client, StdioServerParameters, stdio_client

from runic_mcp.errors import Finding

_PATIENCE_SECONDS = 30


def check_handshake() -> Finding:
    with tempfile.TemporaryFile("w+") as stderr:
        try:
            version, count = asyncio.run(asyncio.wait_for(_list_tools(stderr), _PATIENCE_SECONDS))
        except Exception as error:  # Whatever it is, it is what a client would meet.
            stderr.seek(0)
            cause = stderr.read().strip().rpartition("\n")[2] or repr(error)
            return Finding("error", "server", f"the handshake failed ({cause}). Install runic-mcp again.")
    return Finding("ok", "server", f"the official client connected (protocol {version}) and listed {count} tools")


async def _list_tools(stderr: TextIO) -> tuple[str, int]:
    command = ["-P", "-m", "runic_mcp", "mcp", "serve"]
    server = StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))
    async with Client(stdio_client(server, stderr), mode="legacy") as client:
        return str(client.protocol_version), len((await client.list_tools()).tools)

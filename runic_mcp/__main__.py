"""The entry points. For `serve`, the front starts before click and the host are imported."""

import sys


def runic(prog_name: str | None = None) -> None:
    front = _start_front("mcp", "serve")
    from runic_mcp.cli import main

    main.runic(prog_name=prog_name, obj=front)


def mcp() -> None:
    front = _start_front("serve")
    from runic_mcp.cli import main

    main.mcp(obj=front)


def _start_front(*command: str) -> object:
    words = sys.argv[1:]
    if tuple(words[: len(command)]) != command or sys.stdin is None or sys.stdout is None:
        return None
    from runic_mcp.server.front import Front
    from runic_mcp.server.records import can_record

    options = words[len(command) :]
    return Front(options) if can_record(options) else None


if __name__ == "__main__":
    runic(prog_name="runic")

"""A small host: `host.py [ABI [unsupervised]]` spawns the command on each line of its input, and prints the outcome."""

import asyncio
import json
import sys

from runic_mcp.process import sandbox
from runic_mcp.process.spawn import Command, Processes


async def run(processes, argv, folder, environment, rights):
    if rights is not None:
        environment = sandbox.confined_environment(environment, *rights["own_write"])
        rights = sandbox.Rights(**{key: tuple(v) if isinstance(v, list) else v for key, v in rights.items()})
    output, errors = bytearray(), bytearray()
    try:
        command = Command(argv, folder, environment, rights=rights)
        child = await processes.spawn(command, output.extend, errors.extend, lambda: 4000)
    except sandbox.SandboxError as error:
        return {"status": None, "output": "", "errors": str(error)}
    child.input.close()
    status = (await child.exited).status
    denial = rights and sandbox.explain_denial(errors.decode(), rights, folder)
    return {"status": status, "output": output.decode().strip(), "errors": errors.decode(), "denial": denial}


async def main():
    processes = Processes(lambda: None)
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await run(processes, **json.loads(line))), flush=True)
    await processes.close()


if __name__ == "__main__":
    if sys.argv[1:]:
        from runic_mcp.process import sandbox_linux

        sandbox_linux.landlock_abi = lambda: int(sys.argv[1])
        if sys.argv[2:]:
            sandbox_linux.can_supervise = lambda: False
    asyncio.run(main())

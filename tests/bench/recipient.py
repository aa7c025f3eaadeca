"""The recipient's own process. For each wake it prints the write's name and the monotonic time."""

import asyncio
import os
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import uvloop

from meshnode.lab.mesh import PATIENCE_S
from tests.bench.servers import BenchError
from tests.bench.systems import system


@asynccontextmanager
async def started(module, *words):
    """Starts a module as a process, awaits its first line, and yields a reader of the rest."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", module, *words),
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    )

    async def read_line():
        async with asyncio.timeout(PATIENCE_S):
            line = await process.stdout.readline()
        if not line:
            raise BenchError(f"{module} has ended.")
        return line.decode().split()

    try:
        await read_line()
        yield read_line
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def _report(name, where):
    async for write in system(name).wakes(where):
        now = time.monotonic()
        os.write(1, f"{write} {now}\n".encode())


if __name__ == "__main__":
    uvloop.run(_report(*sys.argv[1:]))

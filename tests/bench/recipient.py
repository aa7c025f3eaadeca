"""The recipient's own process, which prints reports that end with the monotonic time.

Given a system and an address, it listens for wakes, and reports each write's name. Given a number
too, it receives, checks and acks mail. After every so many messages, it reports how many it has,
and the highest number among them.
"""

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


def text_of(number):
    """Returns 256 bytes that say throughout which message they are."""
    return f"{number:015d} " * 16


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


class Tally:
    def __init__(self, report_every):
        self._report_every = report_every
        self._numbers = set()
        self._highest = -1

    def add(self, text):
        now = time.monotonic()
        number = int(text[:15]) if text[:15].isdecimal() else -1
        if text != text_of(number) or number in self._numbers:
            raise BenchError(f"The recipient got a wrong or repeated payload: {text[:40]!r}")
        self._numbers.add(number)
        self._highest = max(self._highest, number)
        if len(self._numbers) % self._report_every == 0:
            _print(f"{len(self._numbers)} {self._highest} {now}")


def _print(line):
    os.write(1, f"{line}\n".encode())


async def _report_wakes(name, where):
    async for write in system(name).wakes(where):
        now = time.monotonic()
        _print(f"{write} {now}")


def _main(name, where, report_every=None):
    if report_every:
        system(name).receive(where, lambda: _print("ready"), Tally(int(report_every)).add)
    else:
        uvloop.run(_report_wakes(name, where))


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""One round of one system, in a fresh process, which prints the result as JSON.

Release 1 runs this file too. So what it imports may use only what both versions of meshnode have.
"""

import asyncio
import json
import signal
import sys
from dataclasses import asdict
from pathlib import Path

import uvloop

from meshnode import MeshnodeError
from tests.bench.comparison import compare
from tests.bench.rest import measure_rest
from tests.bench.servers import BenchError
from tests.bench.sizes import Sizes
from tests.bench.startup import measure_startup
from tests.bench.systems import system


async def in_process_of_its_own(part, name, sizes, installation=None):
    """With an installation, it measures that version of meshnode."""
    python, folder, module = sys.executable, Path(__file__).parents[2], name
    if installation:
        python, folder, module = installation.python, installation.source, "meshnode"
    process = await asyncio.create_subprocess_exec(
        *(python, "-m", __name__, part, module, json.dumps(asdict(sizes))),
        stdout=asyncio.subprocess.PIPE,
        cwd=folder,
        start_new_session=True,  # so that a second signal does not interrupt its clean-up
    )
    try:
        printed, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
            await process.wait()
    if process.returncode:
        raise BenchError(f"A round of {part} failed for {name}.")
    return json.loads(printed)


async def _measure(part, name, sizes):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    if part == "comparison":
        figures = await compare(name, sizes)
    else:
        figures = await {"rest": measure_rest, "startup": measure_startup}[part](sizes)
    measured = system(name)
    return {"version": measured.version(), "syncs_before_ack": measured.SYNCS, "figures": figures}


def _main(part, name, sizes):
    try:
        print(json.dumps(uvloop.run(_measure(part, name, Sizes(**json.loads(sizes))))))
    except (BenchError, MeshnodeError, asyncio.CancelledError) as fault:
        sys.exit(str(fault))


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""The entry point of the search index's process: `python -m ... NODE_PID HOME [MODEL]`."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from meshnode.model.home import Home

NICENESS = 10
"""With a still lower priority, a compiler on the same host would starve the queries."""
_PR_SET_PDEATHSIG = 1


def main(node_pid: str, folder: str, model: str | None = None) -> None:
    if sys.platform == "linux":
        # Die with the node, so that nothing is written before the closed socket is noticed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != int(node_pid):
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.umask(0o077)

    home = Home(Path(folder))
    # The libraries read these when they are first imported.
    os.environ.update(
        SQLITE_TMPDIR=str(home.index),  # A VACUUM's copy must stay on the home's disk.
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_PROGRESS_BARS="1",
        HF_HUB_VERBOSITY="error",
        ORT_DISABLE_TELEMETRY="1",
        OPENBLAS_NUM_THREADS="1",
        TOKENIZERS_PARALLELISM="false",
    )

    from meshnode.features.memory.queries import IndexSource
    from meshnode.search.server import serve

    with suppress(OSError):
        os.nice(NICENESS)
        if sys.platform == "linux":  # With SCHED_BATCH, a waking thread does not preempt the node.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    serve(home, model, lambda: IndexSource(home.store))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Starts the index process. Its arguments: the node's pid, the home, and the model if any."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

NICENESS = 10
"""Any lower a priority, and a build on the same host would starve the queries."""
_PR_SET_PDEATHSIG = 1


def main(node_pid: str, folder: str, model: str | None = None) -> None:
    if sys.platform == "linux":
        # Sooner than the end of the socket would: nothing is written once the node is gone.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != int(node_pid):
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.umask(0o077)

    from meshnode.model.home import Home

    home = Home(Path(folder))
    # The libraries read these when they are first imported.
    os.environ.update(
        SQLITE_TMPDIR=str(home.index),  # a VACUUM's copy stays on the home's disk
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_PROGRESS_BARS="1",
        HF_HUB_VERBOSITY="error",
        ORT_DISABLE_TELEMETRY="1",
        OPENBLAS_NUM_THREADS="1",
        TOKENIZERS_PARALLELISM="false",
    )

    from meshnode.search.worker import serve

    with suppress(OSError):
        os.nice(NICENESS)
        if sys.platform == "linux":  # a thread that wakes then preempts none of the node's
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    serve(home, model)


if __name__ == "__main__":
    main(*sys.argv[1:])

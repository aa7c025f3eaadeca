"""What running processes have used, as Linux counts it."""

import ctypes
import re
import time
from pathlib import Path

from tests.bench.servers import BenchError


def cpu_s(pids):
    """Sums the CPU clocks of these processes and their children, which count in nanoseconds."""
    total = 0.0
    for pid in _with_children(pids):
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
            raise BenchError(f"Process {pid} has ended.")
        total += time.clock_gettime(clock.value)
    return total


def peak_mib(pids):
    """Returns the highest peak of resident memory among these processes."""
    reports = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return max(int(re.search(r"VmHWM:\s*(\d+)", report)[1]) for report in reports) / 1024


def _with_children(pids):
    for pid in pids:
        yield pid
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            yield from _with_children(map(int, children.read_text().split()))

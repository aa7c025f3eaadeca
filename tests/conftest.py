"""What every test needs of the process that runs it."""

import os
import signal
import sys

# The tests start thousands of processes. Many container images forbid the bytecode cache, and
# each of those processes would then compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "processes(fresh=False): run nodes and commands as processes; see e2e/rig.py"
    )
    # A background job starts with SIGINT ignored, and would pass that on to its children.
    signal.signal(signal.SIGINT, signal.default_int_handler)

"""What every test needs of the process that runs it."""

import signal


def pytest_configure():
    """A background job starts with SIGINT ignored, and would pass that on to its children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)

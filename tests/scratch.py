"""For commands that start servers outside pytest."""

import os
import signal
import tempfile


def isolate(context):
    """Gives a click command a scratch HOME, and has a signal unwind it, so that it cleans up."""
    for name in [name for name in os.environ if name.startswith(("MESHNODE_", "XDG_"))]:
        del os.environ[name]
    os.environ["HOME"] = context.with_resource(tempfile.TemporaryDirectory(prefix="meshnode-"))
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

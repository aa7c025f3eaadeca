"""The systems that are compared. Each module has the same four names.

`SYNCS` says whether a write is synced before it is acknowledged, and `version()` what is installed.
`cluster()` is an async context manager for fresh servers. What it gives has `send(payload)`, which
returns a name for the acknowledged write; `is_level()`, true once every replica has everything; and
`recipient_at`. Given that, `wakes` yields None when it listens, and then each write's name.
"""

from importlib import import_module

NAMES = ("meshnode", "etcd", "nats")


def system(name):
    """Imports the system's module on demand, so that a recipient loads only its own client."""
    return import_module(f"{__name__}.{name}")

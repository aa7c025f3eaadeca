"""The systems that are compared. Each module has the same five names.

`SYNCS` says whether a write is synced before it is acknowledged, and `version()` what is installed.

`cluster()` is an async context manager for fresh servers. What it gives has `send(payload)`, which
returns a name for the acknowledged write; `is_level()`, true once every replica has everything;
`is_all_acked()`, true once the ack of every message is stored; the servers' `pids`; and
`recipient_at`, which the other two functions take.

`wakes(at)` yields None when it listens, and then each write's name. `receive(at, ready, handle)`
calls `ready()`, and then for ever calls `handle(text)` for each message and acks it.

Release 1 has no module of its own: it is `meshnode`, run by that release's installation.
"""

from importlib import import_module

RELEASE_1 = "release_1"
NAMES = ("meshnode", RELEASE_1, "etcd", "nats", "redis")


def system(name):
    """Imports the system's module on demand, so that a recipient loads only its own client."""
    return import_module(f"{__name__}.{name}")

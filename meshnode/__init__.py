"""Durable mail, wakes and shared memory for AI agents across hosts.

The names in `__all__` are the SDK. Every other module is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from meshnode.client.aio.client import AsyncClient
    from meshnode.client.bundle import Bundle
    from meshnode.client.listener import AsyncWakeListener, WakeListener
    from meshnode.client.memory_results import (
        Interest,
        Match,
        Matches,
        Memories,
        Memory,
        MemoryReceipt,
    )
    from meshnode.client.results import (
        Agent,
        Answer,
        Inbox,
        Message,
        Receipt,
        Refusal,
        Thread,
        Threads,
        Wake,
    )
    from meshnode.client.sync.client import Client
    from meshnode.model.errors import MeshnodeError, OutcomeUnknownError, UnavailableError

__version__ = "0.2.0"

__all__ = [
    "Agent",
    "Answer",
    "AsyncClient",
    "AsyncWakeListener",
    "Bundle",
    "Client",
    "Inbox",
    "Interest",
    "Match",
    "Matches",
    "Memories",
    "Memory",
    "MemoryReceipt",
    "MeshnodeError",
    "Message",
    "OutcomeUnknownError",
    "Receipt",
    "Refusal",
    "Thread",
    "Threads",
    "UnavailableError",
    "Wake",
    "WakeListener",
]

_MODULES = {
    "AsyncClient": "client.aio.client",
    "AsyncWakeListener": "client.listener",
    "Bundle": "client.bundle",
    "Client": "client.sync.client",
    "WakeListener": "client.listener",
}
_LIGHT_MODULES = ("model.errors", "client.results", "client.memory_results")
"""Every other name is in one of these, which load quickly enough to be searched in order."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import each name on first use, so that `import meshnode` stays fast."""
        if name in __all__:
            for path in [_MODULES[name]] if name in _MODULES else _LIGHT_MODULES:
                if hasattr(module := import_module(f"meshnode.{path}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'meshnode' has no attribute {name!r}")

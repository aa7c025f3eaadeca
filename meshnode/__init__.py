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
    "client.aio.client": ("AsyncClient",),
    "client.bundle": ("Bundle",),
    "client.listener": ("AsyncWakeListener", "WakeListener"),
    "client.memory_results": (
        "Interest",
        "Match",
        "Matches",
        "Memories",
        "Memory",
        "MemoryReceipt",
    ),
    "client.results": (
        "Agent",
        "Answer",
        "Inbox",
        "Message",
        "Receipt",
        "Refusal",
        "Thread",
        "Threads",
        "Wake",
    ),
    "client.sync.client": ("Client",),
    "model.errors": ("MeshnodeError", "OutcomeUnknownError", "UnavailableError"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import each name on first use, so that `import meshnode` stays fast."""
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"meshnode.{module}"), name)
        raise AttributeError(f"module 'meshnode' has no attribute {name!r}")

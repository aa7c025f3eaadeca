"""Stand-ins for the slow modules that many commands use. Each is imported at its first use.

`--help` loads every module in commands/, so those modules import any other slow one only inside
the function that needs it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["homes", "identity", "pb", "requests", "results", "table"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    from meshnode.api import table
    from meshnode.client import identity, requests, results
    from meshnode.node import homes
    from meshnode.wire.v1 import api_pb2 as pb
else:
    table = _LazyModule("meshnode.api.table")
    identity = _LazyModule("meshnode.client.identity")
    requests = _LazyModule("meshnode.client.requests")
    results = _LazyModule("meshnode.client.results")
    homes = _LazyModule("meshnode.node.homes")
    pb = _LazyModule("meshnode.wire.v1.api_pb2")

"""Search and recall: the index ranks, and the store has the last word on what is shown."""

from meshnode.model.errors import UnavailableError
from meshnode.services.parts import Parts
from meshnode.services.recalling import Recalling
from meshnode.wire.v1.memory_pb2 import FindMemories, MemoryPage


class Finding:
    def __init__(self, parts: Parts, recalling: Recalling) -> None:
        self._parts = parts
        self._recalling = recalling

    @property
    def is_semantic(self) -> bool:
        return False

    async def run(self, model: str | None) -> None:
        """Keeps the index going, until cancelled."""

    async def find(self, caller: str, call: FindMemories) -> MemoryPage:
        raise UnavailableError("The search index is not running. Try again later.")

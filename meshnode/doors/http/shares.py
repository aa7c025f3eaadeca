"""Shares out the memory that large bodies and large answers take, so that no caller has it all."""

import asyncio
from collections import Counter
from collections.abc import Hashable

from meshnode.doors.http import bounds
from meshnode.model.errors import UnavailableError


class Budget:
    """The bytes of large bodies, from before they are read until they are answered."""

    def __init__(self) -> None:
        self._taken: Counter[Hashable] = Counter()
        self._freed = asyncio.Event()

    async def take(self, caller: Hashable, size: int) -> None:
        try:
            async with asyncio.timeout(bounds.ROOM_S):
                while (
                    self._taken.total() + size > bounds.FLIGHT_BYTES
                    or self._taken[caller] + size > bounds.CALLER_FLIGHT_BYTES
                ):
                    await self._freed.wait()
        except TimeoutError:
            raise UnavailableError(
                "Too many large requests are in flight. Nothing was stored. Try again, with fewer"
                " at a time."
            ) from None
        self._taken[caller] += size

    def give_back(self, caller: Hashable, size: int) -> None:
        self._taken -= Counter({caller: size})
        self._freed.set()
        self._freed = asyncio.Event()

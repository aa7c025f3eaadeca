"""An agent's latest hints, so that a listener that reconnects misses none, or is told so."""

from collections import OrderedDict
from collections.abc import Iterable

from meshnode.model.arrivals import Arrival

REMEMBERED = 256


class History:
    def __init__(self, start: int) -> None:
        """`start` is the inbox's watermark: nothing up to there can be replayed."""
        self._forgotten = start
        self._arrivals: OrderedDict[bytes, Arrival] = OrderedDict()

    def add(self, arrivals: Iterable[Arrival]) -> None:
        for arrival in arrivals:
            self._arrivals[arrival.message_id] = arrival
            if len(self._arrivals) > REMEMBERED:
                self._forgotten = max(self._forgotten, self._arrivals.popitem(last=False)[1].number)

    def withdraw(self, message_id: bytes) -> None:
        self._arrivals.pop(message_id, None)

    def since(self, number: int) -> list[Arrival] | None:
        """None if some are no longer known."""
        if number < self._forgotten:
            return None
        return [arrival for arrival in self._arrivals.values() if arrival.number > number]

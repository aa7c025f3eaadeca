"""Recent wakes, so that a listener that reconnects gets those it missed, or learns of a gap."""

import secrets
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence

from meshnode.model.mail import Arrival
from meshnode.model.memories import MemoryChange

REMEMBERED = 256
REMEMBERED_CHANGES = 1024


class History:
    def __init__(self, start: int) -> None:
        """`start` is the number of the inbox's newest message. Nothing up to it can be replayed."""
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
        """The arrivals after this number, or None if some of them have been forgotten."""
        if number < self._forgotten:
            return None
        return [arrival for arrival in self._arrivals.values() if arrival.number > number]


class ChangeHistory:
    """Recent changes of memories. They are numbered for the whole node, not for each agent."""

    def __init__(self) -> None:
        self.last = secrets.randbits(52) + 1
        """The newest change's number. It starts at random, so an earlier run's number is a gap."""
        self._changes: deque[MemoryChange] = deque(maxlen=REMEMBERED_CHANGES)

    def add(self, changes: Sequence[MemoryChange]) -> list[tuple[int, MemoryChange]]:
        self._changes.extend(changes)
        first, self.last = self.last + 1, self.last + len(changes)
        return list(enumerate(changes, first))

    def since(self, number: int) -> list[tuple[int, MemoryChange]] | None:
        first = self.last + 1 - len(self._changes)
        if not first - 1 <= number <= self.last:
            return None
        return list(enumerate(self._changes, first))[number + 1 - first :]

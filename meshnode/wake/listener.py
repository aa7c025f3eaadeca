"""What a listener is told, and when, whatever carries the hints to it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from meshnode.model.errors import MeshnodeError
from meshnode.model.globs import check_namespace_globs
from meshnode.model.mail import Arrival
from meshnode.model.memories import MemoryChange
from meshnode.wire.v1.hub_pb2 import Hint, Listen

if TYPE_CHECKING:
    from meshnode.wake.hub import Hub

T = TypeVar("T")

_SHORTEST_BACKSTOP_S = 0.05
_STEP_HINTS = 64


class Listener:
    """A subclass authenticates, calls `begin` and `end`, and carries the hints."""

    def __init__(self, hub: "Hub") -> None:
        self.hub = hub
        self.agent = ""
        self.agent_key: bytes | None = None
        self.namespaces: tuple[str, ...] = ()
        self.congested = False
        """While the subclass keeps this set, hints are dropped. `relieve` clears it."""
        self._lagged = False
        self._watermark = 0
        self._backstop_timer: asyncio.TimerHandle | None = None

    def carry(self, hints: Sequence[Hint]) -> None:
        """Pass them on, each through `risen`, without waiting."""
        raise NotImplementedError

    def refuse(self, error: MeshnodeError) -> None:
        """Close the connection. `end` must follow later, not within this call."""
        raise NotImplementedError

    def may_hear(self) -> bool:
        return True

    def begin(self, agent: str, listen: Listen) -> None:
        """A welcome, then what was missed since the place in `listen`, or a gap."""
        hub = self.hub
        self.namespaces = check_namespace_globs(listen.namespaces)
        self.agent, self.agent_key = agent, hub.key_of(agent)
        hub.on_admitted(self)
        self._send(hub.summary("welcome", agent))
        missed = hub.missed(agent, listen.epoch, listen.after)
        resumed = self.namespaces and listen.epoch
        changed = hub.changes.since(listen.after_change) if resumed else []
        if missed is None or changed is None:
            self._send(hub.summary("gap", agent))
        else:
            self.wake(missed)
            self.announce(changed)
        if listen.backstop_ms:
            self._backstop(max(listen.backstop_ms / 1000, _SHORTEST_BACKSTOP_S), due=False)

    def end(self) -> None:
        if self._backstop_timer:
            self._backstop_timer.cancel()
        self.hub.on_left(self)

    def wake(self, arrivals: Sequence[Arrival]) -> None:
        self._send_all(arrivals, self.hub.hint_of)

    def announce(self, changes: Sequence[tuple[int, MemoryChange]]) -> None:
        self._send_all(self.hub.hints_of_changes(self, changes), lambda hint: hint)

    def relieve(self) -> None:
        self.congested = False
        if self._lagged:
            self._lagged = False
            self._send(self.hub.summary("lagged", self.agent))

    def risen(self, hint: Hint) -> Hint:
        """Catch-up can release mail out of order, and a watermark only rises."""
        self._watermark = hint.high_watermark = max(self._watermark, hint.high_watermark)
        return hint

    def _send_all(self, events: Sequence[T], to_hint: Callable[[T], Hint]) -> None:
        if not self.may_hear():
            return
        for start in range(0, len(events), _STEP_HINTS):
            if self.congested:
                self._lagged = True
                self.hub.counters["dropped"] += len(events) - start
                return
            self._send(*map(to_hint, events[start : start + _STEP_HINTS]))

    def _send(self, *hints: Hint) -> None:
        self.hub.counters[hints[0].reason] += len(hints)
        self.carry(hints)

    def _backstop(self, every_s: float, due: bool = True) -> None:
        hint = self.hub.summary("backstop", self.agent)
        if due and hint.unread_count and not self.congested and self.may_hear():
            self._send(hint)
        self._backstop_timer = asyncio.get_running_loop().call_later(
            every_s, self._backstop, every_s
        )

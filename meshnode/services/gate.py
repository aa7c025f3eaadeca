"""Decides when an arrival may wake its recipient.

Mail that comes by catch-up waits until the rest of the backlog is in, because an ack from another
host may be among it.
"""

from collections.abc import Callable, Sequence

from meshnode.federation.driver import Driver
from meshnode.model.arrivals import Arrival
from meshnode.store.changes import Changes

HOLD_S = 5.0
HELD_ARRIVALS = 20_000
_LOOK_S = 0.01

Release = Callable[[str, Sequence[Arrival]], None]
"""An agent, and its arrivals: none, if all that was held for it has been acked."""


class WakeGate:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.watchers: list[Release] = []
        self._held: dict[str, dict[bytes, Arrival]] = {}
        self._count = 0
        self._open_at: float | None = None

    def holds(self, agent: str) -> bool:
        return agent in self._held

    def on_commit(self, changes: Changes) -> None:
        """Called before the core hears of the commit, while it still knows what is backlog."""
        for agent, id_ in changes.withdrawn:
            self._held.get(agent, {}).pop(id_, None)
        live: dict[str, list[Arrival]] = {}
        for arrival in changes.arrivals:
            if self._driver.replica.is_backlog(arrival.log, arrival.position):
                self._hold(arrival)
            else:
                live.setdefault(arrival.recipient, []).append(arrival)
        for agent, arrivals in live.items():
            self.release(agent, arrivals)

    def _hold(self, arrival: Arrival) -> None:
        self._held.setdefault(arrival.recipient, {})[arrival.message_id] = arrival
        self._count += 1
        if self._open_at is None:
            self._open_at = self._driver.clock.monotonic() + HOLD_S
            self._driver.clock.call_later(0, self._look)

    def _look(self) -> None:
        assert self._open_at is not None
        clock = self._driver.clock
        patient = clock.monotonic() < self._open_at and self._count < HELD_ARRIVALS
        if patient and not self._driver.replica.caught_up:
            clock.call_later(_LOOK_S, self._look)
            return
        held, self._held, self._count, self._open_at = self._held, {}, 0, None
        for agent, arrivals in held.items():
            self.release(agent, list(arrivals.values()))

    def release(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        for watcher in self.watchers:
            watcher(agent, arrivals)

"""Passes each commit's arrivals on to those that wake their recipients."""

from collections.abc import Callable, Sequence

from meshnode.federation.driver import Driver
from meshnode.model.concurrency import call_each
from meshnode.model.mail import Arrival
from meshnode.record.changes import Changes

Release = Callable[[str, Sequence[Arrival]], None]
"""An agent, and its arrivals: none, if all that was held for it has been acked."""


class ArrivalFeed:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.watchers: list[Release] = []

    def holds(self, agent: str) -> bool:
        """Whether mail that is readable has yet to be passed on. Only `ReplyGate` delays any."""
        return False

    def on_commit(self, changes: Changes) -> None:
        by_agent: dict[str, list[Arrival]] = {}
        for arrival in changes.arrivals:
            by_agent.setdefault(arrival.recipient, []).append(arrival)
        for agent, arrivals in by_agent.items():
            self.release(agent, arrivals)

    def release(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        call_each(self.watchers, agent, arrivals)

"""Passes the mail that each commit makes readable on to whatever wakes its recipient."""

from collections.abc import Callable, Sequence

from meshnode.features.mail.kinds import MailChanges
from meshnode.federation.driver import Driver
from meshnode.model.concurrency import call_each
from meshnode.model.mail import Arrival

DELAY_S = 0.5
"""The longest time for which an arrival is delayed."""

_Delayed = dict[bytes, tuple[Arrival, bool]]
"""By message id: the arrival, and whether it is a cause of the delay or only came after one."""


class ArrivalFeed:
    def __init__(self, driver: Driver) -> None:
        self._clock = driver.clock
        self.watchers: list[Callable[[str, Sequence[Arrival]], None]] = []
        """Called with an agent and its arrivals. The list is empty if all were acked in a delay."""
        self.should_delay: Callable[[Arrival], bool] = lambda _: False
        """Picks mail that the node itself may be about to ack, such as the reply to an A2A task.

        Without a delay, a waiting agent would start a turn for it. The agent's later mail is
        delayed with it, so that wakes keep their order.
        """
        self._delayed: dict[str, _Delayed] = {}

    def is_delaying(self, agent: str) -> bool:
        """Whether the agent has readable mail that the watchers have not been told of yet."""
        return agent in self._delayed

    def on_commit(self, changes: MailChanges) -> None:
        if self._delayed:
            for agent, id_ in changes.withdrawn:
                self._delayed.get(agent, {}).pop(id_, None)
            for agent, delayed in list(self._delayed.items()):
                if not any(is_cause for _, is_cause in delayed.values()):
                    self._end_delay(agent, delayed)
        by_agent: dict[str, list[Arrival]] = {}
        for arrival in changes.arrivals:
            by_agent.setdefault(arrival.recipient, []).append(arrival)
        for agent, arrivals in by_agent.items():
            if agent in self._delayed or any(map(self.should_delay, arrivals)):
                self._delay(agent, arrivals)
            else:
                call_each(self.watchers, agent, arrivals)

    def _delay(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        if agent not in self._delayed:
            delayed = self._delayed[agent] = {}
            self._clock.call_later(DELAY_S, lambda: self._end_delay(agent, delayed))
        self._delayed[agent] |= {a.message_id: (a, self.should_delay(a)) for a in arrivals}

    def _end_delay(self, agent: str, delayed: _Delayed) -> None:
        if self._delayed.get(agent) is delayed:
            del self._delayed[agent]
            call_each(self.watchers, agent, [arrival for arrival, _ in delayed.values()])

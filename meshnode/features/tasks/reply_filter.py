"""A wake gate that keeps back what may be the reply to a task, until the task has acked it.

Otherwise an owner that is waiting for mail would start a turn for it in the moment between.
"""

from collections.abc import Callable, Sequence

from meshnode.features.mail.arrivals import ArrivalFeed
from meshnode.federation.driver import Driver
from meshnode.model.mail import Arrival
from meshnode.record.changes import Changes

KEEP_S = 0.5
"""Then it was no reply after all, and wakes its recipient."""


class ReplyFilteringFeed(ArrivalFeed):
    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self.is_awaited: Callable[[Arrival], bool] = lambda _: False
        self._kept: dict[str, dict[bytes, tuple[Arrival, bool]]] = {}
        """With all the mail that has come since, so that an agent's wakes keep their order."""

    def holds(self, agent: str) -> bool:
        return agent in self._kept

    def on_commit(self, changes: Changes) -> None:
        if self._kept:
            for agent, id_ in changes.withdrawn:
                self._kept.get(agent, {}).pop(id_, None)
            for agent, kept in list(self._kept.items()):
                if not any(awaited for _, awaited in kept.values()):
                    self._let_go(agent, kept)
        super().on_commit(changes)

    def release(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        if agent not in self._kept:
            if not any(map(self.is_awaited, arrivals)):
                super().release(agent, arrivals)
                return
            kept = self._kept[agent] = {}
            self._driver.clock.call_later(KEEP_S, lambda: self._let_go(agent, kept))
        self._kept[agent] |= {each.message_id: (each, self.is_awaited(each)) for each in arrivals}

    def _let_go(self, agent: str, kept: dict[bytes, tuple[Arrival, bool]]) -> None:
        if self._kept.get(agent) is kept:
            del self._kept[agent]
            super().release(agent, [arrival for arrival, _ in kept.values()])

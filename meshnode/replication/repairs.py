"""Asks one peer after another, with backoff, to resend the damaged parts of this node's logs."""

from collections.abc import Mapping
from itertools import islice

from meshnode.model.names import LogName
from meshnode.replication.chain import Batch
from meshnode.replication.effects import RepairEntries
from meshnode.replication.state import NEVER, Link, State
from meshnode.wire.v1.link_pb2 import Cursor, Frame

FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 60.0
LOGS_AT_ONCE = 16


class Repairs:
    def __init__(self, state: State) -> None:
        self._state = state
        self._wanted: dict[LogName, int] = {}
        self._asked: dict[LogName, Link] = {}
        self._attempts: dict[LogName, int] = {}
        self._ask_at, self._asked_at = NEVER, 0.0
        self._backoff_s = FIRST_BACKOFF_S

    def on_damage(self, wanted: Mapping[LogName, int], now: float) -> None:
        """`wanted` gives, for each damaged log, the position to replay it from."""
        for log in self._wanted.keys() - wanted.keys():
            self._attempts.pop(log, None)
            # The damage made peers' copies look forked. Now that it is repaired, forget that.
            for link in self._state.links.values():
                if log not in link.comparisons:
                    link.diverged.discard(log)
        if wanted != self._wanted:
            self._wanted = dict(wanted)
            self.ask_soon(now)

    def ask_soon(self, now: float) -> None:
        if self._wanted:
            self._ask_at, self._backoff_s = now, FIRST_BACKOFF_S
            self._state.wake_by(now)

    def on_replayed(self, link: Link, log: LogName, batch: Batch | None) -> None:
        if batch and self._asked.get(log) is link and self._wanted.get(log) == batch.first - 1:
            del self._asked[log]
            self._state.effects.append(RepairEntries(batch))

    def tick(self, now: float) -> None:
        state = self._state
        asked = self._asked.values()
        if self._ask_at <= now and any(
            link.may_be_answering(self._asked_at, now) for link in asked
        ):
            self._ask_at = now + FIRST_BACKOFF_S
        elif self._ask_at <= now:
            self._asked_at = now
            self._asked.clear()
            for log, after in list(islice(self._wanted.items(), LOGS_AT_ONCE)):
                self._wanted[log] = self._wanted.pop(log)  # to the back of the queue
                if links := [
                    link for link in state.links.values() if state.peer_position(link, log) > after
                ]:
                    attempt = self._attempts[log] = self._attempts.get(log, -1) + 1
                    link = self._asked[log] = links[attempt % len(links)]
                    state.send(link, Frame(replay=Cursor(log=log, after=after)))
            self._ask_at = now + self._backoff_s if self._wanted else NEVER
            self._backoff_s = min(2 * self._backoff_s, MAX_BACKOFF_S)
        state.wake_by(self._ask_at)

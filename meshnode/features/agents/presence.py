"""The state of each agent of this node.

An agent reports a state, which lasts until its lease ends. Without a lease it is idle while a
listener or a wait is open for it, and otherwise offline.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from meshnode.features.agents.kinds import AgentStates
from meshnode.federation.driver import Timer
from meshnode.model import limits
from meshnode.model.concurrency import call_each
from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.routing import IDLE, OFFLINE, STATES, last_reported_idle, store_state
from meshnode.runtime.context import NodeContext
from meshnode.wire.v1.api_pb2 import AgentState

LEASE_S = 300.0
BETWEEN_WAITS_S = 3.0
"""An agent stays idle for this long after a wait ends, so it is not offline between two waits."""

_SESSION = re.compile(f"[!-~]{{0,{limits.SESSION_CHARS}}}")


class Presence:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self.states = context.store.cache(AgentStates)
        """Each agent's state. An agent that is offline is left out."""
        self.sessions: dict[str, str] = {}
        self.watchers: list[Callable[[str], None]] = []
        """Called with an agent whose state or session may have changed."""
        self._leases: dict[str, tuple[str, Timer]] = {}
        self._listening: set[str] = set()
        self._waits: Counter[str] = Counter()

    def state_of(self, agent: str) -> str:
        return self.states.get(agent, OFFLINE)

    def reported_state(self, agent: str) -> str:
        """The state that the agent itself last reported. An open listener does not change it."""
        if lease := self._leases.get(agent):
            return lease[0]
        return IDLE if last_reported_idle(self._context.home, agent) else OFFLINE

    def is_displaced(self, agent: str, session: str) -> bool:
        """Whether the agent's state was last reported by a session other than this one."""
        return bool(session) and self.sessions.get(agent, session) != session

    def set_listening(self, agent: str, listening: bool) -> None:
        (self._listening.add if listening else self._listening.discard)(agent)
        self._update(agent)

    @contextmanager
    def waiting(self, agent: str) -> Iterator[None]:
        """Within this block, an agent whose last report was idle stays idle without a lease."""
        self._count_waits(agent, 1)
        try:
            yield
        finally:
            clock = self._context.driver.clock
            clock.call_later(BETWEEN_WAITS_S, lambda: self._count_waits(agent, -1))

    def report(self, agent: str, state: str, session: str, lease_ms: int) -> None:
        if state == OFFLINE and self.is_displaced(agent, session):
            return
        if lease := self._leases.pop(agent, None):
            lease[1].cancel()
        store_state(self._context.home, agent, state)
        if state == OFFLINE:
            self.sessions.pop(agent, None)
        else:
            clock = self._context.driver.clock
            timer = clock.call_later(lease_ms / 1000 or LEASE_S, lambda: self._end_lease(agent))
            self._leases[agent] = (state, timer)
            if session:
                self.sessions[agent] = session
        self._update(agent)

    def _end_lease(self, agent: str) -> None:
        del self._leases[agent]
        self._update(agent)

    def _count_waits(self, agent: str, change: int) -> None:
        before = self._waits[agent]
        self._waits[agent] += change
        if not (before and self._waits[agent]):
            self._update(agent)

    def _update(self, agent: str) -> None:
        if lease := self._leases.get(agent):
            self.states[agent] = lease[0]
        elif agent in self._listening or (
            self._waits[agent] and self.reported_state(agent) == IDLE
        ):
            self.states[agent] = IDLE
        else:
            self.states.pop(agent, None)
            self.sessions.pop(agent, None)
        call_each(self.watchers, agent)


def check_report(report: AgentState) -> None:
    if report.state and report.state not in STATES:
        raise InvalidError(
            f"{excerpt(report.state)} is not a state. Use one of: {', '.join(STATES)}."
        )
    if report.lease_ms > limits.LEASE_S * 1000:
        raise InvalidError("A state's lease can last 24 hours. Set the state again before then.")
    if not _SESSION.fullmatch(report.session_id):
        raise InvalidError(
            f"{excerpt(report.session_id)} is not a session id. Use up to {limits.SESSION_CHARS}"
            " ASCII characters, without spaces."
        )

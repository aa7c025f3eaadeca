"""The decision that each wake carries, and the one further wake for those that had to wait."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress

from meshnode.features.agents.queries import Directory
from meshnode.features.agents.service import Presence
from meshnode.features.mail.acks import AckWriter
from meshnode.features.mail.arrivals import ArrivalFeed, Release
from meshnode.features.mail.queries.inbox import Selection, read_page
from meshnode.features.mail.queries.pending import unshown
from meshnode.features.turns.loop_guard import LoopGuard
from meshnode.model.errors import StorageError
from meshnode.model.mail import POLICIES, POLICY_NAMES, Arrival
from meshnode.model.names import LogName
from meshnode.model.routing import DELIVERED, IDLE, INJECT, QUEUE, route
from meshnode.runtime.context import NodeContext
from meshnode.wire.v1.log_pb2 import Mail

SAMPLED_ROWS = 1000
"""An inbox with more unread mail than this is taken to hold some that may start a turn."""

_BY_STRENGTH = [POLICIES[name] for name in ("wake", "inject_next_turn", "notify", "queue")]
_QUIET = _BY_STRENGTH[2:]
_STRENGTHS = {decision: strength for strength, decision in enumerate(DELIVERED, 1)}


class WakeRouter:
    def __init__(
        self,
        context: NodeContext,
        directory: Directory,
        presence: Presence,
        guard: LoopGuard,
        acking: AckWriter,
        gate: ArrivalFeed,
    ) -> None:
        self._context = context
        self._directory = directory
        self._presence = presence
        self._guard = guard
        self._acking = acking
        self._gate = gate
        self._told: dict[str, int] = {}
        """For each agent that listens, the strength of the decision that it last heard."""
        self._looking: set[str] = set()
        self.remind: Release = lambda *_: None
        self.state_of: Callable[[str], str] = presence.state_of
        gate.watchers.append(self._on_arrivals)
        presence.watchers.append(self._on_change)
        guard.watchers.append(self._on_change)
        guard.resumptions.append(self._on_resumed)

    def decision_for(self, agent: str, policy: int = 0, depth: int = 0) -> str:
        return self._decide(agent, self.state_of(agent), policy, depth)

    def decision_for_inbox(self, agent: str) -> str:
        return self._decide(agent, self.state_of(agent), self._strongest_policy(agent), 0)

    def decision_for_poll(self, agent: str) -> str:
        """A listener that polls is no more offline than one that the hub knows of."""
        state = self._presence.states.get(agent, IDLE)
        return self._decide(agent, state, self._strongest_policy(agent), 0)

    def set_listening(self, agent: str, listening: bool) -> None:
        """A welcome speaks for all the mail that is waiting."""
        self._told.pop(agent, None)
        self._presence.set_listening(agent, listening)
        if listening:
            self._told[agent] = _STRENGTHS.get(self.decision_for_inbox(agent), 0)

    def _decide(self, agent: str, state: str, policy: int, depth: int) -> str:
        if not self._guard.allows(agent, depth):
            return QUEUE
        return route(state, POLICY_NAMES.get(policy, INJECT)).decision

    def _strongest_policy(self, agent: str) -> int:
        if 0 < self._directory.counts_of(agent).unread <= SAMPLED_ROWS:
            with suppress(StorageError):
                lookups = self._context.store.lookups
                found = lookups.unread_policies(agent, self._guard.deepest(agent), SAMPLED_ROWS)
                return next((each for each in _BY_STRENGTH if each in found), POLICIES["queue"])
        return POLICIES[INJECT]

    def _on_arrivals(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        if agent in self._told:
            depth = max((each.depth for each in arrivals if each.policy not in _QUIET), default=-1)
            if depth >= 0:
                self._told[agent] = _STRENGTHS.get(self.decision_for(agent, 0, depth), 0)

    def _on_resumed(self, agent: str) -> None:
        if agent in self._told:
            self._told[agent] = 0

    def _on_change(self, agent: str) -> None:
        if agent not in self._looking and self._is_owed(agent):
            self._looking.add(agent)
            self._context.tasks.spawn(self._remind(agent))

    def _is_owed(self, agent: str) -> bool:
        if agent not in self._told or not self._directory.counts_of(agent).unread:
            return False
        return _STRENGTHS.get(self.decision_for(agent), 0) > self._told[agent]

    async def _remind(self, agent: str) -> None:
        try:
            arrival = await self._newest_unshown(agent)
        except StorageError:
            return  # the poll stands behind every wake
        finally:
            self._looking.discard(agent)
        if arrival and self._is_owed(agent) and not self._gate.holds(agent):
            self._told[agent] = _STRENGTHS[self.decision_for(agent)]
            self.remind(agent, [arrival])

    async def _newest_unshown(self, agent: str) -> Arrival | None:
        """Of the mail that may start a turn."""
        fetch = self._context.store.fetch
        await self._acking.settled(agent)
        through = self._directory.counts_of(agent).high_watermark
        _, kinds = await unshown(fetch, agent, through, self._guard.deepest(agent))
        numbers = [kind.newest for kind in kinds if not (kind.too_deep or kind.policy in _QUIET)]
        if not numbers:
            return None
        page, _ = await read_page(fetch, Selection(agent, 1, max(numbers) - 1))
        if not page or page[0].number != max(numbers):
            return None
        header, mail = page[0].header, Mail.FromString(page[0].mail)
        digest = hashlib.sha256(mail.payload.encode()).digest()
        id_, policy = header.object_id, mail.interrupt_policy
        return Arrival(agent, max(numbers), id_, header.sender, digest, policy, LogName(b""), 0)

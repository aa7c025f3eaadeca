"""Gives each of the hub's wakes its decision, which says whether the listener should act now.

A listener that was told to wait gets one reminder when its agent's state allows it to act.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress

from meshnode.features.agents.service import Presence
from meshnode.features.mail.queries.inbox import Selection
from meshnode.features.mail.queries.pending import PendingQueries
from meshnode.features.mail.service import MailService
from meshnode.features.turns.loop_guard import LoopGuard
from meshnode.model.errors import StorageError
from meshnode.model.mail import POLICIES, POLICY_NAMES, Arrival, InboxCounts
from meshnode.model.names import LogName
from meshnode.model.routing import DELIVERED, IDLE, INJECT, QUEUE, route
from meshnode.runtime.context import NodeContext
from meshnode.wire.v1.log_pb2 import Mail

SAMPLED_ROWS = 1000
"""With more unread mail than this, an inbox is not searched: it is assumed to warrant a turn."""

_BY_STRENGTH = [POLICIES[name] for name in ("wake", "inject_next_turn", "notify", "queue")]
_QUIET = _BY_STRENGTH[2:]
"""Mail with one of these interrupt policies never starts a turn."""
_STRENGTHS = {decision: strength for strength, decision in enumerate(DELIVERED, 1)}
"""Ranks the decisions to act. A decision to wait has strength 0."""


class WakeRouter:
    def __init__(
        self, context: NodeContext, presence: Presence, guard: LoopGuard, mail: MailService
    ) -> None:
        self._context = context
        self._presence = presence
        self._guard = guard
        self._mail = mail
        self._queries = context.store.queries(PendingQueries)
        self._last_strength: dict[str, int] = {}
        """For each agent that listens, the strength of the decision that it last heard."""
        self._reminding: set[str] = set()
        self.remind: Callable[[str, Sequence[Arrival]], None] = lambda *_: None
        """Sends a reminder. The node sets it to the hub's method."""
        self.state_of: Callable[[str], str] = presence.state_of
        mail.arrivals.watchers.append(self._on_arrivals)
        presence.watchers.append(self._on_change)
        guard.watchers.append(self._on_change)
        guard.resume_watchers.append(self._on_resumed)

    def counts_of(self, agent: str) -> InboxCounts:
        return self._mail.counts_of(agent)

    def decision_for(self, agent: str, policy: int = 0, depth: int = 0) -> str:
        return self._decide(agent, self.state_of(agent), policy, depth)

    def decision_for_inbox(self, agent: str) -> str:
        return self._decide(agent, self.state_of(agent), self._strongest_policy(agent), 0)

    def decision_for_poll(self, agent: str) -> str:
        """An agent that polls counts as idle, not offline, as does one that listens at the hub."""
        state = self._presence.states.get(agent, IDLE)
        return self._decide(agent, state, self._strongest_policy(agent), 0)

    def set_listening(self, agent: str, listening: bool) -> None:
        """Notes the decision that a new listener hears on connecting, to avoid repeating it."""
        self._last_strength.pop(agent, None)
        self._presence.set_listening(agent, listening)
        if listening:
            self._last_strength[agent] = _STRENGTHS.get(self.decision_for_inbox(agent), 0)

    def _decide(self, agent: str, state: str, policy: int, depth: int) -> str:
        if not self._guard.allows(agent, depth):
            return QUEUE
        return route(state, POLICY_NAMES.get(policy, INJECT)).decision

    def _strongest_policy(self, agent: str) -> int:
        if 0 < self.counts_of(agent).unread <= SAMPLED_ROWS:
            with suppress(StorageError):
                found = self._queries.unread_policies(
                    agent, self._guard.max_depth(agent), SAMPLED_ROWS
                )
                return next((each for each in _BY_STRENGTH if each in found), POLICIES["queue"])
        return POLICIES[INJECT]

    def _on_arrivals(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        if agent in self._last_strength:
            depth = max((each.depth for each in arrivals if each.policy not in _QUIET), default=-1)
            if depth >= 0:
                self._last_strength[agent] = _STRENGTHS.get(self.decision_for(agent, 0, depth), 0)

    def _on_resumed(self, agent: str) -> None:
        if agent in self._last_strength:
            self._last_strength[agent] = 0

    def _on_change(self, agent: str) -> None:
        if agent not in self._reminding and self._needs_reminder(agent):
            self._reminding.add(agent)
            self._context.tasks.spawn(self._remind(agent))

    def _needs_reminder(self, agent: str) -> bool:
        if agent not in self._last_strength or not self.counts_of(agent).unread:
            return False
        return _STRENGTHS.get(self.decision_for(agent), 0) > self._last_strength[agent]

    async def _remind(self, agent: str) -> None:
        try:
            arrival = await self._newest_unshown(agent)
        except StorageError:
            return  # the listener's periodic poll will find the mail
        finally:
            self._reminding.discard(agent)
        if arrival and self._needs_reminder(agent) and not self._mail.arrivals.is_delaying(agent):
            self._last_strength[agent] = _STRENGTHS[self.decision_for(agent)]
            self.remind(agent, [arrival])

    async def _newest_unshown(self, agent: str) -> Arrival | None:
        """The newest unshown message among those that may start a turn."""
        await self._mail.shown.flush(agent)
        through = self.counts_of(agent).high_watermark
        _, groups = await self._queries.unshown(agent, through, self._guard.max_depth(agent))
        numbers = [each.newest for each in groups if not (each.too_deep or each.policy in _QUIET)]
        if not numbers:
            return None
        page, _ = await self._queries.page(Selection(agent, 1, max(numbers) - 1))
        if not page or page[0].number != max(numbers):
            return None
        header, mail = page[0].header, Mail.FromString(page[0].mail)
        digest = hashlib.sha256(mail.payload.encode()).digest()
        id_, policy = header.object_id, mail.interrupt_policy
        return Arrival(agent, max(numbers), id_, header.sender, digest, policy, LogName(b""), 0)

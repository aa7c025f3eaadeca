"""Decides when an ephemeral member has left, and when its logs can be cut.

A timer ends only the membership. The node may be alive on the far side of a split, with writes that
met their quorum there, so its logs stay open until it and every member have had time to hand those
over.
"""

from dataclasses import replace

from meshnode.federation.driver import Driver
from meshnode.model.names import NodeKey, origin_of
from meshnode.trust.policy import Member
from meshnode.trust.terms import Role, Term

STEADY_S = 600.0
"""How long a member must have been in reach before this node counts on having its logs."""
SKEW_S = 3600.0
"""While a peer's clock differs by more, this node's may be wrong, and it cuts nothing."""

Change = tuple[Member, Term | None, int]
"""Whose grant to log, its term, and when the node left, if it has."""


class Absences:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._absent_since: dict[NodeKey, float] = {}
        self._reached_since: dict[NodeKey, float] = {}
        self._level_at_ms: dict[NodeKey, int] = {}
        """When this node last had all that each member had."""

    def due(self) -> list[Change]:
        """Call every second or so."""
        policy, clock = self._driver.state.policy, self._driver.clock
        role = policy.members[policy.me].role
        members = [
            each
            for each in policy.members.values()
            if ((each.ephemeral_s or each.left_at_ms) and each.granted) or each.has_overruled_timer
            if not each.role
            if role >= (Role.ROOT if each.ever_admin else Role.ADMIN)
        ]
        if not members:
            self._absent_since, self._reached_since = {}, {}
            return []
        now, now_ms = clock.monotonic(), int(clock.wall() * 1000)
        reached = {policy.me, *self._driver.replica.gossip.routes(now)}
        self._note_absent(reached, now)
        level_ms = self._level_with_all_at_ms(reached, now, now_ms)
        changes: list[Change] = []
        for member in members:
            since = self._absent_since.get(member.card.key)
            if member.has_overruled_timer:  # said again, for the nodes that break ties by clock
                changes.append((member, member.granted, 0))
            elif member.left_at_ms:
                if level_ms >= member.handover_ends_at_ms:
                    changes.append((member, None, member.left_at_ms))
            elif member.granted and since is not None and now >= since + member.ephemeral_s:
                # Release 0.1.0 takes this for a member, which should then read as little as it can.
                term = replace(member.granted, scope=replace(member.granted.scope, read=()))
                changes.append((member, term, max(now_ms, 1)))
        return changes

    def _note_absent(self, reached: set[NodeKey], now: float) -> None:
        """Absence counts only while this node reaches half the rest, so is not itself away."""
        policy = self._driver.state.policy
        ephemeral = {key for key in policy.peers if policy.members[key].ephemeral_s}
        lasting = policy.peers.keys() - ephemeral
        absent = ephemeral - reached if 2 * len(lasting & reached) >= len(lasting) else set()
        self._absent_since = {key: self._absent_since.get(key, now) for key in absent}

    def _level_with_all_at_ms(self, reached: set[NodeKey], now: float, now_ms: int) -> int:
        """The time by which this node has had all that every member had. They need not meet."""
        state = self._driver.state
        self._reached_since = {key: self._reached_since.get(key, now) for key in reached}
        is_skewed = any(abs(link.clock_offset_s or 0.0) > SKEW_S for link in state.links.values())
        if is_skewed or not self._driver.replica.caught_up or self._is_handover_coming():
            return 0
        steady = {key for key, since in self._reached_since.items() if now >= since + STEADY_S}
        self._level_at_ms = {
            key: now_ms if key in steady else self._level_at_ms.get(key, 0)
            for key in (state.me, *state.policy.peers)
        }
        return min(self._level_at_ms.values())

    def _is_handover_coming(self) -> bool:
        """Whether a peer has more of a log that is to be cut, or is itself fetching more."""
        state = self._driver.state
        for link in state.sources.values():
            announced = ((log, head.position) for log, head in link.differs.items())
            for log, position in (*announced, *link.awaited.items()):
                is_ahead = state.head(log).position < min(position, state.limit(log))
                if is_ahead and state.policy.members[origin_of(log)].left_at_ms:
                    return True
        return False

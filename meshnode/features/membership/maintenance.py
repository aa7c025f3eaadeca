"""Background work: removes absent members, drops expired invites and updates the contacts.

An ephemeral member is removed after a set time of absence. It may still be running beyond a
partition, with writes that met their quorum there, so it gets a period, the handover, to deliver
them. After that, once this node has synced with every member, the removed member's logs are cut:
their last positions are recorded, and later entries are refused.
"""

import logging
from dataclasses import replace

from meshnode.features.membership.grants import Grants
from meshnode.federation.driver import Driver
from meshnode.model.names import NodeKey, origin_of
from meshnode.model.times import rough_duration
from meshnode.record.ledger import Ledger
from meshnode.runtime.context import NodeContext
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Member, Policy
from meshnode.trust.terms import Role, Term

log = logging.getLogger(__name__)

STEADY_S = 600.0
"""After a member has been reachable for this long, this node is taken to have all its entries."""
SKEW_S = 3600.0
"""While a peer's clock differs by more than this, ours may be wrong, so no log is cut."""

Change = tuple[Member, Term | None, int]
"""A grant to write: the member, its term (None cuts its logs), and when it left, or else 0."""


class Absences:
    """Decides when an ephemeral member has left, and when its logs can be cut."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._absent_since: dict[NodeKey, float] = {}
        self._reached_since: dict[NodeKey, float] = {}
        self._synced_at_ms: dict[NodeKey, int] = {}
        """For each member, the last time at which this node had every entry that the member had."""

    def due(self) -> list[Change]:
        """The grants that this node should write now. Call it about once a second."""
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
        synced_ms = self._synced_with_all_at_ms(reached, now, now_ms)
        changes: list[Change] = []
        for member in members:
            since = self._absent_since.get(member.card.key)
            if member.has_overruled_timer:
                # An operator's grant has won over a concurrent removal for absence. Write it again,
                # because nodes of release 0.1.0 may pick the removal.
                changes.append((member, member.granted, 0))
            elif member.left_at_ms:
                if synced_ms >= member.handover_ends_at_ms:
                    changes.append((member, None, member.left_at_ms))
            elif member.granted and since is not None and now >= since + member.ephemeral_s:
                # Empty the read scope, because release 0.1.0 sees this grant as a membership.
                term = replace(member.granted, scope=replace(member.granted.scope, read=()))
                changes.append((member, term, max(now_ms, 1)))
        return changes

    def _note_absent(self, reached: set[NodeKey], now: float) -> None:
        """Absence counts only while this node reaches half of the peers that are not ephemeral."""
        policy = self._driver.state.policy
        ephemeral = {key for key in policy.peers if policy.members[key].ephemeral_s}
        permanent = policy.peers.keys() - ephemeral
        absent = ephemeral - reached if 2 * len(permanent & reached) >= len(permanent) else set()
        self._absent_since = {key: self._absent_since.get(key, now) for key in absent}

    def _synced_with_all_at_ms(self, reached: set[NodeKey], now: float, now_ms: int) -> int:
        """The time up to which this node has synced with each member, or 0 if it cannot tell."""
        state = self._driver.state
        self._reached_since = {key: self._reached_since.get(key, now) for key in reached}
        is_skewed = any(abs(link.clock_offset_s or 0.0) > SKEW_S for link in state.links.values())
        if is_skewed or not self._driver.replica.caught_up or self._is_handover_coming():
            return 0
        steady = {key for key, since in self._reached_since.items() if now >= since + STEADY_S}
        self._synced_at_ms = {  # The members need not be reachable all at once.
            key: now_ms if key in steady else self._synced_at_ms.get(key, 0)
            for key in (state.me, *state.policy.peers)
        }
        return min(self._synced_at_ms.values())

    def _is_handover_coming(self) -> bool:
        """Whether a peer has, or is fetching, entries of a removed member that this node lacks."""
        state = self._driver.state
        for link in state.sources.values():
            announced = ((log, head.position) for log, head in link.differs.items())
            for log, position in (*announced, *link.awaited.items()):
                is_ahead = state.head(log).position < min(position, state.limit(log))
                if is_ahead and state.policy.members[origin_of(log)].left_at_ms:
                    return True
        return False


class MembershipMaintenance:
    def __init__(self, context: NodeContext, grants: Grants) -> None:
        self._context = context
        self._grants = grants
        self._absences = Absences(context.driver)
        self._ever_granted: set[NodeKey] = set()
        context.store.subscribe(Policy, lambda _: self._prune())
        self._prune()

    async def run_once(self) -> None:
        now_ms = self._context.now_ms()
        if any(each.expires_at_ms <= now_ms for each in self._context.store.local.invites.values()):
            self._prune()
        for member, term, left_at_ms in self._absences.due():
            await self._write_change(member, term, left_at_ms)

    async def _write_change(self, member: Member, term: Term | None, left_at_ms: int) -> None:
        """Writes a `Change`, timed by the store so that a clock jump cannot shorten a handover."""
        store, name, now_ms = self._context.store, member.card.name, self._context.now_ms()
        if left_at_ms and term:
            left_at_ms = await store.run(lambda ledger: ledger.stamp(now_ms))
        elif left_at_ms:
            past_ms = await store.run(lambda ledger: ledger.surely_past(now_ms))
            if past_ms < member.handover_ends_at_ms:
                return
        async with self._grants.lock:
            if self._context.policy.members.get(member.card.key) != member:
                return
            ephemeral_s = 0 if left_at_ms else member.ephemeral_s
            await self._grants.grant(member.card, term, ephemeral_s, left_at_ms)
        if left_at_ms and term:
            log.info("%s has left: absent for %s", name, rough_duration(member.ephemeral_s))
        elif left_at_ms:
            log.info("the time for %s to hand over its writes has ended", name)

    def _prune(self) -> None:
        store, now_ms = self._context.store, self._context.now_ms()
        self._ever_granted.update(k for k, each in store.policy.members.items() if each.generation)
        granted = frozenset(self._ever_granted)

        def job(ledger: Ledger) -> None:
            # `surely_past` keeps a wall clock that has jumped ahead from deleting a valid invite.
            trust, past_ms = ledger.trust, ledger.surely_past(now_ms)
            pruned = _pruned(trust.local, trust.policy, granted, past_ms)
            if pruned != trust.local:
                ledger.set_local(pruned)

        if _pruned(store.local, store.policy, granted, now_ms) != store.local:
            store.submit(job, lambda _: None)


def _pruned(
    local: LocalTrust, policy: Policy, ever_granted: frozenset[NodeKey], now_ms: int
) -> LocalTrust:
    """Drops expired invites, and keeps a contact for each peer that has a grant.

    A contact is a card kept outside the store, so a node that loses its store knows whom to ask.
    """
    contacts = {key: card for key, card in local.contacts.items() if key not in ever_granted}
    for key in policy.peers:
        if policy.members[key].generation:
            contacts[key] = local.contacts.get(key, policy.members[key].card)
    invites = {key: each for key, each in local.invites.items() if each.expires_at_ms > now_ms}
    return replace(local, contacts=contacts, invites=invites)

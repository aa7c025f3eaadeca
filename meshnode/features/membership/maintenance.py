"""Background work: updates the contacts, drops expired invites and removes absent members."""

import logging
from dataclasses import replace

from meshnode.features.membership.absences import Absences
from meshnode.features.membership.grants import Grants
from meshnode.model.names import NodeKey
from meshnode.model.times import rough_duration
from meshnode.record.ledger import Ledger
from meshnode.runtime.context import NodeContext
from meshnode.trust.cards import Card
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Member, Policy
from meshnode.trust.terms import Term

log = logging.getLogger(__name__)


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
            await self._log_absence(member, term, left_at_ms)

    async def _log_absence(self, member: Member, term: Term | None, left_at_ms: int) -> None:
        """Uses the store's trusted clock, so a jump of the wall clock cannot shorten a handover."""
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
            # The trusted clock keeps a wrong wall clock from deleting a valid invite.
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

    A node that has lost its store asks its contacts for the logs.
    """
    contacts: dict[NodeKey, Card] = {
        key: card for key, card in local.contacts.items() if key not in ever_granted
    }
    for key in policy.peers:
        if policy.members[key].generation:
            contacts[key] = local.contacts.get(key, policy.members[key].card)
    invites = {key: each for key, each in local.invites.items() if each.expires_at_ms > now_ms}
    return replace(local, contacts=contacts, invites=invites)

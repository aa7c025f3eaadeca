"""The newcomer's side of an invite."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from meshnode.features.membership.grants import Grants
from meshnode.features.membership.terms import succeeded
from meshnode.federation.join_client import call_inviter
from meshnode.model.addresses import Address
from meshnode.model.concurrency import until
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError
from meshnode.model.times import iso_ms
from meshnode.record.ledger import Ledger
from meshnode.runtime.context import Document, NodeContext
from meshnode.runtime.default_quorum import ONE_DISK, TWO_HOSTS, depends_on_one_peer
from meshnode.trust.cards import Card
from meshnode.trust.invites import Invite
from meshnode.trust.local import Enrolment, LocalTrust
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.link_pb2 import JoinResponse

FIRST_LINK_S = 3.0


class Joining:
    def __init__(
        self, context: NodeContext, grants: Grants, own_card: Callable[[Sequence[Address]], Card]
    ) -> None:
        self._context = context
        self._lock = grants.lock
        self._own_card = own_card

    async def join(self, token: str) -> Document:
        context, invite = self._context, Invite.from_text(token)
        if invite.inviter.key == context.me:
            raise InvalidError("This node made this invite. Run `meshnode join` on the new host.")
        response = await self._ask(invite)
        roots = [
            root
            for root in map(Enrolment.from_wire, response.roots)
            if root.card.key in invite.roots and root.card.key != context.me
        ]
        granted = Term.from_wire(response.granted)
        async with self._lock:
            await context.store.run(lambda ledger: ledger.set_local(_joined(ledger, invite, roots)))
        if context.online:
            await until(self._is_settled, FIRST_LINK_S)
        policy = context.policy
        name, warnings = policy.members[context.me].card.name, []
        if name.lower() in policy.shared_names:
            warnings.append(
                f"Another node is also called {name}, so this one is shown as"
                f" {policy.name_of(context.me)}."
            )
        return {
            "name": name,
            "inviter": invite.inviter.name,
            "role": str(granted.role),
            **granted.scope.lists(),
            "running": context.online,
            "advice": self._advice(invite, granted),
            "warnings": warnings,
        }

    def _advice(self, invite: Invite, granted: Term) -> list[str]:
        """A node that joins while stopped knows only the roots, so it cannot count the hosts."""
        context = self._context
        if not (granted.scope.reads_everything and depends_on_one_peer(context)):
            return []
        return [
            f"{TWO_HOSTS} The write is kept, but its command exits 3. If this mesh has just these"
            f" two and one of them sleeps, run `{context.home.command('quorum 1')}` here, and the"
            f" same on {invite.inviter.name}. {ONE_DISK}"
        ]

    async def _ask(self, invite: Invite) -> JoinResponse:
        """The inviter's clock decides on expiry. This one's only explains a refusal."""
        try:
            response = await call_inviter(
                invite, invite.request(self._context.key, self._own_card(()))
            )
        except MeshnodeError:
            if invite.expires_at_ms > self._context.now_ms():
                raise
            expiry = iso_ms(invite.expires_at_ms)
            raise DeniedError(f"This invite expired at {expiry}. Ask for a new one.") from None
        if response.refusal:
            raise DeniedError(f"{invite.inviter.name} refused: {response.refusal[:1000]}")
        return response

    def _is_settled(self) -> bool:
        context = self._context
        granted = context.policy.members[context.me].generation > 0
        return granted and context.driver.replica.caught_up and not context.driver.state.first_dials


def _joined(ledger: Ledger, invite: Invite, roots: Sequence[Enrolment]) -> LocalTrust:
    local, policy, inviter = ledger.standing.local, ledger.standing.policy, invite.inviter
    for root in roots:
        key = root.card.key
        if key == inviter.key:
            root = replace(
                root, addresses=tuple(a for a in inviter.addresses if a not in root.card.addresses)
            )
        if known := local.enrolments.get(key):
            # The operator's scope for it stays. It gains only the role.
            current = policy.members[key].current
            if current is None or all(term.cut is not None for term in root.terms):
                continue
            root = replace(
                known, terms=succeeded(known.terms, replace(current, role=Role.ROOT), {})
            )
        local = local.with_enrolment(root)
    # A node that has admitted others stays their root.
    has_members = not local.guest and any(True for _ in ledger.logs.membership_of(policy.me))
    return replace(local, guest=not has_members, contacts={**local.contacts, inviter.key: inviter})

"""Invites: making one, admitting the node that presents it, and using one to join a mesh."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from meshnode.api import table
from meshnode.api.mesh import Joined, NewInvite
from meshnode.api.operation import serves
from meshnode.features.membership.grants import Grants, new_scope, scope_lists, with_next_term
from meshnode.federation.join_client import call_inviter
from meshnode.model import limits
from meshnode.model.addresses import Address, dialable
from meshnode.model.concurrency import until
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError
from meshnode.model.names import NodeKey, fingerprint
from meshnode.model.times import iso_ms
from meshnode.record.ledger import Ledger
from meshnode.runtime.context import NodeContext
from meshnode.runtime.quorum import ONE_DISK, TWO_HOSTS, depends_on_one_peer
from meshnode.runtime.service import Service
from meshnode.trust.cards import Card
from meshnode.trust.certificates import make_root
from meshnode.trust.invites import Invite, joiner_of
from meshnode.trust.keys import SigningKey
from meshnode.trust.local import Enrolment, LocalTrust, OpenInvite
from meshnode.trust.policy import Member
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.api_pb2 import MakeInvite, UseInvite
from meshnode.wire.v1.link_pb2 import JoinRequest, JoinResponse

log = logging.getLogger(__name__)

DEFAULT_TTL_MS = 15 * 60 * 1000
FIRST_LINK_S = 3.0
"""How long `join` waits for the new member to get its grant and catch up."""


class Invites(Service):
    def __init__(
        self, context: NodeContext, grants: Grants, own_card: Callable[[Sequence[Address]], Card]
    ) -> None:
        """`own_card` makes this node's card, with the given addresses if there are any."""
        self._context = context
        self._grants = grants
        self._own_card = own_card

    # Making an invite, and admitting the node that uses it

    @serves(table.INVITE)
    async def make(self, caller: str, call: MakeInvite) -> NewInvite:
        context = self._context
        term = Term(new_scope(EVERYTHING, call.scope), Role.ADMIN if call.admin else Role.MEMBER)
        self._require_right(term)
        self._check_limits(call)
        card, key = self._own_card(dialable(call.addresses)), SigningKey.generate()
        if not card.addresses:
            raise InvalidError(
                "This node does not listen, so nobody could use its invite. Make the invite on an"
                " admin that does."
            )
        expires_at_ms = context.now_ms() + (call.ttl_ms or DEFAULT_TTL_MS)
        invite = OpenInvite(make_root(key), expires_at_ms, call.uses or 1, term, call.ephemeral_s)
        await self._save(NodeKey(key.public), invite)
        roots = tuple(root.card.key for root in self._roots())
        stopped = f"This node must be running when the invite is used: {context.home.command('up')}"
        return {
            "token": Invite(card, roots, key, expires_at_ms).to_text(),
            "addresses": list(map(str, card.addresses)),
            "expires_at": iso_ms(expires_at_ms),
            "uses": invite.uses,
            "role": str(term.role),
            "ephemeral_s": invite.ephemeral_s,
            **scope_lists(term.scope),
            "warnings": self._grants.warnings() if context.online else [stopped],
        }

    async def admit(self, invite_key: NodeKey, request: JoinRequest) -> JoinResponse:
        """Makes the joiner a member. Safe to repeat, because a joiner may miss the answer."""
        card = joiner_of(request, self._context.me, invite_key)
        async with self._grants.lock:
            invite = self._context.store.local.invites.get(invite_key)
            if invite is None or invite.expires_at_ms <= self._context.now_ms():
                raise DeniedError("This invite has expired. Ask for a new one.")
            known = self._context.policy.members.get(card.key)
            self._check_joiner(invite, card, known)
            if card.key not in invite.used_by:
                await self._save(invite_key, replace(invite, used_by=(*invite.used_by, card.key)))
                await self._grant(card, invite)
            elif not (known and known.generation):
                await self._grant(card, invite)
        roots = [root.to_wire() for root in self._roots()]
        return JoinResponse(roots=roots, granted=invite.term.to_wire())

    def _check_joiner(self, invite: OpenInvite, card: Card, known: Member | None) -> None:
        try:
            self._require_right(invite.term)
        except DeniedError:
            raise DeniedError(
                "This invite is void: its maker is no longer an admin. Ask an admin for a new one."
            ) from None
        if card.key == self._context.me:
            raise DeniedError(
                "This node has the inviter's own key. Give it a new home with `init`."
            )
        if known and known.revoked:
            raise DeniedError(
                "This node's key was revoked for good. Give it a new home with `init`."
            )
        repeated = card.key in invite.used_by
        if (repeated and known and not known.current) or (
            not repeated and len(invite.used_by) >= invite.uses
        ):
            raise DeniedError("This invite is spent: it has been used. Ask for a new one.")
        if known and not repeated and not self._grants.may_change(known, invite.term):
            raise DeniedError("This node is or was an admin, so only a root can invite it.")
        if known and known.enrolled and not known.current:
            raise DeniedError(
                "The inviter's operator removed this node there, which overrides an invite. Ask"
                " them to enrol it with `meshnode peer enroll`."
            )

    async def _grant(self, card: Card, invite: OpenInvite) -> None:
        """Writes a grant for the joiner, and for each enrolled peer so that the joiner knows it."""
        policy = self._context.policy
        for key, term in policy.peers.items():
            member = policy.members[key]
            lacks_grant = member.enrolled and not member.generation and key != card.key
            if lacks_grant and self._grants.may_change(member, term):
                await self._grants.grant(member.card, term)
        await self._grants.grant(card, invite.term, invite.ephemeral_s)
        log.info("%s (%s) has joined by invite", card.name, fingerprint(card.key))

    def _roots(self) -> list[Enrolment]:
        """The mesh's roots, and its former roots, whose grants from that time still count."""
        policy = self._context.policy
        return [
            Enrolment(
                self._own_card(()) if key == policy.me else each.card, each.terms, each.addresses
            )
            for key, each in policy.members.items()
            if any(term.role is Role.ROOT for term in each.terms)
        ]

    def _require_right(self, term: Term) -> None:
        self._grants.require(Role.ADMIN, "invite")
        if term.role:
            self._grants.require(Role.ROOT, "invite an admin")

    def _check_limits(self, call: MakeInvite) -> None:
        if call.ttl_ms > limits.INVITE_S * 1000 or call.uses > limits.INVITE_USES:
            raise InvalidError(f"An invite can last a year and have {limits.INVITE_USES:,} uses.")
        if call.admin and call.ephemeral_s:
            raise InvalidError("An admin cannot be ephemeral. Leave out one of the two.")
        now_ms = self._context.now_ms()
        unused = (e for e in self._context.store.local.invites.values() if len(e.used_by) < e.uses)
        if sum(each.expires_at_ms > now_ms for each in unused) >= limits.OPEN_INVITES:
            raise InvalidError(
                f"This node has {limits.OPEN_INVITES} invites open. Wait for some to be used or to"
                " expire. One invite can admit many nodes: see --uses."
            )

    async def _save(self, key: NodeKey, invite: OpenInvite) -> None:
        """Saves the invite. The latest used-up ones are kept, so a late user gets a clear error."""

        def job(ledger: Ledger) -> None:
            local = ledger.trust.local
            invites = {**local.invites, key: invite}
            spent = [k for k, e in invites.items() if len(e.used_by) >= e.uses and k != key]
            for forgotten in spent[: -limits.OPEN_INVITES]:
                del invites[forgotten]
            ledger.set_local(replace(local, invites=invites))

        await self._context.store.run(job)

    # Using an invite

    @serves(table.JOIN)
    async def join(self, caller: str, call: UseInvite) -> Joined:
        context, invite = self._context, Invite.from_text(call.token)
        if invite.inviter.key == context.me:
            raise InvalidError("This node made this invite. Run `meshnode join` on the new host.")
        response = await self._call_inviter(invite)
        roots = [
            root
            for root in map(Enrolment.from_wire, response.roots)
            if root.card.key in invite.roots and root.card.key != context.me
        ]
        granted = Term.from_wire(response.granted)
        async with self._grants.lock:
            await context.store.run(
                lambda ledger: ledger.set_local(_trust_after_joining(ledger, invite, roots))
            )
        if context.online:
            await until(self._has_joined, FIRST_LINK_S)
        policy = context.policy
        name, warnings = policy.members[context.me].card.name, []
        if name.lower() in policy.shared_names:
            warnings.append(
                f"Another node is also called {name}, so this one is shown as"
                f" {policy.name_of(context.me)}."
            )
        advice = []
        # The advice says "if", because a node that joins while stopped knows only the roots.
        if granted.scope.reads_everything and depends_on_one_peer(context):
            advice.append(
                f"{TWO_HOSTS} The write is kept, but its command exits 3. If this mesh has just"
                f" these two and one of them sleeps, run `{context.home.command('quorum 1')}` here,"
                f" and the same on {invite.inviter.name}. {ONE_DISK}"
            )
        return {
            "name": name,
            "inviter": invite.inviter.name,
            "role": str(granted.role),
            **scope_lists(granted.scope),
            "running": context.online,
            "advice": advice,
            "warnings": warnings,
        }

    async def _call_inviter(self, invite: Invite) -> JoinResponse:
        """The inviter decides whether the invite has expired. Our clock only explains a failure."""
        try:
            request = invite.request(self._context.key, self._own_card(()))
            response = await call_inviter(invite, request)
        except MeshnodeError:
            if invite.expires_at_ms > self._context.now_ms():
                raise
            expiry = iso_ms(invite.expires_at_ms)
            raise DeniedError(f"This invite expired at {expiry}. Ask for a new one.") from None
        if response.refusal:
            raise DeniedError(f"{invite.inviter.name} refused: {response.refusal[:1000]}")
        return response

    def _has_joined(self) -> bool:
        context, state = self._context, self._context.driver.state
        granted = context.policy.members[context.me].generation > 0 and not state.has_left
        return granted and context.driver.replica.caught_up and not state.first_dials


def _trust_after_joining(ledger: Ledger, invite: Invite, roots: Sequence[Enrolment]) -> LocalTrust:
    """Enrols the mesh's roots, and lets the inviter link before its grant has arrived."""
    local, policy, inviter = ledger.trust.local, ledger.trust.policy, invite.inviter
    for root in roots:
        key = root.card.key
        if key == inviter.key:
            extra = tuple(a for a in inviter.addresses if a not in root.card.addresses)
            root = replace(root, addresses=extra)
        if known := local.enrolments.get(key):
            # An enrolled node keeps the scope that the operator gave it, and gains only the role.
            current = policy.members[key].current
            if current is None or all(term.cut is not None for term in root.terms):
                continue
            terms = with_next_term(known.terms, replace(current, role=Role.ROOT), {})
            root = replace(known, terms=terms)
        local = local.with_enrolment(root)
    # A node that has admitted others stays their root.
    has_members = not local.guest and any(True for _ in ledger.logs.membership_of(policy.me))
    return replace(local, guest=not has_members, contacts={**local.contacts, inviter.key: inviter})

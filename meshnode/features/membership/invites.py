"""The inviter's side of an invite: making one, and admitting its bearer."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from meshnode.features.membership.grants import Grants
from meshnode.features.membership.terms import new_scope
from meshnode.model import limits
from meshnode.model.addresses import Address, dialable
from meshnode.model.errors import DeniedError, InvalidError
from meshnode.model.names import NodeKey, fingerprint
from meshnode.model.times import iso_ms
from meshnode.record.ledger import Ledger
from meshnode.runtime.context import Document, NodeContext
from meshnode.trust.cards import Card
from meshnode.trust.certificates import make_root
from meshnode.trust.invites import Invite, joiner_of
from meshnode.trust.keys import SigningKey
from meshnode.trust.local import Enrolment, OpenInvite
from meshnode.trust.policy import Member
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.api_pb2 import MakeInvite
from meshnode.wire.v1.link_pb2 import JoinRequest, JoinResponse

log = logging.getLogger(__name__)

DEFAULT_TTL_MS = 15 * 60 * 1000


class Invites:
    def __init__(
        self,
        context: NodeContext,
        grants: Grants,
        own_card: Callable[[Sequence[Address]], Card],
    ) -> None:
        """`own_card` takes addresses to put in place of the node's own, or none."""
        self._context = context
        self._grants = grants
        self._lock = grants.lock
        self._own_card = own_card

    async def make(self, call: MakeInvite) -> Document:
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
        await self._keep(NodeKey(key.public), invite)
        roots = tuple(root.card.key for root in self._roots())
        return {
            "token": Invite(card, roots, key, expires_at_ms).to_text(),
            "addresses": list(map(str, card.addresses)),
            "expires_at": iso_ms(expires_at_ms),
            "uses": invite.uses,
            "role": str(term.role),
            "ephemeral_s": invite.ephemeral_s,
            **term.scope.lists(),
            "warnings": self._grants.warnings()
            if context.online
            else [
                f"This node must be running when the invite is used: {context.home.command('up')}"
            ],
        }

    async def admit(self, invite_key: NodeKey, request: JoinRequest) -> JoinResponse:
        """Safe to repeat, since a joiner cannot know whether a lost call took effect."""
        card = joiner_of(request, self._context.me, invite_key)
        async with self._lock:
            invite = self._context.store.local.invites.get(invite_key)
            if invite is None or invite.expires_at_ms <= self._context.now_ms():
                raise DeniedError("This invite has expired. Ask for a new one.")
            known = self._context.policy.members.get(card.key)
            self._check_joiner(invite, card, known)
            if card.key not in invite.used_by:
                await self._keep(invite_key, replace(invite, used_by=(*invite.used_by, card.key)))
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
        """Peers that were enrolled by hand get grants too, or the newcomer would not know them."""
        policy = self._context.policy
        for key, term in policy.peers.items():
            member = policy.members[key]
            unlogged = member.enrolled and not member.generation and key != card.key
            if unlogged and self._grants.may_change(member, term):
                await self._grants.grant(member.card, term)
        await self._grants.grant(card, invite.term, invite.ephemeral_s)
        log.info("%s (%s) has joined by invite", card.name, fingerprint(card.key))

    def _roots(self) -> list[Enrolment]:
        """Past roots too: what they granted before their cuts still holds."""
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
        invites = (
            e for e in self._context.store.local.invites.values() if e.expires_at_ms > now_ms
        )
        if sum(len(each.used_by) < each.uses for each in invites) >= limits.OPEN_INVITES:
            raise InvalidError(
                f"This node has {limits.OPEN_INVITES} invites open. Wait for some to be used or to"
                " expire. One invite can admit many nodes: see --uses."
            )

    async def _keep(self, key: NodeKey, invite: OpenInvite) -> None:
        """The latest spent invites stay until they expire, so that a latecomer is told why."""

        def job(ledger: Ledger) -> None:
            local = ledger.standing.local
            invites = {**local.invites, key: invite}
            spent = [
                k for k, each in invites.items() if len(each.used_by) >= each.uses and k != key
            ]
            for forgotten in spent[: -limits.OPEN_INVITES]:
                del invites[forgotten]
            ledger.set_local(replace(local, invites=invites))

        await self._context.store.run(job)

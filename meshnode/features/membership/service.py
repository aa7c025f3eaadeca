"""The operator's commands about peers: enrol, allow, remove and revoke."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from meshnode.features.mail.queries.trace import list_held
from meshnode.features.membership.addresses import PeerAddresses
from meshnode.features.membership.grants import Grants
from meshnode.features.membership.invites import Invites
from meshnode.features.membership.joining import Joining
from meshnode.features.membership.links import Links
from meshnode.features.membership.maintenance import MembershipMaintenance
from meshnode.features.membership.terms import changed_scope, new_scope, succeeded
from meshnode.federation.channels import REFUSES_US
from meshnode.federation.dialler import Dialler
from meshnode.model.addresses import Address, dialable
from meshnode.model.concurrency import until
from meshnode.model.errors import DeniedError, InvalidError
from meshnode.model.names import NodeKey, fingerprint
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.reserve import Need
from meshnode.runtime.context import Document, NodeContext
from meshnode.trust.cards import Card
from meshnode.trust.certificates import Leaf
from meshnode.trust.local import Enrolment
from meshnode.trust.policy import Member
from meshnode.trust.scope import Scope
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.api_pb2 import ChangePeer

log = logging.getLogger(__name__)

FIRST_DIAL_S = 1.0

_ANY_INBOX = Scope(mail_to=("*",))


class MembershipService:
    def __init__(
        self, context: NodeContext, leaf: Leaf, own_card: Callable[[Sequence[Address]], Card]
    ) -> None:
        self._context = context
        self.addresses = PeerAddresses(context)
        self.links = Links(context)
        self.dialler = Dialler(context.driver, leaf, self.addresses.addresses_of)
        self._grants = Grants(context)
        self.invites = Invites(context, self._grants, own_card)
        self.joining = Joining(context, self._grants, own_card)
        self.maintenance = MembershipMaintenance(context, self._grants)

    async def change(self, call: ChangePeer) -> Document:
        async with self._grants.lock:
            if call.action == ChangePeer.ACTION_ENROLL:
                card = Card.from_text(call.peer)
                key, result = card.key, await self._enroll(card, call)
            else:
                key = self._context.policy.find(call.peer)
                result = await self._change(self._context.policy.members[key], call)
        policy = self._context.policy
        member = policy.members[key]
        scope = member.current.scope.lists() if member.current else {}
        rights = "".join(f"; {name}: {','.join(globs) or 'none'}" for name, globs in scope.items())
        log.info("%s is now: %s%s", policy.name_of(key), member.role_label, rights)
        described = {"name": policy.name_of(key), "fingerprint": fingerprint(key)}
        return {**described, "role": member.role_label, **scope, "warnings": [], **result}

    async def _change(self, member: Member, call: ChangePeer) -> Document:
        if member.card.key == self._context.me:
            return await self._change_self(call)
        match call.action:
            case ChangePeer.ACTION_ALLOW:
                return await self._allow(member, call)
            case ChangePeer.ACTION_REMOVE if member.current or member.granted:
                return await self._set(member, None, call)
            case ChangePeer.ACTION_REMOVE:
                return {"mesh_wide": False}
            case ChangePeer.ACTION_REVOKE:
                await self._grants.revoke(member)
                return {"mesh_wide": True, "warnings": self._grants.warnings(member, removal=True)}
        raise InvalidError("This node does not know that change. Upgrade it.")

    async def _enroll(self, card: Card, call: ChangePeer) -> Document:
        context, key = self._context, card.key
        if key == context.me:
            raise InvalidError(
                "This is this node's own card. Run `meshnode peer card` on the other node. If you"
                " did, its home is a copy of this one: give it a home of its own with `init`."
            )
        known = context.policy.members.get(key)
        self._check_not_revoked(known)
        term = Term(new_scope(_ANY_INBOX, call.scope), Role.ROOT if call.admin else Role.MEMBER)
        await self._set_locally(card, term, dialable(call.addresses))
        self.addresses.on_new_card(key)
        warnings = []
        if card.name.lower() in context.policy.shared_names:
            warnings.append(
                f"Another node is also called {card.name}, so this one is shown as"
                f" {context.policy.name_of(key)}. If it replaces the other, remove that one."
            )
        problem = await self._first_dial(key)
        if problem and REFUSES_US not in problem:
            warnings.append(f"{card.name} cannot be reached yet ({problem}). It is tried again.")
        linked = key in context.driver.state.links
        return {"mesh_wide": False, "connected": linked, "warnings": warnings}

    async def _first_dial(self, peer: NodeKey) -> str:
        """Why the peer cannot be reached, if that shows within a moment."""
        dialler, links = self.dialler, self._context.driver.state.links
        addresses = self.addresses.addresses_of(peer)
        dialler.dial_now(peer)
        if self._context.online:
            await until(
                lambda: peer in links or len(dialler.failures(peer)) >= len(addresses), FIRST_DIAL_S
            )
        failures = {} if peer in links else dialler.failures(peer)
        return "; ".join(f"{address}: {cause}" for address, cause in failures.items())

    async def _allow(self, member: Member, call: ChangePeer) -> Document:
        self._check_not_revoked(member)
        if member.current is None:
            raise InvalidError(
                f"{member.card.name} was removed. To have it back, enrol or invite it again."
            )
        role = member.role
        if call.HasField("admin") and not call.admin:
            role = Role.MEMBER
        elif call.admin and (call.local or not member.granted):
            role = Role.ROOT
        elif call.admin:
            role = max(role, Role.ADMIN)
        held = {each.header.namespace for each in await list_held(self._context.store.fetch)}
        term = Term(changed_scope(member.current.scope, call.scope, held), role)
        if {role, member.role} == {Role.MEMBER, Role.ADMIN}:
            self._grants.require(Role.ROOT, "make or unmake an admin")
            if call.local:
                raise InvalidError("An admin's role comes from a grant. Leave out --local.")
        if role != member.role:
            # A promotion outranks a revocation, so first hear of any.
            await self._context.sync_with_peers()
            self._check_not_revoked(self._context.policy.members.get(member.card.key))
        result = await self._set(member, term, call)
        return {**result, "warnings": [*result["warnings"], *self._role_warnings(member, role)]}

    def _role_warnings(self, before: Member, wanted: Role) -> list[str]:
        """Where `--admin` gave more, or `--no-admin` took less, than the flag suggests."""
        policy, key = self._context.policy, before.card.key
        name, role = policy.name_of(key), policy.members[key].role
        undo = f"meshnode peer allow {name} --no-admin"
        if role is Role.ROOT and before.role is not Role.ROOT:
            return [
                f"{name} is now a root on this node: it can make admins, and no revocation of it"
                f" counts here. To undo: {undo}"
            ]
        if role > wanted:
            return [f"{name} is still an admin, by its grant. To end that, run on a root: {undo}"]
        return []

    async def _set(self, member: Member, term: Term | None, call: ChangePeer) -> Document:
        """Change the grant, if there is one and this node may; otherwise this node's own view."""
        granted = None if term and member.left_at_ms else member.granted
        if not all(term and term.includes(old) for old in (member.current, granted) if old):
            await self._context.sync_with_peers()
        mesh_wide = False
        if granted and not call.local and self._grants.may_change(member, term):
            mesh_wide = True
            # Lists that were not given stay as granted: this node's own view is not for others.
            given = (field.name for field, _ in call.scope.ListFields())
            lists = {name: getattr(term.scope, name) for name in given} if term else {}
            shared = term and replace(term, scope=replace(granted.scope, **lists))
            await self._grants.grant(member.card, shared, member.ephemeral_s)
        if member.enrolled or not mesh_wide:
            await self._set_locally(member.card, term, member.addresses)
        warnings = self._grants.warnings(member, removal=term is None) if mesh_wide else []
        return {"mesh_wide": mesh_wide, "warnings": warnings}

    async def _set_locally(
        self, card: Card, term: Term | None, addresses: tuple[Address, ...]
    ) -> None:
        # The role of admin belongs to the grant, so that a root can still take it away.
        local_term = replace(term, role=Role.MEMBER) if term and term.role is Role.ADMIN else term

        def job(ledger: Ledger) -> None:
            known = ledger.standing.policy.members.get(card.key)
            terms = succeeded(known.terms if known else (), local_term, ledger.logs.cut(card.key))
            enrolment = Enrolment(card, terms, addresses)
            ledger.set_local(ledger.standing.local.with_enrolment(enrolment))

        await self._context.store.run(job, Need.CONTROL)

    async def _change_self(self, call: ChangePeer) -> Document:
        """The way back for a mesh that has lost its root: every node then names the new one."""
        if call.action != ChangePeer.ACTION_ALLOW or not call.admin or call.scope.ListFields():
            raise InvalidError(f"{call.peer.strip()} is this node. Name one of its peers.")

        def job(ledger: Ledger) -> None:
            ledger.set_local(replace(ledger.standing.local, guest=False))

        await self._context.store.run(job)
        return {"mesh_wide": False}

    def _check_not_revoked(self, member: Member | None) -> None:
        if member and member.revoked:
            raise DeniedError(
                f"{member.card.name} was revoked, and that is permanent. To bring the host back,"
                " give it a new home, and so a new key, with `meshnode init`."
            )

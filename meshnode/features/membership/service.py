"""The operations on peers: list, enrol, allow, remove and revoke.

A peer's role and scope, its term, come from an enrolment (local) or a grant (mesh-wide).
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import cast

from meshnode.api import table
from meshnode.api.mesh import ChangedPeer, FormerPeer, NamedNode, Peer, Peers
from meshnode.api.operation import serves
from meshnode.features.membership.grants import (
    Grants,
    changed_scope,
    new_scope,
    scope_lists,
    with_next_term,
)
from meshnode.features.membership.invites import Invites
from meshnode.features.membership.links import Links, PeerAddresses
from meshnode.features.membership.maintenance import MembershipMaintenance
from meshnode.federation.channels import REFUSAL_ADVICE, REFUSES_US
from meshnode.federation.dialler import Dialler
from meshnode.model.addresses import Address, dialable
from meshnode.model.concurrency import repeat, until
from meshnode.model.errors import DeniedError, InvalidError
from meshnode.model.names import NodeKey, fingerprint
from meshnode.model.times import iso_ms
from meshnode.record.ledger import Ledger
from meshnode.record.queries import RecordQueries
from meshnode.record.sqlite.reserve import Need
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Chore, Service
from meshnode.trust.cards import Card
from meshnode.trust.certificates import Leaf
from meshnode.trust.local import Enrolment
from meshnode.trust.policy import Member
from meshnode.trust.scope import Scope
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.api_pb2 import ChangePeer, Report

log = logging.getLogger(__name__)

FIRST_DIAL_S = 1.0
"""How long an enrolment waits to learn whether the new peer can be reached."""
MAINTENANCE_S = 1.0
SAVE_S = 5.0

_ANY_INBOX = Scope(mail_to=("*",))


@dataclass(slots=True)
class _Result:
    mesh_wide: bool = False
    """Whether a grant or revocation was written. Otherwise only this node's trust changed."""
    warnings: list[str] = field(default_factory=list)


class MembershipService(Service):
    def __init__(
        self, context: NodeContext, leaf: Leaf, own_card: Callable[[Sequence[Address]], Card]
    ) -> None:
        self._context = context
        self.addresses = PeerAddresses(context)
        self.links = Links(context)
        self.dialler = Dialler(context.driver, leaf, self.addresses.addresses_of)
        self._grants = Grants(context)
        self.invites = Invites(context, self._grants, own_card)
        self.parts = (self.invites,)
        self._maintenance = MembershipMaintenance(context, self._grants)

    def chores(self) -> Iterable[Chore]:
        return [
            repeat(MAINTENANCE_S, self._maintenance.run_once),
            repeat(SAVE_S, self.addresses.save),
            repeat(SAVE_S, self.links.save),
        ]

    def stop(self) -> None:
        self.addresses.save(even_if_same=self._context.online)
        self.links.save()
        self.dialler.stop()

    @serves(table.LIST_PEERS)
    async def list_peers(self, caller: str, call: Report) -> Peers:
        policy, driver = self._context.policy, self._context.driver
        routes = driver.replica.gossip.routes(driver.clock.monotonic())
        everyone = sorted(policy.members.keys() - {policy.me}, key=policy.name_of)
        return {
            "peers": [self._peer(key, routes.get(key)) for key in everyone if key in policy.peers],
            "former": [self._former(key) for key in everyone if key not in policy.peers],
        }

    @serves(table.CHANGE_PEER)
    async def change_peer(self, caller: str, call: ChangePeer) -> ChangedPeer:
        context, is_enrolment = self._context, call.action == ChangePeer.ACTION_ENROLL
        async with self._grants.lock:
            if is_enrolment:
                card = Card.from_text(call.peer)
                key, result = card.key, await self._enroll(card, call)
            else:
                key = context.policy.find(call.peer)
                result = await self._change(context.policy.members[key], call)
        node, term = self.identity(key), context.policy.members[key].current
        scope = term.scope.lists() if term else {}
        rights = "".join(f"; {name}: {','.join(globs) or 'none'}" for name, globs in scope.items())
        log.info("%s is now: %s%s", node["name"], node["role"], rights)
        connected = {"connected": key in context.driver.state.links} if is_enrolment else {}
        return cast(ChangedPeer, {**node, **scope, **asdict(result), **connected})

    async def _change(self, member: Member, call: ChangePeer) -> _Result:
        if member.card.key == self._context.me:
            return await self._change_self(call)
        match call.action:
            case ChangePeer.ACTION_ALLOW:
                return await self._allow(member, call)
            case ChangePeer.ACTION_REMOVE if member.current or member.granted:
                return await self._set_rights(member, None, call)
            case ChangePeer.ACTION_REMOVE:
                return _Result()
            case ChangePeer.ACTION_REVOKE:
                await self._grants.revoke(member)
                return _Result(True, self._grants.warnings(removed=member))
        raise InvalidError("This node does not know that change. Upgrade it.")

    async def _enroll(self, card: Card, call: ChangePeer) -> _Result:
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
        links, addresses = context.driver.state.links, self.addresses.addresses_of(key)
        self.dialler.dial_now(key)
        if context.online:
            failed = self.dialler.failures
            await until(lambda: key in links or len(failed(key)) >= len(addresses), FIRST_DIAL_S)
        problem = "" if key in links else self._dial_failures(key)
        if problem and REFUSES_US not in problem:
            warnings.append(f"{card.name} cannot be reached yet ({problem}). It is tried again.")
        return _Result(False, warnings)

    async def _allow(self, member: Member, call: ChangePeer) -> _Result:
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
        entries = await self._context.store.queries(RecordQueries).list_held()
        held = {each.header.namespace for each in entries}
        term = Term(changed_scope(member.current.scope, call.scope, held), role)
        if {role, member.role} == {Role.MEMBER, Role.ADMIN}:
            self._grants.require(Role.ROOT, "make or unmake an admin")
            if call.local:
                raise InvalidError("An admin's role comes from a grant. Leave out --local.")
        if role != member.role:
            # A promotion would override a revocation, so first fetch any that peers have.
            await self._context.sync_with_peers()
            self._check_not_revoked(self._context.policy.members.get(member.card.key))
        result = await self._set_rights(member, term, call)
        result.warnings += self._role_warnings(member, role)
        return result

    def _role_warnings(self, before: Member, wanted: Role) -> list[str]:
        """Warns if `--admin` gave more, or `--no-admin` took less, than the flag suggests."""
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

    async def _set_rights(self, member: Member, term: Term | None, call: ChangePeer) -> _Result:
        """Sets a peer's rights (None ends them): mesh-wide if allowed, and locally if enrolled."""
        granted = None if term and member.left_at_ms else member.granted
        if not all(term and term.includes(old) for old in (member.current, granted) if old):
            await self._context.sync_with_peers()
        mesh_wide = False
        if granted and not call.local and self._grants.may_change(member, term):
            mesh_wide = True
            # Lists that the call omits come from the grant, so local rights are not made mesh-wide.
            given = (each.name for each, _ in call.scope.ListFields())
            lists = {name: getattr(term.scope, name) for name in given} if term else {}
            shared = term and replace(term, scope=replace(granted.scope, **lists))
            await self._grants.grant(member.card, shared, member.ephemeral_s)
        if member.enrolled or not mesh_wide:
            await self._set_locally(member.card, term, member.addresses)
        warnings = self._grants.warnings(None if term else member) if mesh_wide else []
        return _Result(mesh_wide, warnings)

    async def _set_locally(
        self, card: Card, term: Term | None, addresses: tuple[Address, ...]
    ) -> None:
        # Only a grant can make an admin, so that a root can still take the role away.
        local_term = replace(term, role=Role.MEMBER) if term and term.role is Role.ADMIN else term

        def job(ledger: Ledger) -> None:
            known, cut = ledger.trust.policy.members.get(card.key), ledger.logs.cut(card.key)
            terms = with_next_term(known.terms if known else (), local_term, cut)
            ledger.set_local(ledger.trust.local.with_enrolment(Enrolment(card, terms, addresses)))

        await self._context.store.run(job, Need.CONTROL)

    async def _change_self(self, call: ChangePeer) -> _Result:
        """Makes this node its own root. That is the first step if a mesh has lost its root."""
        if call.action != ChangePeer.ACTION_ALLOW or not call.admin or call.scope.ListFields():
            raise InvalidError(f"{call.peer.strip()} is this node. Name one of its peers.")

        def job(ledger: Ledger) -> None:
            ledger.set_local(replace(ledger.trust.local, guest=False))

        await self._context.store.run(job)
        return _Result()

    def _check_not_revoked(self, member: Member | None) -> None:
        if member and member.revoked:
            raise DeniedError(
                f"{member.card.name} was revoked, and that is permanent. To bring the host back,"
                " give it a new home, and so a new key, with `meshnode init`."
            )

    # Describing peers

    def identity(self, key: NodeKey) -> NamedNode:
        policy = self._context.policy
        role = policy.members[key].role_label
        return {"name": policy.name_of(key), "fingerprint": fingerprint(key), "role": role}

    def _former(self, key: NodeKey) -> FormerPeer:
        member = self._context.policy.departed.get(key)
        until = iso_ms(member.handover_ends_at_ms) if member else None
        return {**self.identity(key), "handover_until": until}

    def _peer(self, key: NodeKey, next_hop: NodeKey | None) -> Peer:
        policy, link = self._context.policy, self._context.driver.state.links.get(key)
        member, seen_ms = policy.members[key], self.addresses.last_seen_ms(key)
        heard = self._context.driver.replica.gossip.heard.get(key)
        return {
            **self.identity(key),
            "version": heard.version if heard else None,
            "connected": link is not None,
            "via": policy.name_of(next_hop) if next_hop and not link else None,
            "problem": None if link else self._why_not_linked(key),
            "lag": self.links.lag(key),
            "round_trip_ms": _milliseconds(link.round_trip_s if link else None),
            "clock_offset_ms": _milliseconds(link.clock_offset_s if link else None),
            "last_seen": iso_ms(seen_ms) if seen_ms else None,
            "addresses": list(map(str, self.addresses.addresses_of(key))),
            "trusted_by": "enrolment" if member.enrolled else "grant",
            "ephemeral_s": member.ephemeral_s,
            **scope_lists(policy.peers[key].scope),
        }

    def _why_not_linked(self, peer: NodeKey) -> str:
        if not self._context.online:
            return "this node is stopped"
        if REFUSES_US in self.dialler.failures(peer).values():
            return REFUSAL_ADVICE
        can_dial = self.addresses.addresses_of(peer)
        otherwise = "dialling" if can_dial else "it does not listen, and has not dialled in"
        return self._dial_failures(peer) or self.links.down_because(peer) or otherwise

    def _dial_failures(self, peer: NodeKey) -> str:
        return "; ".join(f"{at}: {cause}" for at, cause in self.dialler.failures(peer).items())


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 2)

"""What an admin logs for the whole mesh: grants, removals and revocations."""

import asyncio
from itertools import islice

from meshnode.features.membership.terms import ended_term
from meshnode.model import limits
from meshnode.model.errors import DeniedError
from meshnode.model.names import MESH_NAMESPACE, NodeKey, fingerprint
from meshnode.runtime.context import NodeContext
from meshnode.trust.cards import Card
from meshnode.trust.policy import Member
from meshnode.trust.records import Grant, Revocation
from meshnode.trust.terms import Cut, Role, Term
from meshnode.wire.v1.log_pb2 import KIND_GRANT, KIND_REVOCATION, Header, Kind


class Grants:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self.lock = asyncio.Lock()
        """Held by whoever is changing membership."""

    @property
    def role(self) -> Role:
        return self._context.policy.members[self._context.me].role

    def require(self, role: Role, deed: str) -> None:
        policy = self._context.policy
        if self.role < role:
            able = sorted(policy.name_of(key) for key, t in policy.peers.items() if t.role >= role)
            standing = policy.members[policy.me].role_label
            raise DeniedError(
                f"Only {'a root' if role is Role.ROOT else 'an admin'} can {deed}, and"
                f" {policy.name_of(policy.me)} is not one (it is: {standing})."
                + (f" Run this on {' or '.join(able[:5])}." if able else "")
            )

    def may_change(self, member: Member, term: Term | None) -> bool:
        """Whether a grant by this node would count."""
        roles = (member.role, term.role if term else Role.MEMBER)
        if Role.ROOT in roles:
            return False
        return self.role >= (Role.ROOT if member.ever_admin or any(roles) else Role.ADMIN)

    async def grant(
        self, card: Card, term: Term | None, ephemeral_s: int = 0, left_at_ms: int = 0
    ) -> None:
        """Without a term, a removal."""
        known = self._context.policy.members.get(card.key)
        ended = ended_term(known.granted if known else None, term, self._cut(card.key))
        generation = (known.generation if known else 0) + 1
        await self._log(KIND_GRANT, Grant(card, generation, term, ended, ephemeral_s, left_at_ms))

    async def revoke(self, member: Member) -> None:
        key, name = member.card.key, member.card.name
        if member.role is Role.ROOT:
            raise DeniedError(
                f"{name} is a root, and nobody can revoke a root for the whole mesh. On each host,"
                f" this one too, run: meshnode peer remove {fingerprint(key)}"
            )
        if member.ever_admin:
            self.require(Role.ROOT, f"revoke {name}, which is or was an admin")
        self.require(Role.ADMIN, "revoke a member")
        if not member.revoked:
            await self._context.sync_with_peers()
            await self._log(KIND_REVOCATION, Revocation(key, self._cut(key)))

    def warnings(self, member: Member | None = None, *, removal: bool = False) -> list[str]:
        """Who will not follow what this node has just logged, or not yet."""
        context = self._context
        if not context.online:
            return ["This node is stopped, so its peers learn of this once it is started."]
        if context.policy.peers and not context.driver.state.links:
            return ["This node has no link now, so its peers may not learn of this until it has."]
        deaf = sorted(
            context.policy.name_of(peer)
            for peer, link in context.driver.state.links.items()
            if link.access and link.access.role < Role.ADMIN
        )
        if not deaf:
            return []
        me = context.policy.name_of(context.me)
        remedy = f"meshnode peer allow {me} --admin"
        if removal and member:
            remedy = f"meshnode peer remove {fingerprint(member.card.key)}"
        return [
            f"{', '.join(deaf)} will not follow, as {me} is no admin there. On each, run: {remedy}"
        ]

    async def _log(self, kind: Kind, record: Grant | Revocation) -> None:
        header = Header(kind=kind, namespace=MESH_NAMESPACE)
        outcome = await self._context.announce(header, record.to_wire())
        if not outcome.acks:
            raise DeniedError(
                f"The change does not count: {outcome.reason}. Ask a root to make it."
            )

    def _cut(self, origin: NodeKey) -> Cut:
        """The oldest logs, so that a flood of new ones cannot make a node too large to revoke."""
        return dict(
            islice(self._context.driver.state.logs.get(origin, {}).items(), limits.CUT_LOGS)
        )

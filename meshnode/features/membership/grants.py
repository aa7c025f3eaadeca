"""Writes grants and revocations, and works out the terms that they record.

A term is a role and a scope that a node has or had. A term that has ended has a cut: the position
that each of the node's logs had reached. Entries up to the cut keep that term's rights.
"""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import islice
from typing import cast

from meshnode.api.mesh import ScopeLists
from meshnode.model import limits
from meshnode.model.errors import DeniedError
from meshnode.model.globs import split_list
from meshnode.model.names import MESH_NAMESPACE, NodeKey, fingerprint
from meshnode.runtime.context import NodeContext
from meshnode.trust.cards import Card
from meshnode.trust.policy import Member
from meshnode.trust.records import Grant, Revocation
from meshnode.trust.scope import Scope, check_given_list
from meshnode.trust.terms import Cut, Role, Term, current_term
from meshnode.wire.v1.api_pb2 import ScopeChange
from meshnode.wire.v1.log_pb2 import KIND_GRANT, KIND_REVOCATION, Header


class Grants:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self.lock = asyncio.Lock()
        """Take it for any change to the membership."""

    @property
    def role(self) -> Role:
        return self._context.policy.members[self._context.me].role

    def require(self, role: Role, action: str) -> None:
        policy = self._context.policy
        if self.role < role:
            able = sorted(policy.name_of(key) for key, t in policy.peers.items() if t.role >= role)
            own_role = policy.members[policy.me].role_label
            raise DeniedError(
                f"Only {'a root' if role is Role.ROOT else 'an admin'} can {action}, and"
                f" {policy.name_of(policy.me)} is not one (it is: {own_role})."
                + (f" Run this on {' or '.join(able[:5])}." if able else "")
            )

    def may_change(self, member: Member, term: Term | None) -> bool:
        """Whether this node's role allows it to give the member this term."""
        roles = (member.role, term.role if term else Role.MEMBER)
        if Role.ROOT in roles:
            return False
        return self.role >= (Role.ROOT if member.ever_admin or any(roles) else Role.ADMIN)

    async def grant(
        self, card: Card, term: Term | None, ephemeral_s: int = 0, left_at_ms: int = 0
    ) -> None:
        """A grant without a term removes the member."""
        known = self._context.policy.members.get(card.key)
        ended = ended_term(known.granted if known else None, term, self._cut(card.key))
        generation = (known.generation if known else 0) + 1
        await self._append(Grant(card, generation, term, ended, ephemeral_s, left_at_ms))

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
            driver = self._context.driver
            driver.act(lambda now: driver.replica.writer.prepare_revocation(key, now))
            await self._append(Revocation(key, self._cut(key)))

    def warnings(self, removed: Member | None = None) -> list[str]:
        """Names the peers that will not apply this node's latest grant, or not yet."""
        context = self._context
        if not context.online:
            return ["This node is stopped, so its peers learn of this once it is started."]
        if context.policy.peers and not context.driver.state.links:
            return ["This node has no link now, so its peers may not learn of this until it has."]
        names = sorted(
            context.policy.name_of(peer)
            for peer, link in context.driver.state.links.items()
            if link.access and link.access.role < Role.ADMIN
        )
        if not names:
            return []
        me = context.policy.name_of(context.me)
        remedy = f"meshnode peer allow {me} --admin"
        if removed:
            remedy = f"meshnode peer remove {fingerprint(removed.card.key)}"
        return [
            f"{', '.join(names)} will not follow, as {me} is no admin there. On each, run: {remedy}"
        ]

    async def _append(self, record: Grant | Revocation) -> None:
        kind = KIND_GRANT if isinstance(record, Grant) else KIND_REVOCATION
        header = Header(kind=kind, namespace=MESH_NAMESPACE)
        outcome = await self._context.announce(header, record.to_wire())
        if not outcome.acks:
            raise DeniedError(
                f"The change does not count: {outcome.reason}. Ask a root to make it."
            )

    def _cut(self, origin: NodeKey) -> Cut:
        """The heads of the node's oldest logs only, so starting many cannot block a revocation."""
        logs = self._context.driver.state.logs.get(origin, {})
        return dict(islice(logs.items(), limits.CUT_LOGS))


def changed_scope(scope: Scope, change: ScopeChange, held: Collection[str] = ()) -> Scope:
    """Replaces the lists that the change gives, and checks their new patterns.

    A name is not checked if the list has it, or if it is in `held`: namespaces of refused entries.
    """
    lists = {field.name: split_list(value.globs) for field, value in change.ListFields()}
    for name, globs in lists.items():
        in_use = {*held, *getattr(scope, name)}
        check_given_list(name, [glob for glob in globs if "*" in glob or glob not in in_use])
    return replace(scope, **lists)


def new_scope(defaults: Scope, change: ScopeChange) -> Scope:
    """Unless told otherwise, a peer reads the namespaces that it may write."""
    scope = changed_scope(defaults, change)
    return scope if change.HasField("read") else replace(scope, read=scope.namespaces)


def ended_term(current: Term | None, following: Term | None, cut: Cut) -> Term | None:
    """The current term, ended at the cut. None if the following term allows at least as much."""
    if current is None or (following and following.includes(current)):
        return None
    return current.ended_at(cut)


def with_next_term(terms: Iterable[Term], following: Term | None, cut: Cut) -> tuple[Term, ...]:
    """A node's terms, after the current one is replaced with `following`."""
    terms = tuple(terms)
    past = [term for term in terms if term.cut is not None]
    return (*past, *filter(None, (ended_term(current_term(terms), following, cut), following)))


def scope_lists(scope: Scope) -> ScopeLists:
    return cast(ScopeLists, scope.lists())

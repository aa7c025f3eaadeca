"""The bodies of grants and revocations, decoded and checked."""

from dataclasses import dataclass

from meshnode.model.decoding import decode
from meshnode.model.entries import SALT_BYTES
from meshnode.model.errors import InvalidError
from meshnode.model.names import KEY_BYTES, NodeKey
from meshnode.trust.cards import Card
from meshnode.trust.terms import Cut, Role, Term, cut_from_wire, cut_to_wire
from meshnode.wire.v1 import log_pb2, trust_pb2

MEMBERSHIP_KINDS = (log_pb2.KIND_GRANT, log_pb2.KIND_REVOCATION)

ADMIN_GENERATIONS = 2**32
"""The highest generation (a grant's version) for admins, so that a root can always go higher."""


@dataclass(frozen=True, slots=True)
class Grant:
    card: Card
    generation: int
    term: Term | None
    """The role and scope that the node has from here on. None for a removal."""
    ended: Term | None = None
    """Its earlier role and scope, with the log positions (the cut) up to which they still apply."""
    ephemeral_s: int = 0
    left_at_ms: int = 0
    """If this grant is an automatic removal for absence, the time of the removal. Otherwise 0."""

    @property
    def is_about_admin(self) -> bool:
        return any(term and term.role > Role.MEMBER for term in (self.term, self.ended))

    @property
    def needs(self) -> Role:
        """The role that its writer must have. Only roots appoint and dismiss admins."""
        by_root = self.is_about_admin or self.generation > ADMIN_GENERATIONS
        return Role.ROOT if by_root else Role.ADMIN

    def to_wire(self) -> trust_pb2.Grant:
        return trust_pb2.Grant(
            card=self.card.to_wire(),
            generation=self.generation,
            term=self.term.to_wire() if self.term else None,
            ended=self.ended.to_wire() if self.ended else None,
            ephemeral_s=self.ephemeral_s,
            left_at_ms=self.left_at_ms,
        )


@dataclass(frozen=True, slots=True)
class Revocation:
    node: NodeKey
    cut: Cut

    @property
    def needs(self) -> Role:
        return Role.ADMIN

    def to_wire(self) -> trust_pb2.Revocation:
        return trust_pb2.Revocation(node=self.node, cut=cut_to_wire(self.cut))


def decode_membership(kind: int, body: bytes) -> Grant | Revocation:
    if kind == log_pb2.KIND_REVOCATION:
        revocation = decode(trust_pb2.Revocation, body[SALT_BYTES:])
        if len(revocation.node) != KEY_BYTES:
            raise InvalidError("it names no node")
        return Revocation(NodeKey(revocation.node), cut_from_wire(revocation.cut))
    grant = decode(trust_pb2.Grant, body[SALT_BYTES:])
    term = Term.from_wire(grant.term) if grant.HasField("term") else None
    ended = Term.from_wire(grant.ended) if grant.HasField("ended") else None
    if (term and term.cut is not None) or (ended and ended.cut is None):
        raise InvalidError("only the term that a grant ends has a cut")
    if any(each and each.role is Role.ROOT for each in (term, ended)):
        raise InvalidError("a root is made locally, never by a grant")
    if not 0 < grant.generation < 2**63:
        raise InvalidError("its generation is out of range")
    # An admin is never removed for absence. The bound keeps the time within a printable date.
    left_at_ms = 0 if term and term.role else min(grant.left_at_ms, 2**47)
    card = Card.from_wire(grant.card)
    return Grant(card, grant.generation, term, ended, grant.ephemeral_s, left_at_ms)

"""Terms, as in terms of office: the scope and role that a node had for a range of its logs.

A term ends at a cut, which is a position in each log. No clock is involved.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from meshnode.model.names import LogName
from meshnode.trust.scope import Scope
from meshnode.wire.v1 import log_pb2, trust_pb2


class Role(IntEnum):
    MEMBER = trust_pb2.ROLE_UNSPECIFIED
    ADMIN = trust_pb2.ROLE_ADMIN
    ROOT = trust_pb2.ROLE_ROOT

    def __str__(self) -> str:
        return self.name.lower()


class Head(NamedTuple):
    """A log's last position and the chain's hash there."""

    position: int
    hash: bytes


Cut = Mapping[LogName, Head]
"""The head of each of an origin's logs at some moment. A log that is not listed was empty."""


def cut_from_wire(cut: trust_pb2.Cut) -> Cut:
    return {LogName(mark.log): Head(mark.position, mark.head) for mark in cut.marks}


def cut_to_wire(cut: Cut) -> trust_pb2.Cut:
    return trust_pb2.Cut(marks=[to_mark(log, head) for log, head in sorted(cut.items())])


def to_mark(log: LogName, head: Head) -> log_pb2.Mark:
    return log_pb2.Mark(log=log, position=head.position, head=head.hash)


def earliest(cuts: Iterable[Cut]) -> Cut:
    """A cut with each log's lowest position in these cuts. A log that one omits is left out."""
    first, *rest = cuts
    shared = (log for log in first if all(log in cut for cut in rest))
    return {log: min(cut[log] for cut in (first, *rest)) for log in shared}


@dataclass(frozen=True, slots=True)
class Term:
    """Rights for the entries up to `cut`. The term without a cut is the current one."""

    scope: Scope
    role: Role = Role.MEMBER
    cut: Cut | None = None

    @classmethod
    def from_wire(cls, term: trust_pb2.Term) -> "Term":
        role = Role(term.role) if Role.MEMBER <= term.role <= Role.ROOT else Role.MEMBER
        cut = cut_from_wire(term.cut) if term.HasField("cut") else None
        return cls(Scope.from_wire(term.scope), role, cut)

    def to_wire(self) -> trust_pb2.Term:
        return trust_pb2.Term(
            scope=self.scope.to_wire(),
            role=self.role.value,
            cut=None if self.cut is None else cut_to_wire(self.cut),
        )

    def ended_at(self, cut: Cut) -> "Term":
        return replace(self, cut=cut if self.cut is None else earliest([self.cut, cut]))

    def includes(self, other: "Term") -> bool:
        """Whether this term's rights to write are at least the other's."""
        return self.role >= other.role and self.scope.writes_all_of(other.scope)


def current_term(terms: Iterable[Term]) -> Term | None:
    return next((term for term in terms if term.cut is None), None)

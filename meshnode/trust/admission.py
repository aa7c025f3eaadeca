"""Decides whether an authentic entry is admitted (visible) or held (stored, but hidden). No I/O.

For terms and cuts, which say what rights an origin had at each position of a log, see `terms.py`.
"""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from meshnode.model import limits
from meshnode.model.entries import HASH_BYTES, REVISION
from meshnode.model.globs import matches_agent, matches_namespace
from meshnode.model.names import MESH_NAMESPACE, LogName, is_agent_id
from meshnode.model.times import LATEST_US
from meshnode.trust.scope import Scope
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.log_pb2 import Header

UNPROVEN = "it lies before a cut that this node's copy of the log has not matched yet"
"""A new entry is held for this reason, but an admitted one is never retracted for it."""

FORKED = "its log is forked: the origin signed two different entries for one position"
NO_BODY_HASH = "malformed: no body hash"
UNKNOWN_KIND = "unknown kind"

_REMEMBERED_VERDICTS = 4096
_REMEDY = ". To allow it, run on the node that holds it: "


@dataclass(frozen=True, slots=True)
class Rights:
    """What the origin of an entry may do. A refusal is the reason for which the entry is held."""

    name: str
    """The origin's name, as this node shows it."""
    scope: Scope
    role: Role

    def sender_refusal(self, sender: str) -> str | None:
        if matches_agent(self.scope.senders, sender):
            return None
        remedy = self.remedy("--senders", self.scope.senders, sender)
        return f"sender {sender} is not allowed from {self.name}{remedy}"

    def namespace_refusal(self, namespace: str) -> str | None:
        if matches_namespace(self.scope.namespaces, namespace):
            return None
        remedy = self.remedy("--namespaces", self.scope.namespaces, namespace)
        return f"namespace {namespace} is outside the namespaces of {self.name}{remedy}"

    def remedy(self, flag: str, globs: tuple[str, ...], addition: str) -> str:
        """The end of a refusal: the command that adds a name to one list of the scope."""
        # The placeholder is not a valid pattern, so pasting it cannot narrow the scope.
        listed = shlex.quote(",".join((*(globs if len(globs) < 20 else ["<its list>"]), addition)))
        return f"{_REMEDY}meshnode peer allow {self.name} {flag} {listed}"


class Rules:
    """What admission asks of a kind of entry. Each answer is a reason to hold the entry, or None.

    The answers must depend on the arguments alone, since they are cached and all nodes must agree.
    """

    needs_sender = True

    def namespace_fault(self, namespace: str, sender: str) -> str | None:
        """Why an entry of this kind cannot be in this namespace."""
        return None

    def header_fault(self, header: Header) -> str | None:
        """What is wrong with the other fields. By default an entry must have a body."""
        return None if len(header.body_hash) == HASH_BYTES else NO_BODY_HASH

    def refusal(self, rights: Rights, namespace: str, sender: str) -> str | None:
        """Why the origin may not write this. By default its scope must cover both names."""
        return rights.sender_refusal(sender) or rights.namespace_refusal(namespace)


class MembershipRules(Rules):
    """The rules for grants and revocations, which a node writes in no agent's name."""

    def namespace_fault(self, namespace: str, sender: str) -> str | None:
        return None if namespace == MESH_NAMESPACE else "malformed: membership outside _mesh"

    def refusal(self, rights: Rights, namespace: str, sender: str) -> str | None:
        return None if rights.role >= Role.ADMIN else f"{rights.name} is not an admin here"


def header_fault(rules: Rules | None, header: Header) -> str | None:
    """Why no policy could admit this header. `rules` is None if its kind is unknown."""
    if header.revision > REVISION:
        return f"unknown revision {header.revision}: a newer meshnode may know it"
    if rules is None:
        return f"{UNKNOWN_KIND} {header.kind}: a newer meshnode may know it"
    if fault := _address_fault(rules, header.namespace, header.sender):
        return fault
    if header.clock > LATEST_US or header.expires_at_ms > LATEST_US // 1000:
        return "malformed: a time past the year 9999"
    return rules.header_fault(header)


@lru_cache(maxsize=1024)
def _address_fault(rules: Rules, namespace: str, sender: str) -> str | None:
    # The sender of a grant or a revocation is ignored.
    has_sender = not isinstance(rules, MembershipRules) and (sender or rules.needs_sender)
    if has_sender and not is_agent_id(sender):
        return "malformed: the sender is not an agent id"
    return rules.namespace_fault(namespace, sender)


class Chains(Protocol):
    """What admission needs to know of the stored logs."""

    def hash_at(self, log: LogName, position: int) -> bytes | None: ...

    def fork_of(self, log: LogName) -> int | None:
        """The first position that is proven to have two entries."""


@dataclass(frozen=True, slots=True)
class Reach:
    """A role and scope that an origin has or had, and the last position of a log they cover."""

    scope: Scope
    role: Role
    through: int
    proven: bool
    """False until the stored chain matches the cut's hash. Until then the chain may be forged."""


def reaches(
    terms: Iterable[Term], log: LogName, chains: Chains, *, stop_at_fork: bool = True
) -> tuple[Reach, ...]:
    fork = chains.fork_of(log) if stop_at_fork else None
    unforked = limits.POSITION if fork is None else fork - 1
    found = []
    for term in terms:
        if term.cut is None:
            found.append(Reach(term.scope, term.role, unforked, proven=True))
        elif head := term.cut.get(log):
            # A matching cut says which branch is the true one, so a later fork cannot undo it.
            proven = (
                head.position <= limits.POSITION and chains.hash_at(log, head.position) == head.hash
            )
            through = head.position if proven else min(head.position, unforked)
            found.append(Reach(term.scope, term.role, through, proven))
    return tuple(found)


class Judge:
    """Judges the entries of one log under one policy."""

    def __init__(
        self,
        kinds: Mapping[int, Rules],
        origin_name: str,
        current: Term | None,
        reach: tuple[Reach, ...],
        fork: int | None,
    ) -> None:
        self._kinds = kinds
        self._origin_name = origin_name
        self._current = current
        self._reach = reach
        self._fork = fork
        self._allowed: dict[tuple[int, str, str], list[Reach]] = {}

    def role_at(self, position: int) -> Role:
        roles = (reach.role for reach in self._reach if position <= reach.through)
        return max(roles, default=Role.MEMBER)

    def refusal(self, header: Header, position: int) -> str | None:
        """Why the entry is held, or None if its header is admitted."""
        if fault := header_fault(self._kinds.get(header.kind), header):
            return fault
        write = (header.kind, header.namespace, header.sender)
        unproven = False
        for reach in self._allowed.get(write) or self._allowing(write):
            if position <= reach.through:
                if reach.proven:
                    return None
                unproven = True
        if unproven:
            return UNPROVEN
        if self._fork is not None and position >= self._fork:
            return FORKED
        name = self._origin_name
        if self._current:
            return self._rule_against(self._current.scope, self._current.role, *write)
        if covering := [reach for reach in self._reach if position <= reach.through]:
            rule = self._rule_against(covering[-1].scope, covering[-1].role, *write) or ""
            return f"{rule.partition(_REMEDY)[0]} ({name} has since been removed or revoked)"
        return f"it lies past the cut that was logged when {name} was removed or revoked"

    def _allowing(self, write: tuple[int, str, str]) -> list[Reach]:
        """The reaches whose rights cover this kind, namespace and sender."""
        allowing = self._allowed.get(write)
        if allowing is None:
            if len(self._allowed) >= _REMEMBERED_VERDICTS:
                self._allowed.clear()
            allowing = self._allowed[write] = [
                reach
                for reach in self._reach
                if self._rule_against(reach.scope, reach.role, *write) is None
            ]
        return allowing

    def _rule_against(
        self, scope: Scope, role: Role, kind: int, namespace: str, sender: str
    ) -> str | None:
        return self._kinds[kind].refusal(Rights(self._origin_name, scope, role), namespace, sender)

"""Whether an authentic entry is shown or held. Pure: the store calls it inside its transaction."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from meshnode.model import limits
from meshnode.model.entries import MEMBERSHIP_KINDS, MEMORY_KINDS, header_fault
from meshnode.model.globs import matches_agent, matches_namespace
from meshnode.model.names import INBOX_PREFIX, LogName
from meshnode.trust.scope import Scope
from meshnode.trust.terms import Role, Term
from meshnode.wire.v1.log_pb2 import KIND_MESSAGE, Header

UNPROVEN = "it lies before a cut that this node's copy of the log has not matched yet"
"""Holds a new entry, but never takes back one that was admitted."""

FORKED = "its log is forked: the origin signed two different entries for one position"

_REMEMBERED_VERDICTS = 4096
_REMEDY = ". To allow it, run on the node that holds it: "


class Chains(Protocol):
    """What admission needs to know of the stored logs."""

    def hash_at(self, log: LogName, position: int) -> bytes | None: ...

    def fork_of(self, log: LogName) -> int | None:
        """The first position that is proven to have two entries."""


@dataclass(frozen=True, slots=True)
class Reach:
    """How far into one log a term's rights go."""

    scope: Scope
    role: Role
    through: int
    proven: bool
    """False until the stored chain matches the cut: it could be a forged past."""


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
        self, origin_name: str, current: Term | None, reach: tuple[Reach, ...], fork: int | None
    ) -> None:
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
        if fault := header_fault(header):
            return fault
        act = (header.kind, header.namespace, header.sender)
        unproven = False
        for reach in self._allowing(act):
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
            return self._rule_against(self._current.scope, self._current.role, *act)
        if covering := [reach for reach in self._reach if position <= reach.through]:
            rule = self._rule_against(covering[-1].scope, covering[-1].role, *act) or ""
            return f"{rule.partition(_REMEDY)[0]} ({name} has since been removed or revoked)"
        return f"it lies past the cut that was logged when {name} was removed or revoked"

    def _allowing(self, act: tuple[int, str, str]) -> list[Reach]:
        allowing = self._allowed.get(act)
        if allowing is None:
            if len(self._allowed) >= _REMEMBERED_VERDICTS:
                self._allowed.clear()
            allowing = self._allowed[act] = [
                reach
                for reach in self._reach
                if self._rule_against(reach.scope, reach.role, *act) is None
            ]
        return allowing

    def _rule_against(
        self, scope: Scope, role: Role, kind: int, namespace: str, sender: str
    ) -> str | None:
        name = self._origin_name
        if kind in MEMBERSHIP_KINDS:
            return None if role >= Role.ADMIN else f"{name} is not an admin here"
        if not (sender or scope.senders):
            return f"{name} may speak for no agent, so it may not delete"
        if sender and not matches_agent(scope.senders, sender):
            remedy = _allow(name, "--senders", scope.senders, sender)
            return f"sender {sender} is not allowed from {name}{remedy}"
        recipient = namespace[len(INBOX_PREFIX) :]
        if kind == KIND_MESSAGE and not matches_agent(scope.mail_to, recipient):
            remedy = _allow(name, "--mail-to", scope.mail_to, recipient)
            return f"namespace {namespace} is outside the mail-to list of {name}{remedy}"
        if kind in MEMORY_KINDS and not matches_namespace(scope.namespaces, namespace):
            remedy = _allow(name, "--namespaces", scope.namespaces, namespace)
            return f"namespace {namespace} is outside the namespaces of {name}{remedy}"
        return None


def _allow(name: str, flag: str, globs: tuple[str, ...], addition: str) -> str:
    # The stand-in is no pattern, so pasting it cannot narrow the scope.
    listed = shlex.quote(",".join((*(globs if len(globs) < 20 else ["<its list>"]), addition)))
    return f"{_REMEDY}meshnode peer allow {name} {flag} {listed}"

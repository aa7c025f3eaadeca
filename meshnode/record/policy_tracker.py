"""Keeps the policy in step with local trust and the logs, and says what to judge again.

A cut is the position and hash that each of a node's logs had when its rights were reduced.
"""

import hashlib
import sqlite3
from dataclasses import replace

from meshnode.model import limits
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.record.kinds import Registry
from meshnode.record.logs import Log, Logs
from meshnode.trust.admission import Judge, reaches
from meshnode.trust.cards import Card
from meshnode.trust.local import LocalTrust
from meshnode.trust.membership import derive_policy
from meshnode.trust.policy import Policy
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Term, current_term

RULES_VERSION = 1
"""Increase it when the rules common to all kinds admit more. See also `Kind.rules_version`."""

NOWHERE = limits.POSITION + 1
"""A position past the end of every log."""


class PolicyTracker:
    def __init__(
        self, db: sqlite3.Connection, logs: Logs, card: Card, local: LocalTrust, registry: Registry
    ) -> None:
        self._kinds = registry.kinds
        # Versions of 0 are left out, so that the digests which release 1 has stored stay valid.
        self._versions = sorted((n, v) for n, k in self._kinds.items() if (v := k.rules_version))
        self._db = db
        self._logs = logs
        self._card = card
        self.local = local
        self.policy = derive_policy(card, local, logs)
        self.stale = True
        """Whether `refresh` is due, because the policy or some verdicts may have changed."""
        self._judges: dict[LogName, Judge] = {}
        self._judged: dict[NodeKey, bytes] = dict(db.execute("SELECT origin, rules FROM judged"))
        self._to_judge: dict[LogName, int] = {}

    def judge(self, log: Log) -> Judge:
        judge = self._judges.get(log.name)
        if judge is None:
            origin = origin_of(log.name)
            terms = _terms(self.policy, origin)
            reach = reaches(terms, log.name, self._logs)
            name, fork = self.policy.name_of(origin), self._logs.fork_of(log.name)
            judge = self._judges[log.name] = Judge(
                self._kinds, name, current_term(terms), reach, fork
            )
            if origin not in self._judged:
                self._note_judged(origin)
        return judge

    def rejudge(self, log: Log, position: int = NOWHERE) -> None:
        """Ask for new verdicts on the log's refused entries, and on all from `position` on."""
        self._to_judge[log.name] = min(position, self._to_judge.get(log.name, NOWHERE))
        self.stale = True

    def on_grown(self, log: Log, before: int) -> None:
        """Rejudge a log that has grown to a cut, since its hash there can now be compared."""
        if self.meets_cut(log.name, before + 1, log.head.position):
            self.rejudge(log)

    def meets_cut(self, log: LogName, first: int, last: int) -> bool:
        member = self.policy.members.get(origin_of(log))
        heads = (term.cut.get(log) for term in (member.terms if member else ()) if term.cut)
        return any(head and first <= head.position <= last for head in heads)

    def is_proven_past(self, log: Log, position: int) -> bool:
        """Whether the stored chain matches the hash in a cut, at this position or later."""
        cuts = (term for term in _terms(self.policy, origin_of(log.name)) if term.cut)
        return any(r.proven and r.through >= position for r in reaches(cuts, log.name, self._logs))

    def on_membership(self, log: Log) -> None:
        """The log has a new grant or revocation, which matters only if its origin was an admin."""
        if any(term.role for term in _terms(self.policy, origin_of(log.name))):
            self.stale = True

    def refresh(self) -> list[tuple[Log, int]]:
        """Derive the policy again. Returns the logs and positions, as given to `rejudge`."""
        before, self.policy = self.policy, derive_policy(self._card, self.local, self._logs)
        self._judges.clear()
        for origin, judged_by in self._judged.items():
            if judged_by != self._digest(self.policy, origin):
                known = judged_by == self._digest(before, origin)
                for log in self._logs.by_origin[origin]:
                    self.rejudge(log, self._first_at_risk(log, before) if known else 1)
                self._note_judged(origin)
        pending, self._to_judge, self.stale = self._to_judge, {}, False
        return [(self._logs.by_name[name], position) for name, position in pending.items()]

    def _first_at_risk(self, log: Log, before: Policy) -> int:
        """The first position that the old policy may have admitted and the new one may not."""
        origin = origin_of(log.name)
        old = reaches(_terms(before, origin), log.name, self._logs)
        new = reaches(_terms(self.policy, origin), log.name, self._logs)
        first = NOWHERE
        for was in old:
            wide = (r for r in new if r.role >= was.role and r.scope.writes_all_of(was.scope))
            kept = max((reach.through for reach in wide), default=0)
            if kept < was.through:
                first = min(first, kept + 1)
        return first

    def _note_judged(self, origin: NodeKey) -> None:
        self._judged[origin] = self._digest(self.policy, origin)
        self._db.execute("REPLACE INTO judged VALUES (?, ?)", (origin, self._judged[origin]))

    def _digest(self, policy: Policy, origin: NodeKey) -> bytes:
        """A digest of all that decides the verdicts on an origin's entries."""
        terms = [t.to_wire().SerializeToString(deterministic=True) for t in _terms(policy, origin)]
        rules = (RULES_VERSION, policy.name_of(origin), terms, *self._versions)
        return hashlib.sha256(repr(rules).encode()).digest()


def _terms(policy: Policy, origin: NodeKey) -> tuple[Term, ...]:
    """The origin's rights over time. A node admits its own entries whatever its scope is."""
    member = policy.members.get(origin)
    terms = member.terms if member else ()
    if origin == policy.me:
        return (*(replace(term, scope=EVERYTHING) for term in terms), Term(EVERYTHING))
    return terms

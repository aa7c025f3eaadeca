"""Derives the policy from local trust and the logged grants, whatever their order of arrival.

Authority flows one way, so three passes settle it: the operator names roots, roots name admins,
and admins name members.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from meshnode.model.names import LogName, NodeKey
from meshnode.trust.admission import Chains, reaches
from meshnode.trust.cards import Card
from meshnode.trust.local import Enrolment, LocalTrust
from meshnode.trust.policy import Member, Policy
from meshnode.trust.records import Grant, Revocation
from meshnode.trust.scope import EVERYTHING, NOTHING
from meshnode.trust.terms import Role, Term, current_term, earliest


@dataclass(frozen=True, slots=True)
class MembershipEntry:
    """A stored membership entry, admitted or not."""

    log: LogName
    position: int
    clock: int
    record: Grant | Revocation
    admitted: bool


class MembershipLogs(Chains, Protocol):
    def membership_of(self, origin: NodeKey) -> Iterable[MembershipEntry]: ...


def derive_policy(me: Card, local: LocalTrust, logs: MembershipLogs) -> Policy:
    enrolments = dict(local.enrolments)
    if not local.guest:
        enrolments[me.key] = Enrolment(me, (Term(EVERYTHING, Role.ROOT),))
    cards = {**local.contacts, me.key: me}

    members = _members(enrolments, cards, [], [])
    by_roots = [entry for entry, role in _authorised(members, logs) if role is Role.ROOT]
    members = _members(enrolments, cards, by_roots, [])
    promotions = _promotions(by_roots)
    by_admins = [
        entry
        for entry, role in _authorised(members, logs)
        if role is Role.ADMIN and not _is_beyond_admins(members, promotions, entry)
    ]
    members = _members(enrolments, cards, by_roots, by_admins)
    members[me.key] = replace(members[me.key], card=me)
    return Policy(me.key, members)


def _authorised(
    members: dict[NodeKey, Member], logs: MembershipLogs
) -> Iterator[tuple[MembershipEntry, Role]]:
    """Yields each entry whose origin had the role needed to write it, with that role."""
    for key, member in members.items():
        terms = [term for term in member.terms if term.role > Role.MEMBER]
        if not terms:
            continue
        by_log: dict[LogName, list[MembershipEntry]] = defaultdict(list)
        for entry in logs.membership_of(key):
            by_log[entry.log].append(entry)
        for log, entries in by_log.items():
            # A fork must not bring a revoked node back, so a revocation counts on any branch.
            to_fork, past_fork = (
                reaches(terms, log, logs, stop_at_fork=stop) for stop in (True, False)
            )
            for entry in entries:
                reach = past_fork if isinstance(entry.record, Revocation) else to_fork
                roles = [
                    each.role
                    for each in reach
                    if entry.position <= each.through and (each.proven or entry.admitted)
                ]
                if roles and max(roles) >= entry.record.needs:
                    yield entry, max(roles)


def _subject(entry: MembershipEntry) -> NodeKey:
    return entry.record.card.key if isinstance(entry.record, Grant) else entry.record.node


def _promotions(by_roots: Iterable[MembershipEntry]) -> dict[NodeKey, int]:
    """The generation at which each node first became an admin."""
    first: dict[NodeKey, int] = {}
    for entry in by_roots:
        if isinstance(grant := entry.record, Grant) and grant.is_about_admin:
            key = grant.card.key
            first[key] = min(grant.generation, first.get(key, grant.generation))
    return first


def _is_beyond_admins(
    members: dict[NodeKey, Member], promotions: dict[NodeKey, int], entry: MembershipEntry
) -> bool:
    """Whether the entry concerns a present or past admin or root, whom no admin may change.

    Grants from before a promotion still count, because they admit the node's earlier entries.
    """
    key, record = _subject(entry), entry.record
    earlier = isinstance(record, Grant) and record.generation < promotions.get(key, 0)
    return key in members and members[key].ever_admin and not earlier


def _members(
    enrolments: dict[NodeKey, Enrolment],
    cards: dict[NodeKey, Card],
    by_roots: list[MembershipEntry],
    by_admins: list[MembershipEntry],
) -> dict[NodeKey, Member]:
    grants: dict[NodeKey, list[Grant]] = defaultdict(list)
    revocations: dict[NodeKey, list[Revocation]] = defaultdict(list)
    # Among grants of one generation the last wins: a root's over an admin's, then by clock.
    for entries in (by_admins, by_roots):
        for entry in sorted(entries, key=lambda e: (e.clock, e.log, e.position)):
            if isinstance(entry.record, Grant):
                grants[_subject(entry)].append(entry.record)
            else:
                revocations[_subject(entry)].append(entry.record)

    members = {key: Member(card, (Term(NOTHING),)) for key, card in cards.items()}
    members |= {key: _granted(each) for key, each in grants.items()}
    for key, enrolment in enrolments.items():
        members[key] = _overridden(members[key] if key in grants else None, enrolment)
    for key, each in revocations.items():
        member = members.get(key)
        if member and not any(term.role is Role.ROOT and term.cut is None for term in member.terms):
            cut = earliest(revocation.cut for revocation in each)
            terms = tuple(term.ended_at(cut) for term in member.terms)
            members[key] = replace(member, terms=terms, granted=None, revoked=True, left_at_ms=0)
    return members


def _granted(grants: list[Grant]) -> Member:
    by_generation: dict[int, list[Grant]] = defaultdict(list)
    for grant in grants:
        by_generation[grant.generation].append(grant)
    terms = []
    for _, concurrent in sorted(by_generation.items()):
        if ended := [grant.ended for grant in concurrent if grant.ended]:
            terms.append(ended[-1].ended_at(earliest(term.cut or {} for term in ended)))
    # A person's grant takes precedence over a concurrent automatic removal for absence.
    newest = by_generation[max(by_generation)]
    latest = sorted(newest, key=lambda grant: not grant.left_at_ms)[-1]
    return Member(
        latest.card,
        (*terms, latest.term) if latest.term else tuple(terms),
        generation=latest.generation,
        granted=latest.term,
        ephemeral_s=latest.ephemeral_s,
        ever_admin=any(grant.is_about_admin for grant in grants),
        left_at_ms=latest.left_at_ms if latest.term else 0,
        has_overruled_timer=latest is not newest[-1],
    )


def _overridden(granted: Member | None, enrolment: Enrolment) -> Member:
    """The member with the enrolment's scopes. It keeps a granted role, unless removed locally."""
    terms = enrolment.terms
    if granted and (current := current_term(terms)):
        past = (term for term in terms if term.cut is not None)
        roles = (replace(t, scope=NOTHING) for t in granted.terms if t.role and t.cut is not None)
        terms = (*past, *roles, replace(current, role=max(current.role, granted.role)))
    return Member(
        enrolment.card,
        terms,
        enrolment.addresses,
        enrolled=True,
        generation=granted.generation if granted else 0,
        granted=granted.granted if granted else None,
        ephemeral_s=granted.ephemeral_s if granted else 0,
        ever_admin=any(term.role for term in terms) or bool(granted and granted.ever_admin),
        left_at_ms=granted.left_at_ms if granted else 0,
    )

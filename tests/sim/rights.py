"""The most that a node may admit, worked out without the code that admits."""

from fnmatch import fnmatchcase

from meshnode.trust.records import Grant, decode_membership
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Term
from meshnode.wire.v1.log_pb2 import KIND_ACK, KIND_AGENT, KIND_GRANT, KIND_MESSAGE, KIND_REVOCATION
from tests.sim import memory_model

_MEMBERSHIP = (KIND_GRANT, KIND_REVOCATION)


def records_of(receipts):
    """The grants and revocations among these writes."""
    return [decode_membership(r.header.kind, r.body) for r in receipts if is_membership(r)]


def is_membership(receipt):
    return receipt.header.kind in _MEMBERSHIP


def subject_of(record):
    return record.card.key if isinstance(record, Grant) else record.node


class Rights:
    def __init__(self, node, records, settled):
        """Until the mesh has `settled`, a node may not have heard that a granted term ended."""
        self._node, self._settled = node, settled
        self._records = {}
        for record in records:
            self._records.setdefault(subject_of(record), []).append(record)

    def allow(self, origin, entry, header):
        if header.kind in _MEMBERSHIP:
            return self._may_govern(origin)
        terms, cuts = self._terms(origin)
        return all(_is_within(cut, entry) for cut in cuts) and any(
            _is_within(term.cut, entry) and _permits(term.scope, header) for term in terms
        )

    def _may_govern(self, origin):
        local = self._node.disk.local
        if origin == self._node.key and not local.guest:
            return True
        terms = local.enrolments[origin].terms if origin in local.enrolments else ()
        grants = [each for each in self._records.get(origin, ()) if isinstance(each, Grant)]
        granted = [term for grant in grants for term in (grant.term, grant.ended) if term]
        return any(term.role for term in (*terms, *granted))

    def _terms(self, origin):
        """Its terms, and the cuts that end them all."""
        if origin == self._node.key:
            return [Term(EVERYTHING)], []
        if enrolment := self._node.disk.local.enrolments.get(origin):
            return enrolment.terms, []
        records = self._records.get(origin, ())
        grants = [each for each in records if isinstance(each, Grant)]
        latest = max((grant.generation for grant in grants), default=0)
        terms = [grant.ended for grant in grants]
        terms += [g.term for g in grants if g.generation == latest or not self._settled]
        cuts = [each.cut for each in records if self._settled and not isinstance(each, Grant)]
        return list(filter(None, terms)), cuts


def _is_within(cut, entry):
    return cut is None or (entry.log in cut and entry.position <= cut[entry.log].position)


def _permits(scope, header):
    if header.kind in memory_model.KINDS:
        # A delete that a node issues again has no sender, but the node must speak for someone.
        return (
            memory_model.is_well_formed(header)
            and memory_model.is_in(scope.namespaces, header.namespace)
            and any(fnmatchcase(header.sender, glob) or not header.sender for glob in scope.senders)
        )
    owner = header.namespace.removeprefix("_inbox/")
    if not any(fnmatchcase(header.sender, glob) for glob in scope.senders):
        return False
    if header.kind == KIND_MESSAGE:
        return any(fnmatchcase(owner, glob) for glob in scope.mail_to)
    return header.kind == KIND_AGENT or (header.kind == KIND_ACK and owner == header.sender)

"""From what an operator asked for to the terms that record it."""

from collections.abc import Iterable
from dataclasses import replace

from meshnode.model.globs import split_list
from meshnode.trust.scope import Scope, check_given_list
from meshnode.trust.terms import Cut, Term, current_term
from meshnode.wire.v1.api_pb2 import ScopeChange


def changed_scope(scope: Scope, change: ScopeChange) -> Scope:
    lists = {
        field.name: check_given_list(field.name, split_list(value.globs))
        for field, value in change.ListFields()
    }
    return replace(scope, **lists)


def new_scope(defaults: Scope, change: ScopeChange) -> Scope:
    """Unless told otherwise, a peer reads the namespaces that it may write."""
    scope = changed_scope(defaults, change)
    return scope if change.HasField("read") else replace(scope, read=scope.namespaces)


def ended_term(current: Term | None, following: Term | None, cut: Cut) -> Term | None:
    """The current term, up to the cut, if what follows might not admit all that it did."""
    if current is None or (following and following.includes(current)):
        return None
    return current.ended_at(cut)


def succeeded(terms: Iterable[Term], following: Term | None, cut: Cut) -> tuple[Term, ...]:
    terms = tuple(terms)
    past = [term for term in terms if term.cut is not None]
    return (*past, *filter(None, (ended_term(current_term(terms), following, cut), following)))

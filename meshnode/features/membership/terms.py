"""From what an operator asked for to the terms that record it."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from meshnode.model.globs import split_list
from meshnode.trust.scope import Scope, check_given_list
from meshnode.trust.terms import Cut, Term, current_term
from meshnode.wire.v1.api_pb2 import ScopeChange


def changed_scope(scope: Scope, change: ScopeChange, held: Collection[str] = ()) -> Scope:
    """A name that is in use is taken literally, even if it looks like another kind of pattern.

    That is a namespace with `held` entries, or a name that the list has already.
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
    """The current term, up to the cut, if what follows might not admit all that it did."""
    if current is None or (following and following.includes(current)):
        return None
    return current.ended_at(cut)


def succeeded(terms: Iterable[Term], following: Term | None, cut: Cut) -> tuple[Term, ...]:
    terms = tuple(terms)
    past = [term for term in terms if term.cut is not None]
    return (*past, *filter(None, (ended_term(current_term(terms), following, cut), following)))

"""What a peer may write and read."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from meshnode.model import limits
from meshnode.model.entries import PUBLIC_NAMESPACES
from meshnode.model.errors import InvalidError
from meshnode.model.globs import (
    check_agent_glob,
    check_agent_globs,
    check_namespace_glob,
    check_namespace_globs,
    matches_agent,
    matches_namespace,
)
from meshnode.model.names import owner_of
from meshnode.wire.v1 import trust_pb2


@dataclass(frozen=True, slots=True)
class Scope:
    senders: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    mail_to: tuple[str, ...] = ()
    read: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if max(map(len, self.lists().values())) > limits.SCOPE_GLOBS:
            raise InvalidError(
                f"A list in a scope can hold {limits.SCOPE_GLOBS} patterns. Use * to shorten it."
            )
        for glob in self.senders + self.mail_to:
            check_agent_glob(glob)
        for glob in self.namespaces + self.read:
            check_namespace_glob(glob)

    @classmethod
    def from_wire(cls, scope: trust_pb2.Scope) -> "Scope":
        """Leaves out patterns in an unknown syntax, so that the rest of a newer grant applies."""
        return cls(
            _known(scope.senders, check_agent_glob),
            _known(scope.namespaces, check_namespace_glob),
            _known(scope.mail_to, check_agent_glob),
            _known(scope.read, check_namespace_glob),
        )

    def to_wire(self) -> trust_pb2.Scope:
        return trust_pb2.Scope(**self.lists())

    def lists(self) -> dict[str, tuple[str, ...]]:
        return {name: getattr(self, name) for name in ("senders", "namespaces", "mail_to", "read")}

    @property
    def reads_everything(self) -> bool:
        return "**" in self.read

    def may_read(self, namespace: str) -> bool:
        """Besides its read list, a peer may read agents' keys, grants and its senders' inboxes."""
        if self.reads_everything or namespace in PUBLIC_NAMESPACES:
            return True
        owner = owner_of(namespace)
        if owner is not None and matches_agent(self.senders, owner):
            return True
        return matches_namespace(self.read, namespace)

    def writes_all_of(self, other: "Scope") -> bool:
        """True only if this scope surely admits whatever the other does."""
        return (
            ("*" in self.senders or set(self.senders) >= set(other.senders))
            and ("*" in self.mail_to or set(self.mail_to) >= set(other.mail_to))
            and ("**" in self.namespaces or set(self.namespaces) >= set(other.namespaces))
        )


def check_given_list(name: str, globs: Sequence[str]) -> tuple[str, ...]:
    """Check one list of a scope that an operator gives, more strictly than a stored list."""
    if name in ("senders", "mail_to"):
        return check_agent_globs(globs)
    return check_namespace_globs(globs, limits.SCOPE_GLOBS)


def _known(globs: Sequence[str], check: Callable[[str], None]) -> tuple[str, ...]:
    known = []
    for glob in globs[: limits.SCOPE_GLOBS]:
        with suppress(InvalidError):
            check(glob)
            known.append(glob)
    return tuple(known)


NOTHING = Scope()
EVERYTHING = Scope(("*",), ("**",), ("*",), ("**",))

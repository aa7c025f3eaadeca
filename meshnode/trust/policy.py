"""Whom this node trusts: the outcome of local enrolments and logged grants."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from meshnode.model.addresses import Address
from meshnode.model.errors import InvalidError, NotFoundError, excerpt
from meshnode.model.names import NodeKey, fingerprint
from meshnode.trust.cards import Card
from meshnode.trust.terms import Role, Term, current_term

HANDOVER_S = 7 * 86_400
"""How long a node that was removed for absence may still deliver its entries."""


@dataclass(frozen=True, slots=True)
class Member:
    """A node that has rights, or once had. The entries of a past member are still judged."""

    card: Card
    terms: tuple[Term, ...]
    """Its past and present rights. A past term applies up to a cut: a position in each log."""
    addresses: tuple[Address, ...] = ()
    """Addresses that the local operator has set."""
    enrolled: bool = False
    """Whether the local operator's enrolment applies, in place of any grant."""
    generation: int = 0
    """The number of the latest grant for this node, or 0 if it has none."""
    granted: Term | None = None
    """The rights in that grant, even if an enrolment overrides them."""
    ephemeral_s: int = 0
    revoked: bool = False
    ever_admin: bool = False
    left_at_ms: int = 0
    """When it was removed for absence. 0 again once a later grant ends its right to write."""
    has_overruled_timer: bool = False
    """A person's grant beat a concurrent removal for absence. Release 0.1.0 may pick the latter."""

    @property
    def has_left(self) -> bool:
        """Whether it was removed for absence: it is no member, but its entries are admitted."""
        return bool(self.left_at_ms) and not self.enrolled

    @property
    def handover_ends_at_ms(self) -> int:
        return self.left_at_ms + HANDOVER_S * 1000

    @property
    def current(self) -> Term | None:
        return None if self.has_left else current_term(self.terms)

    @property
    def role(self) -> Role:
        return self.current.role if self.current else Role.MEMBER

    @property
    def role_label(self) -> str:
        """Its role, or why it has none."""
        if self.current:
            return str(self.role)
        return "revoked" if self.revoked else "removed"


@dataclass(frozen=True)
class Policy:
    me: NodeKey
    members: Mapping[NodeKey, Member] = field(default_factory=dict)
    """All known nodes. This node is among them, with the rights that the mesh gives it."""

    @cached_property
    def peers(self) -> Mapping[NodeKey, Term]:
        """The other nodes that may link now."""
        current = ((key, member.current) for key, member in self.members.items())
        return {key: term for key, term in current if term and key != self.me}

    @cached_property
    def departed(self) -> Mapping[NodeKey, Member]:
        """The other nodes that were removed for absence, and whose entries are still admitted."""
        return {key: each for key, each in self.members.items() if each.has_left and key != self.me}

    @cached_property
    def shared_names(self) -> list[str]:
        """Names that several present members go by."""
        names = Counter(self.members[key].card.name.lower() for key in (self.me, *self.peers))
        return sorted(name for name, count in names.items() if count > 1)

    @cached_property
    def _names(self) -> dict[NodeKey, str]:
        present = {self.me, *self.peers}
        everyone = Counter(member.card.name.lower() for member in self.members.values())
        names = {}
        for key, member in self.members.items():
            name = member.card.name
            shared = (
                name.lower() in self.shared_names if key in present else everyone[name.lower()] > 1
            )
            names[key] = f"{name}~{fingerprint(key)[:8]}" if shared else name
        return names

    def name_of(self, key: NodeKey) -> str:
        """The node's name, plus the start of its fingerprint if several nodes share the name."""
        return self._names.get(key) or fingerprint(key)

    def find(self, text: str) -> NodeKey:
        """The member with this name, or whose fingerprint starts with these 8 or more digits."""
        wanted = text.strip().lower()
        digits = wanted.rpartition("~")[2]
        found = {k for k in self.members if len(digits) >= 8 and fingerprint(k).startswith(digits)}
        # A node chooses its own name, so a name must never win over a whole fingerprint.
        if not (found and len(digits) == len(fingerprint(self.me))):
            shown = {key for key, name in self._names.items() if name.lower() == wanted}
            found |= shown or {k for k, m in self.members.items() if m.card.name.lower() == wanted}
        if len(found) == 1:
            return found.pop()
        if found:
            choices = ", ".join(
                f"{self.members[k].card.name}~{fingerprint(k)}" for k in sorted(found)
            )
            raise InvalidError(f"Several nodes match {excerpt(text)}. Name one of: {choices}.")
        known = ", ".join(sorted(map(self.name_of, self.peers))) or "none"
        raise NotFoundError(f"No peer is called {excerpt(text)}. This node's peers: {known}.")

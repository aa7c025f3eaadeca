"""The trust decisions of this node's operator, and their file, `trust.json`.

The file is outside the store, so that a node whose store is lost still knows its peers. The store
keeps a copy in case the file is lost.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from google.protobuf import json_format

from meshnode.model.addresses import Address, dialable
from meshnode.model.decoding import read_json_file
from meshnode.model.errors import InvalidError
from meshnode.model.home import write_private
from meshnode.model.names import NodeKey
from meshnode.trust.cards import Card
from meshnode.trust.certificates import key_of_root
from meshnode.trust.terms import Term
from meshnode.wire.v1 import trust_pb2

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Enrolment:
    """The operator's decision to trust a node, with that node's past and present rights."""

    card: Card
    terms: tuple[Term, ...]
    addresses: tuple[Address, ...] = ()

    @classmethod
    def from_wire(cls, enrolment: trust_pb2.Enrolment) -> "Enrolment":
        terms = tuple(map(Term.from_wire, enrolment.terms))
        return cls(Card.from_wire(enrolment.card), terms, dialable(enrolment.addresses))

    def to_wire(self) -> trust_pb2.Enrolment:
        return trust_pb2.Enrolment(
            card=self.card.to_wire(),
            terms=[term.to_wire() for term in self.terms],
            addresses=map(str, self.addresses),
        )


@dataclass(frozen=True, slots=True)
class OpenInvite:
    root: bytes
    expires_at_ms: int
    uses: int
    term: Term
    ephemeral_s: int = 0
    used_by: tuple[bytes, ...] = ()

    @classmethod
    def from_wire(cls, invite: trust_pb2.OpenInvite) -> "OpenInvite":
        term, used_by = Term.from_wire(invite.term), tuple(invite.used_by)
        return cls(
            invite.root, invite.expires_at_ms, invite.uses, term, invite.ephemeral_s, used_by
        )

    def to_wire(self) -> trust_pb2.OpenInvite:
        return trust_pb2.OpenInvite(
            root=self.root,
            expires_at_ms=self.expires_at_ms,
            uses=self.uses,
            term=self.term.to_wire(),
            ephemeral_s=self.ephemeral_s,
            used_by=self.used_by,
        )


@dataclass(frozen=True, slots=True)
class LocalTrust:
    enrolments: Mapping[NodeKey, Enrolment] = field(default_factory=dict)
    guest: bool = False
    """This node joined another node's mesh, and so does not have the role of root."""
    contacts: Mapping[NodeKey, Card] = field(default_factory=dict)
    """Nodes that may link, but have no rights until a stored grant gives them some."""
    invites: Mapping[NodeKey, OpenInvite] = field(default_factory=dict)
    """The invites that are still open, by their temporary keys."""

    def with_enrolment(self, enrolment: Enrolment) -> "LocalTrust":
        return replace(self, enrolments={**self.enrolments, enrolment.card.key: enrolment})

    @classmethod
    def from_wire(cls, stored: trust_pb2.LocalTrust) -> "LocalTrust":
        return cls(
            {e.card.key: e for e in map(Enrolment.from_wire, stored.enrolments)},
            stored.guest,
            {card.key: card for card in map(Card.from_wire, stored.contacts)},
            {key_of_root(i.root): i for i in map(OpenInvite.from_wire, stored.invites)},
        )

    def to_wire(self) -> trust_pb2.LocalTrust:
        return trust_pb2.LocalTrust(
            format=FORMAT,
            enrolments=[enrolment.to_wire() for enrolment in self.enrolments.values()],
            guest=self.guest,
            contacts=[card.to_wire() for card in self.contacts.values()],
            invites=[invite.to_wire() for invite in self.invites.values()],
        )

    @classmethod
    def load(cls, path: Path) -> "LocalTrust":
        if not path.exists():
            return cls()
        try:
            text = read_json_file(path).decode("utf-8-sig")
            stored = json_format.Parse(text, trust_pb2.LocalTrust())
            if stored.format != FORMAT:
                raise InvalidError(
                    f"it has format {stored.format}, and this version reads {FORMAT}"
                )
            return cls.from_wire(stored)
        except (json_format.ParseError, ValueError, InvalidError) as fault:
            raise InvalidError(
                f"{path} cannot be read: {fault}. If a newer meshnode wrote it, upgrade. If not,"
                " move it away, and the node writes it anew from the copy in its store."
            ) from None

    def save(self, path: Path) -> None:
        text = json_format.MessageToJson(self.to_wire(), preserving_proto_field_name=True)
        write_private(path, text.encode() + b"\n", replace=True)

"""An invite token: the inviter's card, the keys of the mesh's roots, and a temporary key."""

from dataclasses import dataclass

from meshnode.model.decoding import decode
from meshnode.model.errors import InvalidError
from meshnode.model.names import KEY_BYTES, NodeKey
from meshnode.trust.cards import Card
from meshnode.trust.keys import Purpose, SigningKey, is_signed
from meshnode.trust.text_encoding import decode_text, encode_text
from meshnode.wire.v1 import trust_pb2
from meshnode.wire.v1.link_pb2 import JoinRequest


@dataclass(frozen=True, slots=True)
class Invite:
    inviter: Card
    roots: tuple[NodeKey, ...]
    key: SigningKey
    expires_at_ms: int

    @classmethod
    def from_text(cls, text: str) -> "Invite":
        try:
            invite = decode(trust_pb2.Invite, decode_text("invite", text))
            inviter = Card.from_wire(invite.inviter)
            if len(invite.secret) != KEY_BYTES or not inviter.addresses:
                raise InvalidError("it holds no key or no address")
        except InvalidError as fault:
            raise InvalidError(
                f"This token cannot be used: {fault}. Copy all that `meshnode peer invite` printed"
                " on its standard output."
            ) from None
        roots = tuple(map(NodeKey, invite.roots))
        return cls(inviter, roots, SigningKey(invite.secret), invite.expires_at_ms)

    def to_text(self) -> str:
        invite = trust_pb2.Invite(
            inviter=self.inviter.to_wire(),
            roots=self.roots,
            secret=self.key.secret,
            expires_at_ms=self.expires_at_ms,
        )
        return encode_text("invite", invite.SerializeToString())

    def request(self, key: SigningKey, card: Card) -> JoinRequest:
        proof = key.sign(Purpose.JOIN, self.inviter.key + self.key.public)
        return JoinRequest(card=card.to_wire(), proof=proof)


def joiner_of(request: JoinRequest, inviter: NodeKey, invite_key: bytes) -> Card:
    """The joining node's card. Cards are public, so the node must also prove that it asked."""
    card = Card.from_wire(request.card)
    if not is_signed(card.key, Purpose.JOIN, inviter + invite_key, request.proof):
        raise InvalidError("The request is not signed by the node whose card it carries.")
    return card

"""A node's card: its key, name and addresses, signed, so that others can trust and dial it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from meshnode.model.addresses import Address, dialable
from meshnode.model.decoding import decode
from meshnode.model.errors import InvalidError
from meshnode.model.names import NodeKey, check_node_name
from meshnode.trust.certificates import key_of_root, make_root
from meshnode.trust.keys import Purpose, SigningKey, is_signed
from meshnode.trust.text_encoding import decode_text, encode_text
from meshnode.wire.v1 import trust_pb2

CARD_BYTES = 8192
"""The size limit of a card, which is stored and passed on whole, even with unknown fields."""


@dataclass(frozen=True, slots=True)
class Card:
    key: NodeKey
    name: str
    addresses: tuple[Address, ...]
    root: bytes
    content: bytes
    signature: bytes

    @classmethod
    def issue(cls, key: SigningKey, name: str, addresses: Iterable[Address]) -> "Card":
        card = trust_pb2.Card(name=name, addresses=map(str, addresses), root=make_root(key))
        content = card.SerializeToString()
        return _verified(content, key.sign(Purpose.CARD, content))

    @classmethod
    def from_wire(cls, signed: trust_pb2.Signed) -> "Card":
        if len(signed.content) > CARD_BYTES:
            raise InvalidError("it is larger than any node's card")
        return _verified(signed.content, signed.signature)

    @classmethod
    def from_text(cls, text: str) -> "Card":
        try:
            return cls.from_wire(decode(trust_pb2.Signed, decode_text("card", text)))
        except InvalidError as fault:
            raise InvalidError(
                f"This card cannot be used: {fault}. Run `meshnode peer card` on the other node"
                " and copy the whole line."
            ) from None

    def to_wire(self) -> trust_pb2.Signed:
        return trust_pb2.Signed(content=self.content, signature=self.signature)

    def to_text(self) -> str:
        return encode_text("card", self.to_wire().SerializeToString())


@lru_cache(maxsize=1024)
def _verified(content: bytes, signature: bytes) -> Card:
    """Decode and verify a card. Cached, since each change of policy reads every card again."""
    card = decode(trust_pb2.Card, content)
    key = key_of_root(card.root)
    if not is_signed(key, Purpose.CARD, content, signature):
        raise InvalidError("it is not signed by the node that it describes")
    name = check_node_name(card.name)
    return Card(key, name, dialable(card.addresses), card.root, content, signature)

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshnode.model.addresses import Address
from meshnode.model.errors import InvalidError
from meshnode.trust.cards import Card
from meshnode.trust.keys import Purpose, SigningKey
from meshnode.trust.local import Enrolment, LocalTrust
from meshnode.trust.scope import EVERYTHING, NOTHING
from meshnode.trust.terms import Head, Role, Term
from meshnode.trust.text_encoding import decode_text, encode_text, prefix
from meshnode.wire.v1.trust_pb2 import Signed

KEY = SigningKey(b"a" * 32)
CARD = Card.issue(KEY, "node-a", [Address("a.example", 9077)])
TEXT = CARD.to_text()


@settings(derandomize=True, database=None)
@given(st.binary(max_size=200))
def test_armor_gives_back_the_bytes(data):
    assert decode_text("card", encode_text("card", data)) == data


@pytest.mark.parametrize(
    "pasted",
    [
        TEXT,
        TEXT.upper(),
        f"\ufeff `{TEXT}`\n",
        "\r\n  ".join(textwrap.wrap(TEXT, 60)),
    ],
    ids=["plain", "upper", "quoted", "wrapped"],
)
def test_a_card_survives_pasting(pasted):
    assert Card.from_text(pasted) == CARD


def test_any_changed_character_is_noticed():
    for at in range(len(prefix("card")), len(TEXT)):
        with pytest.raises(InvalidError, match="copy the whole line"):
            Card.from_text(TEXT[:at] + ("b" if TEXT[at] == "a" else "a") + TEXT[at + 1 :])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT[:-9], "cut off"),
        (TEXT + "é", "not part of it"),
        (encode_text("invite", b""), "starts with"),
        (encode_text("card", b"\xff"), "well-formed"),
    ],
    ids=["short", "foreign", "invite", "garbage"],
)
def test_a_damaged_card_names_the_damage(text, cause):
    with pytest.raises(InvalidError, match=cause):
        Card.from_text(text)


@pytest.mark.parametrize(
    ("key", "purpose"), [(SigningKey(b"b" * 32), Purpose.CARD), (KEY, Purpose.STATUS)]
)
def test_a_card_needs_its_own_nodes_signature_as_a_card(key, purpose):
    with pytest.raises(InvalidError, match="not signed by the node"):
        Card.from_wire(Signed(content=CARD.content, signature=key.sign(purpose, CARD.content)))


def test_local_trust_survives_its_file(tmp_path):
    cut = {CARD.key + bytes(16): Head(3, bytes(32))}
    terms = (Term(EVERYTHING, Role.ROOT, cut), Term(EVERYTHING, cut={}), Term(NOTHING))
    local = LocalTrust(guest=True).with_enrolment(Enrolment(CARD, terms, CARD.addresses))
    local.save(tmp_path / "trust.json")
    assert LocalTrust.load(tmp_path / "trust.json") == local

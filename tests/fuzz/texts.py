"""Frames, and what people paste: cards, tokens and cursors."""

import os

from meshnode.features.mail.cursors import Cursor
from meshnode.ipc.frames import FrameReader, frame
from meshnode.trust.cards import Card
from meshnode.trust.invites import Invite
from meshnode.trust.keys import Purpose
from meshnode.trust.text_encoding import decode_text, encode_text
from meshnode.wire.v1.api_pb2 import Login
from tests.fuzz.samples import INVITE, PEER, PEER_KEY, signed
from tests.fuzz.target import target


@target(lambda: [frame(Login(agent_id="bob")) + frame(Login()) + frame(PEER.to_wire())])
def frames(data):
    whole, dripped, taken = FrameReader(4096), FrameReader(4096), []
    whole.feed(data)
    for start in range(0, len(data), 3):
        dripped.feed(data[start : start + 3])
        taken += dripped
    assert taken == list(whole)


@target(lambda: [PEER.to_text().encode()])
def card_text(data):
    _check_card(Card.from_text(os.fsdecode(data)))


@target(lambda: [PEER.content])
def signed_card(data):
    _check_card(Card.from_wire(signed(PEER_KEY, Purpose.CARD, data)))


@target(lambda: [INVITE.to_text().encode()])
def token_text(data):
    assert Invite.from_text(os.fsdecode(data)).inviter.addresses


@target(lambda: [decode_text("invite", INVITE.to_text())])
def token_content(data):
    invite = Invite.from_text(encode_text("invite", data[:0xFFFF]))
    assert Invite.from_text(invite.to_text()).key.public == invite.key.public


@target(lambda: [b"c0123456789ab-17-0123abcd", b"n0123456789ab-0"])
def cursor(data):
    parsed = Cursor.parse(os.fsdecode(data))
    assert Cursor.parse(str(parsed)) == parsed


def _check_card(card):
    assert Card.from_text(card.to_text()) == card

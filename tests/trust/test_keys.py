"""Signatures are the same, and are judged the same, as with OpenSSL, which version 0.1 uses."""

import hashlib
import random

import pytest
from nacl import bindings

from meshnode.trust.certificates import private_of
from meshnode.trust.keys import Purpose, SigningKey, is_signed

KEY = SigningKey(bytes(range(32)))
SIGNATURE = KEY.sign(Purpose.BATCH, b"text")


def test_keys_and_signatures_equal_those_of_openssl():
    assert KEY.public == private_of(KEY).public_key().public_bytes_raw()
    assert private_of(KEY).sign(Purpose.BATCH + b"text") == SIGNATURE
    assert is_signed(KEY.public, Purpose.BATCH, b"text", SIGNATURE)
    assert not is_signed(KEY.public, Purpose.CARD, b"text", SIGNATURE)


def test_a_changed_bit_is_refused():
    for bit in random.Random(1).sample(range(512), 40):
        changed = (int.from_bytes(SIGNATURE) ^ 1 << bit).to_bytes(64)
        assert not is_signed(KEY.public, Purpose.BATCH, b"text", changed)


@pytest.mark.parametrize("size", [0, 31, 33, 63, 65])
def test_a_key_or_signature_of_another_size_is_refused(size):
    assert not is_signed((KEY.public * 3)[:size], Purpose.BATCH, b"text", SIGNATURE)
    assert not is_signed(KEY.public, Purpose.BATCH, b"text", (SIGNATURE * 2)[:size])


def test_a_signature_that_only_openssl_accepts_is_accepted():
    """Its nonce is zero, which libsodium refuses."""
    order = 2**252 + 27742317777372353535851937790883648493
    secret, neutral_point = 12345, (1).to_bytes(32, "little")
    public = bindings.crypto_scalarmult_ed25519_base_noclamp(secret.to_bytes(32, "little"))
    hashed = hashlib.sha512(neutral_point + public + Purpose.BATCH + b"text").digest()
    proof = (int.from_bytes(hashed, "little") * secret % order).to_bytes(32, "little")
    assert is_signed(public, Purpose.BATCH, b"text", neutral_point + proof)

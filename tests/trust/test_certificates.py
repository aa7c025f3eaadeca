import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from meshnode.model.errors import InvalidError
from meshnode.trust.certificates import key_of_root, make_leaf, make_root, private_of, signer_of
from meshnode.trust.keys import SigningKey

ONE, OTHER = SigningKey(b"1" * 32), SigningKey(b"2" * 32)


def imitation(certificate, public_key):
    """The same names and dates, signed by OTHER."""
    builder = x509.CertificateBuilder(
        certificate.issuer,
        certificate.subject,
        public_key,
        certificate.serial_number,
        certificate.not_valid_before_utc,
        certificate.not_valid_after_utc,
        list(certificate.extensions),
    )
    return builder.sign(private_of(OTHER), None)


def test_a_root_is_always_the_same_and_names_its_key():
    assert make_root(ONE) == make_root(ONE)
    assert key_of_root(make_root(ONE)) == ONE.public


@pytest.mark.parametrize("holder", [ONE, OTHER])
def test_a_root_cannot_take_anothers_subject(holder):
    root = x509.load_der_x509_certificate(make_root(ONE))
    with pytest.raises(InvalidError):
        key_of_root(imitation(root, private_of(holder).public_key()).public_bytes(Encoding.DER))


@pytest.mark.filterwarnings("ignore:Parsed a serial number")
def test_any_damage_to_a_root_is_refused_as_invalid():
    root = make_root(ONE)
    for at in range(len(root)):
        with pytest.raises(InvalidError):
            key_of_root(root[:at] + bytes([root[at] ^ 1]) + root[at + 1 :])


def test_a_peer_is_the_key_that_signed_its_leaf():
    pem = make_leaf(ONE).certificate_pem
    assert signer_of(pem, [OTHER.public, ONE.public]) == ONE.public
    assert signer_of(pem, [OTHER.public]) is None
    assert signer_of(b"not a certificate", [ONE.public]) is None


def test_a_leaf_that_only_names_another_issuer_is_nobody():
    leaf = x509.load_pem_x509_certificate(make_leaf(ONE).certificate_pem)
    pem = imitation(leaf, leaf.public_key()).public_bytes(Encoding.PEM)
    assert signer_of(pem, [ONE.public, OTHER.public]) is None

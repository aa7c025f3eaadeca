"""TLS certificates, for which each node's key is its own certificate authority.

The Ed25519 root issues a P-256 leaf at each start, because gRPC's TLS cannot use an Ed25519 leaf.
Both are valid from 2000 to 9999, so no clock matters and nothing needs renewing.
"""

import hashlib
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from meshnode.model.errors import InvalidError
from meshnode.model.names import NodeKey
from meshnode.trust.keys import SigningKey

TLS_NAME = "node.meshnode.invalid"
"""The name in every leaf. It identifies nobody: a peer is the key that signed its leaf."""


@dataclass(frozen=True, slots=True)
class Leaf:
    key_pem: bytes
    certificate_pem: bytes


def make_root(key: SigningKey) -> bytes:
    """The node's root certificate in DER. A key always gives the same bytes."""
    private = private_of(key)
    root = _root_template(private.public_key()).sign(private, None)
    return root.public_bytes(serialization.Encoding.DER)


def make_leaf(key: SigningKey) -> Leaf:
    leaf_key = ec.generate_private_key(ec.SECP256R1())
    usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = (
        _issued_by(key.public)
        .serial_number(x509.random_serial_number())
        .subject_name(_name(TLS_NAME))
        .public_key(leaf_key.public_key())
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(TLS_NAME)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        .sign(private_of(key), None)
    )
    pem = serialization.Encoding.PEM
    return Leaf(
        leaf_key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
        certificate.public_bytes(pem),
    )


def key_of_root(root: bytes) -> NodeKey:
    """The key in a root certificate, which must be exactly what `make_root` gives for that key.

    With a looser check, one member's certificate could shadow another's by copying its subject.
    """
    try:
        certificate = x509.load_der_x509_certificate(root)
        public = certificate.public_key()
        if isinstance(public, Ed25519PublicKey):
            # What gets signed does not depend on the signer, so any key can build it.
            expected = _root_template(public).sign(private_of(SigningKey(bytes(32))), None)
            if certificate.tbs_certificate_bytes == expected.tbs_certificate_bytes:
                certificate.verify_directly_issued_by(certificate)
                return NodeKey(public.public_bytes_raw())
    except (ValueError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise InvalidError("its certificate is not a meshnode root")


def signer_of(leaf_pem: bytes, candidates: Iterable[bytes]) -> NodeKey | None:
    """Which of these keys signed the leaf. The issuer's name only says which one to try."""
    try:
        leaf = x509.load_pem_x509_certificate(leaf_pem)
        for key in candidates:
            if _subject_of(key) == leaf.issuer:
                public = Ed25519PublicKey.from_public_bytes(key)
                public.verify(leaf.signature, leaf.tbs_certificate_bytes)
                return NodeKey(key)
    except (ValueError, InvalidSignature, x509.InvalidVersion):
        pass
    return None


def to_pem(roots: Iterable[bytes]) -> bytes:
    return "".join(map(ssl.DER_cert_to_PEM_cert, roots)).encode()


def _root_template(public: Ed25519PublicKey) -> x509.CertificateBuilder:
    raw = public.public_bytes_raw()
    return (
        _issued_by(raw)
        .serial_number(1)
        .subject_name(_subject_of(raw))
        .public_key(public)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    )


def _issued_by(key: bytes) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=_subject_of(key),
        not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, tzinfo=UTC),
    )


def _subject_of(key: bytes) -> x509.Name:
    return _name(hashlib.sha256(key).hexdigest())


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def private_of(key: SigningKey) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(key.secret)

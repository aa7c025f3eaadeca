"""What entries of every kind share: how a body is made and hashed, and how a header is read."""

import hashlib
import os

from google.protobuf.message import DecodeError, Message

from meshnode.model.names import AGENTS_NAMESPACE, MESH_NAMESPACE
from meshnode.wire.v1.log_pb2 import Header

REVISION = 0
"""The latest revision of the header that this release understands."""
SALT_BYTES = 16
HASH_BYTES = 32
PUBLIC_NAMESPACES = (AGENTS_NAMESPACE, MESH_NAMESPACE)
"""Every peer may read the bodies in these, whatever its scope."""


def make_body(content: Message) -> bytes:
    """Salts the content, so that the hash in a header cannot confirm a guess at the body."""
    return os.urandom(SALT_BYTES) + content.SerializeToString(deterministic=True)


def hash_body(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


def content_digest(body: bytes) -> bytes:
    """A hash of the body without its salt, so that equal contents have equal digests."""
    return hashlib.sha256(body[SALT_BYTES:]).digest()[:16]


def decode_header(data: bytes) -> Header:
    """Undecodable bytes give an empty header. It has no kind, so no node shows its entry."""
    try:
        return Header.FromString(data)
    except DecodeError:
        return Header()

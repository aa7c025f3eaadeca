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


_salts: list[bytes] = []
"""Unused salts. They are fetched in bulk, because each fetch lets another thread take the GIL."""
os.register_at_fork(after_in_child=_salts.clear)


def make_body(content: Message) -> bytes:
    """Salts the content, so that the hash in a header cannot confirm a guess at the body."""
    if not _salts:
        pool = os.urandom(64 * SALT_BYTES)
        _salts.extend(pool[at : at + SALT_BYTES] for at in range(0, len(pool), SALT_BYTES))
    return _salts.pop() + content.SerializeToString(deterministic=True)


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

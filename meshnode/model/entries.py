"""Entries: making a body, and checking that an entry is well formed for its kind."""

import hashlib
import os
from collections.abc import Sequence
from functools import lru_cache

from google.protobuf.message import DecodeError, Message

from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import InvalidError
from meshnode.model.mail import ID_BYTES, check_mail, message_id
from meshnode.model.memories import (
    NONCE_BYTES,
    VERSION_BYTES,
    check_version,
    is_namespace,
    memory_id,
)
from meshnode.model.names import (
    AGENTS_NAMESPACE,
    INBOX_PREFIX,
    MESH_NAMESPACE,
    inbox_of,
    is_agent_id,
    owner_of,
)
from meshnode.model.times import LATEST_US
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.log_pb2 import (
    KIND_ACK,
    KIND_AGENT,
    KIND_GRANT,
    KIND_MEMORY,
    KIND_MEMORY_DELETE,
    KIND_MESSAGE,
    KIND_REVOCATION,
    Header,
    Mail,
    MemoryVersion,
)

REVISION = 0
SALT_BYTES = 16
MEMBERSHIP_KINDS = (KIND_GRANT, KIND_REVOCATION)
MEMORY_KINDS = (KIND_MEMORY, KIND_MEMORY_DELETE)
PUBLIC_NAMESPACES = (AGENTS_NAMESPACE, MESH_NAMESPACE)


def make_body(content: Message) -> bytes:
    """The salt keeps a header's hash from confirming a guess at a withheld or erased body."""
    return os.urandom(SALT_BYTES) + content.SerializeToString(deterministic=True)


def hash_body(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


def content_digest(body: bytes) -> bytes:
    """Equal for two bodies that differ only in their salt."""
    return hashlib.sha256(body[SALT_BYTES:]).digest()[:16]


def decode_header(data: bytes) -> Header:
    """Bytes that are no header read as an entry of no kind, which every node holds."""
    try:
        return Header.FromString(data)
    except DecodeError:
        return Header()


def decode_mail(header: Header, body: bytes) -> Mail:
    mail = decode(Mail, body[SALT_BYTES:])
    check_mail(mail)
    recipient = header.namespace[len(INBOX_PREFIX) :]
    if header.object_id != message_id(header.sender, recipient, mail.dedupe_key):
        raise InvalidError("its id does not match its sender, recipient and dedupe key")
    return mail


def decode_version(body: bytes) -> MemoryVersion:
    version = decode(MemoryVersion, body[SALT_BYTES:])
    check_version(version)
    return version


def header_fault(header: Header) -> str | None:
    """Why no policy could admit this header, if so."""
    kind = header.kind
    if header.revision > REVISION:
        return f"unknown revision {header.revision}: a newer meshnode may know it"
    if fault := _address_fault(kind, header.namespace, header.sender):
        return fault
    if header.clock > LATEST_US or header.expires_at_ms > LATEST_US // 1000:
        return "malformed: a time past the year 9999"
    if kind == KIND_ACK:
        return _ack_fault(header.ack_status, header.acked_ids, header.body_hash)
    if kind in MEMORY_KINDS:
        return _memory_fault(header)
    if len(header.body_hash) != 32:
        return "malformed: no body hash"
    if kind == KIND_MESSAGE and len(header.object_id) != ID_BYTES:
        return "malformed: no message id"
    return None


@lru_cache(maxsize=1024)
def _address_fault(kind: int, namespace: str, sender: str) -> str | None:
    """Each kind has its own namespaces."""
    if kind in MEMBERSHIP_KINDS:
        return None if namespace == MESH_NAMESPACE else "malformed: membership outside _mesh"
    if kind not in (KIND_MESSAGE, KIND_ACK, KIND_AGENT, *MEMORY_KINDS):
        return f"unknown kind {kind}: a newer meshnode may know it"
    if not is_agent_id(sender) and (sender or kind != KIND_MEMORY_DELETE):
        return "malformed: the sender is not an agent id"
    if kind in MEMORY_KINDS and not is_namespace(namespace):
        return "malformed: a memory outside any namespace for memories"
    if kind == KIND_MESSAGE and not is_agent_id(owner_of(namespace) or ""):
        return "malformed: a message outside any inbox"
    if kind == KIND_ACK and namespace != inbox_of(sender):
        return f"only an inbox's owner may ack in it, and {sender} is not its owner"
    if kind == KIND_AGENT and namespace != AGENTS_NAMESPACE:
        return "malformed: an agent record outside _agents"
    return None


def _memory_fault(header: Header) -> str | None:
    """Its id binds its namespace, so no right in one namespace reaches a memory in another."""
    creator, nonce, parents = header.creator, header.nonce, header.parents
    named = is_agent_id(creator) and len(nonce) == NONCE_BYTES
    if not named or header.object_id != memory_id(header.namespace, creator, nonce):
        return "malformed: the memory's id does not match its namespace and creator"
    if header.kind == KIND_MEMORY_DELETE:
        return "malformed: a delete with a body" if header.body_hash else None
    if len(header.body_hash) != 32:
        return "malformed: no body hash"
    if len(parents) > limits.PARENTS or any(len(each) != VERSION_BYTES for each in parents):
        return f"malformed: a version replaces up to {limits.PARENTS} others"
    if not parents and header.sender != creator:
        return f"only its creator may begin a memory, and {header.sender} is not its creator"
    return None


def _ack_fault(status: int, ids: Sequence[bytes], body_hash: bytes) -> str | None:
    if not log_pb2.ACK_STATUS_SHOWN <= status <= log_pb2.ACK_STATUS_REPLIED:
        return f"unknown ack status {status}: a newer meshnode may know it"
    if body_hash or not 0 < len(ids) <= limits.ACK_IDS or any(len(i) != ID_BYTES for i in ids):
        return f"malformed: an ack names 1 to {limits.ACK_IDS} ids and has no body"
    return None

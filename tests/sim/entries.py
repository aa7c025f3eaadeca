"""Headers and bodies, salted from the seed."""

from meshnode.features.agents.kinds import prove_possession
from meshnode.model.entries import SALT_BYTES, hash_body
from meshnode.model.mail import message_id
from meshnode.model.memories import memory_id, nonce_of, version_of
from meshnode.model.names import AGENTS_NAMESPACE, MESH_NAMESPACE, inbox_of
from meshnode.trust.keys import SigningKey
from meshnode.trust.records import Grant
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.log_pb2 import AgentRecord, Header, Mail, MemoryVersion


def with_body(random, content, **fields):
    body = random.randbytes(SALT_BYTES) + content.SerializeToString(deterministic=True)
    return Header(body_hash=hash_body(body), **fields), body


def message(random, sender, recipient, text, dedupe_key, expires_at_ms=0):
    return with_body(
        random,
        Mail(dedupe_key=dedupe_key, payload=text),
        kind=log_pb2.KIND_MESSAGE,
        namespace=inbox_of(recipient),
        sender=sender,
        object_id=message_id(sender, recipient, dedupe_key),
        expires_at_ms=expires_at_ms,
    )


def ack(agent, ids, inbox=None, status=log_pb2.ACK_STATUS_READ):
    header = Header(
        kind=log_pb2.KIND_ACK,
        namespace=inbox_of(inbox or agent),
        sender=agent,
        ack_status=status,
        acked_ids=ids,
    )
    return header, b""


def memory(random, creator, namespace, text, dedupe_key, expires_at_ms=0):
    nonce = nonce_of(dedupe_key)
    id_ = memory_id(namespace, creator, nonce)
    about = Header(namespace=namespace, object_id=id_, creator=creator, nonce=nonce)
    return memory_version(random, creator, about, text, [], expires_at_ms)


def memory_edit(random, sender, listed, text, expires_at_ms=None):
    """It replaces every version that is listed."""
    about = listed.shown.header
    expiry_ms = listed.expires_at_ms if expires_at_ms is None else expires_at_ms
    parents = [version_of(about), *listed.conflict_ids]
    return memory_version(random, sender, about, text, parents, expiry_ms)


def memory_version(random, sender, about, text, parents, expires_at_ms=0):
    return with_body(
        random,
        MemoryVersion(content=text, tier="mid", priority=5),
        kind=log_pb2.KIND_MEMORY,
        sender=sender,
        parents=parents,
        expires_at_ms=expires_at_ms,
        **_naming(about),
    )


def memory_delete(sender, about):
    return Header(kind=log_pb2.KIND_MEMORY_DELETE, sender=sender, **_naming(about)), b""


def _naming(about):
    return {name: getattr(about, name) for name in ("namespace", "object_id", "creator", "nonce")}


def agent_record(random, node, agent):
    key = SigningKey(random.randbytes(32))
    record = AgentRecord(
        public_key=key.public, proof=prove_possession(key, node, agent), generation=1
    )
    return with_body(
        random, record, kind=log_pb2.KIND_AGENT, namespace=AGENTS_NAMESPACE, sender=agent
    )


def membership(random, record):
    kind = log_pb2.KIND_GRANT if isinstance(record, Grant) else log_pb2.KIND_REVOCATION
    return with_body(random, record.to_wire(), kind=kind, namespace=MESH_NAMESPACE)

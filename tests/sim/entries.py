"""Headers and bodies, salted from the seed."""

from meshnode.model.entries import SALT_BYTES, hash_body
from meshnode.model.mail import message_id
from meshnode.model.names import AGENTS_NAMESPACE, MESH_NAMESPACE, inbox_of
from meshnode.trust.keys import SigningKey
from meshnode.trust.records import Grant, prove_possession
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.log_pb2 import AgentRecord, Header, Mail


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

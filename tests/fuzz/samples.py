"""Valid inputs to start from, and how an odd one gets a good signature."""

from contextlib import suppress

from google.protobuf.message import DecodeError

from meshnode.features.agents.kinds import prove_possession
from meshnode.model.addresses import Address
from meshnode.model.entries import SALT_BYTES, decode_header, hash_body
from meshnode.model.mail import message_id
from meshnode.model.memories import memory_id, nonce_of, version_of
from meshnode.model.names import AGENTS_NAMESPACE, MESH_NAMESPACE, inbox_of
from meshnode.replication.chain import extend, genesis
from meshnode.trust.cards import Card
from meshnode.trust.invites import Invite
from meshnode.trust.keys import Purpose, SigningKey
from meshnode.trust.records import Grant, Revocation
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Head, Term
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.log_pb2 import AgentRecord, Batch, Header, Mail, MemoryVersion
from meshnode.wire.v1.trust_pb2 import Signed

OWN_KEY, PEER_KEY, OTHER_KEY, AGENT_KEY = (SigningKey(bytes([n]) * 32) for n in range(1, 5))
ADDRESS = Address("127.0.0.1", 9)
PEER = Card.issue(PEER_KEY, "peer", [ADDRESS])
OTHER = Card.issue(OTHER_KEY, "other", [ADDRESS])
INVITE = Invite(OTHER, (OTHER.key,), AGENT_KEY, 2**42)
MESSAGE_ID = message_id("alice", "bob", "first")
CLOCK = 1_700_000_000_000_000


def encoded(*messages):
    return [message.SerializeToString() for message in messages]


def parsed(kind, data):
    """An empty message for bytes that are none: other targets try those."""
    with suppress(DecodeError):
        return kind.FromString(data)
    return kind()


def signed(key, purpose, content):
    return Signed(content=content, signature=key.sign(purpose, content))


def drafts(origin):
    """Batches of every kind of entry, without salts, body hashes or a signature."""
    mail = Mail(dedupe_key="first", title="a title", payload="text", context_refs=["a.py"])
    letter = _entry(
        log_pb2.KIND_MESSAGE,
        inbox_of("bob"),
        "alice",
        mail,
        object_id=MESSAGE_ID,
        expires_at_ms=2**42,
    )
    ack = _entry(log_pb2.KIND_ACK, inbox_of("bob"), "bob", ack_status=3, acked_ids=[MESSAGE_ID])
    proof = prove_possession(AGENT_KEY, origin, "carol")
    record = AgentRecord(public_key=AGENT_KEY.public, proof=proof, generation=1, agent_type="a")
    agent = _entry(log_pb2.KIND_AGENT, AGENTS_NAMESPACE, "carol", record)
    term, cut = Term(EVERYTHING), {OTHER.key + bytes(16): Head(2, bytes(32))}
    grant, narrowing = (
        _entry(log_pb2.KIND_GRANT, MESH_NAMESPACE, "", each.to_wire())
        for each in (Grant(OTHER, 1, term, None, 60), Grant(OTHER, 2, term, term.ended_at(cut)))
    )
    ending = Revocation(OTHER.key, cut).to_wire()
    revocation = _entry(log_pb2.KIND_REVOCATION, MESH_NAMESPACE, "", ending)
    runs = [letter], [letter, ack, letter], [agent], [grant, narrowing], [grant, revocation]
    batches = (zip(*run, strict=True) for run in (*runs, _memories()))
    return encoded(*(Batch(headers=headers, bodies=bodies) for headers, bodies in batches))


def sealed(key, log_id, data):
    """Whatever the draft holds, as the first batch of a log that this key has truly signed."""
    draft, log = parsed(Batch, data), key.public + log_id
    batch = Batch(log=log, first=1, previous=genesis(log).hash)
    for index, header in enumerate(draft.headers):
        body = b"".join(
            bytes(SALT_BYTES) + each for each in draft.bodies[index : index + 1] if each
        )
        binding = Header(body_hash=hash_body(body) if body else b"")
        batch.headers.append(header + binding.SerializeToString())
        # A header past reading names no body, and with one the whole batch would be refused.
        is_bound = decode_header(batch.headers[-1]).body_hash == binding.body_hash
        batch.bodies.append(body if is_bound else b"")
    text = log + len(batch.headers).to_bytes(8) + extend(batch.previous, batch.headers)
    batch.signature = key.sign(Purpose.BATCH, text)
    return batch


def _memories():
    version = MemoryVersion(
        title="a title",
        content="text",
        tags=["a", "b"],
        metadata='{"a": [1, {"b": null}]}',
        tier="mid",
        priority=5,
        confidence=0.5,
        created_at_us=CLOCK,
    )

    def entry(kind, sender, key, content=None, **fields):
        nonce = nonce_of(key)
        id_ = memory_id("team/notes", "alice", nonce)
        fields |= {"object_id": id_, "creator": "alice", "nonce": nonce}
        return _entry(kind, "team/notes", sender, content, **fields)

    first = entry(log_pb2.KIND_MEMORY, "alice", "first", version)
    named = Header.FromString(first[0])
    named.body_hash = hash_body(bytes(SALT_BYTES) + first[1])
    fields = {"parents": [version_of(named)], "expires_at_ms": 2**42}
    edit = entry(log_pb2.KIND_MEMORY, "bob", "first", version, **fields)
    return [first, edit, entry(log_pb2.KIND_MEMORY_DELETE, "", "second")]


def _entry(kind, namespace, sender, content=None, **fields):
    header = Header(clock=CLOCK, kind=kind, namespace=namespace, sender=sender, **fields)
    return header.SerializeToString(), content.SerializeToString() if content else b""

"""What a member with a good key and bad intent can put on its links."""

from meshnode.model.entries import hash_body
from meshnode.replication.chain import Batch, genesis
from meshnode.trust.records import Grant
from meshnode.trust.scope import NOTHING
from meshnode.trust.terms import Role, Term, to_mark
from meshnode.wire.v1.link_pb2 import Body, BodyList, Frame, Heads, Span, Stored
from meshnode.wire.v1.log_pb2 import Header, Mark
from tests.sim import entries
from tests.sim.liar import Liar


def forge(liar, victim, random):
    """Mail in another node's name, signed with the liar's own key."""
    log = random.choice([n for n in liar.mesh if n.key != liar.key]).key + random.randbytes(16)
    header, body = entries.message(random, "alice", "bob", "forged", "forged")
    batch = Batch.seal(liar.signing_key, log, genesis(log), [header], [body])
    return [Frame(batch=batch.to_wire())]


def tamper(liar, victim, random):
    frames = replay(liar, victim, random)
    for frame in frames:
        batch = frame.batch
        batch.bodies[0] += b"!"
        if random.random() < 0.5:
            header = Header.FromString(batch.headers[0])
            header.body_hash = hash_body(batch.bodies[0])
            batch.headers[0] = header.SerializeToString()
    return frames


def replay(liar, victim, random):
    heard = liar.mesh.paths[random.choice(liar.mesh.neighbours(liar)), liar].batches()
    return [Frame(batch=random.choice(heard))] if heard else []


def ack_again(liar, victim, random):
    """For a write that needs every node, and so may still be waiting."""
    victim.send("alice", "bob", f"<text {random.random()}>", w=len(liar.mesh.nodes))
    liar.mesh.run(0.003)
    sent = liar.mesh.paths[liar, victim].frames
    return [frame for frame in sent if frame.HasField("stored")][-3:]


def ack_unsigned_head(liar, victim, random):
    writer = victim.process.replica.writer
    mark = Mark(log=writer.log, position=writer.tip.position, head=bytes(32))
    return [Frame(stored=Stored(mark=mark, admitted=[Span(first=1, last=mark.position)]))]


def claim_more(liar, victim, random):
    logs = victim.cut_of(random.choice(list(liar.mesh)))
    marks = [to_mark(log, head._replace(position=head.position + 5)) for log, head in logs.items()]
    return [Frame(heads=Heads(marks=marks))]


def send_wrong_bodies(liar, victim, random):
    logs = victim.cut_of(random.choice(list(liar.mesh)))
    bodies = [Body(log=log, position=h.position, content=b"wrong") for log, h in logs.items()]
    return [Frame(bodies=BodyList(bodies=bodies))]


def overstep(liar, victim, random):
    """Signed entries that no policy admits."""
    ids = [id_ for (id_,) in victim.disk.rows("SELECT id FROM messages LIMIT 9")] or [bytes(20)]
    written = [entries.ack("mallory", ids, "bob"), (Header(kind=99, sender="alice"), b"")]
    if liar.disk.local.guest:
        grant = Grant(liar.card, 0, Term(NOTHING, Role.ADMIN))
        written.append(entries.membership(random, grant))
    return [Frame(batch=Liar(liar).seal(*written).to_wire())]


LIES = (
    forge,
    tamper,
    replay,
    ack_again,
    ack_unsigned_head,
    claim_more,
    send_wrong_bodies,
    overstep,
)

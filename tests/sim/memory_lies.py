"""Memory entries that a member with a good key and bad intent can sign."""

from meshnode.wire.v1.link_pb2 import Frame
from meshnode.wire.v1.log_pb2 import Header
from tests.sim import entries
from tests.sim.liar import Liar


def _lie(forge):
    """`forge` is given a memory that the victim shows, and returns the entries."""

    def lie(liar, victim, random):
        if not (listed := victim.listed()):
            return []
        written = forge(random.choice(listed), f"<lie {random.random()}>", random)
        for header, _ in written:
            header.clock = victim.now_ms * 1000 + random.choice([-(10**9), 0, 10**12])
        return [Frame(batch=Liar(liar).seal(*written).to_wire())]

    lie.__name__ = forge.__name__
    return lie


@_lie
def reach_into_another_namespace(memory, text, random):
    written = [
        entries.memory_edit(random, "alice", memory, text),
        entries.memory_delete("alice", memory.shown.header),
    ]
    for header, _ in written:
        header.namespace = "pub/other"
    return written


@_lie
def take_over_as_creator(memory, text, random):
    header, body = entries.memory_edit(random, "mallory", memory, text)
    if random.random() < 0.5:
        header.creator = "mallory"
    else:
        header.ClearField("parents")
    return [(header, body)]


@_lie
def put_words_in_a_mouth(memory, text, random):
    """An edit of a memory that its supposed creator never began."""
    header, body = entries.memory(random, "bob", "pub", text, text)
    header.sender = "alice"
    header.parents.append(random.randbytes(20))
    return [(header, body)]


@_lie
def invent_parents(memory, text, random):
    header, body = entries.memory_edit(random, "alice", memory, text)
    true = header.parents[:]
    header.parents[:] = random.choice([[random.randbytes(20)], [*true, b"short"], true * 2])
    return [(header, body)]


@_lie
def write_as_nobody(memory, text, random):
    return [
        entries.memory_edit(random, "", memory, text),
        entries.memory_delete("", memory.shown.header),
    ]


@_lie
def append_a_version_again(memory, text, random):
    return [(Header.FromString(memory.shown.header.SerializeToString()), memory.shown.body)]


MEMORY_LIES = (
    reach_into_another_namespace,
    take_over_as_creator,
    put_words_in_a_mouth,
    invent_parents,
    write_as_nobody,
    append_a_version_again,
)

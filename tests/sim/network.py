"""Streams: ordered and reliable until they break, and then they lose what is in flight."""

from collections import deque
from dataclasses import dataclass, field

from meshnode.wire.v1.link_pb2 import Envelope


@dataclass
class Path:
    """One direction between two nodes. It outlives streams."""

    delay_s: float = 0.0005
    stalled: bool = False
    """Envelopes wait, and neither side is told."""
    envelopes: list = field(default_factory=list)
    """All that were ever sent this way."""

    @property
    def frames(self):
        return list(Envelope.FromString(b"".join(self.envelopes)).frames)

    def batches(self):
        return [frame.batch for frame in self.frames if frame.HasField("batch")]


class End:
    """One process's end of a stream."""

    def __init__(self, world, process, path):
        self._world = world
        self.process = process
        self.path = path
        self.other = self.link = None
        self.open = True
        self._in_flight = deque()
        self._last_at = 0.0
        self._stalled = 0

    def send(self, envelope):
        self.process.on_send(self.other.process.key, envelope)
        self.put(envelope)

    def put(self, envelope):
        """Also for what the process itself did not send."""
        self.path.envelopes.append(envelope)
        if self._world.tracing:
            summary = " ".join(map(_describe, Envelope.FromString(envelope).frames))
            self._world.note(self.process.name, f"-> {self.other.process.name}: {summary}")
        if self.path.delay_s > Path.delay_s:
            self._world.effects["delay"] += 1
        self._carry(lambda: self.other.receive(envelope))

    def close(self, reason):
        self.open = False
        self._carry(lambda: self.other.end("the peer ended the stream"))

    def receive(self, envelope):
        if self.open and self.process.alive:
            self.process.driver.receive(self.link, envelope)

    def end(self, reason):
        if self.open and self.process.alive:
            self.process.driver.disconnect(self.link, reason)
        self.open = False

    def snap(self):
        """Drop what is in flight. This end finds out a little later."""
        self._in_flight.clear()
        self._carry = lambda _: None
        self._world.later(self._world.random.uniform(0, 0.005), lambda: self.end("it broke"))

    def _carry(self, delivery):
        self._in_flight.append(delivery)
        delay_s = self.path.delay_s * self._world.random.uniform(0.5, 1.5)
        self._last_at = max(self._last_at, self._world.now + delay_s)
        self._world.at(self._last_at, self._deliver)

    def _deliver(self):
        if self._in_flight and self.path.stalled:
            self._world.effects["one-way partition"] += 1
            self._stalled += 1
            if self._stalled == 1:
                self._world.later(0.1, self._resume)
        elif self._in_flight:
            self._in_flight.popleft()()

    def _resume(self):
        if self._in_flight and self.path.stalled:
            self._world.later(0.1, self._resume)
            return
        due, self._stalled = self._stalled, 0
        for _ in range(due):
            self._deliver()


class Connection:
    def __init__(self, world, dialler, listener, out, back):
        self.ends = near, far = End(world, dialler, out), End(world, listener, back)
        near.other, far.other = far, near
        near.link = dialler.driver.connect(near, listener.key, dialled=True)
        far.link = listener.driver.connect(far, dialler.key, dialled=False)

    @property
    def open(self):
        return all(end.open and end.process.alive for end in self.ends)

    def snap(self):
        for end in self.ends:
            end.snap()


def _describe(frame):
    match kind := frame.WhichOneof("type"):
        case "batch":
            batch = frame.batch
            return f"batch({_log(batch.log)} {batch.first}+{len(batch.headers)})"
        case "want":
            return f"want({_log(frame.want.log)} >{frame.want.after})"
        case "replay":
            return f"replay({_log(frame.replay.log)} >{frame.replay.after})"
        case "replayed":
            batch = frame.replayed
            return f"replayed({_log(batch.log)} {batch.first}+{len(batch.headers)})"
        case "heads":
            return f"heads({','.join(f'{_log(m.log)}@{m.position}' for m in frame.heads.marks)})"
        case "bye":
            return f"bye({frame.bye.reason})"
    return str(kind)


def _log(name):
    return f"{name[:2].hex()}/{name[-2:].hex()}"

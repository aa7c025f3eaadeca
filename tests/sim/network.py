"""Streams: ordered and reliable until they break, and then they lose what is in flight."""

from collections import deque
from dataclasses import dataclass, field

from meshnode.wire.v1.link_pb2 import Envelope, Frame

_HEADERS_BYTES = 100  # of gRPC, TLS, TCP and IP, for each envelope


@dataclass
class Line:
    """A bottleneck, which several paths can share. It sends one envelope after another."""

    bytes_per_s: float
    free_at: float = 0.0

    def sent_by(self, size, now):
        self.free_at = max(self.free_at, now) + (size + _HEADERS_BYTES) / self.bytes_per_s
        return self.free_at


@dataclass
class Path:
    """One direction between two nodes. It outlives streams."""

    delay_s: float = 0.0005
    stalled: bool = False
    """Envelopes wait, and neither side is told."""
    line: Line | None = None
    frames: list = field(default_factory=list)
    """All that were ever sent this way. One that went in pieces follows its last piece."""
    sent_bytes: int = 0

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
        self._pieces = []

    def send(self, envelope):
        frames = list(self._with_wholes(Envelope.FromString(envelope).frames))
        self.path.frames += frames
        self.path.sent_bytes += len(envelope)
        if self._world.tracing:
            summary = " ".join(map(_describe, frames))
            self._world.note(self.process.name, f"-> {self.other.process.name}: {summary}")
        if self.path.delay_s > Path.delay_s:
            self._world.effects["delay"] += 1
        self._carry(lambda: self.other.receive(envelope), len(envelope))

    def close(self, reason):
        self.open = False
        self._carry(lambda: self.other.end("the peer ended the stream"))

    def receive(self, envelope):
        if self.open and self.process.alive:
            driver = self.process.driver
            driver.receive_frames(self.link, driver.decode(self.link, envelope))

    def end(self, reason):
        if self.open and self.process.alive:
            self.process.driver.disconnect(self.link, reason)
        self.open = False

    def snap(self):
        """Drop what is in flight. This end finds out a little later."""
        self._in_flight.clear()
        self._carry = lambda *_: None
        self._world.later(self._world.random.uniform(0, 0.005), lambda: self.end("it broke"))

    def _with_wholes(self, frames):
        for frame in frames:
            yield frame
            if frame.HasField("piece"):
                self._pieces.append(frame.piece.content)
                if frame.piece.last:
                    yield Frame.FromString(b"".join(self._pieces))
                    self._pieces.clear()

    def _carry(self, delivery, size=0):
        self._in_flight.append(delivery)
        sent_at = self._world.now
        if self.path.line:
            sent_at = self.path.line.sent_by(size, sent_at)
            self._world.effects["slow link"] += sent_at > self._world.now + 0.25
        delay_s = self.path.delay_s * self._world.random.uniform(0.5, 1.5)
        self._last_at = max(self._last_at, sent_at + delay_s)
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

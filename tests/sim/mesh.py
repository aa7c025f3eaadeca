"""The nodes, the paths between them, and a dialler that keeps them linked."""

from collections import defaultdict
from itertools import combinations

from meshnode.trust.local import Enrolment
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Term
from meshnode.wire.v1.link_pb2 import Envelope
from tests.sim.checker import Checker
from tests.sim.network import Connection, Path
from tests.sim.node import Node
from tests.sim.world import World

REDIAL_S = 0.1


class Mesh:
    def __init__(self, names="abcd", *, seed=0, enrolled=True, tracing=True):
        """Each node enrols each other with full rights, unless `enrolled` is false."""
        self.world = World(seed, tracing)
        self.checker = Checker(self)
        self.nodes = {name: Node(self, name) for name in names}
        self.routes = None
        """The pairs of nodes that can ever connect. None: all can."""
        self.paths = defaultdict(Path)
        """By (sender, receiver)."""
        self._connections = defaultdict(list)
        self._parted = set()
        for node in self:
            for peer in self:
                if enrolled and peer is not node:
                    enrolment = Enrolment(peer.card, (Term(EVERYTHING),))
                    node.disk.local = node.disk.local.with_enrolment(enrolment)
            node.start()
        self._dial()

    def __iter__(self):
        return iter(self.nodes.values())

    def __getitem__(self, name):
        return self.nodes[name]

    def run(self, duration_s=1.0):
        self.world.run(duration_s)

    def until(self, condition, within_s=30.0):
        """Returns the simulated time that it took."""
        start = self.world.now
        assert self.world.run(within_s, condition), f"it never came true:\n{self.story()}"
        return self.world.now - start

    def stop(self):
        """The end of a run."""
        for node in self:
            if node.process:
                node.process.kill()

    def story(self, lines=60):
        return "\n".join(self.world.trace[-lines:])

    def snap(self, one, other):
        """Break their streams. They dial again."""
        for connection in self._connections.pop(frozenset((one, other)), ()):
            self.world.note("net", f"breaks {one.name}-{other.name}")
            connection.snap()

    def is_linked(self, one, other):
        return any(each.open for each in self._connections.get(frozenset((one, other)), ()))

    def neighbours(self, node):
        if self.routes is None:
            return [other for other in self if other is not node]
        pairs = (pair for pair in self.routes if node in pair)
        return [other for pair in pairs for other in pair if other is not node]

    def part(self, one, *others):
        for other in others:
            self._parted.add(frozenset((one, other)))
            self.snap(one, other)

    def isolate(self, node):
        self.part(node, *self)

    def join(self, one, other):
        self._parted.discard(frozenset((one, other)))

    def heal(self):
        self.world.note("net", "heals")
        self._parted.clear()
        for path in self.paths.values():
            path.delay_s, path.stalled, path.line = Path.delay_s, False, None
        for node in self:
            node.disk.full = False
            if not node.process:
                node.start()

    def inject(self, sender, receiver, *frames):
        """Put frames on a stream behind its sender's back. False if there is no stream."""
        for connection in self._connections[frozenset((sender, receiver))]:
            for end in connection.ends:
                if connection.open and end.process is sender.process:
                    end.send(Envelope(frames=frames).SerializeToString())
                    return True
        return False

    def _dial(self):
        self.world.later(REDIAL_S, self._dial)
        for one, other in combinations(self, 2) if self.routes is None else self.routes:
            if not (one.process and other.process):
                continue
            pair = frozenset((one, other))
            if pair in self._parted or not (_may_dial(one, other) or _may_dial(other, one)):
                continue
            if self.is_linked(one, other):
                continue
            self._connections[pair].clear()
            ways = [(one, other), (other, one)]
            for near, far in self.world.random.choice([ways[:1], ways[1:], ways]):
                paths = self.paths[near, far], self.paths[far, near]
                self._connections[pair].append(
                    Connection(self.world, near.process, far.process, *paths)
                )


def _may_dial(near, far):
    accepted = near.key in far.policy.peers or near.key in far.policy.departed
    return accepted and far.key in near.policy.peers

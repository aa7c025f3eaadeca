"""One seed: a mesh of its choosing, under faults of its choosing, healed and checked."""

from collections import Counter

from meshnode.replication.effects import KeyUsedTwice
from meshnode.replication.state import LinkChanged
from tests.sim import rest
from tests.sim.faults import Faults, MemoryFaults
from tests.sim.healing import heal
from tests.sim.memory_traffic import MemoryTraffic
from tests.sim.mesh import Mesh
from tests.sim.shapes import Enrolled, Granted
from tests.sim.traffic import Traffic

PERIOD = 3333
"""Among any 10,000 consecutive seeds, each of the two long kinds comes three times or more."""
LARGE, RESTARTS = 1111, 2222
LARGE_NODES = 100
RESTART_COUNT = 1000

_PAUSES_S = (0.0, 0.0005, 0.0012, 0.003, 0.02, 0.02, 0.12)


def kind_of(seed):
    kinds = {LARGE: f"{LARGE_NODES} nodes", RESTARTS: f"{RESTART_COUNT} restarts"}
    return kinds.get(seed % PERIOD, "ordinary")


def has_memories(seed):
    """Four seeds in seven are mostly about memories. The others have mail alone."""
    return seed % 7 >= 3


class Run:
    def __init__(self, seed, tracing=False):
        self.mesh = Mesh("", seed=seed, tracing=tracing)
        self.tried = Counter()
        self._seed, self._random = seed, self.mesh.world.random

    def play(self):
        mesh, random = self.mesh, self._random
        size = random.choice([2] * 3 + [3] * 11 + [4] * 5 + [5])
        relays = random.choice([0, 0, 1, 2]) if size > 2 else 0
        if self._seed % PERIOD == LARGE:
            size, relays = LARGE_NODES, 12
        elif self._seed % PERIOD == RESTARTS:
            size, relays = 3, 0
        kind = random.choice([Enrolled, Granted])
        mesh.world.note("run", f"{size} nodes, {kind.__name__.lower()}, {relays} relays")
        memories = has_memories(self._seed)
        self._shape = kind(mesh, size, relays)
        self._traffic = (MemoryTraffic if memories else Traffic)(mesh)
        self._faults = (MemoryFaults if memories else Faults)(self._shape, self._traffic)
        for node in mesh:
            node.disk.commit_s = random.choice([0.001, 0.001, 0.001, 0.02])
        self._traffic.begin()
        mesh.run(random.choice([0.11, 0.11, 0.35]))
        if self._seed % PERIOD == RESTARTS:
            self._restart_often(random.choice(list(mesh)))
        self._misbehave()
        mesh.checker.check()
        self._note_effects()
        self._finish(heal(self._shape, self._faults))

    def _misbehave(self):
        """Each seed has only a few kinds of fault, so that those meet each other often."""
        mesh, random = self.mesh, self._random
        names = random.sample(list(self._faults.by_name), random.randint(2, 6))
        for _ in range(random.randint(6, 20)):
            node = random.choice(list(mesh))
            peers = [peer for peer in mesh.neighbours(node) if peer.key != node.key]
            if not node.process:
                node.start()
            elif random.random() < 0.55 or not peers:
                self._traffic.act(node)
            else:
                name, peer = random.choice(names), random.choice(peers)
                mesh.world.note(node.name, f"FAULT {name} ({peer.name})")
                self.tried[name] += bool(self._faults.by_name[name](node, peer))
            mesh.run(random.choice(_PAUSES_S))

    def _restart_often(self, node):
        for _ in range(RESTART_COUNT):
            self._traffic.write(node)
            self.mesh.run(self._random.choice([0.0005, 0.003, 0.003, 0.03]))
            self.mesh.world.effects["crash"] += bool(node.process.writer.unsynced)
            node.restart()
        self.tried["crash"] += RESTART_COUNT

    def _finish(self, members):
        checker = self.mesh.checker
        checker.check(members, settled=True)
        checker.check_copies()
        for node in self._shape.everyone:
            self.mesh.world.effects["clone"] += any(
                isinstance(n, KeyUsedTwice) for n in node.notices
            )
        self.mesh.world.effects["join"] += sum(n in members for n in self._faults.newcomers)
        if self._random.random() < 0.3:
            for node in members:
                node.erase()
                rest.check_erased(self.mesh, node)
            if self._random.random() < 0.5:
                self._join_late(members)
        # A rebuild is slow, so: one member by chance, and each that has had damage.
        chosen = self._random.choice(members)
        for node in members:
            if node is chosen or node.disk.injuries:
                rest.check_rebuilt(node)

    def _join_late(self, members):
        """Two newcomers, which can never get what retention has erased."""
        for node in list(self.mesh):
            if node not in members:
                self._faults.retire(node)
        for _ in range(2):
            newcomer = self._shape.join()
            self.mesh.run(0.5)
        lacking = newcomer and newcomer.disk.rows("SELECT 1 FROM missing")
        self.mesh.world.effects["late joiner"] += bool(lacking)
        rest.check_quiet(self.mesh)

    def _note_effects(self):
        """Of changes in policy, before the healing undoes them."""
        effects = self.mesh.world.effects
        for node in self.mesh:
            reasons = [n.down_because or "" for n in node.notices if isinstance(n, LinkChanged)]
            ended = ("it was revoked", "it was removed") if self.tried["revocation"] else ()
            effects["revocation"] += sum(reason in ended for reason in reasons)
            if self.tried["scope change"]:
                effects["scope change"] += sum("peer allow" in reason for reason in node.held())

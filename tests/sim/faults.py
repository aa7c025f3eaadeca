"""The faults. Each returns whether it could be applied, and `World.effects` counts what it did."""

from meshnode.record.sqlite.database import LOW_BITS
from meshnode.trust.scope import EVERYTHING, NOTHING, Scope
from meshnode.wire.v1.link_pb2 import Frame
from tests.sim import injuries
from tests.sim.disk import Disk
from tests.sim.liar import Liar
from tests.sim.lies import LIES
from tests.sim.memory_lies import MEMORY_LIES
from tests.sim.network import Line
from tests.sim.node import Node

YEAR_S = 365 * 86_400

SCOPES = (
    EVERYTHING,
    NOTHING,
    Scope(senders=("alice",), mail_to=("*",), read=("**",)),
    Scope(senders=("bob", "carol"), mail_to=("bob",)),
    Scope(senders=("*",), mail_to=("alice",), read=("_inbox/bob",)),
    None,
)
MEMORY_SCOPES = (
    EVERYTHING,
    NOTHING,
    Scope(senders=("*",), namespaces=("pub/**",), mail_to=("*",), read=("**",)),
    Scope(senders=("*",), namespaces=("pub/*", "secret/x"), read=("pub/**",)),
    Scope(senders=("alice",), namespaces=("**",), read=("secret/*",)),
    Scope(namespaces=("**",), read=("**",)),  # speaks for no agent
    Scope(namespaces=("**",), read=("pub",)),
    Scope(namespaces=("**",), read=("**",)),
    None,
)


class Faults:
    scopes, lies = SCOPES, LIES

    def __init__(self, shape, traffic):
        self._shape, self._traffic, self._mesh = shape, traffic, shape.mesh
        self._world, self._random = shape.mesh.world, shape.mesh.world.random
        self._backups = {}
        self._snapshots = {}
        self._injured_logs = set()
        self.clones = []
        self.newcomers = []
        self.lied_on = []
        self.by_name = {
            "delay": self.delay,
            "slow link": self.throttle,
            "absence": self.split_for_long,
            "broken link": self.break_link,
            "one-way partition": self.stall,
            "crash": self.crash,
            "restore": self.restore,
            "wipe": self.wipe,
            "clone": self.clone,
            "fork": self.fork,
            "clock": self.skew,
            "full disk": self.fill,
            "damage": self.damage,
            "join": self.join,
            "scope change": self.change_scope,
            "revocation": self.revoke,
            "lie": self.lie,
            "erasure": self.erase,
            "lost disk": self.lose,
        }

    # The network

    def delay(self, node, peer):
        self._mesh.paths[node, peer].delay_s = self._random.choice([0.005, 0.03, 0.4])
        return True

    def throttle(self, node, peer):
        """One path, or all that leave or reach a node, and a large message to fill them."""
        mesh, line = self._mesh, Line(self._random.choice([8_000, 32_000, 125_000]))
        near = mesh.neighbours(node)
        pairs = [[(node, peer)], [(node, each) for each in near], [(each, peer) for each in mesh]]
        for pair in self._random.choice(pairs):
            mesh.paths[pair].line = line
        self._traffic.send(node, padding=self._random.choice([5_000, 20_000, 80_000]))
        mesh.run(self._random.choice([0, 0.3, 2]))
        return True

    def split_for_long(self, node, _):
        """An ephemeral node goes on writing with a peer, where the root cannot see either."""
        mesh = self._mesh
        if not self._shape.make_ephemeral(node):
            return False
        if len(mesh.nodes) < 4:  # the root counts an absence only while it reaches half the rest
            self.join()
        mesh.run(0.25)
        others = [each for each in mesh.neighbours(node) if each is not self._shape.root]
        side = {node, *others[:1]}
        pairs = [(one, other) for one in side for other in mesh if other not in side]
        for pair in sorted(pairs, key=lambda pair: (pair[0].name, pair[1].name)):
            mesh.part(*pair)
        for _ in range(3):
            self._traffic.write(node)
            mesh.run(1.1)
        for pair in pairs:
            mesh.join(*pair)
        mesh.run(0.3)
        return True

    def break_link(self, node, peer):
        mesh = self._mesh
        self._world.effects["broken link"] += mesh.is_linked(node, peer)
        for other in self._random.choice([[peer], mesh.neighbours(node)]):
            mesh.part(node, other)
            self._after_a_while(lambda other=other: mesh.join(node, other))
        return True

    def stall(self, node, peer):
        path = self._mesh.paths[node, peer]
        path.stalled = True
        self._after_a_while(lambda: setattr(path, "stalled", False))
        return True

    # Hosts

    def crash(self, node, peer):
        self._traffic.write(self._random.choice([node, peer]))
        self._mesh.run(self._random.uniform(0, 0.003))
        self._world.effects["crash"] += bool(node.process.writer.unsynced)
        node.crash()
        self._after_a_while(lambda: node.process or node.disk.retired or node.start())
        return True

    def skew(self, node, _):
        node.skew_s = self._random.choice([-YEAR_S, YEAR_S, YEAR_S, 0])
        node.process.chores.expire()
        self._traffic.act(node)
        return True

    def fill(self, node, _):
        disk = node.disk
        disk.full = True
        self._after_a_while(lambda: setattr(disk, "full", False))
        return True

    def restore(self, node, _):
        self._have_backup(node)
        self.replace_disk(node, self._backups[node].copy(), "restore")
        node.start()
        return True

    def wipe(self, node, _):
        self.replace_disk(node, Disk(node.disk.local), "wipe")
        node.start()
        return True

    def lose(self, node, _):
        if not self._shape.is_dispensable(node) or len(self._shape.everyone) < 3:
            return False
        if node in self.clones or len(self._mesh.nodes) - len(self.clones) < 3:
            return False
        self.replace_disk(node, Disk(), "lost disk")
        self.retire(node)
        return True

    def clone(self, node, _):
        if self.clones:
            return False
        mesh = self._mesh
        clone = Node(mesh, node.name, node.signing_key)
        clone.name, clone.disk = f"{node.name}'", node.disk.copy()
        if mesh.routes is not None:
            mesh.routes += [(clone, peer) for peer in mesh.neighbours(node)]
        mesh.nodes[clone.name] = clone
        self.clones.append(clone)
        clone.start()
        self._traffic.write(clone)
        return True

    def fork(self, node, peer):
        if self._random.random() < 0.3:
            return self._equivocate(node, peer)
        self._have_backup(node)
        self._mesh.checker.two_penned.add(self._snapshots[node])
        self.replace_disk(node, self._backups[node].copy())
        node.start(resumed=self._snapshots[node])
        self._traffic.write(node)
        return True

    def damage(self, node, _, among=None):
        """Each log once in a run, as two damaged copies of one batch cannot mend each other."""
        part, names = (
            self._random.choice(injuries.PARTS),
            dict(node.disk.rows("SELECT id, name FROM logs")),
        )
        keys = injuries.targets(node.disk, part)
        keys = [key for key in keys if names[key >> LOW_BITS] not in self._injured_logs]
        keys = [key for key in keys if among is None or key in among]
        if not keys:
            return False
        key = self._random.choice(keys)
        log = names[key >> LOW_BITS]
        self._injured_logs.add(log)
        self._world.note(
            node.name, f"loses the {part} of {log[:2].hex()}/{log[-2:].hex()} {key & 0xFFFF}"
        )
        injuries.injure(node.disk, key, part, self._random)
        if self._random.random() < 0.3:
            node.verify()
        return True

    def erase(self, node, _):
        self._traffic.settle(node)
        self._mesh.run(0.003)

        def done(count):
            self._world.effects["erasure"] += count if isinstance(count, int) else 0

        node.process.store.submit(node.retention(0), done)
        return True

    # Members

    def join(self, *_):
        newcomer = not self.newcomers and self._shape.join()
        if newcomer:
            self.newcomers.append(newcomer)
        return newcomer

    def change_scope(self, node, _):
        peer = self._other_than(node)
        done = self._shape.change_scope(node, peer, self._random.choice(self.scopes))
        self._mesh.run(self._random.choice([0, 0.003]))
        self._traffic.write(peer)
        return done

    def revoke(self, node, _):
        peer = self._other_than(node)
        done = self._shape.revoke(node, peer)
        self._traffic.write(peer)
        return done

    def lie(self, node, peer):
        if not self._mesh.is_linked(node, peer):
            return False
        lie = self._random.choice(self.lies)
        self._world.note(node.name, f"lies to {peer.name}: {lie.__name__}")
        if frames := lie(node, peer, self._random):
            self._world.effects["lie"] += self._tell(node, peer, *frames)
        return True

    # What the faults and the healing share

    def replace_disk(self, node, disk, fault=None):
        """Leaves the node stopped."""
        node.crash()
        sql = "SELECT count(*) FROM entries"
        if fault and node.disk.rows(sql) > disk.rows(sql):
            self._world.effects[fault] += 1
        node.disk = disk

    def retire(self, node):
        if node.process:
            node.crash()
        node.disk.retired = True
        del self._mesh.nodes[node.name]
        if self._mesh.routes is not None:
            self._mesh.routes = [pair for pair in self._mesh.routes if node not in pair]

    def _have_backup(self, node):
        """A node's first serves for the whole run, so it gets older."""
        if node not in self._backups:
            self._backups[node] = node.disk.copy()
            self._snapshots[node] = node.process.replica.writer.log
            self._traffic.write(node)
            self._mesh.run(self._random.choice([0.002, 0.03]))

    def _equivocate(self, node, peer):
        """One position of a log, told differently to two peers."""
        one = Liar(node)
        pens = {peer: one, self._random.choice(self._mesh.neighbours(node)): one.twin()}
        for listener, pen in pens.items():
            batch = pen.seal(self._traffic.entry(node))
            self._tell(node, listener, Frame(batch=batch.to_wire()))
        return True

    def _tell(self, node, peer, *frames):
        self.lied_on.append((node, peer))
        return self._mesh.inject(node, peer, *frames)

    def _other_than(self, node):
        return self._random.choice([n for n in self._shape.everyone if n.key != node.key])

    def _after_a_while(self, undo):
        if delay_s := self._random.choice([0.001, 0.05, 0.3, 1.0, None]):
            self._world.later(delay_s, undo)


class MemoryFaults(Faults):
    scopes, lies = MEMORY_SCOPES, (*LIES, *MEMORY_LIES * 3)

    def __init__(self, shape, traffic):
        super().__init__(shape, traffic)
        self.by_name["rebuild"] = self.rebuild

    def rebuild(self, node, peer):
        """Often after damage to a delete, when its tombstone is all that is left of it."""
        self._traffic.delete(node)
        self._mesh.run(0.03)
        if self._random.random() < 0.5:
            self.damage(node, peer, {key for (key,) in node.disk.rows("SELECT entry FROM deletes")})
        node.crash()
        node.rebuild()
        node.start()
        self._world.effects["rebuild"] += bool(node.disk.rows("SELECT 1 FROM tombstones"))
        return True

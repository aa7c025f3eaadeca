"""Four nodes under any mix of writes and faults keep the promises."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from meshnode.trust.scope import EVERYTHING, NOTHING, Scope
from meshnode.wire.v1.link_pb2 import Frame
from tests.sim.mesh import Mesh

HOMES = {"alice": "a", "bob": "bc", "carol": "d"}
SCOPES = [
    EVERYTHING,
    NOTHING,
    Scope(senders=("alice",), mail_to=("*",), read=("**",)),
    Scope(senders=("bob", "carol"), mail_to=("bob",)),
    Scope(senders=("*",), mail_to=("alice",), read=("_inbox/bob",)),
]

names = st.sampled_from("abcd")
pairs = st.permutations("abcd").map(lambda order: order[:2])
agents = st.sampled_from(sorted(HOMES))
pauses = st.sampled_from([0.0, 0.0005, 0.0012, 0.003, 0.02, 0.3])


class Promises(RuleBasedStateMachine):
    mesh = None

    @initialize(seed=st.integers(0, 2**16))
    def begin(self, seed):
        self.mesh = Mesh(seed=seed)
        for agent, homes in HOMES.items():
            for home in homes:
                self.mesh[home].register(agent)
        self.mesh.run(0.3)
        self.sent = []

    def up(self, name):
        if not self.mesh[name].process:
            self.mesh[name].start()
        return self.mesh[name]

    def pair(self, pair):
        return self.mesh[pair[0]], self.mesh[pair[1]]

    @rule(at=names, sender=agents, to=agents, w=st.integers(1, 4), n=st.integers(1, 3), s=pauses)
    def send(self, at, sender, to, w, n, s):
        for _ in range(n):
            self.sent.append((sender, to, f"message {len(self.sent)}"))
            self.up(at).send(*self.sent[-1], w=w)
            self.mesh.run(s)

    @rule(at=names, which=st.integers(0, 50), s=pauses)
    def retry(self, at, which, s):
        if self.sent:
            self.up(at).send(*self.sent[which % len(self.sent)])
            self.mesh.run(s)

    @rule(at=names, agent=agents, s=pauses)
    def ack(self, at, agent, s):
        if unread := self.up(at).inbox(agent, unread_only=True):
            self.mesh[at].ack(agent, unread[0].id, w=2)
            self.mesh.run(s)

    @rule(duration_s=st.sampled_from([0.002, 0.15, 1.0, 3.0]))
    def wait(self, duration_s):
        self.mesh.run(duration_s)

    @rule(pair=pairs, fault=st.sampled_from(["snap", "part", "join"]))
    def change_link(self, pair, fault):
        getattr(self.mesh, fault)(*self.pair(pair))

    @rule(pair=pairs, delay_s=st.sampled_from([0.0005, 0.03, 0.4]), stalled=st.booleans())
    def change_path(self, pair, delay_s, stalled):
        path = self.mesh.paths[self.pair(pair)]
        path.delay_s, path.stalled = delay_s, stalled

    @rule(pair=pairs, which=st.integers(0, 50))
    def replay(self, pair, which):
        if batches := self.mesh.paths[self.pair(pair)].batches():
            self.mesh.inject(*self.pair(pair), Frame(batch=batches[which % len(batches)]))

    @rule(at=names, back=st.booleans())
    def crash(self, at, back):
        self.up(at).crash()
        if back:
            self.up(at)

    @rule(at=names, commit_s=st.sampled_from([0.001, 0.05]), full=st.booleans())
    def change_disk(self, at, commit_s, full):
        self.mesh[at].disk.commit_s, self.mesh[at].disk.full = commit_s, full

    @rule(pair=pairs, scope=st.sampled_from([*SCOPES, None]))
    def change_scope(self, pair, scope):
        node = self.up(pair[0])
        node.disk.full = False
        node.allow(self.mesh[pair[1]], scope)

    @invariant()
    def promises_hold(self):
        self.mesh.checker.check()

    def teardown(self):
        if not (mesh := self.mesh):
            return
        mesh.heal()
        for node in mesh:
            for peer in mesh:
                term = node.policy.peers.get(peer.key)
                if peer is not node and (term is None or term.scope != EVERYTHING):
                    node.allow(peer, EVERYTHING)
        mesh.run(9)
        mesh.checker.check_at_rest()


TestPromises = Promises.TestCase
TestPromises.settings = settings(
    max_examples=100,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

"""One run of a node, from start to crash: the real parts, wired as a real node wires them."""

from functools import partial
from typing import get_args

from meshnode.features.mail.arrivals import ArrivalFeed
from meshnode.features.mail.catch_up import CatchUp
from meshnode.features.mail.kinds import MailChanges
from meshnode.features.mail.queries.inbox import InboxQueries
from meshnode.features.mail.queries.trace import TraceQueries
from meshnode.features.mail.sender import check_duplicates
from meshnode.federation.driver import Driver
from meshnode.model.names import KEY_BYTES
from meshnode.record.changes import Changes
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.database import Reader
from meshnode.record.store import Store
from meshnode.replication.replica import Replica
from meshnode.replication.state import State
from meshnode.runtime.outbox import Outbox
from tests.sim.chores import Chores
from tests.sim.disk import Writer, finish
from tests.sim.world import ProcessClock

_READ_S = 0.0002


class Process:
    def __init__(self, world, node, resumed=None):
        """`resumed` is a log to write on in, as a process thawed from a snapshot would."""
        self.name, self.key, disk = node.name, node.key, node.disk
        self.clock = clock = ProcessClock(world, lambda: node.skew_s)
        self._reads = []
        self._on_send = partial(node.mesh.checker.memory.on_send, self)
        ledger = Ledger(
            disk.db,
            node.registry,
            node.card,
            disk.local,
            disk.save_local,
            lambda: int(clock.wall() * 1000),
        )
        opened = ledger.open()
        self.writer = writer = Writer(
            disk,
            ledger,
            clock,
            partial(node.mesh.checker.on_sync, node),
            lambda *commit: self.store.on_committed(*commit),
        )
        readers = dict.fromkeys(get_args(Reader), disk.fetch)
        self.store = Store(opened, writer.submit, self._spawn, disk.db, readers)
        instance = world.random.randbytes(16)
        state = State(node.signing_key, instance, opened.policy, opened.heads, opened.forks)
        ids = [resumed[KEY_BYTES:]] if resumed else []
        self.replica = Replica(state, lambda: ids.pop() if ids else world.random.randbytes(16))
        if resumed:
            self.replica.writer.tip = state.head(resumed)
        self.replica.state.send = partial(self._send, self.replica.state.send)
        self.driver = Driver(self.replica, self.store, clock)
        self.gate = ArrivalFeed(self.driver)
        self.outbox = Outbox(self.driver)
        self.check_duplicates = partial(check_duplicates, self.store.queries(InboxQueries))
        self.store.subscribe(MailChanges, self.gate.on_commit)
        self.store.subscribe(Changes, self.driver.on_commit)
        self.store.subscribe(Changes, lambda changes: self.outbox.observe(changes.clocks))
        traces = self.store.queries(TraceQueries)
        self.store.trace = lambda query: traces.sighting(query, lambda *_: None, self.store.policy)
        self.catch_up = CatchUp(self.driver, self.store)
        self.catch_up.start()
        self.chores = Chores(node, self.store, self.driver)

    @property
    def alive(self):
        return self.clock.alive

    def kill(self):
        self.clock.alive = False
        while self._reads:
            self._reads.pop().close()

    def _send(self, send, link, frame):
        """A frame is judged when it is decided on, since a slow link may carry it much later."""
        self._on_send(link.peer, frame)
        send(link, frame)

    def _spawn(self, read):
        self._reads.append(read)
        self.clock.call_later(_READ_S, lambda: finish(self._reads.pop(0)))

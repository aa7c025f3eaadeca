"""The store as the rest of the node sees it, from the event loop."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from typing import Any, TypeVar, cast, get_args

from meshnode.model.concurrency import Spawn, call_each, report
from meshnode.model.errors import MeshnodeError, StorageError
from meshnode.model.home import Home
from meshnode.model.names import LogName, NodeKey
from meshnode.record.changes import Cache, Changes
from meshnode.record.kinds import Registry
from meshnode.record.ledger import Append, Job, Ledger, ReserveJob, Snapshot
from meshnode.record.log_reads import LogReads
from meshnode.record.sqlite import database
from meshnode.record.sqlite.database import DISK_FULL, Fetch, Queries, Reader
from meshnode.record.sqlite.reserve import Need, Reserve
from meshnode.record.trust_copy import find_trust, reconcile
from meshnode.record.trusted_clock import stamp
from meshnode.record.writer import Done, Writer, reader
from meshnode.replication.chain import Batch, Fork
from meshnode.replication.effects import Applied, Missing
from meshnode.trust.cards import Card
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Policy
from meshnode.trust.scope import Scope
from meshnode.wire.v1.link_pb2 import Body, Sighting, TraceQuery
from meshnode.wire.v1.log_pb2 import Header

log = logging.getLogger(__name__)

T = TypeVar("T")
C = TypeVar("C", bound=Cache)
Q = TypeVar("Q", bound=Queries)


class Store:
    """Writes are jobs for the one writer. Their callbacks run after the sync, in order."""

    def __init__(
        self,
        snapshot: Snapshot,
        submit: Callable[[Job, Done], None],
        spawn: Spawn,
        lookups: sqlite3.Connection,
        readers: Mapping[Reader, Fetch],
    ) -> None:
        self.opened = snapshot
        self.policy = snapshot.policy
        self.local = snapshot.local
        self.need_of = snapshot.registry.need_of
        self.trace: Callable[[TraceQuery], Awaitable[Sighting | None]] = _no_sighting
        """Answers a peer's query about what became of a message. The mail feature sets this."""
        self.failure: str | None = None
        """Why ordinary writes fail, if they do."""
        self.is_full = False
        """Whether the disk is full. Only jobs that may use its reserve are then written."""
        self.room_watchers: list[Callable[[], None]] = []
        """Called when the disk was full, and has room again."""
        self.is_own: Callable[[Batch], bool] = lambda batch: False
        """Says whether a batch was just written by this process, not received from a peer."""
        self.has_lost_trust = False
        """The node was in a mesh, but neither trust.json nor the store's copy of it is left."""
        self.on_broken: Callable[[BaseException], None] = partial(report, "the store's writer")
        """Called if nothing can ever be committed again."""
        self.confirms: Callable[[Callable[[Ledger], bool]], bool] = lambda question: False
        """A shortcut past a query: asks an idle writer what it knows. False if it is busy."""
        self.read_note = partial(database.read_note, lookups)
        self.submit = submit
        self._spawn = spawn
        self._lookups = lookups
        self._readers = readers
        self._logs = self.queries(LogReads)
        self._subscribers: list[tuple[type, Callable[[Any], object]]] = []

    def queries(self, which: type[Q]) -> Q:
        return which(self._readers[which.reader], self._lookups, self.suspect)

    def cache(self, which: type[C]) -> C:
        return cast(C, self.opened.caches[which])

    def subscribe(
        self, topic: type[T], watcher: Callable[[T], object], *, first: bool = False
    ) -> None:
        """Call the watcher after each commit that changes the topic, before the jobs' callbacks.

        A topic is a feature's part of `Changes`, `Policy`, `LocalTrust`, or `Changes` itself for
        every commit. Watchers are called in the order in which they subscribed, unless they ask to
        be first. One that raises is reported, and the others are still called.
        """
        self._subscribers.insert(0 if first else len(self._subscribers), (topic, watcher))

    def stamp(self, now_ms: int) -> int:
        """The time to count a ttl from. It is later than `now_ms` if the clock has jumped back."""
        try:
            return stamp(self._lookups, now_ms)
        except sqlite3.Error as fault:
            raise database.read_failed(fault) from None

    def on_committed(
        self,
        changes: Changes,
        dones: Sequence[Done],
        results: Sequence[object],
        is_full: bool = False,
    ) -> None:
        """Tell the node of a commit: first the caches, then the subscribers, then the jobs."""
        was_full, self.is_full = self.is_full, is_full
        failure = DISK_FULL if is_full else changes.failure
        if failure != self.failure and (failure or changes.wrote):
            self.failure = failure
            if self.failure:
                log.error("the store cannot be written: %s", self.failure)
            else:
                log.info("the store can be written again")
        for cache in self.opened.caches.values():
            cache.follow(changes)
        self.policy = changes.policy or self.policy
        self.local = changes.local or self.local
        news = {Changes: changes, Policy: changes.policy, LocalTrust: changes.local} | changes.parts
        for topic, watcher in self._subscribers:
            if (part := news.get(topic)) is not None:
                call_each((watcher,), part)
        for done, result in zip(dones, results, strict=True):
            call_each((done,), result)
        for name, position in changes.suspects:
            self.suspect(name, position, position)
        if was_full and not is_full:
            call_each(self.room_watchers)

    async def run(self, job: Callable[[Ledger], T], need: Need = Need.ORDINARY) -> T:
        """`need` says how much of the reserve the job may use if the disk is full."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.submit(ReserveJob(job, need), resolving(future))
        return await future

    def suspect(self, name: LogName, first: int, last: int) -> None:
        """Ask the writer to inspect these positions. What is damaged is fetched from a peer."""
        self.submit(lambda ledger: ledger.inspect(name, first, last), lambda _: None)

    # The federation's driver calls the methods below. Each job's result goes to `done`.

    def find_reissues(
        self, batch: Batch, done: Callable[[list[tuple[Header, bytes]] | MeshnodeError], None]
    ) -> None:
        self.submit(lambda ledger: ledger.reissues.find_reissues(batch), done)

    def replace_branch(
        self, batch: Batch, done: Callable[[Applied | MeshnodeError | None], None]
    ) -> None:
        self.submit(lambda ledger: ledger.entries.replace_branch(batch), done)

    def repair_entries(
        self, batch: Batch, done: Callable[[Applied | MeshnodeError | None], None]
    ) -> None:
        self.submit(lambda ledger: ledger.repair(batch), done)

    def append(self, batch: Batch, done: Callable[[Applied | MeshnodeError], None]) -> None:
        self.submit(Append(batch, self.is_own(batch)), done)

    def add_bodies(
        self, peer: NodeKey, bodies: Sequence[Body], done: Callable[[bool], None]
    ) -> None:
        self.submit(
            lambda ledger: ledger.entries.add_bodies(peer, bodies), lambda r: done(r is True)
        )

    def add_fork(self, fork: Fork) -> None:
        self.submit(lambda ledger: ledger.entries.add_fork(fork), lambda _: None)

    def read_batch(
        self, peer: NodeKey, name: LogName, after: int, done: Callable[[Batch | None], None]
    ) -> None:
        self._read(lambda: self._logs.read_batch(peer, name, after), done, None)

    def read_bodies(
        self, peer: NodeKey, wanted: Sequence[Body], done: Callable[[list[tuple[Body, str]]], None]
    ) -> None:
        self._read(lambda: self._logs.read_bodies(peer, wanted), done, list[tuple[Body, str]]())

    def find_missing(
        self,
        peer: NodeKey,
        access: Scope,
        after: tuple[str, int],
        done: Callable[[list[Missing]], None],
    ) -> None:
        self._read(lambda: self._logs.find_missing(peer, access, after), done, list[Missing]())

    def look_up_message(self, query: TraceQuery, done: Callable[[Sighting | None], None]) -> None:
        self._read(lambda: self.trace(query), done, None)

    def _read(
        self, read: Callable[[], Awaitable[T]], done: Callable[[T], None], nothing: T
    ) -> None:
        """Run the read in the background. `done` gets its result, or `nothing` if it fails."""

        async def run() -> None:
            result = nothing
            try:
                result = await read()
            except StorageError as fault:
                log.error("a peer could not be served: %s", fault)
            except Exception as fault:
                report("a read for a peer", fault)
            done(result)

        self._spawn(run())


async def _no_sighting(query: TraceQuery) -> None:
    return None


def resolving(future: "asyncio.Future[T]") -> Callable[[T | MeshnodeError], None]:
    """A callback that completes the future, unless its waiter has gone."""

    def done(result: T | MeshnodeError) -> None:
        if future.done():
            return
        if isinstance(result, MeshnodeError):
            future.set_exception(result)
        else:
            future.set_result(result)

    return done


@asynccontextmanager
async def open_store(
    home: Home, card: Card, registry: Registry, spawn: Spawn
) -> AsyncIterator[Store]:
    """The caller holds the home's lock."""
    async with AsyncExitStack() as stack:
        reserve = stack.enter_context(closing(Reserve(home.store)))
        # The writer closes last, so it is the one connection that ever checkpoints.
        db = stack.enter_context(closing(database.open_for_writing(home.store, registry.steps)))
        with database.explained(home.store):
            reserve.limit_wal(db)
            trust = find_trust(db, home.trust, card)
            reconcile(db, home.trust, trust)
            ledger = Ledger(db, registry, card, trust.local, lambda new: new.save(home.trust))
            snapshot = ledger.open()
            lookups = sqlite3.connect(database.read_only_uri(home.store), uri=True)
        stack.callback(lookups.close)
        readers = {n: await stack.enter_async_context(reader(home.store)) for n in get_args(Reader)}
        writer = Writer(
            ledger,
            reserve,
            lambda *commit: store.on_committed(*commit),
            lambda fault: store.on_broken(fault),
        )
        store = Store(snapshot, writer.submit, spawn, lookups, readers)
        store.confirms = writer.confirms
        store.has_lost_trust = trust.is_lost
        reserve.take_back(db)
        store.on_committed(Changes(), (), (), reserve.is_full)
        await stack.enter_async_context(writer)
        yield store
